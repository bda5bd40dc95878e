"""`wavetune.install()` beside `triton.autotune`, on unedited kernels of published packages.

docs/live.md has the method. Writes benchmarks/results/GPU/live.csv.
"""

import argparse
import math
import multiprocessing
import operator
import os
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import triton
from live_workloads import WORKLOADS
from result_files import RESULTS, gpu_folder_name, write_rows

import wavetune
from wavetune._triton.kernel import Arguments
from wavetune._triton.runs import Run, build_all, hooks_of
from wavetune._triton.runtime import current_runtime

MOST_TOKENS = 8192
UNSEEN = [23, 90, 333, 700, 1500, 2900, 5001, 7777]
SEARCHED = [2**power for power in range(4, 14)]
HOST_TOKENS, HOST_CALLS = 256, 31
# A model's other layers take this long between two calls of the same kernel.
STEP_S = 0.02

# A kernel's package and name, and which of its launches in one step this is.
Site = tuple[str, str, int]
# Launches a tuner's call in its own way, and may return the seconds that are not to be counted.
Launch = Callable[[Site, Any, tuple[Any, ...], Arguments], float | None]


@dataclass
class Outcome:
    total_s: dict[Site, float] = field(default_factory=lambda: defaultdict(float))
    host_us: dict[Site, float] = field(default_factory=dict)
    # On the unseen lengths: a tuner's pick as text, or each config's microseconds by that text.
    picks: dict[tuple[Site, int], str] = field(default_factory=dict)
    times_us: dict[tuple[Site, int], dict[str, float]] = field(default_factory=dict)


class Model:
    """Runs the packages' layers, with each tuned kernel's launch handed to a function."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._api = triton.runtime.driver.active.get_device_interface()
        self.runtime = current_runtime(interpreted=False)
        self._layers = [WORKLOADS[name](self.runtime.torch_device) for name in packages]
        self.tuned_run = triton.runtime.Autotuner.run

    def step(self, tokens: int, launch: Launch) -> dict[Site, tuple[float, float]]:
        """Each launch's seconds on the host, and until the GPU is idle again."""
        counts: Counter[Any] = Counter()
        seconds = {}

        def run(tuner: Any, *args: Any, **kwargs: Any) -> None:
            if len(tuner.configs) == 1:
                self.tuned_run(tuner, *args, **kwargs)
                return
            name = tuner.base_fn.__module__.partition(".")[0], tuner.base_fn.__name__
            counts[name] += 1
            site = (*name, counts[name])
            self._api.synchronize()
            start_s = time.perf_counter()
            start_s += launch(site, tuner, args, kwargs) or 0
            host_s = time.perf_counter() - start_s
            self._api.synchronize()
            seconds[site] = host_s, time.perf_counter() - start_s

        triton.runtime.Autotuner.run = run
        try:
            with torch.no_grad():
                for layers in self._layers:
                    layers(tokens)
        finally:
            triton.runtime.Autotuner.run = self.tuned_run
        return seconds

    def serve(self, calls: int, launch: Callable[[int], Launch], outcome: Outcome) -> None:
        draw = random.Random(0)
        for _ in range(calls):
            tokens = int(math.exp(draw.uniform(math.log(16), math.log(MOST_TOKENS))))
            tokens += tokens in UNSEEN
            next_s = time.perf_counter() + STEP_S
            for site, (_, whole_s) in self.step(tokens, launch(tokens)).items():
                outcome.total_s[site] += whole_s
            time.sleep(max(next_s - time.perf_counter(), 0))


def with_tuner(install: bool, packages: Sequence[str], calls: int) -> Outcome:
    if install:
        wavetune.install()
    model, outcome = Model(packages), Outcome()
    picks: dict[Site, Any] = {}

    def launch(site: Site, tuner: Any, args: tuple[Any, ...], kwargs: Arguments) -> None:
        model.tuned_run(tuner, *args, **kwargs)
        picks[site] = tuner.best_config

    model.serve(calls, lambda _: launch, outcome)
    wavetune.set_serving()
    for tokens in UNSEEN:
        model.step(tokens, launch)
        outcome.picks |= {(site, tokens): str(config) for site, config in picks.items()}
    steps = [model.step(HOST_TOKENS, launch) for _ in range(HOST_CALLS)]
    outcome.host_us = {s: statistics.median(step[s][0] for step in steps) * 1e6 for s in steps[0]}
    return outcome


def with_best_configs(packages: Sequence[str], calls: int) -> Outcome:
    model, outcome = Model(packages), Outcome()
    timer = model.runtime.timer()
    best: dict[tuple[Site, int], Any] = {}

    def search(tokens: int) -> Launch:
        def launch(site: Site, tuner: Any, args: tuple[Any, ...], kwargs: Arguments) -> None:
            tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
            arguments, hooks = tuner.nargs | kwargs, hooks_of(tuner)
            runs = {c: Run(tuner.fn, c, arguments, hooks) for c in tuner.prune_configs(kwargs)}
            build_all(
                dict(runs), model.runtime, 120, lambda c, b: not b.failure or bool(runs.pop(c))
            )
            times_us = dict(zip(runs, timer.median_us([*runs.values()], 9), strict=True))
            outcome.times_us[site, tokens] = {str(c): us for c, us in times_us.items()}
            best[site, tokens] = min(times_us, key=times_us.__getitem__)

        return launch

    def bare(tokens: int) -> Launch:
        nearest = min({*SEARCHED, *UNSEEN}, key=lambda length: abs(math.log(length / tokens)))

        def launch(site: Site, tuner: Any, args: tuple[Any, ...], kwargs: Arguments) -> float:
            start_s, config = time.perf_counter(), best[site, nearest]
            arguments = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
            Run(tuner.fn, config, arguments).compile()[1, 1, 1]
            uncounted_s = time.perf_counter() - start_s
            if config.pre_hook is not None:
                config.pre_hook(arguments | config.all_kwargs())
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            return uncounted_s

        return launch

    for tokens in SEARCHED + UNSEEN:
        model.step(tokens, search(tokens))
    model.serve(calls, bare, outcome)
    return outcome


def rows(tuners: dict[str, Outcome], best: Outcome) -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for package, kernel in sorted({site[:2] for site in best.total_s}):
        sites = [site for site in best.total_s if site[:2] == (package, kernel)]
        cases = [(site, tokens) for site in sites for tokens in UNSEEN]
        oracle_us = [min(best.times_us[case].values()) for case in cases]
        row: dict[str, object] = {"package": package, "kernel": kernel}
        row["configs"] = len(best.times_us[cases[0]])
        for name, outcome in tuners.items():
            picks_us = [best.times_us[case][outcome.picks[case]] for case in cases]
            lost_s = sum(outcome.total_s[site] - best.total_s[site] for site in sites)
            row |= {
                f"{name}_lost_s": f"{lost_s:.3f}",
                f"{name}_us": f"{statistics.geometric_mean(picks_us):.2f}",
                f"{name}_worst": f"{max(map(operator.truediv, picks_us, oracle_us)):.3f}",
                f"{name}_host_us": f"{outcome.host_us[sites[0]]:.1f}",
            }
        found.append(row | {"oracle_us": f"{statistics.geometric_mean(oracle_us):.2f}"})
    return found


def in_new_process(caches: Path, work: Callable[..., Outcome], *arguments: Any) -> Outcome:
    os.environ.update(WAVETUNE_CACHE_DIR=f"{caches}/wavetune", TRITON_CACHE_DIR=f"{caches}/triton")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    options = parser.parse_args()
    output = options.output or RESULTS / gpu_folder_name(torch.cuda.get_device_name()) / "live.csv"
    load = options.packages, options.calls
    with tempfile.TemporaryDirectory() as scratch:
        tuners = {
            name: in_new_process(Path(scratch, name), with_tuner, name == "wavetune", *load)
            for name in ("triton", "wavetune")
        }
        best = in_new_process(Path(scratch, "triton"), with_best_configs, *load)
    write_rows(output, rows(tuners, best))


if __name__ == "__main__":
    main()
