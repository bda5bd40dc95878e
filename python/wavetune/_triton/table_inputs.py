"""What one table is profiled on: shapes, and arguments for them that are like a call's."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

from wavetune._core import InputError, OutOfMemory
from wavetune._family import Shape, describe
from wavetune._serving import TuningWarning
from wavetune._triton.inputs import InputMaker
from wavetune._triton.kernel import Arguments
from wavetune._triton.mapping import Axis, Role
from wavetune._triton.shape_range import ShapeRange
from wavetune._triton.signature import Key
from wavetune._triton.tensors import tensors_of
from wavetune._triton.watch import retry_if_out_of_memory

_SAMPLES = 48


class TableInputs:
    """Raises InputError if `inputs` cannot imitate the call."""

    def __init__(self, maker: InputMaker, call: Shape, key: Key, memory_limit_bytes: int) -> None:
        self.maker = maker
        self._description = description = maker.description
        self._limit = memory_limit_bytes
        limit = memory_limit_bytes * 2 / maker.element_bytes
        self.ranges = ShapeRange(description, call, limit)
        # The call's, unless `inputs` lays its tensors out otherwise.
        self.key = key
        self.example = self._find_example()

        free = [axis for axis in description.axes if axis.role is Role.FREE]
        contiguous = [axis.name for axis in free if self._changes_layout(axis)]
        self.ranges = ShapeRange(description, call, limit, contiguous)
        # Profiling compiles one binary for all values of these, in place of three for each.
        self.generic = {a.source for a in free if isinstance(a.source, str)}
        self.generic -= {a.source for a in free if a.name in contiguous}
        if description.space.prunes:
            self._meet_made_configs()

    def _meet_made_configs(self) -> None:
        """Pruning may make configs of its own, and others for other shapes."""
        space = self._description.space
        for shape in [self.example, *self.ranges.samples(_SAMPLES)]:
            with contextlib.suppress(OutOfMemory):
                if (arguments := self.arguments(shape)) is not None:
                    space.allowed(arguments)
            if len(space.configs) == len(space.declared):
                return

    def _example_shapes(self) -> Iterator[Shape]:
        call = self.ranges.call
        empty = any(call[a.name] == 0 for a in self._description.axes if a.role is not Role.FIXED)
        if not empty and self.ranges.admits(own := self.ranges.with_list(call)):
            yield own
        yield from self.ranges.samples(_SAMPLES)

    def _find_example(self) -> Shape:
        first = None
        for shape in self._example_shapes():
            key = self._description.key_of(self.maker(shape))
            if key == self.key:
                return shape
            first = first or (shape, key)
        name = self._description.kernel.name
        if first is None:
            raise InputError(f"no shape in the ranges of {name} fits memory_limit_bytes")
        shape, key = first
        differences = list(self._description.signature.differences(self.key, key))
        worst = min(differences, key=lambda difference: difference.in_layout)
        problem = (
            f"the argument {worst.name} of {name} is {worst.ours} in this call, but {worst.theirs} "
            f"from inputs({describe(shape)})"
        )
        remedy = f"inputs can take `{worst.name}` or `dtype` as a parameter, to match the call"
        if not worst.in_layout:
            raise InputError(f"{problem}; {remedy}")
        warnings.warn(f"{problem}, so picks may not suit it; {remedy}", TuningWarning, stacklevel=2)
        self.key = key
        return shape

    def _changes_layout(self, axis: Axis) -> bool:
        """As M does where it is also a stride."""
        dimension = self.ranges.family.dimensions[self._description.axes.index(axis)]
        if len(values := self.ranges.alignments(dimension)) < 2:
            return False
        shapes = (self.ranges.changed(self.example, {axis.name: value}) for value in values)
        made = [self._description.key_of(self.maker(shape)) for shape in shapes]
        differences = self._description.signature.differences
        return any(d.in_layout for key in made for d in differences(self.key, key))

    def arguments(self, shape: Shape, poison: bool = False) -> Arguments | None:
        """None if they exceed the limit, or belong to another table. May raise OutOfMemory."""
        arguments = retry_if_out_of_memory(lambda: self.maker(shape, poison))
        sizes = {t.data_ptr(): t.untyped_storage().nbytes() for _, t in tensors_of(arguments)}
        usable = sum(sizes.values()) <= self._limit
        return arguments if usable and self._description.key_of(arguments) == self.key else None

    def specialisations(self) -> Iterator[Arguments]:
        """Between them these need every binary of a config."""
        axes = self._description.axes
        bound = {a.name: self.example[a.name] for a in axes if a.role is not Role.FREE}
        for shape in self.ranges.specialisations():
            # A caller may derive a constexpr from a size, and then only sizes like the call's do.
            for attempt in (shape, self.ranges.changed(shape, bound), self.example):
                arguments = self.maker(attempt)
                if self._description.key_of(arguments) == self.key:
                    yield arguments
                    break

    def check_shapes(self) -> list[Shape]:
        """A tiny shape, two larger ones, and more if pruning would leave a config out."""
        samples = self.ranges.samples(_SAMPLES)
        marks = [0, len(samples) // 4, len(samples) // 2]
        space = self._description.space
        shapes: list[Shape] = []
        covered: set[int] = set()
        for position, shape in enumerate([*samples, self.example]):
            due = bool(marks) and position >= marks[0]
            if not due and len(covered) == len(space.configs):
                continue
            arguments = None
            with contextlib.suppress(OutOfMemory):
                arguments = None if shape in shapes else self.arguments(shape)
            if arguments is None:
                continue
            allowed = space.allowed(arguments)
            if due or not covered.issuperset(allowed):
                marks = marks[1:] if due else marks
                shapes.append(shape)
                covered.update(allowed)
        if not shapes:
            raise InputError(
                f"the tensors from inputs({describe(self.example)}) exceed the memory limit, or "
                "what the GPU has free"
            )
        return shapes
