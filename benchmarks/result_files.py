"""Reads and writes the result files, and lays out figures."""

import csv
import itertools
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks/results"

Row = dict[str, str]
Groups = dict[str, Callable[[Row], bool]]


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


def write_as_they_come(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """So that a run which is cut short keeps what it has measured."""
    so_far = []
    for row in rows:
        print(*row.values(), file=sys.stderr)
        so_far.append(row)
        write_rows(path, so_far)


def replace_rows(
    path: Path, rows: Iterable[Mapping[str, object]], key: Callable[[Mapping[str, object]], object]
) -> None:
    """Writes each row as it comes, and keeps the file's rows whose key none of them has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    old, new = read(path.resolve()), []
    for row in rows:
        print(row, flush=True)
        new.append(row)
        old = [kept for kept in old if key(kept) != key(row)]
        write_rows(path, [*old, *new])


def decision_times(folder: Path) -> dict[str, float]:
    return {row["benchmark"]: float(row["time_ns"]) for row in read(folder / "decisions.csv")}


def gpu_folder_name(device: str) -> str:
    """Such as h100 for "NVIDIA H100 80GB HBM3"."""
    model = re.search(r"[A-Z]+\d+\w*", device)
    return model[0].lower() if model else "gpu"


def gpus() -> list[Path]:
    return sorted(path.parent for path in RESULTS.glob("*/tuning.csv"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Empty without rows."""
    body = list(rows)
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratios(rows: list[Row], over: str, under: str) -> list[float]:
    return [float(row[f"{over}_us"]) / float(row[f"{under}_us"]) for row in rows]


def mean_ratio(rows: list[Row], over: str, under: str) -> str:
    return f"{statistics.geometric_mean(ratios(rows, over, under)):.3f}"


def ranges(size: Callable[[Row], float], *ends: int) -> Groups:
    def between(low: float, high: float) -> Callable[[Row], bool]:
        return lambda row: low < size(row) <= high

    groups = {f"up to {ends[0]:,}": between(0, ends[0])}
    for low, high in itertools.pairwise(ends):
        groups[f"above {low:,}, to {high:,}"] = between(low, high)
    return groups | {f"above {ends[-1]:,}": between(ends[-1], float("inf"))}
