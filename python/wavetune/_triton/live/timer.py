"""Times launches that the program makes anyway, and never waits for one."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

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

    def _event(self) -> Any:
        return self._spare.pop() if self._spare else self._api.Event(enable_timing=True)

    def time(self, launch: Callable[[], Any], done: OnTimed) -> Any:
        start, end = self._event(), self._event()
        stream = self._api.current_stream()
        start_s = time.perf_counter()
        if self._spin is not None:
            self._spin(int(self._spin_us * self._CYCLES_PER_US))
        start.record(stream)
        result = launch()
        end.record(stream)
        late = start.query()
        host_us = (time.perf_counter() - start_s) * 1e6
        self._spin_us = min(max(2 * host_us, 0.8 * self._spin_us), self._LONGEST_SPIN_US)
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
