"""Scores ways of picking on the shipped H100 recordings and on the simulator. Needs no GPU.

Usage: selection.py BUILD. Writes benchmarks/results/selection/.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from learned_pickers import SHAPE_COLUMNS, Timings, tree_score, xgboost_score
from plots import plot_selection

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks/results/selection"
SMS = 132

Row = dict[str, Any]


def recording(family: str, part: str) -> Path:
    return ROOT / f"data/h100/{family}.{part}.csv.gz"


def read(family: str, part: str) -> pd.DataFrame:
    return pd.read_csv(recording(family, part), dtype={"group_rows": str})


def figures(score: Row) -> Row:
    return {key: score[key] for key in ("geomean", "p95", "worst")}


class Bench:
    def __init__(self, build: Path, work: Path) -> None:
        self.build = build
        self.work = work
        self.table = work / "table.json"

    def wavetune(self, *arguments: object) -> str:
        command = [str(word) for word in (self.build / "wavetune", *arguments)]
        environment = {**os.environ, "WAVETUNE_CACHE_DIR": str(self.work / "cache")}
        return subprocess.run(
            command, check=True, capture_output=True, text=True, env=environment
        ).stdout

    def save(self, rows: pd.DataFrame) -> Path:
        rows.to_csv(self.work / "part.csv", index=False)
        return self.work / "part.csv"

    def fit(self, family: str, source: Path, *options: object) -> None:
        self.wavetune(
            "fit", source, "--family", family, "--device", "h100", "-o", self.table, *options
        )

    def evaluate(self, family: str, *options: object) -> Row:
        scored = recording(family, "llm")
        result: Row = json.loads(self.wavetune("evaluate", self.table, scored, "--json", *options))
        return result

    def pickers(self, family: str) -> list[Row]:
        scatter = recording(family, "scatter")
        self.fit(family, scatter)
        own = self.evaluate(family, "--train", scatter, "--anchors", recording(family, "anchors"))
        scores = {name: figures(score) for name, score in own["baselines"].items()}
        scores["wave"] = figures(own) | {"decision_ns": own["decision_ns"]}
        train, test = (Timings.read(recording(family, p), family) for p in ("scatter", "llm"))
        scores["xgboost"] = xgboost_score(train, test)
        scores["tree"] = tree_score(train, test)
        return [{"picker": name, **score} for name, score in scores.items()]

    def shapes(self, family: str) -> list[Row]:
        """Slowdown against the number of fitting shapes, taken in file order."""
        rows = read(family, "scatter")
        index = rows.groupby(SHAPE_COLUMNS[family], sort=False).ngroup()
        results = []
        for count in (10, 20, 40, 80, 160, index.max() + 1):
            self.fit(family, self.save(rows[index < count]))
            results.append({"shapes": count, **figures(self.evaluate(family))})
        return results

    def portfolio(self, family: str) -> list[Row]:
        results = []
        for most in (1, 2, 4, 8, 16, 32):
            self.fit(family, recording(family, "scatter"), "--max-configs", most)
            results.append({"max_configs": most, **figures(self.evaluate(family))})
        return results

    def sweep(self, family: str) -> list[Row]:
        """The paper's method on part of its plan: the first W waves, and I grids of each."""
        rows = read(family, "anchors")
        if family == "attention":
            blocks = rows.batch * rows.heads * np.ceil(rows.q_len / rows.block_m)
        else:
            height = rows.m if family == "gemm" else rows.group_rows.astype(int)
            blocks = np.ceil(height / rows.block_m) * np.ceil(rows.n / rows.block_n)
        third = (blocks - 1) % SMS * 3 // SMS
        results = []
        for waves in (2, 4, 8, 16, 32):
            for intervals, thirds in ((1, [2]), (2, [0, 2]), (3, [0, 1, 2])):
                part = rows[(blocks <= waves * SMS) & third.isin(thirds)]
                self.fit(family, self.save(part), "--model", "bilinear", "--waves", waves)
                score = figures(self.evaluate(family))
                results.append({"waves": waves, "intervals": intervals, **score})
        return results

    def simulated_budget(self, family: str) -> list[Row]:
        """Each table is scored on one long run's measurements, which have another seed."""
        tune = ("tune", family, "--device", "sim:h100", "--fresh", "-o", self.table)
        scored = self.work / "scored.csv"
        self.wavetune(*tune, "--budget", "40s", "--seed", 1, "--recording", scored)
        few = self.save(pd.read_csv(scored, dtype={"group_rows": str}, nrows=2000))
        results = []
        for budget_s in (2, 4, 8, 15, 30, 60):
            self.wavetune(*tune, "--budget", f"{budget_s}s")
            score = json.loads(
                self.wavetune("evaluate", self.table, scored, "--json", "--train", few)
            )
            results.append(
                {
                    "budget_s": budget_s,
                    **figures(score),
                    "unmeasured": score["unmeasured"],
                    "shapes": score["shapes"],
                }
            )
        return results

    def cost(self, family: str) -> list[Row]:
        """Time and memory of `fit`, also on ten times the rows: the same timings at other sizes."""
        rows = read(family, "scatter")
        last = "kv_len" if family == "attention" else "k"
        tenfold = pd.concat([rows.assign(**{last: rows[last] + i}) for i in range(10)])
        tenfold = tenfold.drop_duplicates([c for c in rows if c != "latency_us"])
        runs = [
            ("wave", recording(family, "scatter"), len(rows)),
            ("wave", self.save(tenfold), len(tenfold)),
            ("bilinear", recording(family, "anchors"), len(read(family, "anchors"))),
        ]
        return [self.timed_fit(family, *run) for run in runs]

    def timed_fit(self, family: str, model: str, source: Path, rows: int) -> Row:
        command = [self.build / "wavetune", "fit", source, "--family", family, "--device", "h100"]
        start = time.perf_counter()
        # A child's own accounting would include this process's memory at the fork.
        timed = subprocess.run(
            ["time", "-f", "%M", *map(str, command), "--model", model, "-o", self.table],
            check=True,
            capture_output=True,
            text=True,
        )
        return {
            "model": model,
            "rows": rows,
            "seconds": time.perf_counter() - start,
            "peak_mb": int(timed.stderr.split()[-1]) / 1000,
            "table_kb": self.table.stat().st_size / 1000,
        }

    def decisions(self) -> str:
        tables = [self.work / f"triton_{family}.json" for family in SHAPE_COLUMNS]
        for family, table in zip(SHAPE_COLUMNS, tables, strict=True):
            self.fit(family, recording(family, "scatter"))
            self.table.replace(table)
        shipped = shutil.copy(ROOT / "tables/gemm-h100.json", self.work / "gemm.json")
        return self.run("decision_bench", shipped, *tables)

    def run(self, program: str, *arguments: object) -> str:
        command = [str(word) for word in (self.build / "benchmarks" / program, *arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(Path(sys.argv[1]).resolve(), Path(work))
        studies = [
            bench.pickers,
            bench.shapes,
            bench.portfolio,
            bench.sweep,
            bench.simulated_budget,
            bench.cost,
        ]
        for study in studies:
            print(study.__name__, file=sys.stderr)
            rows = [{"family": family, **row} for family in SHAPE_COLUMNS for row in study(family)]
            pd.DataFrame(rows).round(4).to_csv(RESULTS / f"{study.__name__}.csv", index=False)
        for name in ("methods", "new_gpu", "priors"):
            print(name, file=sys.stderr)
            (RESULTS / f"simulated_{name}.csv").write_text(bench.run("simulated_bench", name))
        (RESULTS / "decisions.csv").write_text(bench.decisions())
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or ["unknown"]
    pd.DataFrame([{"cpu": cpu[0], "cores": os.cpu_count()}]).to_csv(
        RESULTS / "machine.csv", index=False
    )
    plot_selection(RESULTS, ROOT / "docs/selection.png")


if __name__ == "__main__":
    main()
