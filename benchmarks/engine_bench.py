"""`wavetune moe` beside exhaustive search, the engine's default and a published file.

Runs the command from an empty cache, and scores its file on batch sizes that it was told to leave
out. Writes benchmarks/results/engines/GPU/ENGINE/, and does so again after each row.
"""

import argparse
import csv
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import triton
from result_files import RESULTS, ROOT, gpu_folder_name, write_rows

from wavetune._engines import files, space
from wavetune._engines.bench import Bench
from wavetune._engines.command import nvidia_runtime, open_engine
from wavetune._engines.engine import Engine, Setting
from wavetune._engines.job import ENGINES, Job, Layer, find_package, note, read_precision
from wavetune._engines.restart import restart
from wavetune._engines.screening import usable
from wavetune._triton.watch import Fault

# What vLLM's own tuner tries: 1,920 configs.
FULL_SPACE = {**space.VALUES, "GROUP_SIZE_M": (1, 16, 32, 64)}
SEARCHED = "20,300,5000"
COMPARED = "3,7,14,28,56,100,200,700,1300,2500,7000,12000"
# How many configs go on to each round of a search, and on how many routings.
ROUNDS = ((160, 3), (24, 10), (6, 30))
SCORED_ROUTINGS = 60
# Of the time for the search, what its rounds are left.
ROUNDS_S = 40

Row = dict[str, Any]


def sizes(text: str) -> list[int]:
    return [int(part) for part in text.split(",") if part]


def read_job(options: argparse.Namespace) -> Job:
    command = [options.command, "shapes", options.config, "--tp", options.tp, "--ep", options.ep]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    up, down = (row for row in csv.DictReader(text.splitlines()) if row["experts"])
    columns = ("experts", "all_experts", "top_k", "k", "n")
    return Job(
        find_package(options.engine, options.package),
        Layer(*map(int, [*(up[name] for name in columns), down["k"]])),
        read_precision(options.config, None, None),
        options.max_tokens,
        held_out=[*options.searched, *options.compared],
    )


def tune(options: argparse.Namespace, job: Job, output: Path) -> float:
    """As a user would. It is not shown the published file."""
    command = [options.command, "moe", options.config, "--tp", options.tp, "--ep", options.ep]
    command += ["--package", job.package, "--max-tokens", job.max_tokens, "-o", output]
    command += ["--hold-out", ",".join(map(str, job.held_out)), "--python", options.python]
    command += ["--budget", options.budget] if options.budget else []
    start_s = time.monotonic()
    subprocess.run([str(word) for word in command], check=True)
    return time.monotonic() - start_s


def times_us(
    bench: Bench, settings: Sequence[Setting], tokens: int, routings: int, exact: bool = True
) -> dict[Setting, float]:
    """Of those that work, fastest first. On each new routing all run once, in a new order."""
    samples: dict[Setting, list[float]] = {setting: [] for setting in settings}
    for _ in range(routings):
        batch = bench.batch(tokens)
        runs = [bench.run(setting, batch, exact) for setting in samples]
        runs = [r for r in runs if bench.ready(r) and (samples[r.setting] or bench.check(r))]
        random.shuffle(runs)
        for run, time_us in zip(runs, bench.timer.time_us(runs), strict=True):
            samples[run.setting].append(time_us)
    outer = routings // 10
    means = {
        s: statistics.fmean(sorted(t)[outer : len(t) - outer]) for s, t in samples.items() if t
    }
    return dict(sorted(means.items(), key=lambda item: item[1]))


def score(bench: Bench, tokens: int, picks: dict[str, Setting]) -> Row:
    batch = bench.batch(tokens)
    bench.compile(bench.run(setting, batch) for setting in picks.values())
    times = times_us(bench, list(picks.values()), tokens, SCORED_ROUTINGS)
    row: Row = {"tokens": tokens}
    row |= {f"{name}_us": round(times[s], 2) if s in times else "" for name, s in picks.items()}
    row |= {f"{name}_config": str(picks[name]) for name in ("wavetune", "oracle") if name in picks}
    print(row, flush=True)
    return row


class Search:
    """Times every config on shared binaries, and then on its own, as far as compiling gets."""

    def __init__(self, bench: Bench, searched: Sequence[int], seconds: float) -> None:
        self._bench = bench
        end_s = bench.job.clock_s() + seconds - ROUNDS_S
        configs = space.combinations(FULL_SPACE)
        possible = [Setting.of(c) for c in configs if space.may_work(c, bench.engine)]
        working = [run.setting for run in usable(bench, possible, float("inf"))]
        note(f"search: {len(working)} of {len(configs)} configs work")
        self._losses = {}
        for tokens in searched:
            times = times_us(bench, working, tokens, 1, exact=False)
            least = min(times.values())
            self._losses[tokens] = {setting: time / least for setting, time in times.items()}

        entries = [(loss, t, s) for t in searched for s, loss in self._losses[t].items()]
        batches = {tokens: bench.batch(tokens) for tokens in searched}
        entries.sort(key=lambda entry: entry[0])
        note(f"search: compiling for up to {end_s - bench.job.clock_s():.0f} s")
        bench.compile((bench.run(setting, batches[t]) for _, t, setting in entries), end_s)

    def best(self, tokens: int) -> tuple[Setting, Row]:
        losses = self._losses[tokens]
        times = times_us(self._bench, list(losses), tokens, 1)
        if not times:
            sys.exit("the search had no time to compile; raise --search-seconds")
        rest = [
            loss for s, loss in losses.items() if s not in times and s not in self._bench.failures
        ]
        coverage = {
            "working_configs": len(losses),
            "on_own_binaries": len(times),
            "least_slowdown_of_rest": round(min(rest), 3) if rest else "",
        }
        for most, routings in ROUNDS:
            times = times_us(self._bench, list(times)[:most], tokens, routings)
        return next(iter(times)), coverage


def contenders(engine: Engine, published: Path | None) -> dict[str, files.Steps]:
    found = {
        "default": files.default_steps(engine, engine.job.max_tokens),
        # The engine's own file for the layer if it has one, else its default again.
        "untuned": files.load(engine, None, "the engine's own file"),
    }
    return found | ({"published": files.load_file(engine, published)} if published else {})


def run(options: argparse.Namespace, job: Job, work: Path) -> None:
    runtime = nvidia_runtime()
    engine = open_engine(job, runtime)
    os.environ.pop(engine.variable, None)
    steps = contenders(engine, options.published)
    gpu = gpu_folder_name(runtime.device.name)
    folder = options.output or RESULTS / "engines" / gpu / job.package.name
    folder.mkdir(parents=True, exist_ok=True)

    timed = work / "tuning_s"
    if not timed.exists():
        timed.write_text(f"{tune(options, job, work / 'tuned'):.1f}")
    path = engine.paths(work / "tuned")[0]
    shutil.copy(path, folder / "tuned.json")
    steps = {"wavetune": files.load(engine, work / "tuned", str(path)), **steps}
    summary: Row = {
        "engine": engine.release,
        "file": engine.file_name,
        "gpu": runtime.device.name,
        "triton": triton.__version__,
        "cores": len(os.sched_getaffinity(0)),
        "tuning_s": timed.read_text(),
        "keys": sum(key.isdigit() for key in json.loads(path.read_text())),
        "configs": len(set(steps["wavetune"].values())),
    }
    write_rows(folder / "summary.csv", [summary])

    bench = Bench(engine, runtime)
    picks = {t: {name: files.setting_at(s, t) for name, s in steps.items()} for t in job.held_out}
    bench.compile(bench.run(s, bench.batch(t)) for t in picks for s in picks[t].values())
    rows = {}
    for tokens in sorted(picks):
        rows[tokens] = score(bench, tokens, picks[tokens])
        write_rows(folder / "sizes.csv", list(rows.values()))
    if not options.searched or options.search_seconds <= 0:
        return

    start_s = job.clock_s()
    search = Search(bench, options.searched, options.search_seconds)
    for tokens in options.searched:
        best, coverage = search.best(tokens)
        rows[tokens] = score(bench, tokens, picks[tokens] | {"oracle": best}) | coverage
        write_rows(folder / "sizes.csv", list(rows.values()))
    write_rows(folder / "summary.csv", [summary | {"search_s": round(job.clock_s() - start_s)}])


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a model's config.json")
    parser.add_argument("--engine", choices=ENGINES)
    parser.add_argument("--package", type=Path, help="an unpacked wheel, for the installed engine")
    parser.add_argument("--published", type=Path, help="a tuned file to compare with")
    parser.add_argument("--tp", default="1")
    parser.add_argument("--ep", default="1")
    parser.add_argument("--searched", type=sizes, default=SEARCHED, help="sizes to search on")
    parser.add_argument("--compared", type=sizes, default=COMPARED, help="more sizes to score on")
    parser.add_argument("--search-seconds", type=float, default=240, help="0 leaves it out")
    parser.add_argument("--budget", help="the command's, if not its default")
    parser.add_argument("--max-tokens", type=int, default=16384)
    parser.add_argument("--command", default=str(ROOT / "build/wavetune"))
    parser.add_argument("--python", default=sys.executable, help="for the command")
    parser.add_argument("--output", type=Path, help="a folder for the results")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the caches; a second run with it does not tune"
    )
    options = parser.parse_args(words)
    scored = [*options.searched, *options.compared]
    if not scored or not 1 <= min(scored) <= max(scored) <= options.max_tokens:
        parser.error("--searched and --compared need sizes from 1 to --max-tokens")
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.keep or Path(temporary)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        os.environ["TRITON_CACHE_DIR"] = str(work / "triton")
        job = read_job(options)
        try:
            run(options, job, work)
        except Fault as fault:
            restart(job, fault, ["--keep", str(work)])


if __name__ == "__main__":
    main()
