"""Lays a fault on the GPU, or a kernel that never ends, on the launch that caused it."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from wavetune._core import Fault, OutOfMemory

_Result = TypeVar("_Result")

MOST_WATCHED = 64


class Watch:
    """Where launches are not queued, there is nothing to watch."""

    @contextlib.contextmanager
    def over(self, runs: Sequence[Any]) -> Iterator[Callable[[int], None]]:
        """Yields what to call with a later run's position before its launch; then waits for all.

        Raises Fault with the `config` of the run that is to blame. There may be up to MOST_WATCHED.
        """
        yield lambda position: None


class GpuWatch(Watch):
    """The GPU writes each position to the host's memory, which can still be read after a fault."""

    _SPIN_S = 0.02

    def __init__(self, api: Any, device: torch.device, timeout_s: float) -> None:
        self._api = api
        self._timeout_s = timeout_s
        self._positions = torch.arange(MOST_WATCHED, device=device).unbind()
        pinned = device.type != "cpu"
        self._reached = torch.zeros((), dtype=torch.int64, device="cpu", pin_memory=pinned)

    def _mark(self, position: int) -> None:
        self._reached.copy_(self._positions[position], non_blocking=True)

    @contextlib.contextmanager
    def over(self, runs: Sequence[Any]) -> Iterator[Callable[[int], None]]:
        self._reached.fill_(-1)
        try:
            self._mark(0)
            yield self._mark
        except Exception:
            # A fault shows in whatever call comes next.
            self._wait(runs)
            raise
        self._wait(runs)

    def _wait(self, runs: Sequence[Any]) -> None:
        stream = self._api.current_stream()
        spin_until_s = time.monotonic() + self._SPIN_S
        position, stuck_s = -1, 0.0
        try:
            while not stream.query():
                if (before_s := time.monotonic()) < spin_until_s:
                    continue
                time.sleep(0.001)
                if position != (position := int(self._reached)):
                    stuck_s = 0
                # A process that was suspended must blame nothing.
                stuck_s += min(time.monotonic() - before_s, 0.1)
                if position >= 0 and stuck_s > self._timeout_s:
                    cause = f"still running after {self._timeout_s:g} s"
                    raise Fault(cause, runs[position].config, True)
        except RuntimeError as error:
            # Freeing pinned memory calls the driver, whose error would then abort the process.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._reached))
            if (position := int(self._reached)) < 0:
                raise
            cause = str(error).partition("\n")[0]
            raise Fault(cause, runs[position].config, False) from error


def retry_if_out_of_memory(work: Callable[[], _Result]) -> _Result:
    """Tries once more if the GPU's memory runs out, with all that can be freed given back."""
    with contextlib.suppress(torch.OutOfMemoryError):
        return work()
    gc.collect()
    torch.cuda.empty_cache()
    try:
        return work()
    except torch.OutOfMemoryError:
        raise OutOfMemory("the GPU has too little free memory") from None
