"""Puts candidates under the core's Supervisor, in this process or in a worker."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wavetune import _core
from wavetune._core import InputError
from wavetune._family import Family, describe, named_shape
from wavetune._measure.candidates import Candidates
from wavetune._options import Options
from wavetune._serving import TuningWarning


def stopwatch() -> Callable[[], float]:
    """What gives the seconds since this call."""
    start_s = time.monotonic()
    return lambda: time.monotonic() - start_s


def supervised(
    make: Callable[[], Candidates],
    family: Family,
    configs: Sequence[Mapping[str, Any]],
    options: Options,
    clock_s: Callable[[], float],
    *,
    in_worker: bool = False,
    fault_groups: Sequence[int] = (),
) -> contextlib.closing[_core.Supervisor]:
    """A worker is a new Python process, so `make` must then be picklable.

    Configs with the same number in `fault_groups` are dropped together if one of them faults.
    """
    start: Callable[..., object] = make
    if in_worker:
        try:
            start = functools.partial(_become_worker, pickle.dumps(make))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(f"with isolate, every argument must be picklable: {error}") from None

    def name(shape: Sequence[int]) -> str:
        # What follows a custom family's dimensions is the candidates' own business.
        flat = shape[: len(family.dimensions)] if family.kind == "custom" else shape
        return describe(named_shape(family, flat))

    return contextlib.closing(
        _core.Supervisor(start, in_worker, family, configs, options, clock_s, name, fault_groups)
    )


def _become_worker(job: bytes, socket: int) -> None:
    """Runs in a forked child, which cannot use the GPU until it has become a new program."""
    with tempfile.TemporaryFile() as file:
        file.write(job)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    os.set_inheritable(socket, True)
    code = f"from {__name__} import _serve; _serve({socket})"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    os.execve(sys.executable, [sys.executable, "-c", code], environment)


def _serve(socket: int) -> None:
    os.set_inheritable(socket, False)
    # The parent meets the same inputs, and warns of them itself.
    warnings.simplefilter("ignore", TuningWarning)
    _core.serve(socket, lambda: pickle.load(sys.stdin.buffer)())
