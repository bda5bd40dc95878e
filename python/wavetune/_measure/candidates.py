"""The one interface to whatever runs configs. It mirrors src/measure/candidates.hpp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from wavetune._core import Failure
from wavetune._device import Device

# A config, and the shape that its binary is to serve, or an empty one for all shapes.
Build = tuple[int, Sequence[int]]
# Takes a build's position, registers, shared bytes and failure. False means: start no more.
OnCompiled = Callable[[int, int, int, Failure], bool]


class Provenance(NamedTuple):
    """Measurements are kept, and built on, under all of these. With no fingerprint, none are."""

    kernel: str
    fingerprint: str = ""
    compiler: str = ""
    cache_policy: str = ""
    timer: str = ""


class Candidates:
    """The configs of one kernel. A config is an index, and a shape is a flat list.

    `check` and `measure` may raise `_core.Fault`, and `measure` also `_core.OutOfMemory`.
    """

    device: Device
    provenance: Provenance

    def compile(self, builds: Sequence[Build], done: OnCompiled) -> None:
        """Compiles and loads, roughly in the order given."""
        for position in range(len(builds)):
            done(position, 0, 0, Failure())

    def check(self, configs: Sequence[int]) -> dict[int, Failure]:
        """Runs compiled configs, and returns those that fail or give a wrong result."""
        return {}

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        """Microseconds; infinity for a config that failed, and `_core.SKIPPED` for one not run."""
        raise NotImplementedError

    def failures(self) -> dict[int, Failure]:
        """The configs that `measure` found to be of no use on any shape."""
        return {}

    def fits(self, shape: Sequence[int]) -> bool:
        return True

    def launch_s(self) -> float:
        """What a run costs the host, once the configs are checked."""
        return 20e-6
