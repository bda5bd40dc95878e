"""The configs of a layer of experts, run through the serving engine's own kernel and launcher."""

from __future__ import annotations

import contextlib
import math
import os
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton

from wavetune._core import Error, Failure, FailureKind, Fault
from wavetune._measure.candidates import Build, OnCompiled, Provenance
from wavetune._moe.batch import Batch, batch_with, tokens_for, uniform_batch
from wavetune._moe.engine import Engine, Launch, LayerConfig
from wavetune._moe.operands import Product
from wavetune._options import Options
from wavetune._triton.candidates import Candidate, TritonCandidates
from wavetune._triton.checker import mismatch
from wavetune._triton.kernel import Kernel
from wavetune._triton.runs import Run, load
from wavetune._triton.runtime import Runtime
from wavetune._triton.watch import retry_if_out_of_memory

# These only bound the grid and mask gathered rows, so one binary can stand for all alignments.
_SIZES = ("EM", "num_valid_tokens")
_ORDER = "GROUP_SIZE_M"
_CHECKED_SLOTS = 1024
# Rows for each expert on the batch that checks every config: two small tiles and a ragged one.
_CHECKED_ROWS = 40
_AS_RECORDED = triton.Config({}, num_warps=None, num_stages=None, num_ctas=None)


def _with_order_at_run_time(kernel: Any) -> Any:
    """The order of the tiles changes only a block's first lines, so one binary can screen all."""
    old = kernel.fn
    new = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__)
    new.__annotations__ = {n: kind for n, kind in old.__annotations__.items() if n != _ORDER}
    return Kernel(triton.jit(new)).generic_in([*_SIZES, _ORDER])


@contextlib.contextmanager
def _without_standard_error() -> Iterator[None]:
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
class _LayerCandidate(Candidate):
    # One for each run.
    launches: Sequence[Launch] = ()


class LayerCandidates(TritonCandidates):
    """The shape [tokens] is a new even routing, run on the engine's exact binaries.

    Followed by each expert's rows, it is run on binaries that several configs share. So is the
    empty shape, on which `check` runs.
    """

    provenance = Provenance("fused_moe_kernel")

    def __init__(self, engine: Engine, runtime: Runtime, configs: Sequence[LayerConfig]) -> None:
        super().__init__(runtime, Options())
        self._engine = engine
        self._configs = configs
        self._job = job = engine.job
        self._checked: set[tuple[int, int]] = set()
        self._products = retry_if_out_of_memory(
            lambda: [Product(job, runtime.torch_device, down) for down in (False, True)]
        )
        tokens = min(tokens_for(job.layer, _CHECKED_ROWS * job.layer.experts), job.max_tokens)
        while tokens in job.held_out and tokens > 1:
            tokens -= 1
        self._check_batch = self._batch([tokens])
        with engine.explaining_errors():
            kernel = Kernel(engine.kernel)
            self._exact = self._shared = kernel.generic_in(_SIZES)
            if not kernel.interpreted:
                self._shared = _with_order_at_run_time(engine.kernel)
            self._variables = set(kernel.arguments) - kernel.constexprs
            self._build_default()

    def _build_default(self) -> None:
        """In this process, so that the compiling children inherit all that it sets up."""
        batch = self._batch([self._job.max_tokens])
        launches = self._engine.launches(
            self._engine.default(batch.tokens), batch, self._products, True
        )
        key, run = self._run(launches[0], exact=True)
        self.binaries[key] = binary = load(run.compile, self.runtime)
        if binary.failure.kind is FailureKind.compile_error:
            raise Error(
                f"with Triton {triton.__version__}, the kernel of {self._engine.release} "
                f"{binary.failure.reason}"
            )

    def _batch(self, shape: Sequence[int]) -> Batch:
        if not shape:
            return self._check_batch
        tokens, *rows = shape
        layer, device = self._job.layer, self.runtime.torch_device
        if rows:
            return batch_with(layer, rows, tokens, device)
        return uniform_batch(layer, tokens, device)

    def _run(self, launch: Launch, exact: bool) -> tuple[Hashable, Run]:
        variables = self._variables | ({"grid"} if exact else {"grid", _ORDER})
        constants = [(n, v is None if n in variables else v) for n, v in launch.arguments.items()]
        run = Run(self._exact if exact else self._shared, _AS_RECORDED, launch.arguments)
        return (exact, launch.product.down, *constants), run

    def _candidate(self, config: int, batch: Batch, exact: bool) -> _LayerCandidate:
        try:
            launches = self._engine.launches(self._configs[config], batch, self._products, exact)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            refusal = Failure(FailureKind.launch_error, f"is refused by the launcher: {error!r}")
            return _LayerCandidate(config, failure=refusal)
        return _LayerCandidate(
            config, dict(self._run(x, exact) for x in launches), launches=launches
        )

    def compile(self, builds: Sequence[Build], done: OnCompiled) -> None:
        batches = {shape: self._batch(shape) for shape in {tuple(shape) for _, shape in builds}}
        candidates = [self._candidate(c, batches[tuple(s)], len(s) == 1) for c, s in builds]
        with _without_standard_error():
            self.build(candidates, done)

    def check(self, configs: Sequence[int]) -> dict[int, Failure]:
        batch = self._check_batch
        found = {c: self._mistake(self._candidate(c, batch, exact=False), batch) for c in configs}
        usable = [config for config in configs if not found[config]]
        self.launch_cost_s = self.host_s([batch.tokens, *batch.group_rows()], usable[:16])
        return {config: failure for config, failure in found.items() if failure}

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        batch, exact = self._batch(shape), len(shape) == 1
        candidates = [self._candidate(config, batch, exact) for config in configs]
        for candidate in candidates:
            # An exact binary may serve this size alone, so each size has a check of its own.
            case = (batch.tokens, candidate.config)
            if exact and case not in self._checked and self.is_ready(candidate):
                self._checked.add(case)
                candidate.failure = self._mistake(candidate, batch)
            if failure := self.failure_of(candidate):
                self.failed[candidate.config] = failure
        return self.times_us(candidates, repeats)

    def _mistake(self, candidate: _LayerCandidate, batch: Batch) -> Failure:
        """Runs it, and compares a sample of the rows with PyTorch's."""
        for launch, run in zip(candidate.launches, candidate.runs.values(), strict=True):
            rows, expected = _expected(batch, launch)
            c = launch.product.c
            c[rows] = math.nan
            try:
                with self.watch.over([candidate]):
                    run.launch()
            except (Fault, torch.OutOfMemoryError):
                raise
            except Exception as error:
                return Failure(FailureKind.launch_error, f"does not run: {error!r}")
            if found := mismatch("a sampled result", c[rows], expected):
                return Failure(
                    FailureKind.wrong_result, f"is wrong on {batch.tokens} tokens: {found}"
                )
        return candidate.failure


def _expected(batch: Batch, launch: Launch) -> tuple[torch.Tensor, torch.Tensor]:
    """Some rows of the launch's output, and what they must hold."""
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
