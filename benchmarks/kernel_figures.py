"""The figures of the built-in kernels and of whole models."""

import json
import statistics
from pathlib import Path

import paged_figures
from result_files import (
    ROOT,
    Groups,
    Row,
    decision_times,
    gpus,
    mean_ratio,
    ranges,
    ratios,
    read,
    table,
)

# The roofline: FLOP and bytes in a microsecond.
PEAKS = {"h100": (798e6, 3.0e6), "h200": (788e6, 4.3e6)}


def work(row: Row) -> tuple[float, float]:
    """FLOP, and the bytes that must cross device memory once."""
    if "heads" in row:
        batch, heads, kv_heads, queries, keys, size, causal = map(int, list(row.values())[:7])
        scores = queries * keys - causal * queries * (queries - 1) / 2
        moved = heads * queries + kv_heads * keys
        return 4 * batch * heads * scores * size, 4 * batch * moved * size
    rows = [count for count in map(int, (row.get("group_rows") or row["m"]).split()) if count]
    n, k = int(row["n"]), int(row["k"])
    return 2 * sum(rows) * n * k, 2 * (len(rows) * n * k + sum(rows) * (n + k))


def roofline_share(gpu: Path, rows: list[Row]) -> str:
    if gpu.name not in PEAKS:
        return ""
    shares = (
        max(amount / peak for amount, peak in zip(work(row), PEAKS[gpu.name], strict=True))
        / float(row["wavetune_us"])
        for row in rows
    )
    return f"{statistics.geometric_mean(shares):.0%}"


def line(gpu: Path, label: str, rows: list[Row]) -> list[object]:
    speedups = ratios(rows, "vendor", "wavetune")
    best_gain = max(ratios(rows, "default", "wavetune"))
    return [
        label,
        len(rows),
        f"{mean_ratio(rows, 'wavetune', 'oracle')} / {max(ratios(rows, 'wavetune', 'oracle')):.2f}",
        f"{mean_ratio(rows, 'default', 'wavetune')}× / {best_gain:.2f}×",
        f"{mean_ratio(rows, 'vendor', 'wavetune')}×",
        f"{min(speedups):.2f}× to {max(speedups):.2f}×",
        sum(speedup < 1 for speedup in speedups),
        roofline_share(gpu, rows),
    ]


def tuning(gpu: Path, kernel: str) -> str:
    (cost,) = (row for row in read(gpu / "tuning.csv") if row["table"] == kernel)
    path = ROOT / f"tables/{kernel}-{gpu.name}.json"
    tuned = json.loads(path.read_text())
    return (
        f"Tuning took {int(cost['wall_ms']) / 1000:.0f} s and at most "
        f"{int(cost['peak_gpu_mib']) / 1024:.1f} GiB of GPU memory. The table keeps "
        f"{len(tuned['configs'])} configs in {path.stat().st_size / 1000:.0f} KB, and its own "
        f"held-out score is {tuned['held_out']['geomean']:.3f}."
    )


def kernel_figure(kernel: str, title: str, peer: str, groups: Groups) -> str:
    header = [title, "shapes", "slowdown, mean / worst", "over the default rule, mean / best"]
    header += [f"over {peer}", "its range", "shapes lost", "of the roofline"]
    parts = []
    for gpu in gpus():
        rows = read(gpu / f"{kernel}.csv")
        if not rows:
            continue
        chosen = {label: list(filter(belongs, rows)) for label, belongs in groups.items()}
        chosen["all, by the paper's method"] = read(gpu / f"{kernel}-bilinear.csv")
        chosen["all, in 10 s from another GPU's table"] = read(gpu / f"{kernel}-prior.csv")
        lines = [line(gpu, label, some) for label, some in ({"all": rows} | chosen).items() if some]
        parts += [f"**{gpu.name.upper()}**", table(header, lines), tuning(gpu, kernel)]
    return "\n\n".join(parts)


def gemm() -> str:
    return kernel_figure("gemm", "M", "cuBLAS", ranges(lambda row: int(row["m"]), 16, 128, 512))


def grouped_gemm() -> str:
    def mean_rows(row: Row) -> float:
        return statistics.mean(map(int, row["group_rows"].split()))

    return kernel_figure(
        "grouped_gemm", "rows for each expert", "PyTorch", ranges(mean_rows, 1, 16, 128)
    )


def attention() -> str:
    groups: Groups = {
        "whole prompts": lambda row: row["q_len"] == row["kv_len"],
        "fewer queries than keys": lambda row: row["q_len"] != row["kv_len"],
        "cuDNN takes over 100 µs": lambda row: float(row["cudnn_us"] or 0) > 100,
    }
    figures = (
        kernel_figure(kernel, f"head size {size}", "the faster peer", groups)
        for kernel, size in (("attention", 128), ("attention64", 64))
    )
    return "\n\n".join(filter(None, figures))


def machines() -> str:
    return "\n".join(
        "- {gpu}, driver {driver}, {cores} cores, {date}".format_map(machine)
        for gpu in gpus()
        for machine in read(gpu / "machine.csv")
    )


def gain(row: Row, over: str, under: str) -> float:
    return float(row[f"{over}_ms"]) / float(row[f"{under}_ms"])


def first_token() -> str:
    header = ["model", "tokens", "stock, ms", "default rules", "tuned", "from our kernels"]
    header += ["from tuning", "in all", "logit error, ours / yardstick"]
    steps = (("stock", "default"), ("default", "tuned"), ("stock", "tuned"))
    parts = []
    for gpu in gpus():
        lines = [
            [
                row["model"],
                f"{int(row['tokens']):,}",
                *(f"{float(row[f'{way}_ms']):.1f}" for way in ("stock", "default", "tuned")),
                *(f"{gain(row, over, under):.2f}×" for over, under in steps),
                f"{float(row['logit_error']):.1%} / {float(row['stock_logit_error']):.1%}",
            ]
            for row in read(gpu / "first_token.csv")
        ]
        if lines:
            parts += [f"**{gpu.name.upper()}**", table(header, lines)]
        parts += [
            f"A call of `linear` takes the host {float(call['wavetune_us']):.1f} µs, and one of "
            f"PyTorch's {float(call['torch_us']):.1f} µs."
            for call in read(gpu / "linear_call.csv")
        ]
    return "\n\n".join(parts)


def headlines() -> str:
    """Only of the benchmarks whose peer is the strongest that there is."""
    gpu = gpus()[0]
    contests = (
        ("GEMM", read(gpu / "gemm.csv"), "vendor", "cuBLAS"),
        ("expert layer", read(gpu / "moe.csv"), "vendor", "vLLM's Triton kernel"),
        ("FP8 GEMM", read(gpu / "gemm_fp8.csv"), "vendor", "the faster of DeepGEMM and CUTLASS"),
        ("FP8 expert layer", read(gpu / "moe_fp8.csv"), "vendor", "vLLM's Triton kernel"),
        ("paged attention", paged_figures.batches(gpu), "flash", "FlashAttention-3"),
    )
    lines = []
    for name, rows, column, peer in contests:
        speedups = ratios(rows, column, "wavetune")
        mean = statistics.geometric_mean(speedups)
        # The bf16 layer's benchmark has no search, and the FP8 ones need not search every shape.
        searched = [row for row in rows if row.get("oracle_us")]
        behind = f"{float(mean_ratio(searched, 'wavetune', 'oracle')) - 1:.1%}" if searched else ""
        lines.append([name, f"**{mean:.2f}×** {peer}", f"{min(speedups):.2f}×", behind])
    header = [f"{gpu.name.upper()}, on shapes that the tuner never saw", "mean speed", "worst"]
    times = decision_times(gpu)
    return (
        f"{table([*header, 'behind our best config'], lines)}\n\n"
        f"A GEMM's pick takes **{times['select/gemm']:.0f} ns**; cuBLASLt's heuristic takes "
        f"{times['cublaslt_heuristic/new_shape'] / 1000:.0f} µs on a new shape."
    )
