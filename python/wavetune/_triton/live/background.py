"""Compiles in other processes, which fill Triton's cache on disk.

A thread would hold Python's lock for much of a compile, and so stall every launch.
"""

from __future__ import annotations

import functools
import os
import signal
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from wavetune import _core
from wavetune._core import Error, Failure, FailureKind
from wavetune._options import Options

_MOST_STARTS = 3


@dataclass(eq=False)
class Compile:
    job: Callable[[], object] | None
    failure: Failure = field(default_factory=Failure)
    starts: int = 0

    @property
    def done(self) -> bool:
        return self.job is None


def _compile_all(jobs: Sequence[Callable[[], object]], socket: int) -> None:
    """Runs in a forked child, which must not keep the program's connections open."""
    signal.set_wakeup_fd(-1)
    os.closerange(3, socket)
    os.closerange(socket + 1, os.sysconf("SC_OPEN_MAX"))
    os.nice(19)
    parent = Connection(os.dup(socket))

    def report(job: int, failure: Failure) -> bool:
        parent.send((job, failure.kind.name, failure.reason))
        return True

    _core.compile_in_processes(jobs, Options.compile_timeout_s, report)


class Background:
    """Runs one batch at a time, as that takes all cores and costs the program one fork."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, Compile] = {}
        self._batch: dict[int, tuple[str, Compile]] = {}
        self._child: tuple[_core.ChildProcess, Connection] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._batch or self._waiting)

    def submit(self, key: str, job: Callable[[], object]) -> Compile:
        """It starts with a later `poll`. Jobs with the same key are done once."""
        with self._lock:
            running = dict(self._batch.values())
            return running.get(key) or self._waiting.setdefault(key, Compile(job))

    def poll(self) -> None:
        with self._lock:
            if self._child is not None:
                self._read(self._child[1])
            if self._child is None and self._waiting:
                self._start()

    def _read(self, child: Connection) -> None:
        try:
            while self._batch and child.poll():
                index, kind, reason = child.recv()
                _, ended = self._batch.pop(index)
                ended.job, ended.failure = None, Failure(FailureKind[kind], reason)
        except (EOFError, OSError):
            # The child dies with the thread that started it.
            self._give_back()
        if not self._batch:
            self._child = None

    def _give_back(self) -> None:
        for key, lost in self._batch.values():
            if lost.starts < _MOST_STARTS:
                self._waiting[key] = lost
            else:
                lost.job = None
                lost.failure = Failure(FailureKind.compiler_crash, "no process could compile it")
        self._batch = {}

    def _start(self) -> None:
        self._batch, self._waiting = dict(enumerate(self._waiting.items())), {}
        for _, each in self._batch.values():
            each.starts += 1
        jobs = [each.job for _, each in self._batch.values() if each.job is not None]
        try:
            process = _core.ChildProcess(functools.partial(_compile_all, jobs))
        except Error:
            self._give_back()
        else:
            self._child = process, Connection(os.dup(process.socket))


background = Background()
