"""One workload of live_bench.py, in a process of its own that takes turns on the GPU."""

import contextlib
import copy
import fcntl
import functools
import math
import os
import random
import signal
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from live_workloads import FEWEST_TOKENS, MOST_TOKENS, WORKLOADS
from triton.runtime import build

import wavetune
from wavetune._triton.kernel import Arguments
from wavetune._triton.live.background import background
from wavetune._triton.live.launcher import triton_key
from wavetune._triton.runs import Run, build_all
from wavetune._triton.runtime import current_runtime
from wavetune._triton.timers import EventTimer, Timer

UNSEEN = [23, 90, 333, 700, 1500, 2900, 5001, 7777]
SEARCHED = [2**power for power in range(4, 14)]
HOST_TOKENS, HOST_CALLS = 256, 101
# A search times all configs, and then afresh the leaders, which were partly lucky.
ROUGH_ROUNDS, LEADERS, PRECISE_ROUNDS = 5, 6, 15
# After a flush, a short kernel's timings spread by 10%. Picks are scored to within 1%.
SCORING_ROUNDS = 61
# In place of a flush, this keeps the GPU behind the host.
SPIN_CYCLES = 200_000
# A kernel that hangs would keep the GPU from all other workloads.
LONGEST_TURN_S = 30

# By site: a kernel's package and name, and which of its launches in one step it is.
Outcome = dict[str, dict[str, Any]]


class Call(NamedTuple):
    site: str
    tokens: int
    tuner: Any
    args: tuple[Any, ...]
    kwargs: Arguments

    def arguments(self) -> Arguments:
        return dict(zip(self.tuner.arg_names, self.args, strict=False)) | self.kwargs


def leaders_us(timer: Timer, runs: dict[Any, Run], picked: list[Any]) -> dict[Any, float]:
    """The times of the fastest configs, and of the picked ones."""

    def times_us(configs: Collection[Any], rounds: int) -> dict[Any, float]:
        return dict(zip(configs, timer.median_us([runs[c] for c in configs], rounds), strict=True))

    rough = times_us(runs, ROUGH_ROUNDS)
    leaders = sorted(rough, key=rough.__getitem__)[:LEADERS]
    return times_us(dict.fromkeys(leaders + picked), SCORING_ROUNDS if picked else PRECISE_ROUNDS)


class Turns:
    """One process at a time has the GPU. Compiling goes on side by side."""

    def __init__(self, path: Path, synchronize: Callable[[], None]) -> None:
        self._file = path.open("a")
        # The next in line holds this, so that the last holder cannot take the GPU straight back.
        self._line = path.with_suffix(".next").open("a")
        self._synchronize = synchronize
        self._holder: tuple[int, int] | None = None
        self._waited_s = 0.0

    def clock_s(self) -> float:
        """It stands still while this process waits for its turn."""
        return time.perf_counter() - self._waited_s

    def __enter__(self) -> None:
        start_s = time.perf_counter()
        fcntl.flock(self._line, fcntl.LOCK_EX)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        fcntl.flock(self._line, fcntl.LOCK_UN)
        self._waited_s += time.perf_counter() - start_s
        self._holder = os.getpid(), threading.get_ident()
        signal.alarm(LONGEST_TURN_S)

    def __exit__(self, *error: object) -> None:
        self._holder = None
        try:
            self._synchronize()
        finally:
            signal.alarm(0)
            fcntl.flock(self._file, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def given_up(self) -> Iterator[None]:
        """A forked compiler has no turn to give up."""
        with contextlib.ExitStack() as stack:
            if self._holder == (os.getpid(), threading.get_ident()):
                self.__exit__()
                stack.callback(self.__enter__)
            yield


class Worker:
    """`running.value` names the kernel that is being launched, for the case that it is fatal."""

    def __init__(
        self, workload: str, install: bool, lock: Path, left_out: Collection[str], running: Any
    ) -> None:
        self._left_out = left_out
        self._running = running
        self._draw = random.Random(0)
        # Before any package wraps them.
        self._runs = {"triton": triton.runtime.Autotuner.run}
        if install:
            wavetune.install()
            self._runs["wavetune"] = triton.runtime.Autotuner.run
        self._api = triton.runtime.driver.active.get_device_interface()
        self._synchronize = self._api.synchronize
        self._runtime = current_runtime(interpreted=False)
        self.gpu = self._runtime.device.name
        self._turns = turns = Turns(lock, self._synchronize)
        triton.compiler.compile = turns.given_up()(triton.compiler.compile)
        build._build = turns.given_up()(build._build)
        self._layer = WORKLOADS[workload](self._runtime.torch_device)
        self._tuned_run = triton.runtime.Autotuner.run
        # Imports on first use are slow, and need no turn.
        self._run_layer(HOST_TOKENS, lambda call: None)
        self._synchronize()

    def _step(self, tokens: int, launch: Callable[[Call], object]) -> None:
        with self._turns:
            self._run_layer(tokens, launch)

    def _run_layer(self, tokens: int, launch: Callable[[Call], object]) -> None:
        """Each launch of a tuned kernel is handed to `launch`."""
        counts: Counter[str] = Counter()

        def run(tuner: Any, *args: Any, **kwargs: Any) -> None:
            if len(tuner.configs) == 1:
                self._tuned_run(tuner, *args, **kwargs)
                return
            package, name = tuner.base_fn.__module__.partition(".")[0], tuner.base_fn.__name__
            if name not in self._left_out:
                counts[name] += 1
                self._running.value = name.encode()
                launch(Call(f"{package} {name} {counts[name]}", tokens, tuner, args, kwargs))
                self._synchronize()
                self._running.value = b""

        triton.runtime.Autotuner.run = run
        with torch.no_grad():
            self._layer(tokens)

    def _serve(
        self, calls: int, step_s: float, prepare: Callable[[Call], Callable[[], object]]
    ) -> Outcome:
        """Times what `prepare` returns, from an idle GPU to an idle GPU."""
        outcome: Outcome = defaultdict(lambda: {"total_s": 0.0})

        def timed(call: Call) -> None:
            launch = prepare(call)
            self._synchronize()
            start_s = self._turns.clock_s()
            launch()
            self._synchronize()
            outcome[call.site]["total_s"] += self._turns.clock_s() - start_s

        begin_s = time.perf_counter()
        for _ in range(calls):
            tokens = int(FEWEST_TOKENS * (MOST_TOKENS / FEWEST_TOKENS) ** self._draw.random())
            next_s = time.perf_counter() + step_s
            self._step(tokens + (tokens in UNSEEN), timed)
            time.sleep(max(next_s - time.perf_counter(), 0))
        served_s = time.perf_counter() - begin_s
        return {site: fields | {"served_s": served_s} for site, fields in outcome.items()}

    def _tuned(self, call: Call) -> Callable[[], object]:
        return functools.partial(self._tuned_run, call.tuner, *call.args, **call.kwargs)

    def with_tuner(self, calls: int, step_s: float) -> Outcome:
        """Adds each site's picks on the unseen lengths. WaveTune's process adds the host times."""
        outcome = self._serve(calls, step_s, self._tuned)
        # Picks are judged after learning, which needs the configs compiled.
        learning_calls, more = calls, max(calls // 10, 1)
        while background.busy and learning_calls < 2 * calls:
            self._serve(more, step_s, self._tuned)
            learning_calls += more
        wavetune.set_serving()

        def note_pick(call: Call) -> None:
            start_s = self._turns.clock_s()
            self._tuned(call)()
            host_us = (self._turns.clock_s() - start_s) * 1e6
            outcome[call.site].setdefault("new_size_host_us", []).append(host_us)
            outcome[call.site]["learning_calls"] = learning_calls
            picks = outcome[call.site].setdefault("picks", {})
            picks[str(call.tokens)] = str(call.tuner.best_config)

        def time_host(call: Call) -> None:
            """In turns and on one config, as the host's speed drifts by more than they differ."""
            self._tuned(call)()
            stock = copy.copy(call.tuner)
            stock.cache = {triton_key(stock, call.args, call.kwargs): stock.best_config}
            times_us: dict[str, list[float]] = defaultdict(list)
            for name, tuner in [("triton", stock), ("wavetune", call.tuner)] * HOST_CALLS:
                start_s = time.perf_counter()
                self._runs[name](tuner, *call.args, **call.kwargs)
                times_us[name].append((time.perf_counter() - start_s) * 1e6)
            outcome[call.site]["host_us"] = {n: statistics.median(t) for n, t in times_us.items()}

        for tokens in UNSEEN:
            self._step(tokens, note_pick)
        if "wavetune" in self._runs:
            self._step(HOST_TOKENS, time_host)
        return outcome

    def with_best_configs(self, calls: int, tuners: list[Outcome]) -> Outcome:
        """Adds the times of the leaders and of the tuners' picks, by length and config."""
        flushed = self._runtime.timer()
        warm = EventTimer(self._api, functools.partial(self._api._sleep, SPIN_CYCLES))
        # By site and length.
        best: dict[str, dict[int, Any]] = defaultdict(dict)
        searched: Outcome = defaultdict(lambda: {"times_us": {}, "warm_times_us": {}})

        def search(call: Call) -> None:
            tuner, length = call.tuner, str(call.tokens)
            picks = {each[call.site]["picks"].get(length) for each in tuners}
            tuner.nargs = dict(zip(tuner.arg_names, call.args, strict=False))
            # Triton keeps a pick for its key, also at sizes where that would be pruned.
            picked = [config for config in tuner.configs if str(config) in picks]
            configs = [*tuner.prune_configs(call.kwargs), *picked]
            runs = {c: Run(tuner.fn, c, call.arguments(), tuner) for c in configs}
            binaries: dict[Any, Any] = {}
            with self._turns.given_up():
                build_all(runs, self._runtime, 120, lambda c, b: binaries.update({c: b}) is None)
            runs = {c: run for c, run in runs.items() if not binaries[c].failure}
            precise = leaders_us(flushed, runs, picked)
            best[call.site][call.tokens] = min(precise, key=precise.__getitem__)
            searched[call.site]["configs"] = len(tuner.configs)
            if picked:
                both = {"times_us": precise, "warm_times_us": leaders_us(warm, runs, picked)}
                for name, times_us in both.items():
                    searched[call.site][name][length] = {str(c): us for c, us in times_us.items()}

        def bare(call: Call) -> Callable[[], object]:
            known = best[call.site]
            config = known[min(known, key=lambda length: abs(math.log(length / call.tokens)))]
            arguments, settings = call.arguments(), config.all_kwargs()
            Run(call.tuner.fn, config, arguments).compile()[1, 1, 1]

            def launch() -> None:
                if config.pre_hook is not None:
                    config.pre_hook(arguments | settings)
                call.tuner.fn.run(*call.args, **call.kwargs, **settings)

            return launch

        for tokens in SEARCHED + UNSEEN:
            self._step(tokens, search)
        return {site: o | searched[site] for site, o in self._serve(calls, 0, bare).items()}
