"""`wavetune moe` beside exhaustive search, the engine's default and a published file.

Runs the command from an empty cache, and scores its file on batch sizes that it was told to leave
out. Writes benchmarks/results/engines/GPU/ENGINE/, and does so again after each row.
"""

import argparse
import csv
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
import triton
from result_files import RESULTS, ROOT, gpu_folder_name, write_rows

from wavetune._core import SKIPPED, Supervisor
from wavetune._measure.supervisor import start_worker
from wavetune._moe import files, space
from wavetune._moe.batch import uniform_batch
from wavetune._moe.command import nvidia_runtime, open_engine, supervised_layer
from wavetune._moe.engine import Engine, LayerConfig
from wavetune._moe.job import ENGINES, Job, Layer, find_package, note, read_precision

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
    config = options.config / "config.json" if options.config.is_dir() else options.config
    columns = ("experts", "all_experts", "top_k", "k", "n")
    return Job(
        find_package(options.engine, options.package),
        Layer(*map(int, [*(up[name] for name in columns), down["k"]])),
        read_precision(json.loads(config.read_bytes())),
        options.max_tokens,
        held_out=[*options.searched, *options.compared],
        installed=options.package is None,
    )


def tune(options: argparse.Namespace, job: Job, output: Path) -> float:
    """As a user would. It is not shown the published file."""
    command = [options.command, "moe", options.config, "--tp", options.tp, "--ep", options.ep]
    command += ["--engine", job.package.name] if job.installed else ["--package", job.package]
    command += ["--max-tokens", job.max_tokens, "-o", output]
    command += ["--hold-out", ",".join(map(str, job.held_out)), "--python", options.python]
    command += ["--budget", options.budget] if options.budget else []
    start_s = time.monotonic()
    subprocess.run([str(word) for word in command], check=True)
    return time.monotonic() - start_s


def times_us(
    layer: Supervisor, configs: Iterable[int], shape: Sequence[int], routings: int
) -> dict[int, float]:
    """Of those that work, fastest first. On each new routing all run once, in a new order."""
    order = list(dict.fromkeys(configs))
    samples: dict[int, list[float]] = {config: [] for config in order}
    for _ in range(routings):
        random.shuffle(order)
        for config, time_us in zip(order, layer.measure(shape, order, 1), strict=True):
            samples[config].append(time_us)
    outer = routings // 10
    means = {
        config: statistics.fmean(sorted(times)[outer : routings - outer])
        for config, times in samples.items()
        if max(times) < SKIPPED
    }
    return dict(sorted(means.items(), key=lambda item: item[1]))


def score(
    layer: Supervisor, configs: Sequence[LayerConfig], tokens: int, picks: dict[str, int]
) -> Row:
    layer.compile([(config, [tokens]) for config in picks.values()], math.inf)
    times = times_us(layer, picks.values(), [tokens], SCORED_ROUTINGS)
    row: Row = {"tokens": tokens}
    row |= {f"{name}_us": round(times[c], 2) if c in times else "" for name, c in picks.items()}
    row |= {f"{n}_config": str(configs[picks[n]]) for n in ("wavetune", "oracle") if n in picks}
    print(row, flush=True)
    return row


class Search:
    """Times the first `count` configs on shared binaries, then on their own while time lasts."""

    def __init__(
        self, job: Job, layer: Supervisor, count: int, searched: Sequence[int], seconds: float
    ) -> None:
        self._layer = layer
        end_s = layer.clock_s() + seconds - ROUNDS_S
        working = list(layer.prepare(range(count), lambda usable: True))
        note(f"search: {len(working)} of {len(space.combinations(FULL_SPACE))} configs work")
        self._losses = {}
        for tokens in searched:
            rows = uniform_batch(job.layer, tokens, torch.device("cpu")).group_rows()
            times = times_us(layer, working, [tokens, *rows], 1)
            least = min(times.values())
            self._losses[tokens] = {config: time / least for config, time in times.items()}

        entries = sorted((loss, t, c) for t in searched for c, loss in self._losses[t].items())
        note(f"search: compiling for up to {end_s - layer.clock_s():.0f} s")
        layer.compile([(config, [tokens]) for _, tokens, config in entries], end_s)

    def best(self, tokens: int) -> tuple[int, Row]:
        losses = self._losses[tokens]
        times = times_us(self._layer, losses, [tokens], 1)
        if not times:
            sys.exit("the search had no time to compile; raise --search-seconds")
        failures = self._layer.failures()
        rest = [loss for c, loss in losses.items() if c not in times and c not in failures]
        coverage = {
            "working_configs": len(losses),
            "on_own_binaries": len(times),
            "least_slowdown_of_rest": round(min(rest), 3) if rest else "",
        }
        for most, routings in ROUNDS:
            times = times_us(self._layer, list(times)[:most], [tokens], routings)
        return next(iter(times)), coverage


def contenders(engine: Engine, published: Path | None) -> dict[str, files.Schedule]:
    found = {
        "default": files.default_schedule(engine, engine.job.max_tokens),
        # The engine's own file for the layer if it has one, else its default again.
        "untuned": files.load(engine, None, "the engine's own file"),
    }
    return found | ({"published": files.load_file(engine, published)} if published else {})


def run(options: argparse.Namespace, job: Job, work: Path) -> None:
    runtime = nvidia_runtime()
    engine = open_engine(job, runtime)
    os.environ.pop(engine.variable, None)
    schedules = contenders(engine, options.published)
    gpu = gpu_folder_name(runtime.device.name)
    folder = options.output or RESULTS / "engines" / gpu / job.package.name
    folder.mkdir(parents=True, exist_ok=True)

    timed = work / "tuning_s"
    if not timed.exists():
        timed.write_text(f"{tune(options, job, work / 'tuned'):.1f}")
    path = engine.paths(work / "tuned")[0]
    shutil.copy(path, folder / "tuned.json")
    schedules = {"wavetune": files.load(engine, work / "tuned", str(path)), **schedules}
    summary: Row = {
        "engine": engine.release,
        "file": engine.file_name,
        "gpu": runtime.device.name,
        "triton": triton.__version__,
        "cores": len(os.sched_getaffinity(0)),
        "tuning_s": timed.read_text(),
        "keys": sum(key.isdigit() for key in json.loads(path.read_text())),
        "configs": len(set(schedules["wavetune"].values())),
    }
    write_rows(folder / "summary.csv", [summary])

    possible = [
        LayerConfig.of(c) for c in space.combinations(FULL_SPACE) if space.may_work(c, engine)
    ]
    configs = list(dict.fromkeys([*possible, *(c for s in schedules.values() for c in s.values())]))
    picks = {
        tokens: {name: configs.index(files.config_at(s, tokens)) for name, s in schedules.items()}
        for tokens in job.held_out
    }
    with supervised_layer(job, configs, start_worker()) as layer:
        layer.compile([(c, [t]) for t in picks for c in picks[t].values()], math.inf)
        rows = {}
        for tokens in sorted(picks):
            rows[tokens] = score(layer, configs, tokens, picks[tokens])
            write_rows(folder / "sizes.csv", list(rows.values()))
        if not options.searched or options.search_seconds <= 0:
            return

        start_s = job.clock_s()
        search = Search(job, layer, len(possible), options.searched, options.search_seconds)
        for tokens in options.searched:
            best, coverage = search.best(tokens)
            rows[tokens] = (
                score(layer, configs, tokens, picks[tokens] | {"oracle": best}) | coverage
            )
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
        run(options, read_job(options), work)


if __name__ == "__main__":
    main()
