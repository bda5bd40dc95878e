"""Rewrites the docs' figures from the result files. Needs only the standard library.

A figure lives between `<!-- NAME -->` and `<!-- /NAME -->`. With --check, nothing is written, and
the status says whether the docs are up to date.
"""

import csv
import json
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks/results"
FAMILIES = {"gemm": "GEMM", "grouped_gemm": "grouped GEMM", "attention": "attention"}
PICKERS = {
    "fixed": "one fixed config",
    "nearest": "nearest profiled shape",
    "tree": "decision tree",
    "xgboost": "XGBoost",
    "linear_only": "the paper, linear only",
    "step_only": "the paper, steps only",
    "paper": "the paper",
    "wave": "**wave model**",
}
M_RANGES = {
    "all": (1, 8192),
    "1 to 16": (1, 16),
    "17 to 128": (17, 128),
    "129 to 1,023": (129, 1023),
    "1,024 up": (1024, 8192),
}

Row = dict[str, str]


def read(name: str | Path) -> list[Row]:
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


def gemm_line(label: str, rows: list[Row]) -> list[object]:
    speedups = ratios(rows, "vendor", "wavetune")
    return [
        label,
        len(rows),
        f"{mean_ratio(rows, 'wavetune', 'oracle')} / {max(ratios(rows, 'wavetune', 'oracle')):.2f}",
        f"{mean_ratio(rows, 'default', 'wavetune')}×",
        f"{mean_ratio(rows, 'vendor', 'wavetune')}×",
        f"{min(speedups):.2f}× to {max(speedups):.2f}×",
        sum(speedup < 1 for speedup in speedups),
    ]


def gemm() -> str:
    parts = []
    for gpu in gpus():
        machine = read(gpu / "machine.csv")[0]
        rows = read(gpu / "gemm.csv")
        lines = [
            gemm_line(label, [row for row in rows if low <= int(row["m"]) <= high])
            for label, (low, high) in M_RANGES.items()
        ]
        if (gpu / "gemm-bilinear.csv").exists():
            lines.append(gemm_line("all, by the paper's method", read(gpu / "gemm-bilinear.csv")))
        header = [
            "M",
            "shapes",
            "slowdown, mean / worst",
            "over the default rule",
            "over cuBLAS",
            "its range",
            "shapes lost to cuBLAS",
        ]
        commands = {
            "gemm": "`tune gemm`",
            "gemm-bilinear": "With `--model bilinear --budget 60s` it",
        }
        costs = " ".join(
            f"{commands[row['table']]} took {int(row['wall_ms']) / 1000:.0f} s "
            f"and at most {int(row['peak_gpu_mib']) / 1024:.1f} GiB of GPU memory."
            for row in read(gpu / "tuning.csv")
        )
        shipped = ROOT / f"tables/gemm-{gpu.name}.json"
        tuned = json.loads(shipped.read_text())
        parts.append(
            f"**{machine['gpu']}**, driver {machine['driver']}, {tuned['provenance']['compiler']}, "
            f"{machine['cores']} cores, {machine['date']}.\n\n{table(header, lines)}\n\n{costs} "
            f"The wave table keeps {len(tuned['configs'])} configs in "
            f"{shipped.stat().st_size / 1000:.0f} KB, and its own held-out score is "
            f"{tuned['held_out']['geomean']:.3f}."
        )
    return "\n\n".join(parts)


def timer() -> str:
    return table(
        ["GPU", "timer", "runs in the median", "GEMM, µs", "deviation", "10.24 µs more reads as"],
        (
            [
                gpu.name.upper(),
                row["timer"],
                row["runs"],
                row["gemm_us"],
                f"{row['deviation_percent']}%",
                row["reading_of_10240ns_more_us"],
            ]
            for gpu in gpus()
            for row in read(gpu / "timer.csv")
        ),
    )


def by_family(
    study: str, key: str, title: str, cell: Callable[[Row], str], labels: Row | None = None
) -> str:
    cells = {(row[key], row["family"]): cell(row) for row in read(f"selection/{study}.csv")}
    labels = labels or {value: value for value in sorted({value for value, _ in cells}, key=int)}
    lines = (
        [label, *(cells.get((value, family), "") for family in FAMILIES)]
        for value, label in labels.items()
    )
    return table([title, *FAMILIES.values()], lines)


def geomean(row: Row) -> str:
    return f"{float(row['geomean']):.3f}"


def spread(row: Row) -> str:
    return f"{geomean(row)} / {float(row['p95']):.2f} / {float(row['worst']):.2f}"


def sweep() -> str:
    cells: dict[str, dict[str, list[str]]] = {}
    for row in read("selection/sweep.csv"):
        cells.setdefault(row["waves"], {}).setdefault(row["family"], []).append(geomean(row))
    lines = (
        [waves, *(" / ".join(by[family]) for family in FAMILIES)] for waves, by in cells.items()
    )
    return table(["W", *FAMILIES.values()], lines)


def cost() -> str:
    return table(
        ["family", "model", "rows", "seconds", "peak MB", "table KB"],
        (
            [
                FAMILIES[row["family"]],
                row["model"],
                f"{int(row['rows']):,}",
                f"{float(row['seconds']):.1f}",
                f"{float(row['peak_mb']):.0f}",
                f"{float(row['table_kb']):.0f}",
            ]
            for row in read("selection/cost.csv")
        ),
    )


def decision_times(folder: Path) -> dict[str, float]:
    return {row["benchmark"]: float(row["time_ns"]) for row in read(folder / "decisions.csv")}


def decisions() -> str:
    hosts = [RESULTS / "selection", *gpus()]
    labels = {
        "select/triton_gemm": "GEMM",
        "select/gemm": "GEMM, the built-in kernel's table",
        "select/triton_grouped_gemm": "grouped GEMM, 128 experts' rows",
        "select_total/triton_grouped_gemm": "grouped GEMM, their total",
        "select/triton_attention": "attention",
        "cublaslt_heuristic/new_shape": "cuBLASLt's heuristic, new shape",
        "cublaslt_heuristic/known_shape": "cuBLASLt's heuristic, known shape",
        "load/triton_gemm": "loading the GEMM table",
        "load/gemm": "loading the built-in kernel's table",
    }

    def cell(host: Path, name: str) -> str:
        times = decision_times(host)
        return " / ".join(f"{times[key]:,.0f}" for key in (name, f"{name}/chained") if key in times)

    names = [
        f"{read(host / 'machine.csv')[0]['cpu']}, {read(host / 'decisions.csv')[0]['vector_path']}"
        for host in hosts
    ]
    return table(
        ["ns", *names],
        ([label, *(cell(host, name) for host in hosts)] for name, label in labels.items()),
    )


def learned_decisions() -> str:
    times = {
        row["picker"]: row["decision_ns"]
        for row in read("selection/pickers.csv")
        if row["family"] == "gemm"
    }
    return (
        f"Called from Python, XGBoost takes {float(times['xgboost']) / 1000:,.0f} µs for a GEMM "
        f"decision and the tree {float(times['tree']) / 1000:,.0f} µs."
    )


def triton_picks(folder: Path, summary: Row) -> list[object]:
    rows = read(folder / f"{summary['family']}.csv")
    raced = [row for row in rows if row["stock_us"]]
    stock = ["", "", ""]
    if raced:
        stock = [
            str(len(raced)),
            f"{mean_ratio(raced, 'wavetune', 'stock')} / "
            f"{max(ratios(raced, 'wavetune', 'stock')):.2f}",
            f"{sum(float(row['stock_s']) for row in raced):.0f} s",
        ]
    return [
        FAMILIES[summary["family"]],
        f"{float(summary['tuning_s']):.0f} s",
        len(rows),
        f"{mean_ratio(rows, 'wavetune', 'oracle')} / {max(ratios(rows, 'wavetune', 'oracle')):.2f}",
        f"{mean_ratio(rows, 'default', 'wavetune')}×",
        *stock,
    ]


def triton_costs(folder: Path, summary: Row) -> list[object]:
    rows = read(folder / f"{summary['family']}.csv")
    return [
        FAMILIES[summary["family"]],
        *(f"{float(summary[f'{way}_call_us']):.1f}" for way in ("bare", "wavetune", "stock")),
        max(int(row["first_call_us"]) for row in rows),
        f"{int(summary['select_ns']) / 1000:.2f}",
    ]


def triton() -> str:
    picks = [
        "kernel",
        "our tuning",
        "shapes",
        "slowdown, mean / worst",
        "over our serving default",
        "shapes that Triton tuned",
        "our time over its picks', mean / worst",
        "its tuning of those",
    ]
    costs = [
        "host µs",
        "no tuner",
        "`wavetune.autotune`",
        "`triton.autotune`, cache hit",
        "our slowest first call",
        "`select` alone",
    ]
    parts = []
    for path in sorted(RESULTS.glob("triton/*/summary.csv")):
        rows = sorted(read(path), key=lambda row: list(FAMILIES).index(row["family"]))
        parts += [
            f"**{rows[0]['gpu']}**, Triton {rows[0]['triton']}, {rows[0]['cores']} cores, "
            f"{rows[0]['configs']} configs for each kernel.",
            table(picks, (triton_picks(path.parent, row) for row in rows)),
            table(costs, (triton_costs(path.parent, row) for row in rows)),
        ]
    return "\n\n".join(parts)


def headlines() -> str:
    lines = []
    for gpu in gpus():
        rows = read(gpu / "gemm.csv")
        times = decision_times(gpu)
        slowdown = 100 * (float(mean_ratio(rows, "wavetune", "oracle")) - 1)
        tuning_s = int(read(gpu / "tuning.csv")[0]["wall_ms"]) / 1000
        vendor, rule = (float(mean_ratio(rows, peer, "wavetune")) for peer in ("vendor", "default"))
        lines.append(
            f"On an {gpu.name.upper()}, after {tuning_s:.0f} s of tuning, the built-in GEMM's "
            f"picks on {len(rows)} unseen LLM shapes are **within {slowdown:.1f}% of exhaustive "
            f"search**. They run at **{vendor:.2f}× cuBLAS**, and at {rule:.2f}× the same kernel "
            f"under DeepGEMM's rule. A pick takes **{times['select/gemm']:.0f} ns**; cuBLASLt's "
            f"heuristic takes {times['cublaslt_heuristic/new_shape'] / 1000:.0f} µs on a new shape."
        )
    return "\n".join(lines)


FIGURES: dict[str, Callable[[], str]] = {
    "headlines": headlines,
    "gemm": gemm,
    "triton": triton,
    "timer": timer,
    "pickers": lambda: by_family("pickers", "picker", "picker", spread, PICKERS),
    "shapes": lambda: by_family("shapes", "shapes", "shapes fitted on", geomean),
    "portfolio": lambda: by_family("portfolio", "max_configs", "`--max-configs`", geomean),
    "budget": lambda: by_family("simulated_budget", "budget_s", "simulated budget, s", geomean),
    "sweep": sweep,
    "cost": cost,
    "decisions": decisions,
    "learned": learned_decisions,
}


def main() -> int:
    stale = []
    for page in (ROOT / "README.md", ROOT / "docs/results.md"):
        old = page.read_text()
        new = re.sub(
            r"<!-- (\w+) -->\n.*?<!-- /\1 -->",
            lambda match: f"<!-- {match[1]} -->\n{FIGURES[match[1]]()}\n<!-- /{match[1]} -->",
            old,
            flags=re.DOTALL,
        )
        if new != old and "--check" in sys.argv:
            stale.append(page.name)
        elif new != old:
            page.write_text(new)
    if stale:
        print(f"out of date: {', '.join(stale)}; run benchmarks/render.py", file=sys.stderr)
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
