"""The figures of the expert layer, and of compiled decoding."""

from result_files import Row, gpus, mean_ratio, ranges, ratios, read, table


def _line(label: str, rows: list[Row]) -> list[object]:
    speedups = ratios(rows, "vendor", "wavetune")
    return [
        label,
        len(rows),
        f"{mean_ratio(rows, 'vendor', 'wavetune')}×",
        f"{min(speedups):.2f}× to {max(speedups):.2f}×",
        sum(speedup < 1 for speedup in speedups),
        f"{mean_ratio(rows, 'default', 'wavetune')}×",
    ]


def moe() -> str:
    groups = {"all": lambda _: True, **ranges(lambda row: int(row["tokens"]), 16, 256, 2048)}
    groups["all, at skew 1"] = lambda row: float(row["skew"]) == 1
    header = ["shapes", "over vLLM's kernel", "its range", "shapes lost", "over the default rule"]
    return "\n\n".join(
        table(
            [f"{gpu.name.upper()}, tokens", *header],
            (_line(label, list(filter(belongs, rows))) for label, belongs in groups.items()),
        )
        for gpu in gpus()
        if (rows := read(gpu / "moe.csv"))
    )


def compiled_decode() -> str:
    return table(
        ["GPU", "model", "layers", "mode", "stock, ms", "with `enable`", "gain"],
        (
            [
                gpu.name.upper(),
                *row.values(),
                f"{float(row['stock_ms']) / float(row['wavetune_ms']):.2f}×",
            ]
            for gpu in gpus()
            for row in read(gpu / "compiled_decode.csv")
        ),
    )
