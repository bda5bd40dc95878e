"""The figures of paged attention."""

import statistics
from collections.abc import Callable
from pathlib import Path

from result_files import Row, gpus, mean_ratio, ratios, read, table

GROUPS: dict[str, Callable[[Row], bool]] = {
    "all": lambda row: True,
    "prefill": lambda row: row["phase"] == "prefill",
    "decode": lambda row: row["phase"] == "decode",
    "mixed": lambda row: row["phase"] == "mixed",
    "head size 64": lambda row: row["head_dim"] == "64",
    "head size 96": lambda row: row["head_dim"] == "96",
    "head size 128": lambda row: row["head_dim"] == "128",
    "head size 256": lambda row: row["head_dim"] == "256",
    "ours takes up to 20 µs": lambda row: float(row["wavetune_us"]) <= 20,
    "ours takes over 500 µs": lambda row: float(row["wavetune_us"]) > 500,
}


def batches(gpu: Path, name: str = "paged_attention.csv") -> list[Row]:
    """`flash_us` is the faster of FlashAttention-3's two settings."""
    return [
        row | {"flash_us": min(row["fa3_us"], row["fa3_graph_us"] or "inf", key=float)}
        for row in read(gpu / name)
    ]


def slowdown(rows: list[Row], way: str) -> str:
    return f"{mean_ratio(rows, way, 'oracle')} / {max(ratios(rows, way, 'oracle')):.2f}"


def line(label: str, rows: list[Row]) -> list[object]:
    speedups = ratios(rows, "flash", "wavetune")
    return [
        label,
        len(rows),
        f"{statistics.geometric_mean(speedups):.2f}×",
        f"{min(speedups):.2f}× to {max(speedups):.2f}×",
        sum(speedup < 1 for speedup in speedups),
        *(slowdown(rows, way) for way in ("wavetune", "default", "replayed")),
    ]


def long_decodes(rows: list[Row]) -> str:
    times = "wavetune_us", "flash_us", "cudnn_us"
    return table(
        ["one decode over 131,072 keys", "KV heads", "ours, µs", "FlashAttention-3", "cuDNN"],
        (
            [row["model"], row["kv_heads"], *(f"{float(row[time]):.1f}" for time in times)]
            for row in rows
            if row["cudnn_us"]
        ),
    )


def by_group(gpu: Path, rows: list[Row]) -> str:
    header = [gpu.name.upper(), "batches", "over FlashAttention-3", "its range", "batches lost"]
    header += ["slowdown: the table", "the default rule", "replayed"]
    lines = (line(label, list(filter(belongs, rows))) for label, belongs in GROUPS.items())
    return table(header, lines)


def figure(gpu: Path) -> str:
    rows = batches(gpu)
    plans = [float(row["plan_us"]) for row in rows]
    cost = f"A plan takes the GPU {statistics.median(plans):.0f} µs, and at most {max(plans):.0f}."
    return f"{by_group(gpu, rows)}\n\n{long_decodes(rows)}\n\n{cost}"


def paged_attention() -> str:
    return "\n\n".join(figure(gpu) for gpu in gpus() if batches(gpu))


def fp8_cache() -> str:
    timed = ((gpu, batches(gpu, "paged_attention_fp8.csv")) for gpu in gpus())
    return "\n\n".join(by_group(gpu, rows) for gpu, rows in timed if rows)
