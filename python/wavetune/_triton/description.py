"""Everything that the decorator was told about a kernel, checked."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wavetune._core import InputError
from wavetune._family import Family, Shape, as_family, dimension_names
from wavetune._options import TuneOptions, read_options
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.mapping import Source, read_axes, shape_reader
from wavetune._triton.signature import Key, Signature
from wavetune._triton.space import Space, tile_names


class Description:
    def __init__(
        self,
        function: Any,
        configs: Sequence[Any],
        *,
        key: Sequence[str],
        prune_by: Mapping[str, Any],
        family: Family | str,
        names: Mapping[str, Source],
        inputs: Callable[..., Any],
        reference: Callable[..., Mapping[str, Any]] | None,
        outputs: Sequence[str] | None,
        options: Mapping[str, Any],
    ) -> None:
        self.kernel = Kernel(function)
        self.family = as_family(family)
        known = [*dimension_names(self.family), *tile_names(self.family)]
        for name in names:
            if name not in known:
                raise InputError(f"names has {name!r}; its keys can be {', '.join(known)}")
        self.kernel.require_arguments(key, "key")
        self.kernel.require_arguments(outputs or (), "outputs")
        if reference is not None:
            self.kernel.require_arguments(inspect.signature(reference).parameters, "reference")
        if not callable(inputs):
            raise InputError(f"inputs must be a function of the shape, not {inputs!r}")
        read_options(self.family, options, TuneOptions)

        self.axes = read_axes(self.kernel, self.family, names)
        self.space = Space(self.kernel, configs, self.family, names, prune_by)
        self.family = self.space.family
        self.signature = Signature(self.kernel, self.axes, key, self.space.parameters)
        self.read_shape = shape_reader(self.axes)
        self.key = list(key)
        self.inputs = inputs
        self.reference = reference
        self.outputs = outputs
        self.options = options

    def shape_of(self, arguments: Arguments) -> Shape:
        """Raises InputError for a call that is not whole, or does not match the mapping."""
        for name in self.signature.passed:
            if name not in arguments:
                raise InputError(f"the argument {name} of {self.kernel.name} is missing")
        return {axis.name: axis.read(arguments) for axis in self.axes}

    def key_of(self, arguments: Arguments) -> Key:
        return self.signature.key(arguments, tuple(self.shape_of(arguments).values()))
