"""Families of kernels, and their shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from wavetune import _core
from wavetune._core import InputError

# (min, max), (min, max, multiple), or one value.
Range = int | tuple[int, int] | tuple[int, int, int]
# By dimension. That of a grouped GEMM also has `group_rows`.
Shape = dict[str, Any]


class Dimension(NamedTuple):
    """A variable of a family's shapes, and the range in which it is profiled."""

    name: str
    min: int = 1
    max: int = 1
    multiple: int = 1


@dataclass(frozen=True)
class Family:
    """How a kernel's shape and config become G blocks that each run L loop iterations.

    Make one with the static methods. A range is `(min, max)`, `(min, max, multiple)` or one value.
    """

    kind: str
    dimensions: tuple[Dimension, ...]
    blocks: str = ""
    loops: str = ""
    bytes: str = ""

    def __post_init__(self) -> None:
        _core.validate_family(self)

    @staticmethod
    def gemm(**ranges: Range) -> Family:
        """m, n, k."""
        return _built_in("gemm", ranges)

    @staticmethod
    def grouped_gemm(**ranges: Range) -> Family:
        """experts, rows (their total), n, k."""
        return _built_in("grouped_gemm", ranges)

    @staticmethod
    def attention(**ranges: Range) -> Family:
        """batch, heads, kv_heads, q_len, kv_len, head_dim, causal."""
        return _built_in("attention", ranges)

    @staticmethod
    def custom(dimensions: Mapping[str, Range], blocks: str, loops: str, bytes: str = "") -> Family:
        """G, L and the bytes moved are integer expressions over dimensions and parameters.

        Put first the dimension that changes most from call to call.
        """
        ranged = tuple(_ranged(Dimension(name), span) for name, span in dimensions.items())
        return Family("custom", ranged, blocks, loops, bytes)


class Descriptor(NamedTuple):
    """What the core knows of a kind of family: see src/family/descriptor.hpp."""

    # Empty unless shapes start with a list, whose length and total are the first two dimensions.
    list_column: str
    # By dimension. Both are empty if the user gives the dimensions.
    roles: dict[str, str]
    fallbacks: dict[str, int]
    # Whether each tile parameter is required. Empty if formulas say what a config does.
    tile: dict[str, bool]


@functools.cache
def descriptor_of(kind: str) -> Descriptor:
    return Descriptor(*_core.family_descriptor(kind))


def _ranged(dimension: Dimension, span: Range) -> Dimension:
    if isinstance(span, int):
        return Dimension(dimension.name, span, span)
    if not isinstance(span, tuple | list) or len(span) not in (2, 3):
        raise InputError(
            f"the range of {dimension.name} must be (min, max), (min, max, multiple) or one "
            f"integer, not {span!r}"
        )
    return Dimension(dimension.name, *(*span, dimension.multiple)[:3])


def _built_in(kind: str, ranges: Mapping[str, Range]) -> Family:
    family = _core.built_in_family(kind)
    names = dimension_names(family)
    for name in ranges:
        if name not in names:
            raise InputError(f"{kind} has no dimension {name!r}; it has {', '.join(names)}")
    dimensions = (_ranged(d, ranges[d.name]) if d.name in ranges else d for d in family.dimensions)
    return replace(family, dimensions=tuple(dimensions))


def as_family(family: Family | str) -> Family:
    if family == "custom":
        raise InputError("a custom family needs its dimensions and expressions: use Family.custom")
    return family if isinstance(family, Family) else _built_in(str(family), {})


def dimension_names(family: Family) -> list[str]:
    return [dimension.name for dimension in family.dimensions]


def named_shape(family: Family, flat: Sequence[int]) -> Shape:
    """From the core's form of a shape, which starts with the family's list if it has one."""
    names, column = dimension_names(family), descriptor_of(family.kind).list_column
    if not column:
        return dict(zip(names, flat, strict=True))
    rows, rest = tuple(flat[: 2 - len(names)]), flat[2 - len(names) :]
    return dict(zip([*names, column], [len(rows), sum(rows), *rest, rows], strict=True))


def flat_shape(family: Family, shape: Mapping[str, Any]) -> list[int]:
    """The reverse. Without the list, its total is shared out evenly."""
    names, descriptor = dimension_names(family), descriptor_of(family.kind)

    def integer(name: str) -> int:
        try:
            return operator.index({**descriptor.fallbacks, **shape}[name])
        except (KeyError, TypeError):
            raise InputError(f"the shape {shape!r} needs an integer for {name}") from None

    if not descriptor.list_column:
        return [integer(name) for name in names]
    if descriptor.list_column in shape:
        try:
            return [*map(operator.index, shape[descriptor.list_column]), *map(integer, names[2:])]
        except TypeError:
            raise InputError(f"{descriptor.list_column} must be a list of integers") from None
    length, total, *rest = map(integer, names)
    return [*((total + i) // length for i in range(length)), *rest]


def describe(values: Mapping[str, Any]) -> str:
    """A shape or a config, as "m=4 n=5120 k=2048"."""
    return " ".join(f"{name}={value}" for name, value in values.items() if name != "group_rows")
