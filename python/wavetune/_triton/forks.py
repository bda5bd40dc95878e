"""Jobs in forked children, so that one that crashes or hangs fails alone."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import selectors
import signal
import struct
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, NoReturn

Job = Callable[[], object]

_PR_SET_PDEATHSIG = 1
_JOB = struct.Struct("I")
# A job, what has become of it, and when.
_NEWS = struct.Struct("IId")
_STARTED, _RETURNED, _RAISED = range(3)
# So few that the smallest pipe holds them.
_MOST_QUEUED = 256


class Ending(NamedTuple):
    job: int
    returned: bool = False
    # How its process was lost, if it was.
    loss: str = ""
    hung: bool = False


def die_with(parent: int) -> None:
    """Has this process killed as soon as the thread that started it is gone."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(0)


def how_it_ended(code: int) -> str:
    if code < 0:
        return f"its process died ({signal.strsignal(-code)})"
    return f"its process exited with status {code}"


def _serve(jobs: Sequence[Job], queue: int, news: int, parent: int) -> NoReturn:
    try:
        # What a collection would free may be on the GPU, which a forked child cannot use.
        gc.disable()
        # A group of its own takes the programs that a job starts with it.
        os.setpgid(0, 0)
        die_with(parent)
        while True:
            (job,) = _JOB.unpack(os.read(queue, _JOB.size))
            os.write(news, _NEWS.pack(job, _STARTED, time.monotonic()))
            try:
                jobs[job]()
                outcome = _RETURNED
            except Exception:
                outcome = _RAISED
            os.write(news, _NEWS.pack(job, outcome, time.monotonic()))
    finally:
        os._exit(1)


class _Child:
    def __init__(self, jobs: Sequence[Job], queue: int) -> None:
        parent = os.getpid()
        self.news, theirs = os.pipe()
        try:
            with warnings.catch_warnings():
                # Python warns of a fork in any process with threads, as every PyTorch process is.
                warnings.simplefilter("ignore", DeprecationWarning)
                self._pid = os.fork()
            if self._pid == 0:
                _serve(jobs, queue, theirs, parent)
        except OSError:
            os.close(self.news)
            raise
        finally:
            os.close(theirs)
        self.job: int | None = None
        self.since_s = 0.0

    def kill(self) -> None:
        for send in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                send(self._pid, signal.SIGKILL)

    def stop(self) -> str:
        self.kill()
        os.close(self.news)
        try:
            return how_it_ended(os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]))
        except ChildProcessError:  # The program ignores SIGCHLD.
            return "its process died"


class _Pool:
    def __init__(self, jobs: Sequence[Job], timeout_s: float) -> None:
        self._jobs = jobs
        self._timeout_s = timeout_s
        self._queue, self._inlet = os.pipe()
        self._queued = self._started = 0
        self._selector = selectors.DefaultSelector()
        self._children: list[_Child] = []

    def advance(self, most_children: int) -> list[Ending]:
        """Raises OSError if children cannot be had."""
        while self._queued < min(len(self._jobs), self._started + _MOST_QUEUED):
            os.write(self._inlet, _JOB.pack(self._queued))
            self._queued += 1
        # One at a time: a fork is dear in a large process, and quick jobs need few.
        idle = sum(child.job is None for child in self._children)
        grows = len(self._children) < most_children and idle < len(self._jobs) - self._started
        if grows:
            self._children.append(child := _Child(self._jobs, self._queue))
            self._selector.register(child.news, selectors.EVENT_READ, child)

        heard = [key.data for key, _ in self._selector.select(0 if grows else 0.1)]
        endings = [ending for child in heard for ending in self._hear(child)]
        for child in [child for child in self._children if child not in heard]:
            if child.job is not None and time.monotonic() - child.since_s > self._timeout_s:
                self._remove(child)
                loss = f"stopped after {self._timeout_s:g} s"
                endings.append(Ending(child.job, loss=loss, hung=True))
        return endings

    def _hear(self, child: _Child) -> list[Ending]:
        if not (news := os.read(child.news, _NEWS.size * 4096)):
            loss = self._remove(child)
            if child.job is None:
                raise OSError(loss)
            return [Ending(child.job, loss=loss)]
        endings = []
        for job, what, when_s in _NEWS.iter_unpack(news):
            child.job, child.since_s = job if what == _STARTED else None, when_s
            if what == _STARTED:
                self._started += 1
            else:
                endings.append(Ending(job, what == _RETURNED))
        return endings

    def _remove(self, child: _Child) -> str:
        self._selector.unregister(child.news)
        self._children.remove(child)
        return child.stop()

    def close(self) -> None:
        # All are killed before any is waited for, so that they exit side by side.
        for child in self._children:
            child.kill()
        for child in list(self._children):
            self._remove(child)
        self._selector.close()
        os.close(self._queue)
        os.close(self._inlet)


def run_forked(
    jobs: Sequence[Job], most_children: int, timeout_s: float
) -> Generator[Ending, None, None]:
    """Starts the jobs in order, and yields each as it ends. Close it to stop.

    If children cannot be had, the jobs that are left end as if they had raised.
    """
    left = set(range(len(jobs)))
    with contextlib.closing(_Pool(jobs, timeout_s)) as pool:
        while left:
            try:
                endings = pool.advance(most_children)
            except OSError:
                endings = [Ending(job) for job in sorted(left)]
            left -= {ending.job for ending in endings}
            yield from endings
