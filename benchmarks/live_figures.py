"""The figure of learning from live calls."""

import statistics
from pathlib import Path

from result_files import RESULTS, Row, mean_ratio, read, table

TUNERS = ("triton", "wavetune")


def line(label: str, configs: object, rows: list[Row]) -> list[object]:
    def column(name: str) -> list[float]:
        return [float(row[name]) for row in rows]

    def slowdown(cache: str, tuner: str) -> str:
        worst = max(column(f"{cache}{tuner}_worst"))
        return f"{mean_ratio(rows, cache + tuner, cache + 'oracle')} / {worst:.2f}"

    return [
        label,
        configs,
        *(f"{sum(column(f'{tuner}_lost_s')):.1f}" for tuner in TUNERS),
        *(slowdown(cache, tuner) for cache in ("", "warm_") for tuner in TUNERS),
        *(f"{statistics.fmean(column(f'{tuner}_host_us')):.1f}" for tuner in TUNERS),
        f"{statistics.fmean(column('wavetune_new_size_host_us')):.0f}",
    ]


def figure(path: Path) -> str:
    rows = read(path)
    header = [path.parent.name.upper(), "configs", "time lost, s: Triton", "ours"]
    header += ["slowdown, mean / worst: Triton", "ours", "with L2 warm: Triton", "ours"]
    header += ["host µs: Triton", "ours", "ours at a new size"]
    lines = [line(f"{row['package']} `{row['kernel']}`", row["configs"], [row]) for row in rows]
    return table(header, [line(f"**all {len(rows)} kernels**", "", rows), *lines])


def live() -> str:
    return "\n\n".join(map(figure, sorted(RESULTS.glob("*/live.csv"))))
