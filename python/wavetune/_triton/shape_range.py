"""The shapes on which one table is profiled."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from wavetune import _core
from wavetune._core import class_of
from wavetune._family import (
    Dimension,
    Shape,
    descriptor_of,
    dimension_names,
    flat_shape,
    named_shape,
)
from wavetune._triton.description import Description
from wavetune._triton.mapping import ALIGNMENT, Axis, Role
from wavetune._triton.signature import ALIGNED, ONE

_DRAWS = 2000
# Every usual tile divides it.
_ROUND = 512


def _multiples(dimension: Dimension, step: int) -> range:
    return range(-(-max(dimension.min, 1) // step) * step, dimension.max + 1, step)


def _roundness(value: int) -> int:
    return math.gcd(value, _ROUND)


class ShapeRange:
    """A family's ranges, narrowed to the shapes that are aligned as one call's is."""

    def __init__(
        self,
        description: Description,
        call: Shape,
        memory_limit_bytes: float,
        also_contiguous: Collection[str] = (),
    ) -> None:
        self.call = call
        self._description = description
        self._axes = description.axes
        self._descriptor = descriptor_of(description.family.kind)
        self._limit = memory_limit_bytes
        self._classes = {
            axis.name: class_of(call[axis.name])
            for axis in self._axes
            if axis.role is Role.CONTIGUOUS or axis.name in also_contiguous
        }
        dimensions = tuple(self._narrowed(axis) for axis in self._axes)
        self.family = replace(description.family, dimensions=dimensions)
        # Dimensions that come from one argument.
        self._ties = [
            (a.name, b.name)
            for a, b in itertools.combinations(self._axes, 2)
            if isinstance(a.source, str) and a.source == b.source
        ]

    def _narrowed(self, axis: Axis) -> Dimension:
        name, value, alignment = axis.name, self.call[axis.name], self._classes.get(axis.name)
        if axis.role is Role.FIXED or alignment == ONE:
            return Dimension(name, value, value)
        if alignment is None:
            return axis.dimension
        _, low, high, multiple = axis.dimension
        if alignment == ALIGNED:
            multiple = math.lcm(multiple, ALIGNMENT)
        multiple = math.gcd(multiple, value)
        return Dimension(name, min(low, value or low), max(high, value, multiple), multiple)

    def size_of(self, shape: Shape) -> float:
        """Bytes at two an element; for a family without a tile, only an order."""
        if not self._descriptor.tile:
            return math.prod(shape.values())
        return _core.footprint_bytes(self.family.kind, flat_shape(self.family, shape))

    def admits(self, shape: Shape) -> bool:
        return (
            all(class_of(shape[name]) == wanted for name, wanted in self._classes.items())
            and all(shape[a] == shape[b] for a, b in self._ties)
            and all(shape[a.name] == self.call[a.name] for a in self._axes if a.role is Role.FIXED)
            and (not self._descriptor.tile or self.size_of(shape) <= self._limit)
        )

    def with_list(self, sizes: Shape) -> Shape:
        """With rows for each expert."""
        plain = {
            name: value for name, value in sizes.items() if name != self._descriptor.list_column
        }
        return named_shape(self.family, flat_shape(self.family, plain))

    def samples(self, count: int) -> list[Shape]:
        """The smallest first."""
        drawn = (named_shape(self.family, f) for f in _core.sample_shapes(self.family, _DRAWS, 1))
        return sorted(itertools.islice(filter(self.admits, drawn), count), key=self.size_of)

    def changed(self, shape: Shape, changes: Shape) -> Shape:
        """Keeps the shape valid, and the other dimensions' alignment."""
        shape = shape | changes
        for a, b in self._ties:
            shape[a] = shape[b] = changes.get(a, shape[b])
        point = [shape[name] for name in dimension_names(self.family)]
        for dimension, least in zip(
            self.family.dimensions, _core.mend(self.family.kind, point), strict=True
        ):
            step = dimension.multiple * ALIGNMENT
            shape[dimension.name] += max(-(-(least - shape[dimension.name]) // step), 0) * step
        return self.with_list(shape)

    def alignments(self, dimension: Dimension, also_round: bool = False) -> list[int]:
        """A small value of each kind that Triton compiles apart, and one that most tiles divide."""
        if dimension.min == dimension.max or self._descriptor.roles.get(dimension.name) == "count":
            return [self.call[dimension.name]]
        wanted = self._classes.get(dimension.name)
        least = _multiples(dimension, dimension.multiple)[:_ROUND]
        values = sorted((v for v in least if wanted in (None, class_of(v))), key=_roundness)
        kinds = {class_of(value): value for value in reversed(values)}
        roundest = [max(values, key=_roundness)] if also_round and values else []
        return sorted({*kinds.values(), *roundest})

    def specialisations(self) -> Iterator[Shape]:
        """Small shapes that between them need every binary of a config."""
        kernel = self._description.kernel
        heuristics = bool(kernel.from_heuristics)
        choices = []
        for axis, dimension in zip(self._axes, self.family.dimensions, strict=True):
            values = self.alignments(dimension, also_round=heuristics)
            matters = heuristics or not kernel.unspecialised.issuperset(axis.arguments)
            choices.append([(axis.name, value) for value in (values if matters else values[-1:])])
        for changes in itertools.product(*choices):
            yield self.changed(self.call, dict(changes))
