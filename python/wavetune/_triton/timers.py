"""Ways to time launches."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from wavetune._triton.watch import MOST_WATCHED, Watch


class Timed(Protocol):
    def before(self) -> None: ...
    def launch(self) -> None:
        """Only this is timed."""

    def after(self) -> None: ...


class Timer:
    """By the host's clock, for launches that end before they return."""

    name = "host"
    cache_policy = ""

    def time_us(self, runs: Sequence[Timed]) -> list[float]:
        """Makes each run once, in order."""
        return [self._one_us(run) for run in runs]

    def _one_us(self, run: Timed) -> float:
        run.before()
        start_s = time.perf_counter()
        run.launch()
        time_us = (time.perf_counter() - start_s) * 1e6
        run.after()
        return time_us

    def median_us(self, runs: Sequence[Timed], rounds: int) -> list[float]:
        """Each round has a new random order, so that drifting clocks favour none."""
        shuffler = random.Random(len(runs))
        order = [i for _ in range(rounds) for i in shuffler.sample(range(len(runs)), len(runs))]
        times_us: list[list[float]] = [[] for _ in runs]
        for i, time_us in zip(order, self.time_us([runs[i] for i in order]), strict=True):
            times_us[i].append(max(time_us, 1e-3))
        return [statistics.median(each) for each in times_us]


def bench_us(do_bench: Callable[..., Any], call: Callable[[], None]) -> float:
    ms = do_bench(call, quantiles=(0.5, 0.2, 0.8))
    return float(ms[0] if isinstance(ms, Sequence) else ms) * 1000


class BenchTimer(Timer):
    """Through the user's `do_bench`, which does its own repeating."""

    name = "do_bench"

    def __init__(self, do_bench: Callable[..., Any], watch: Watch) -> None:
        self._do_bench = do_bench
        self._watch = watch

    def median_us(self, runs: Sequence[Timed], rounds: int) -> list[float]:
        return super().median_us(runs, 1)

    def _one_us(self, run: Timed) -> float:
        def call() -> None:
            run.before()
            run.launch()
            run.after()

        # A hang inside `do_bench` could not be noticed, so a first launch goes without it.
        with self._watch.over([run]):
            call()
        with self._watch.over([run]):
            return bench_us(self._do_bench, call)


class EventTimer(Timer):
    """Events around each launch, after a cache flush that also keeps the GPU behind the host."""

    name = "events"
    cache_policy = "flushed"

    # The GPU rests after about this much work, for as long as it worked. Back to back, long
    # kernels reach the power limit, and the clock then wanders within one comparison.
    _BURST_US = 2000
    # A flush is rest enough for a kernel this short.
    _SHORT_US = 80
    _FLUSHES_ON_RETRY = 8

    def __init__(self, api: Any, flush: Callable[[], object], watch: Watch | None = None) -> None:
        self._api = api
        self._watch = watch or Watch()
        self._flush = flush
        self._events = [
            (api.Event(enable_timing=True), api.Event(enable_timing=True))
            for _ in range(MOST_WATCHED)
        ]

    def time_us(self, runs: Sequence[Timed]) -> list[float]:
        times_us: list[float] = []
        count = 1
        while len(times_us) < len(runs):
            batch = self._batch_us(runs[len(times_us) :][:count])
            times_us += batch
            mean_us = statistics.fmean(times_us)
            count = min(int(self._BURST_US / (mean_us + 1)) + 1, MOST_WATCHED)
            if (rest_us := sum(batch) - self._SHORT_US * len(batch)) > self._SHORT_US:
                time.sleep(rest_us / 1e6)
        return times_us

    def _batch_us(self, runs: Sequence[Timed]) -> list[float]:
        stream = self._api.current_stream()
        events = self._events[: len(runs)]
        with self._watch.over(runs) as mark:
            for position, (run, (start, end)) in enumerate(zip(runs, events, strict=True)):
                mark(position)
                self._queue(run, start, end, stream)
        events[-1][1].synchronize()
        return [start.elapsed_time(end) * 1000 for start, end in events]

    def _queue(self, run: Timed, start: Any, end: Any, stream: Any) -> None:
        for flushes in (1, self._FLUSHES_ON_RETRY):
            run.before()
            for _ in range(flushes):
                self._flush()
            start.record(stream)
            run.launch()
            end.record(stream)
            # If the GPU is here already, it may have waited for the launch inside the interval.
            late = start.query()
            run.after()
            if not late:
                return
