"""Compiles, checks and times a Triton kernel for the core's tuner."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavetune._family import Shape, describe, named_shape
from wavetune._triton.checker import Checker
from wavetune._triton.description import Description
from wavetune._triton.kernel import Arguments
from wavetune._triton.profile import Profile
from wavetune._triton.runs import Binary, Hooks, Run, build_all
from wavetune._triton.runtime import Runtime
from wavetune._triton.timers import Timer
from wavetune._tune import Provenance, Readiness

PRUNED = "pruned on every shape that was tried"


@dataclass
class TritonMeasurer:
    description: Description
    runtime: Runtime
    profile: Profile
    hooks: Hooks
    timer: Timer
    provenance: Provenance
    configs: Sequence[Mapping[str, Any]]
    start_s: float
    # Whether a config works under given values of the heuristics.
    _works: dict[tuple[int, tuple[Any, ...]], bool] = field(default_factory=dict)
    _last: tuple[Shape, Arguments | None] = field(default_factory=lambda: ({}, None))
    _launch_s: float = 0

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
        with contextlib.closing(build_all([runs[c] for c in wanted], self.runtime)) as built:
            for position, binary in built:
                binaries[wanted[position]] = binary
                if not keep_going(sum(not each.failure for each in binaries.values())):
                    break
        runs.clear()

        for shape in shapes:
            usable = [
                config for config in wanted if config in binaries and not binaries[config].failure
            ]
            for config, mistake in self._mistakes(shape, usable).items():
                binaries[config] = Binary(failure=f"{mistake}, at {describe(shape)}")
        self._time_a_launch(shapes[0], [c for c, b in binaries.items() if not b.failure])
        return [
            Readiness(config, b.failure, b.compiled.n_regs, b.compiled.metadata.shared)
            if b.compiled is not None
            else Readiness(config, b.failure)
            for config, b in sorted(binaries.items())
        ]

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
        new = [config for config in runs if keys[config] not in self._works]
        for position, binary in build_all([runs[config] for config in new], self.runtime):
            self._works[keys[new[position]]] = not binary.failure
        return {config: run for config, run in runs.items() if self._works[keys[config]]}

    def _mistakes(self, shape: Shape, configs: list[int]) -> dict[int, str]:
        arguments = self.profile.arguments(shape, poison=True)
        if arguments is None:
            return {}
        checker = Checker(self.description, self.runtime, arguments)
        return checker.mistakes(self._working(self._runs(arguments, configs)))

    def _time_a_launch(self, shape: Shape, configs: list[int]) -> None:
        runs = list(self._working(self._runs(self.profile.arguments(shape), configs)).values())
        costs_s = []
        for run in runs[:3]:
            start_s = time.monotonic()
            (time_us,) = self.timer.median_us([run], 1)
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
        times_us = self.timer.median_us(list(working.values()), repeats)
        outcomes = dict.fromkeys(runs, math.inf) | dict(zip(working, times_us, strict=True))
        return [outcomes.get(config) for config in configs]

    def launch_s(self) -> float:
        return self._launch_s

    def clock_s(self) -> float:
        return time.monotonic() - self.start_s
