"""After a fault on the GPU a process cannot use it again, so the program starts over."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from wavetune._core import Error
from wavetune._engines.engine import Setting
from wavetune._engines.job import Job, note
from wavetune._triton.watch import Fault

# How one attempt tells the next.
_VARIABLE = "_WAVETUNE_MOE_ATTEMPTS"
_MOST_RESTARTS = 6
# Configs that differ only in these tend to fault alike, and a restart for each would take long.
_IMMATERIAL = ("GROUP_SIZE_M", "num_stages")


def _attempts() -> list[dict[str, Any]]:
    return list(json.loads(os.environ.get(_VARIABLE, "[]")))


def kin(setting: Setting) -> list[dict[str, Any]]:
    return [{n: value for n, value in config if n not in _IMMATERIAL} for config in setting]


def culprits() -> list[Any]:
    """The `kin` of those that ended earlier attempts."""
    return [attempt["culprit"] for attempt in _attempts()]


def resumed(job: Job) -> Job:
    """With the time of earlier attempts charged to it, up to half of its budget."""
    before_s = [attempt["start_s"] for attempt in _attempts()]
    return replace(job, start_s=max(min([*before_s, job.start_s]), job.start_s - job.budget_s / 2))


def restart(job: Job, fault: Fault, more_words: Sequence[str] = ()) -> NoReturn:
    """Triton keeps what was compiled, so little is lost."""
    setting: Setting = fault.run.setting  # type: ignore[attr-defined]
    note(f"warning: {setting} {fault.verb} ({fault}); starting over without it")
    attempts = [*_attempts(), {"culprit": kin(setting), "start_s": job.start_s}]
    if len(attempts) > _MOST_RESTARTS:
        raise Error(f"the GPU failed in each of {len(attempts)} attempts; no file was changed")
    sys.stdout.flush()
    words = [sys.executable, *sys.orig_argv[1:], *more_words]
    os.execve(sys.executable, words, {**os.environ, _VARIABLE: json.dumps(attempts)})
