"""Draws the docs' picture from the result files."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

PICKERS = {
    "fixed": "one fixed config",
    "nearest": "nearest profiled shape",
    "xgboost": "XGBoost",
    "tree": "decision tree",
    "paper": "the paper's method",
    "wave": "WaveTune",
}
TITLES = {"gemm": "GEMM", "grouped_gemm": "Grouped GEMM", "attention": "Attention"}


def plot_selection(results: Path, output: Path) -> None:
    scores = pd.read_csv(results / "pickers.csv").set_index(["family", "picker"]).geomean
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    panels = figure.subplots(1, len(TITLES), sharey=True)
    for axes, (family, title) in zip(panels, TITLES.items(), strict=True):
        losses = [100 * (scores[family, picker] - 1) for picker in PICKERS]
        colours = ["#0072b2" if picker == "wave" else "#b5bcc7" for picker in PICKERS]
        bars = axes.barh(list(PICKERS.values()), losses, color=colours)
        axes.bar_label(bars, fmt="%.1f%%", padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.25 * max(losses)))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(left=False)
    panels[0].invert_yaxis()
    figure.supxlabel(
        "Slowdown against exhaustive search, on unseen LLM shapes (H100, geometric mean)",
        fontsize=10,
    )
    figure.savefig(output, dpi=130)
