"""Times launches that the program makes anyway, and never waits for one."""

from __future__ import annotations

import math
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from wavetune._serving import TuningWarning
from wavetune._triton.timers import bench_us

DoBench = Callable[..., Any]
# Is given the microseconds, or None if the timing was spoilt.
OnTimed = Callable[[float | None], None]


class LiveTimer:
    """For Triton's interpreter, whose launches end before they return."""

    def time(self, launch: Callable[[], Any], done: OnTimed) -> Any:
        """Returns what `launch` does. `done` is called now, or by a later `collect`."""
        start_s = time.perf_counter()
        result = launch()
        done((time.perf_counter() - start_s) * 1e6)
        return result

    def collect(self) -> None:
        """Reports the launches that have ended."""

    def stream(self) -> object:
        """Where a launch would go now."""
        return None


class _Running(NamedTuple):
    start: Any
    end: Any
    done: OnTimed


class LiveEventTimer(LiveTimer):
    """Where the host is the bottleneck, the GPU would pass the first event and then wait for the
    launch. So it is first given a short spin, and a timing counts only if that lasted."""

    _CYCLES_PER_US = 2000
    _LONGEST_SPIN_US = 1000.0

    def __init__(self, api: Any) -> None:
        self._api = api
        self._spin = getattr(api, "_sleep", None)
        self._spin_us = 200.0
        self._running: deque[_Running] = deque()
        self._spare: list[Any] = []

    def stream(self) -> object:
        return self._api.current_stream()

    def _event(self) -> Any:
        return self._spare.pop() if self._spare else self._api.Event(enable_timing=True)

    def time(self, launch: Callable[[], Any], done: OnTimed) -> Any:
        start, end = self._event(), self._event()
        stream = self.stream()
        if self._spin is not None:
            self._spin(int(self._spin_us * self._CYCLES_PER_US))
        start_s = time.perf_counter()
        start.record(stream)
        result = launch()
        end.record(stream)
        late = start.query()
        host_us = (time.perf_counter() - start_s) * 1e6
        self._spin_us = min(max(1.5 * host_us, 0.8 * self._spin_us), self._LONGEST_SPIN_US)
        if late and self._spin is not None:
            self._spare += start, end
            done(None)
        else:
            self._running.append(_Running(start, end, done))
        return result

    def collect(self) -> None:
        while self._running and self._running[0].end.query():
            start, end, done = self._running.popleft()
            self._spare += start, end
            done(start.elapsed_time(end) * 1000)


class _Replay(BaseException):
    """Ends a `do_bench` that asks for more than the caller's own launch."""


class LiveBenchTimer(LiveTimer):
    """Through the user's `do_bench`, unless that turns out to replay."""

    def __init__(self, do_bench: DoBench, otherwise: LiveTimer, kernel_name: str) -> None:
        self._do_bench: DoBench | None = do_bench
        self._otherwise = otherwise
        self._kernel_name = kernel_name

    def time(self, launch: Callable[[], Any], done: OnTimed) -> Any:
        if self._do_bench is None:
            return self._otherwise.time(launch, done)
        results: list[Any] = []
        stream = self._otherwise.stream()

        def launch_once() -> None:
            # On another stream, or in a graph, it would not follow the caller's work.
            if results or self._otherwise.stream() != stream:
                raise _Replay
            results.append(launch())

        try:
            us: float | None = bench_us(self._do_bench, launch_once)
        except _Replay:
            us = self._do_bench = None
            warnings.warn(
                f"the do_bench of {self._kernel_name} replays the kernel, which a live call cannot "
                "do, so WaveTune's own timer takes over",
                TuningWarning,
                stacklevel=2,
            )
        done(us if results and us is not None and 0 <= us < math.inf else None)
        return results[0] if results else launch()

    def collect(self) -> None:
        self._otherwise.collect()
