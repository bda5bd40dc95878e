"""Reads the result files, and lays out figures."""

import csv
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks/results"

Row = dict[str, str]


def read(name: str | Path) -> list[Row]:
    """No rows if there is no such file."""
    if not (RESULTS / name).exists():
        return []
    with (RESULTS / name).open() as file:
        return list(csv.DictReader(file))


def gpus() -> list[Path]:
    return sorted(path.parent for path in RESULTS.glob("*/gemm.csv"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratios(rows: list[Row], over: str, under: str) -> list[float]:
    return [float(row[f"{over}_us"]) / float(row[f"{under}_us"]) for row in rows]


def mean_ratio(rows: list[Row], over: str, under: str) -> str:
    return f"{statistics.geometric_mean(ratios(rows, over, under)):.3f}"
