"""Compiling and timing Triton launches, for a decorated kernel and for `wavetune moe` alike."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavetune._core import SKIPPED, Failure, FailureKind
from wavetune._measure.candidates import Candidates, OnCompiled
from wavetune._options import Options
from wavetune._triton.runs import Binary, Run, build_all
from wavetune._triton.runtime import Runtime
from wavetune._triton.timers import BenchTimer
from wavetune._triton.watch import retry_if_out_of_memory


@dataclass
class Candidate:
    """One config on one set of arguments: the launches that are timed together."""

    config: int
    # Each under a key that tells its binary from all others.
    runs: dict[Hashable, Run] = field(default_factory=dict)
    failure: Failure = field(default_factory=Failure)

    def before(self) -> None:
        for run in self.runs.values():
            run.before()

    def launch(self) -> None:
        for run in self.runs.values():
            run.launch()

    def after(self) -> None:
        for run in self.runs.values():
            run.after()


class TritonCandidates(Candidates):
    """A subclass makes each config's Candidate, and says what a right result is."""

    def __init__(
        self, runtime: Runtime, options: Options, do_bench: Callable[..., Any] | None = None
    ) -> None:
        self.runtime = runtime
        self.device = runtime.device
        self.watch = watch = runtime.watch(options.kernel_timeout_s)
        self.timer = runtime.timer(watch) if do_bench is None else BenchTimer(do_bench, watch)
        self.binaries: dict[Hashable, Binary] = {}
        self.failed: dict[int, Failure] = {}
        self.launch_cost_s = 0.0
        self._compile_timeout_s = options.compile_timeout_s

    def failures(self) -> dict[int, Failure]:
        return self.failed

    def launch_s(self) -> float:
        return self.launch_cost_s

    def is_built(self, candidate: Candidate) -> bool:
        return all(key in self.binaries for key in candidate.runs)

    def failure_of(self, candidate: Candidate) -> Failure:
        built = [self.binaries[key].failure for key in candidate.runs if key in self.binaries]
        return next(filter(None, built), candidate.failure)

    def is_ready(self, candidate: Candidate) -> bool:
        return self.is_built(candidate) and not self.failure_of(candidate)

    def build(self, candidates: Sequence[Candidate], done: OnCompiled) -> None:
        """Compiles the binaries that are missing, and reports each candidate once it has all."""
        missing: dict[Hashable, Run] = {}
        users: dict[Hashable, list[int]] = {}
        for position, candidate in enumerate(candidates):
            for key, run in candidate.runs.items():
                if key not in self.binaries:
                    missing.setdefault(key, run)
                    users.setdefault(key, []).append(position)

        def report(position: int) -> bool:
            candidate = candidates[position]
            first = next((self.binaries[key].compiled for key in candidate.runs), None)
            registers, shared = (0, 0) if first is None else (first.n_regs, first.metadata.shared)
            return done(position, registers, shared, self.failure_of(candidate))

        def report_built(positions: Iterable[int]) -> bool:
            answers = [report(p) for p in positions if self.is_built(candidates[p])]
            return all(answers)

        def keep(key: Hashable, binary: Binary) -> bool:
            self.binaries[key] = binary
            return report_built(users[key])

        if report_built(range(len(candidates))) and missing:
            build_all(missing, self.runtime, self._compile_timeout_s, keep)

    def times_us(self, candidates: Sequence[Candidate], repeats: int) -> list[float]:
        """As `measure` returns them. One that is pruned, or not compiled yet, is skipped."""
        ready = [i for i, candidate in enumerate(candidates) if self.is_ready(candidate)]
        timed = retry_if_out_of_memory(
            lambda: self.timer.median_us([candidates[i] for i in ready], repeats)
        )
        blameless = (FailureKind.none, FailureKind.pruned)
        times_us = [
            SKIPPED if self.failure_of(c).kind in blameless else math.inf for c in candidates
        ]
        for i, time_us in zip(ready, timed, strict=True):
            times_us[i] = time_us
        return times_us

    def host_s(self, shape: Sequence[int], configs: Sequence[int]) -> float:
        """What one run of these costs beyond its time on the GPU and the rest after it."""
        start_s = time.monotonic()
        busy_s = 2e-6 * sum(t for t in self.measure(shape, configs, 1) if t < SKIPPED)
        return max(time.monotonic() - start_s - busy_s, 0) / max(len(configs), 1)
