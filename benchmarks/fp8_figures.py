"""The figures of the FP8 GEMM and the FP8 expert layer."""

from result_files import Row, gpus, mean_ratio, ranges, ratios, read, table


def _line(label: str, rows: list[Row], peers: dict[str, str]) -> list[object]:
    def mean(over: str, under: str = "wavetune", unit: str = "×") -> str:
        timed = [row for row in rows if row.get(f"{over}_us") and row.get(f"{under}_us")]
        some = f" on {len(timed)}" if len(timed) < len(rows) else ""
        return f"{mean_ratio(timed, over, under)}{unit}{some}" if timed else ""

    speedups = ratios(rows, "vendor", "wavetune")
    return [
        label,
        len(rows),
        *map(mean, peers),
        f"{min(speedups):.2f}× to {max(speedups):.2f}×",
        sum(speedup < 1 for speedup in speedups),
        mean("default"),
        mean("wavetune", "oracle", ""),
    ]


def _tables(name: str, size: str, ends: tuple[int, ...], peers: dict[str, str]) -> str:
    """`peers` has each one's column and title. The last is the one that must be beaten."""
    groups = {"all": lambda _: True, **ranges(lambda row: int(row[size]), *ends)}
    header = ["shapes", *(f"over {title}" for title in peers.values()), "its range", "shapes lost"]
    header += ["over the default rule", "time over our best config's"]
    return "\n\n".join(
        table(
            [f"{gpu.name.upper()}, tokens", *header],
            (
                _line(label, group, peers)
                for label, belongs in groups.items()
                if (group := list(filter(belongs, rows)))
            ),
        )
        for gpu in gpus()
        if (rows := read(gpu / name))
    )


def gemm() -> str:
    peers = {"deepgemm": "DeepGEMM", "cutlass": "CUTLASS", "vendor": "the faster"}
    return _tables("gemm_fp8.csv", "m", (128, 1024), peers)


def moe() -> str:
    return _tables("moe_fp8.csv", "tokens", (16, 256, 2048), {"vendor": "vLLM's kernel"})
