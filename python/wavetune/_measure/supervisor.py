"""Puts candidates under the core's Supervisor, in this process or in a worker."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wavetune import _core
from wavetune._core import InputError
from wavetune._family import Family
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
    worker: _core.ChildProcess | None = None,
    fault_groups: Sequence[int] = (),
) -> contextlib.closing[_core.Supervisor]:
    """Given a `worker`, it sends `make` there, and to a new one after each fault.

    Configs with the same number in `fault_groups` are dropped together if one of them faults.
    """
    unused = [worker]

    def next_worker() -> _core.ChildProcess:
        return _send(make, to=(unused.pop() if unused else None) or start_worker())

    start = next_worker if worker else make
    return contextlib.closing(
        _core.Supervisor(start, bool(worker), family, configs, options, clock_s, fault_groups)
    )


def start_worker(warm_up: Callable[[], object] = bool) -> _core.ChildProcess:
    """A new Python process. It calls `warm_up` at once, and then waits for `supervised`."""
    return _send(warm_up, to=_core.ChildProcess(_become_worker))


def _send(function: Callable[[], object], to: _core.ChildProcess) -> _core.ChildProcess:
    try:
        pickled = pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"with isolate, every argument must be picklable: {error}") from None
    # If the worker is gone, the Supervisor finds out why.
    with contextlib.suppress(ConnectionError), open(to.socket, "wb", closefd=False) as stream:
        stream.write(pickled)
    return to


def _become_worker(socket: int) -> None:
    """Runs in a forked child, which cannot use the GPU until it has become a new program."""
    os.set_inheritable(socket, True)
    path = [str(folder) for folder in sys.path]
    code = f"import sys; sys.path[:] = {path}; from {__name__} import _serve; _serve({socket})"
    os.execv(sys.executable, [sys.executable, "-c", code])


def _serve(socket: int) -> None:
    os.set_inheritable(socket, False)
    # The parent meets the same inputs, and warns of them itself.
    warnings.simplefilter("ignore", TuningWarning)
    with open(socket, "rb") as stream:
        # What goes wrong in warming up goes wrong again in earnest, and is reported then.
        with contextlib.suppress(Exception):
            pickle.load(stream)()
        _core.serve(socket, lambda: pickle.load(stream)())
