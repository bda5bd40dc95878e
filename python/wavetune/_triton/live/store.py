"""Finds what is known of a kernel: a frozen table, or else its journal."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from wavetune import _core
from wavetune._core import InputError
from wavetune._serving import TuningWarning
from wavetune._triton.code import source_of
from wavetune._triton.kernel import Kernel
from wavetune._triton.live.timer import DoBench
from wavetune._triton.runtime import Runtime


def _folders(kernel: Kernel) -> Iterator[Path]:
    yield from map(Path, filter(None, os.environ.get("WAVETUNE_TABLES", "").split(os.pathsep)))
    package = sys.modules.get(kernel.module.partition(".")[0])
    yield from (Path(folder, "wavetune_tables") for folder in getattr(package, "__path__", ()))


def open_kernel(
    kernel: Kernel, runtime: Runtime, keep: bool, do_bench: DoBench | None
) -> tuple[_core.LiveKernel, bool]:
    """And whether it is frozen."""
    subject = _core.LiveSubject(kernel.name, kernel.code(), runtime.device)
    for folder in _folders(kernel):
        if (path := folder / subject.table_name()).exists():
            try:
                return _core.read_frozen_table(path), True
            except InputError as error:
                warnings.warn(f"{error}; going on without it", TuningWarning, stacklevel=2)
    measure = [source_of(do_bench)] if do_bench else []
    return subject.learning(repr(runtime.toolchain() + measure), keep), False
