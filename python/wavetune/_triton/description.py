"""Everything that the decorator was told about a kernel, checked."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from wavetune._core import InputError, parameter_name
from wavetune._family import Family, Shape, dimension_names
from wavetune._options import Options, TuneOptions, read_options
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.mapping import Source, read_axes, shape_reader
from wavetune._triton.signature import Key, Signature
from wavetune._triton.space import Space, tile_names


@dataclass(eq=False)
class Description:
    kernel: Kernel
    configs: Sequence[Any]
    key: Sequence[str]
    prune_by: Mapping[str, Any]
    family: Family
    names: Mapping[str, Source]
    inputs: Callable[..., Any]
    reference: Callable[..., Mapping[str, Any]] | None
    outputs: Sequence[str] | None
    rtol: float | None
    atol: float | None
    options: Mapping[str, Any]
    keep_tables: bool
    # The Autotuner sets these: itself, for its hooks, and what Triton makes of its own arguments.
    tuner: Any = None
    do_bench: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        known = [*dimension_names(self.family), *tile_names(self.family)]
        for name in self.names:
            if name not in known:
                raise InputError(f"names has {name!r}; its keys can be {', '.join(known)}")
        self.kernel.require_arguments(self.key, "key")
        self.kernel.require_arguments(self.outputs or (), "outputs")
        if self.reference is not None:
            self.kernel.require_arguments(inspect.signature(self.reference).parameters, "reference")
        for name, value in {"rtol": self.rtol, "atol": self.atol}.items():
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise InputError(f"{name} must be a number that is not negative, not {value!r}")
        read_options(self.family, self.options, TuneOptions)

        self.axes = read_axes(self.kernel, self.family, self.names)
        self.space = Space(self.kernel, self.configs, self.family, self.names, self.prune_by)
        self.family = self.space.family
        self.signature = Signature(self.kernel, self.axes, self.key, self.space.parameters)
        self.read_shape = shape_reader(self.axes)

    def options_with(self, changes: Mapping[str, Any]) -> Options:
        options = read_options(self.family, {**self.options, **changes}, TuneOptions)
        pins = {parameter_name(self.family, name): value for name, value in options.pins.items()}
        return replace(options, pins=pins)

    def shape_of(self, arguments: Arguments) -> Shape:
        """Raises InputError for a call that is not whole, or does not match the mapping."""
        for name in self.signature.passed:
            if name not in arguments:
                raise InputError(f"the argument {name} of {self.kernel.name} is missing")
        return {axis.name: axis.read(arguments) for axis in self.axes}

    def key_of(self, arguments: Arguments) -> Key:
        return self.signature.key(arguments, tuple(self.shape_of(arguments).values()))
