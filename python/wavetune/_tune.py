"""Tuning whatever Python can measure. The plan, the budget and the fit are the core's."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from wavetune import _core
from wavetune._core import InputError
from wavetune._device import Device, as_device
from wavetune._family import Family, Shape, as_family, describe, named_shape
from wavetune._measure.candidates import Candidates, Provenance
from wavetune._measure.supervisor import stopwatch, supervised
from wavetune._options import Options, TuneOptions, read_options
from wavetune._selector import Selector

if TYPE_CHECKING:
    from typing_extensions import Unpack

Config = Mapping[str, Any]


class DroppedConfig(NamedTuple):
    config: Config
    reason: str


@dataclass(frozen=True)
class TuneResult:
    selector: Selector
    # Those that do not fit the GPU, do not compile, give a wrong result, fault or hang.
    dropped: Sequence[DroppedConfig] = ()
    warnings: Sequence[str] = ()
    # Shapes measured in this run, and taken over from earlier ones.
    new_shapes: int = 0
    reused_shapes: int = 0
    elapsed_s: float = 0
    # What it takes to merge runs: how the table was fitted, and its names in the cache folder.
    _options: Options = field(default=Options(), repr=False)
    _cache_names: Sequence[str] = field(default=(), repr=False)


def result_of(fields: tuple[Any, ...], options: Options) -> TuneResult:
    table, dropped, *rest = fields
    result = TuneResult(Selector(table), [DroppedConfig(*entry) for entry in dropped], *rest)
    return replace(result, _options=replace(options, progress=None))


@dataclass
class _FunctionCandidates(Candidates):
    family: Family
    device: Device
    provenance: Provenance
    configs: Sequence[Config]
    function: Callable[[Shape, Config], float | None]
    accepts: Callable[[Shape], bool]

    def fits(self, shape: Sequence[int]) -> bool:
        return bool(self.accepts(named_shape(self.family, shape)))

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        named = named_shape(self.family, shape)
        rounds = [[self._once(named, self.configs[c]) for c in configs] for _ in range(repeats)]
        return [statistics.median(runs) for runs in zip(*rounds, strict=True)]

    def _once(self, shape: Shape, config: Config) -> float:
        latency_us = self.function(dict(shape), config)
        if latency_us is None or (isinstance(latency_us, Real) and not latency_us < math.inf):
            return math.inf
        if not isinstance(latency_us, Real) or not 1e-3 <= latency_us <= 1e10:
            raise InputError(
                f"measure returned {latency_us!r} for {describe(shape)} and [{describe(config)}]; "
                "it must return microseconds, or None if the config cannot run the shape"
            )
        return float(latency_us)


def tune(
    measure: Callable[[Shape, Config], float | None],
    family: Family | str,
    configs: Sequence[Config],
    device: Device | str,
    *,
    fits: Callable[[Shape], bool] = lambda shape: True,
    version: str = "",
    **options: Unpack[TuneOptions],
) -> TuneResult:
    """Tunes anything: `measure(shape, config)` runs it once and returns the microseconds.

    It returns None if the config cannot run the shape. Only shapes that `fits` accepts are asked
    for. If `version` names the thing measured, later runs with that name add to this one's timings.
    """
    family = as_family(family)
    settings = read_options(family, options, TuneOptions)
    name = getattr(measure, "__name__", "function")
    candidates = _FunctionCandidates(
        family, as_device(device), Provenance(name, version), configs, measure, fits
    )
    with supervised(lambda: candidates, family, configs, settings, stopwatch()) as supervisor:
        return result_of(_core.tune(supervisor, settings), settings)


def tune_simulated(family: Family | str, device: str, **options: Unpack[TuneOptions]) -> TuneResult:
    """Tunes a plain kernel of a built-in family on a simulated GPU, such as "a100"."""
    family = as_family(family)
    settings = read_options(family, options, TuneOptions)
    return result_of(_core.tune_simulated(family, device, settings), settings)
