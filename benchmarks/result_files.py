"""Reads and writes the result files, and lays out figures."""

import csv
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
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


def write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w") as file:
        names = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(file, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def decision_times(folder: Path) -> dict[str, float]:
    return {row["benchmark"]: float(row["time_ns"]) for row in read(folder / "decisions.csv")}


def gpu_folder_name(device: str) -> str:
    """Such as h100 for "NVIDIA H100 80GB HBM3"."""
    model = re.search(r"[A-Z]+\d+\w*", device)
    return model[0].lower() if model else "gpu"


def gpus() -> list[Path]:
    return sorted(path.parent for path in RESULTS.glob("*/gemm.csv"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratios(rows: list[Row], over: str, under: str) -> list[float]:
    return [float(row[f"{over}_us"]) / float(row[f"{under}_us"]) for row in rows]


def mean_ratio(rows: list[Row], over: str, under: str) -> str:
    return f"{statistics.geometric_mean(ratios(rows, over, under)):.3f}"
