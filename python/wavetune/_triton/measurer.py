"""Compiles, checks and times a Triton kernel for the core's tuner."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from wavetune import _core
from wavetune._core import Error
from wavetune._family import Shape, describe, named_shape
from wavetune._options import Options
from wavetune._triton.checker import Checker
from wavetune._triton.description import Description
from wavetune._triton.kernel import Arguments
from wavetune._triton.profile import Profile
from wavetune._triton.runs import Binary, Hooks, Run, build_all
from wavetune._triton.runtime import Runtime
from wavetune._triton.timers import Timer
from wavetune._triton.watch import Fault, Watch, with_room
from wavetune._triton.worker import CulpritFound
from wavetune._tune import Provenance, Readiness

_Result = TypeVar("_Result")

PRUNED = "pruned on every shape that was tried"


@dataclass
class TritonMeasurer:
    description: Description
    runtime: Runtime
    profile: Profile
    hooks: Hooks
    options: Options
    watch: Watch
    timer: Timer
    provenance: Provenance
    configs: Sequence[Mapping[str, Any]]
    start_s: float
    # Whether a config works under given values of the heuristics.
    _works: dict[tuple[int, tuple[Any, ...]], bool] = field(default_factory=dict)
    _last: tuple[Shape, Arguments | None] = field(default_factory=lambda: ({}, None))
    _launch_s: float = 0
    # Spent waiting for compiles that never ended, which the budget does not count.
    _lost_s: float = 0

    def __post_init__(self) -> None:
        self.family = self.profile.region.family
        self.device = self.runtime.device
        self._kernel = self.description.kernel.generic_in(self.profile.generic)
        self._space = self.description.space

    def prepare(self, order: list[int], keep_going: Callable[[int], bool]) -> list[Readiness]:
        shapes = self.profile.check_shapes()
        runs: dict[int, Run] = {}
        for shape in shapes:
            runs = self._runs(self.profile.arguments(shape), order) | runs
            if len(runs) == len(order):
                break
        binaries = {config: Binary(failure=PRUNED) for config in order if config not in runs}
        wanted = [config for config in order if config in runs]
        with contextlib.closing(self._build({c: runs[c] for c in wanted})) as built:
            for config, binary in built:
                binaries[config] = binary
                if not keep_going(sum(not each.failure for each in binaries.values())):
                    break
        runs.clear()

        checked = False
        for shape in shapes:
            usable = [
                config for config in wanted if config in binaries and not binaries[config].failure
            ]
            mistakes = self._if_room(shape, functools.partial(self._mistakes, shape, usable))
            checked |= mistakes is not None
            for config, mistake in (mistakes or {}).items():
                binaries[config] = Binary(failure=f"{mistake}, at {describe(shape)}")
        if not checked:
            raise Error("the GPU has too little free memory to check the configs' results")
        usable = [config for config, binary in binaries.items() if not binary.failure]
        self._if_room(shapes[0], lambda: self._time_a_launch(shapes[0], usable))
        return [
            Readiness(config, b.failure, b.compiled.n_regs, b.compiled.metadata.shared)
            if b.compiled is not None
            else Readiness(config, b.failure)
            for config, b in sorted(binaries.items())
        ]

    def _build(self, runs: dict[int, Run]) -> Generator[tuple[int, Binary], None, None]:
        configs = list(runs)
        built = build_all(list(runs.values()), self.runtime, self.options.compile_timeout_s)
        last_news_s = time.monotonic()
        with contextlib.closing(built):
            for position, binary in built:
                if binary.hung:
                    self._lost_s += time.monotonic() - last_news_s
                    _core.log_fault(self, self.options, configs[position], binary.failure)
                yield configs[position], binary
                last_news_s = time.monotonic()

    @contextlib.contextmanager
    def _blaming(self, shape: Shape, runs: dict[int, Run]) -> Iterator[None]:
        """Puts a config that faults or hangs on record, so that the next run leaves it out."""
        try:
            yield
        except Fault as fault:
            config = next(config for config, run in runs.items() if run is fault.run)
            failure = f"{fault.verb} on {describe(shape)}: {fault}"
            text = (
                f"the config {self._space.label(config)} of {self.description.kernel.name} "
                f"{failure}. This process cannot use the GPU any more"
            )
            if not _core.log_fault(self, self.options, config, failure):
                raise Error(f"{text}; leave that config out") from fault
            raise CulpritFound(
                f"{text}; run it again to go on without that config, or call tune(isolate=True)"
            ) from fault

    def _if_room(self, shape: Shape, work: Callable[[], _Result]) -> _Result | None:
        try:
            return with_room(work)
        except torch.OutOfMemoryError:
            self.profile.starved.add(describe(shape))
            return None

    def _runs(self, arguments: Arguments | None, configs: Iterable[int]) -> dict[int, Run]:
        """Of those that are not pruned."""
        if arguments is None:
            return {}
        allowed = set(self._space.allowed(arguments))
        return {
            config: Run(self._kernel, self._space.configs[config], arguments, self.hooks)
            for config in configs
            if config in allowed
        }

    def _working(self, runs: dict[int, Run]) -> dict[int, Run]:
        """Compiles the further binaries that heuristics call for."""
        if not self.description.kernel.from_heuristics:
            return runs
        keys = {c: (c, self.description.kernel.derived(run.arguments)) for c, run in runs.items()}
        new = {config: run for config, run in runs.items() if keys[config] not in self._works}
        for config, binary in self._build(new):
            self._works[keys[config]] = not binary.failure
        return {config: run for config, run in runs.items() if self._works[keys[config]]}

    def _mistakes(self, shape: Shape, configs: list[int]) -> dict[int, str] | None:
        arguments = self.profile.arguments(shape, poison=True)
        if arguments is None:
            return None
        checker = Checker(self.description, self.watch, arguments)
        runs = self._working(self._runs(arguments, configs))
        with self._blaming(shape, runs):
            return checker.mistakes(runs)

    def _times_us(self, shape: Shape, runs: dict[int, Run], repeats: int) -> list[float]:
        with self._blaming(shape, runs):
            return self.timer.median_us(list(runs.values()), repeats)

    def _time_a_launch(self, shape: Shape, configs: list[int]) -> None:
        runs = self._working(self._runs(self.profile.arguments(shape), configs))
        costs_s = []
        for config in list(runs)[:3]:
            start_s = time.monotonic()
            (time_us,) = self._times_us(shape, {config: runs[config]}, 1)
            costs_s.append(max(time.monotonic() - start_s - 2e-6 * time_us, 0))
        self._launch_s = min(costs_s, default=0)

    def fits(self, flat: list[int]) -> bool:
        return self.profile.region.admits(named_shape(self.family, flat))

    def measure(self, flat: list[int], configs: list[int], repeats: int) -> list[float | None]:
        shape = named_shape(self.family, flat)
        if shape != self._last[0]:
            self._last = ({}, None)  # Frees the old tensors first.
            self._last = (shape, self.profile.arguments(shape))
        runs = self._runs(self._last[1], configs)
        working = self._working(runs)
        times_us = self._if_room(shape, lambda: self._times_us(shape, working, repeats))
        if times_us is None:
            return [None] * len(configs)
        outcomes = dict.fromkeys(runs, math.inf) | dict(zip(working, times_us, strict=True))
        return [outcomes.get(config) for config in configs]

    def launch_s(self) -> float:
        return self._launch_s

    def clock_s(self) -> float:
        return time.monotonic() - self.start_s - self._lost_s
