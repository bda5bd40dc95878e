"""The figures of the plug-ins for vLLM and SGLang."""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import groupby
from operator import itemgetter

from result_files import RESULTS, Row, read, table

WAYS = {"stock": "stock", "wavetune": "WaveTune"}
SERVED = {
    "total_token_throughput": "tokens a second, in and out",
    "median_ttft_ms": "first token, median, ms",
    "p99_ttft_ms": "first token, 99th percentile, ms",
    "median_itl_ms": "between tokens, median, ms",
    "p99_itl_ms": "between tokens, 99th percentile, ms",
    "p100_itl_ms": "between tokens, longest, ms",
    "median_e2el_ms": "whole request, median, ms",
    "p99_e2el_ms": "whole request, 99th percentile, ms",
    "new_cache_files": "new files in WaveTune's cache of kernels",
}

Lines = Iterable[Sequence[str]]


def _model(row: Row) -> str:
    layers = f", {row['layers']} layers" if "layers" in row else ""
    return row["model"] + layers + (", FP8" if row.get("dtype") == "fp8" else "")


def _for_each_gpu(name: str, header: Sequence[str], lines: Callable[[list[Row]], Lines]) -> str:
    paths = sorted(RESULTS.glob(f"*/{name}.csv"))
    rows = [[path.parent.name.upper(), *line] for path in paths for line in lines(read(path))]
    return table(["GPU", *header], rows) if rows else "Not measured."


def steps(engine: str) -> str:
    def lines(rows: list[Row]) -> Lines:
        for row in rows:
            stock, ours = (float(row[f"{way}_ms"]) for way in WAYS)
            what = "first token" if row["phase"] == "prefill" else "decode step"
            size = f"{what}, {row['batch']} × {int(row['tokens']):,}"
            line = [_model(row), size, f"{stock:.2f}", f"{ours:.2f}", f"**{stock / ours:.3f}×**"]
            if engine == "vllm":
                line.append(f"{float(row['default_ms']) / ours:.3f}×")
            yield line

    header = ["model", "sequences × tokens", "stock, ms", "WaveTune, ms", "gain"]
    if engine == "vllm":
        header.append("from tuning")
    return _for_each_gpu(engine, header, lines)


def serve() -> str:
    """Each load apart, as only the first meets a server that has just started."""
    tables = []
    for path in sorted(RESULTS.glob("*/vllm_serve.csv")):
        rows = sorted(read(path), key=lambda row: (row["model"], int(row["round"]), row["way"]))
        for model, group in groupby(rows, itemgetter("model")):
            loads = list(group)
            header = [f"{model}, {path.parent.name.upper()}"]
            header += [f"load {int(load['round']) + 1}, {WAYS[load['way']]}" for load in loads]
            lines = (
                [label, *(f"{Decimal(load[name]):,}" for load in loads)]
                for name, label in SERVED.items()
            )
            tables.append(table(header, lines))
    return "\n\n".join(tables) or "Not measured."


def agreement(engine: str, finer: str) -> str:
    """`finer` is the dtype of the run that all ways are compared with."""

    def lines(rows: list[Row]) -> Lines:
        for row in rows:
            gaps = (
                "failed" if row.get("error") else f"{row[f'{way}_mean']} / {row[f'{way}_most']}"
                for way in ("triton", "wavetune")
            )
            ratio = f"{row['ratio']} ± {row['ratio_error']}" if row.get("ratio") else ""
            errors = (row.get(f"{way}_from_{finer}") for way in ("stock", "triton", "wavetune"))
            from_finer = " / ".join(filter(None, errors))
            line = [row["family"], row.get("positions", ""), *gaps, ratio, from_finer]
            if engine == "vllm":
                line.insert(0, row["vllm"] + ("" if row["compiled"] == "1" else ", not compiled"))
            yield line

    header = ["model", "positions", "Triton attention, mean / most", "WaveTune, mean / most"]
    header += ["ratio of the means", f"from {finer}: stock / Triton attention / WaveTune"]
    if engine == "vllm":
        header.insert(0, "vLLM")
    return _for_each_gpu(f"{engine}_agreement", header, lines)


def headline() -> str:
    """For the README: some of each model's gains and its least, on the first GPU with results."""
    path = min(RESULTS.glob("*/vllm.csv"))
    shown = {
        "first token, 4 × 2,048": ("prefill", "4", "2048"),
        "4 × 8,192": ("prefill", "4", "8192"),
        "decode step, batch 1": ("decode", "1", "512"),
        "batch 64": ("decode", "64", "512"),
    }
    lines = []
    for model, rows in groupby(read(path), _model):
        gains = {
            (row["phase"], row["batch"], row["tokens"]): (
                float(row["stock_ms"]) / float(row["wavetune_ms"])
            )
            for row in rows
        }
        cells = [f"**{gains[case]:.2f}×**" for case in shown.values()]
        lines.append([model, *cells, f"{min(gains.values()):.2f}×"])
    return table([f"{path.parent.name.upper()}, over stock vLLM", *shown, "worst"], lines)
