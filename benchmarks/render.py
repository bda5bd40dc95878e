"""Rewrites the docs' figures from the result files. Needs only the standard library.

A figure lives between `<!-- NAME -->` and `<!-- /NAME -->`. With --check, nothing is written, and
the status says whether the docs are up to date.
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

import engine_figures
import fp8_figures
import kernel_figures
import layer_figures
import live_figures
import paged_figures
import serving_figures
from result_files import RESULTS, ROOT, Row, decision_times, gpus, mean_ratio, ratios, read, table

NOT_MEASURED = "There is no figure for today's kernels yet."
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
WAYS = {"brief": "10 s", "prior": "**10 s, from the H100's table**", "full": "60 s"}
MODELS = {model: PICKERS[model] for model in ("paper", "wave")}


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


def priors() -> str:
    columns = {
        ("none", "10"): "10 shapes",
        ("true", "10"): "**10, with a prior**",
        ("none", "40"): "40",
        ("wrong", "40"): "40, misled",
        ("none", "120"): "120",
        ("wrong", "120"): "120, misled",
    }
    cells: dict[str, dict[tuple[str, str], str]] = {}
    for row in read("selection/simulated_priors.csv"):
        label = f"{FAMILIES[row['family']]}, {row['from'].upper()} to {row['to'].upper()}"
        cells.setdefault(label, {})[row["prior"], row["shapes"]] = geomean(row)
    lines = ([label, *(by[column] for column in columns)] for label, by in cells.items())
    return table(["simulated", *columns.values()], lines)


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


def decisions() -> str:
    hosts = [RESULTS / "selection", *filter(decision_times, gpus())]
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

    def title(host: Path) -> str:
        (machine,) = read(host / "machine.csv")
        beside = f", with the {host.name.upper()}" if "gpu" in machine else ""
        return f"{machine['cpu']}, {read(host / 'decisions.csv')[0]['vector_path']}{beside}"

    return table(
        ["ns", *map(title, hosts)],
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


FIGURES: dict[str, Callable[[], str]] = {
    "headlines": kernel_figures.headlines,
    "machines": kernel_figures.machines,
    "gemm": kernel_figures.gemm,
    "grouped_gemm": kernel_figures.grouped_gemm,
    "moe": layer_figures.moe,
    "gemm_fp8": fp8_figures.gemm,
    "moe_fp8": fp8_figures.moe,
    "compiled_decode": layer_figures.compiled_decode,
    "attention": kernel_figures.attention,
    "paged_attention": paged_figures.paged_attention,
    "fp8_cache": paged_figures.fp8_cache,
    "first_token": kernel_figures.first_token,
    "engines": engine_figures.engines,
    "vllm_headline": serving_figures.headline,
    "vllm": lambda: serving_figures.steps("vllm"),
    "vllm_serve": serving_figures.serve,
    "vllm_agreement": lambda: serving_figures.agreement("vllm", "fp16"),
    "sglang": lambda: serving_figures.steps("sglang"),
    "sglang_agreement": lambda: serving_figures.agreement("sglang", "fp32"),
    "triton": triton,
    "live": live_figures.live,
    "timer": timer,
    "pickers": lambda: by_family("pickers", "picker", "picker", spread, PICKERS),
    "shapes": lambda: by_family("shapes", "shapes", "shapes fitted on", geomean),
    "portfolio": lambda: by_family("portfolio", "max_configs", "`--max-configs`", geomean),
    "budget": lambda: by_family("simulated_budget", "budget_s", "simulated budget, s", geomean),
    "methods": lambda: by_family("simulated_methods", "model", "simulated", spread, MODELS),
    "new_gpu": lambda: by_family("simulated_new_gpu", "way", "simulated H200", spread, WAYS),
    "priors": priors,
    "sweep": sweep,
    "cost": cost,
    "decisions": decisions,
    "learned": learned_decisions,
}


def main() -> int:
    stale = []
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        old = page.read_text()
        new = re.sub(
            r"<!-- (\w+) -->\n.*?<!-- /\1 -->",
            lambda match: (
                f"<!-- {match[1]} -->\n{FIGURES[match[1]]() or NOT_MEASURED}\n<!-- /{match[1]} -->"
            ),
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
