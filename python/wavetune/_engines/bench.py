"""Compiles, checks and times a layer's two launches of an engine's kernel."""

from __future__ import annotations

import contextlib
import math
import os
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import triton

from wavetune._core import Error
from wavetune._engines.batch import Batch, uniform_batch
from wavetune._engines.engine import Engine, Launch, Setting
from wavetune._engines.operands import Product
from wavetune._engines.restart import culprits, kin
from wavetune._options import Options
from wavetune._triton.checker import _mismatch
from wavetune._triton.kernel import Kernel
from wavetune._triton.runs import Binary, Run, build, build_all
from wavetune._triton.runtime import Runtime
from wavetune._triton.watch import Fault

# These only bound the grid and mask gathered rows, so one binary can stand for all alignments.
_SIZES = ("EM", "num_valid_tokens")
_ORDER = "GROUP_SIZE_M"
_CHECKED_SLOTS = 1024
_AS_RECORDED = triton.Config({}, num_warps=None, num_stages=None, num_ctas=None)


def _with_order_at_run_time(kernel: Any) -> Any:
    """The order of the tiles changes only a block's first lines, so one binary can screen all."""
    old = kernel.fn
    new = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__)
    new.__annotations__ = {n: kind for n, kind in old.__annotations__.items() if n != _ORDER}
    return Kernel(triton.jit(new)).generic_in([*_SIZES, _ORDER])


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """A compiler's pass that fails prints the whole program."""
    standard_error, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
        os.close(nowhere)


@dataclass
class LayerRun:
    setting: Setting
    batch: Batch
    launches: Sequence[Launch] = ()
    runs: list[Run] = field(default_factory=list)
    # What tells each run's binary from others.
    keys: list[tuple[Any, ...]] = field(default_factory=list)

    def before(self) -> None:
        pass

    def launch(self) -> None:
        for run in self.runs:
            run.launch()

    def after(self) -> None:
        pass


class Bench:
    def __init__(self, engine: Engine, runtime: Runtime) -> None:
        self.engine = engine
        self.job = engine.job
        self.runtime = runtime
        self._watch = runtime.watch(Options.kernel_timeout_s)
        self.timer = runtime.timer(self._watch)
        self._culprits = culprits()
        self.products = [Product(self.job, runtime.torch_device, down) for down in (False, True)]
        self.binaries: dict[tuple[Any, ...], Binary] = {}
        # Why each cannot be used.
        self.failures: dict[Setting, str] = {}
        with engine.reading():
            kernel = Kernel(engine.kernel)
            self._exact = self._screening = kernel.generic_in(_SIZES)
            if not kernel.interpreted:
                self._screening = _with_order_at_run_time(engine.kernel)
            self._variables = set(kernel.arguments) - kernel.constexprs
            self._try_default()

    def _try_default(self) -> None:
        """In this process, so that the compiler's workers inherit all that it sets up."""
        batch = self.batch(self.job.max_tokens)
        run = self._record(self.engine.default(batch.tokens), batch, exact=True)
        self.binaries[run.keys[0]] = binary = build(run.runs[0], self.runtime)
        if binary.failure.startswith("does not compile"):
            raise Error(
                f"with Triton {triton.__version__}, the kernel of {self.engine.release} "
                f"{binary.failure}"
            )

    def batch(self, tokens: int) -> Batch:
        return uniform_batch(self.job.layer, tokens, self.runtime.torch_device)

    def _record(self, setting: Setting, batch: Batch, exact: bool) -> LayerRun:
        run = LayerRun(setting, batch, self.engine.launches(setting, batch, self.products, exact))
        variables = self._variables | ({"grid"} if exact else {"grid", _ORDER})
        kernel = self._exact if exact else self._screening
        for launch in run.launches:
            run.runs.append(Run(kernel, _AS_RECORDED, launch.arguments))
            items = launch.arguments.items()
            run.keys.append((exact, *[(n, v is None if n in variables else v) for n, v in items]))
        return run

    def run(self, setting: Setting, batch: Batch, exact: bool = True) -> LayerRun:
        """Unless `exact`, on binaries that several of the engine's own share."""
        if self._culprits and kin(setting) in self._culprits:
            self.failures[setting] = "faulted or hung on the GPU, or one much like it did"
            return LayerRun(setting, batch)
        try:
            return self._record(setting, batch, exact)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            self.failures[setting] = f"is refused by the launcher: {error!r}"
            return LayerRun(setting, batch)

    def compile(self, runs: Iterable[LayerRun], until_s: float = math.inf) -> None:
        wanted: dict[tuple[Any, ...], Run] = {}
        for run in runs:
            for key, part in zip(run.keys, run.runs, strict=True):
                if key not in self.binaries:
                    wanted.setdefault(key, part)
        if not wanted or self.job.clock_s() >= until_s:
            return
        keys = list(wanted)
        built = build_all(list(wanted.values()), self.runtime, Options.compile_timeout_s)
        with _hushed(), contextlib.closing(built):
            for position, binary in built:
                self.binaries[keys[position]] = binary
                if self.job.clock_s() >= until_s:
                    break

    def ready(self, run: LayerRun) -> bool:
        """False if it is not compiled yet, or its setting is in `failures`."""
        binaries = [self.binaries.get(key) for key in run.keys]
        for binary in binaries:
            if binary is not None and binary.failure:
                self.failures.setdefault(run.setting, binary.failure)
        return run.setting not in self.failures and all(b is not None for b in binaries)

    def check(self, run: LayerRun) -> bool:
        """Runs it, and compares a sample of the rows with PyTorch's."""
        for launch, part in zip(run.launches, run.runs, strict=True):
            rows, expected = self._expected(run.batch, launch)
            c = launch.product.c
            c[rows] = math.nan
            try:
                with self._watch.over([run]) as mark:
                    mark(0)
                    part.launch()
            except (Fault, torch.OutOfMemoryError):
                raise
            except Exception as error:
                self.failures[run.setting] = f"does not run: {error!r}"
                return False
            if found := _mismatch("a sampled result", c[rows], expected):
                self.failures[run.setting] = f"is wrong on {run.batch.tokens} tokens: {found}"
                return False
        return True

    def _expected(self, batch: Batch, launch: Launch) -> tuple[torch.Tensor, torch.Tensor]:
        experts = batch.experts.flatten()
        if "sample" not in batch.memo:
            local = (experts < batch.layer.experts).nonzero().flatten()
            local = local[torch.randperm(len(local), device=local.device)[:_CHECKED_SLOTS]]
            batch.memo["sample"] = local[experts[local].argsort()]
        slots = batch.memo["sample"]

        def rows_in(order: torch.Tensor) -> torch.Tensor:
            # Padding holds the number of slots, and so sorts last.
            return order.argsort()[slots]

        product, a_slots, c_slots = launch.product, launch.a_slots, launch.c_slots
        key = ("expected", product.down, id(a_slots))
        if key not in batch.memo:
            rows = slots // product.slots_per_row if a_slots is None else rows_in(a_slots)
            batch.memo[key] = product.expected(slots, rows, experts[slots])
        return slots if c_slots is None else rows_in(c_slots), batch.memo[key]
