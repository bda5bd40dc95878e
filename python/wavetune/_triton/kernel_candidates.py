"""The configs of a decorated kernel, run on arguments from its `inputs`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence

from wavetune._core import Error, Failure, FailureKind, OutOfMemory
from wavetune._family import Shape, describe, flat_shape, named_shape
from wavetune._measure.candidates import Build, OnCompiled, Provenance
from wavetune._options import Options
from wavetune._triton.candidates import Candidate, TritonCandidates
from wavetune._triton.checker import Checker
from wavetune._triton.kernel import Arguments
from wavetune._triton.runs import Run
from wavetune._triton.table_inputs import TableInputs
from wavetune._triton.watch import retry_if_out_of_memory

PRUNED = Failure(FailureKind.pruned, "pruned on every shape that was tried")


class KernelCandidates(TritonCandidates):
    def __init__(self, table_inputs: TableInputs, options: Options, fingerprint: str) -> None:
        description, runtime = table_inputs.maker.description, table_inputs.maker.runtime
        super().__init__(runtime, options, description.do_bench)
        self.provenance = Provenance(
            description.kernel.name,
            fingerprint,
            f"triton {runtime.toolchain()[0]}",
            self.timer.cache_policy,
            self.timer.name,
        )
        self._description = description
        self._table_inputs = table_inputs
        self._family = table_inputs.ranges.family
        self._kernel = description.kernel.generic_in(table_inputs.generic)
        self._check_shapes = table_inputs.check_shapes()
        self._last: tuple[Shape, Arguments | None] = ({}, None)

    def _candidates(self, arguments: Arguments | None, configs: Iterable[int]) -> list[Candidate]:
        space, kernel = self._description.space, self._description.kernel
        allowed = set() if arguments is None else set(space.allowed(arguments))

        def candidate(config: int) -> Candidate:
            if arguments is None or config not in allowed:
                return Candidate(config, failure=PRUNED)
            run = Run(self._kernel, space.configs[config], arguments, self._description.tuner)
            if not run.blocks(kernel):
                return Candidate(config, failure=PRUNED)
            return Candidate(config, {(config, kernel.derived(run.arguments)): run})

        return [candidate(config) for config in configs]

    def _built(self, arguments: Arguments | None, configs: Iterable[int]) -> list[Candidate]:
        """With the further binaries that heuristics call for on these arguments."""
        candidates = self._candidates(arguments, configs)
        unbuilt = [candidate for candidate in candidates if not self.is_built(candidate)]
        self.build(unbuilt, lambda *news: True)
        for candidate in unbuilt:
            # Any other failure rules a config out only where the heuristics give these values.
            if (failure := self.failure_of(candidate)).kind is FailureKind.compiler_hang:
                self.failed[candidate.config] = failure
        return candidates

    def compile(self, builds: Sequence[Build], done: OnCompiled) -> None:
        """Each config on the first of the check shapes that does not prune it."""
        chosen = {config: Candidate(config, failure=PRUNED) for config, _ in builds}
        for shape in self._check_shapes:
            if pruned := [config for config, candidate in chosen.items() if candidate.failure]:
                with contextlib.suppress(OutOfMemory):
                    found = self._candidates(self._table_inputs.arguments(shape), pruned)
                    chosen |= zip(pruned, found, strict=True)
        self.build(list(chosen.values()), done)

    def check(self, configs: Sequence[int]) -> dict[int, Failure]:
        failures: dict[int, Failure] = {}
        checked = False
        for shape in self._check_shapes:
            usable = [config for config in configs if config not in failures]
            with contextlib.suppress(OutOfMemory):
                mistakes = retry_if_out_of_memory(functools.partial(self._mistakes, shape, usable))
                checked |= mistakes is not None
                for config, found in (mistakes or {}).items():
                    failures[config] = Failure(found.kind, f"{found.reason}, at {describe(shape)}")
        if not checked:
            raise Error("the GPU has too little free memory to check the configs' results")
        smallest = flat_shape(self._family, self._check_shapes[0])
        usable = [config for config in configs if config not in failures]
        with contextlib.suppress(OutOfMemory):
            timed = [c.config for c in self._on(smallest, usable) if self.is_ready(c)][:3]
            self.launch_cost_s = min((self.host_s(smallest, [c]) for c in timed), default=0)
        return failures | self.failed

    def _mistakes(self, shape: Shape, configs: list[int]) -> dict[int, Failure] | None:
        arguments = self._table_inputs.arguments(shape, poison=True)
        if arguments is None:
            return None
        checker = Checker(self._description, self.watch, arguments)
        return checker.mistakes(filter(self.is_ready, self._built(arguments, configs)))

    def _on(self, flat: Sequence[int], configs: Sequence[int]) -> list[Candidate]:
        shape = named_shape(self._family, flat)
        if shape != self._last[0]:
            self._last = ({}, None)  # Frees the old tensors first.
            self._last = (shape, self._table_inputs.arguments(shape))
        return self._built(self._last[1], configs)

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        return self.times_us(self._on(shape, configs), repeats)

    def fits(self, shape: Sequence[int]) -> bool:
        return self._table_inputs.ranges.admits(named_shape(self._family, shape))
