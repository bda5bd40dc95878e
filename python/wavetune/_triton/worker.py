"""`kernel.tune` in a new process, which is started again after a config ruins it."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from wavetune._core import Error, InputError
from wavetune._serving import is_serving, set_serving
from wavetune._triton.forks import die_with, how_it_ended
from wavetune._tune import TuneResult


class CulpritFound(Error):
    """A config faulted or hung, and is on record, so another process will get further."""


def tune_in_worker(kernel: Any, device: int | None, given: Mapping[str, Any]) -> TuneResult:
    """`given` are the arguments of `kernel.tune`, and `device` the GPU if not the first."""
    given = dict(given)
    progress = given.pop("progress", None)
    try:
        job = pickle.dumps((kernel, device, given, progress is not None, is_serving()))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"with isolate, every argument must be picklable: {error}") from None
    while True:
        with contextlib.suppress(CulpritFound):
            return _attempt(job, progress)


def _attempt(job: bytes, progress: Callable[..., object] | None) -> TuneResult:
    ours, theirs = os.pipe()
    code = f"from {__name__} import _serve; _serve({theirs}, {os.getpid()})"
    with os.fdopen(ours, "rb") as replies:
        try:
            worker = subprocess.Popen(
                [sys.executable, "-c", code],
                stdin=subprocess.PIPE,
                pass_fds=[theirs],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        try:
            assert worker.stdin is not None
            with contextlib.suppress(BrokenPipeError), worker.stdin:
                worker.stdin.write(job)
            while replies.peek(1):
                kind, content = pickle.load(replies)
                if kind == "result":
                    return content  # type: ignore[no-any-return]
                if kind == "error":
                    raise content
                if kind == "warning":
                    warnings.warn(content[0], content[1], stacklevel=4)
                elif progress is not None:
                    progress(*content)
            raise Error(f"the tuning worker was lost: {how_it_ended(worker.wait())}")
        finally:
            # It may be waiting for a kernel that never ends.
            worker.kill()
            worker.wait()


def _serve(descriptor: int, parent: int) -> None:
    die_with(parent)
    os.set_inheritable(descriptor, False)
    replies = os.fdopen(descriptor, "wb")

    def send(kind: str, content: object) -> None:
        replies.write(pickle.dumps((kind, content)))
        replies.flush()

    warnings.showwarning = lambda text, kind, *_, **__: send("warning", (str(text), kind))
    try:
        kernel, device, given, reports, serving = pickle.load(sys.stdin.buffer)
        set_serving(serving)
        if device is not None:
            sys.modules["torch"].cuda.set_device(device)
        if reports:
            given["progress"] = lambda *state: send("progress", state)
        send("result", kernel.tune(**given))
    except Error as error:
        send("error", error)
    except Exception as error:
        send("error", Error(f"the tuning worker failed: {error!r}"))
