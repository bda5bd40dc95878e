"""The keyword options of fitting and tuning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike
from typing import Any, Literal, TypedDict

from wavetune._core import InputError
from wavetune._family import Family, flat_shape
from wavetune._selector import Selector


class FitOptions(TypedDict, total=False):
    model: Literal["wave", "bilinear"]
    max_configs: int
    # Only configs with these values are considered.
    pins: Mapping[str, int | str]
    # The shapes that matter most, by dimension, each with an optional "weight".
    shapes: Sequence[Mapping[str, Any]]
    # A table of the same kernel from another GPU or compiler, to start from.
    prior: Selector | str | PathLike[str] | None


class TuneOptions(FitOptions, total=False):
    # For everything, compiling included.
    budget_s: float
    memory_limit_bytes: int
    # Forget earlier measurements instead of adding to them.
    fresh: bool
    recording: str | PathLike[str] | None
    seed: int
    # Is told the stage, the share done and the seconds left.
    progress: Callable[[str, float, float], object] | None
    # A Triton config is dropped if one launch, or its compile, takes longer.
    kernel_timeout_s: float
    compile_timeout_s: float


@dataclass(frozen=True)
class Options:
    """Those options as the core reads them."""

    model: str = "wave"
    max_configs: int = 128
    pins: Mapping[str, int | str] = field(default_factory=dict)
    # Flat, each with its weight.
    shapes: Sequence[tuple[list[int], float]] = ()
    # A table's JSON, or empty.
    prior: str = field(default="", repr=False)
    budget_s: float = 60
    memory_limit_bytes: int = 2 << 30
    fresh: bool = False
    recording: str | PathLike[str] | None = None
    seed: int = 0
    progress: Callable[[str, float, float], object] | None = None
    kernel_timeout_s: float = 10
    compile_timeout_s: float = 120


_TYPES: dict[str, Any] = {
    "pins": Mapping,
    "shapes": Iterable,
    "prior": Selector | str | PathLike | None,
    "progress": Callable | None,
    "budget_s": Real,
    "kernel_timeout_s": Real,
    "compile_timeout_s": Real,
    "fresh": bool,
    "recording": str | PathLike | None,
}


def _weight(shape: Mapping[str, Any]) -> float:
    try:
        return float(shape.get("weight", 1))
    except (TypeError, ValueError):
        raise InputError(f"the shape {shape!r} needs a number for weight") from None


def read_options(family: Family, given: Mapping[str, Any], known: type[FitOptions]) -> Options:
    for name, value in given.items():
        if name not in known.__annotations__:
            raise InputError(
                f"unknown option {name!r}; choose from {', '.join(known.__annotations__)}"
            )
        if not isinstance(value, _TYPES.get(name, object)):
            raise InputError(f"{name} cannot be {value!r}")
    if given.get("model", "wave") not in ("wave", "bilinear"):
        raise InputError(f"unknown model {given['model']!r}; choose wave or bilinear")
    shapes = [(flat_shape(family, shape), _weight(shape)) for shape in given.get("shapes", ())]
    prior = given.get("prior")
    if isinstance(prior, str | PathLike):
        prior = Selector.load(prior)
    return Options(**{**given, "shapes": shapes, "prior": prior.to_json() if prior else ""})
