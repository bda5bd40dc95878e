"""Which of a kernel's arguments are the shape."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from wavetune._core import InputError
from wavetune._family import Dimension, Family, descriptor_of
from wavetune._triton.kernel import Arguments, Kernel

Source = str | int | Callable[..., int]

# Triton compiles apart for an integer that is 1, one that is a multiple of this, and the rest.
ALIGNMENT = 16

_OTHER_SPELLINGS = {"causal": "is_causal", "experts": "num_experts"}


class Role(Enum):
    # One table serves all values.
    FREE = auto()
    # It runs along memory, so that its alignment changes which config is best.
    CONTIGUOUS = auto()
    # Each value has a table of its own.
    FIXED = auto()


@dataclass(frozen=True)
class Axis:
    """A dimension, and where a call has its value."""

    dimension: Dimension
    source: Source
    # Those that the source reads.
    arguments: tuple[str, ...]
    role: Role

    @property
    def name(self) -> str:
        return self.dimension.name

    def origin(self) -> str:
        if not self.arguments:
            return f"names[{self.name!r}]"
        verb = "the argument" if isinstance(self.source, str) else "the function of"
        return f"{verb} {', '.join(self.arguments)}"

    def reader(self) -> Callable[[Arguments], Any]:
        source, names = self.source, self.arguments
        if isinstance(source, str):
            return operator.itemgetter(source)
        if isinstance(source, int):
            return lambda arguments: source
        return lambda arguments: source(*[arguments[name] for name in names])

    def read(self, arguments: Arguments) -> int:
        """With an error that names the argument."""
        try:
            value = self.reader()(arguments)
        except Exception as error:
            raise InputError(
                f"{self.name} cannot be read from {self.origin()}: {error!r}"
            ) from error
        if hasattr(value, "data_ptr") or not hasattr(value, "__index__"):
            raise InputError(
                f"{self.name} comes from {self.origin()}, which gives a {type(value).__name__}, "
                "not an integer"
            )
        return operator.index(value)


def _argument_named(kernel: Kernel, name: str) -> str:
    spellings = (name.lower(), _OTHER_SPELLINGS.get(name))
    found = [argument for argument in kernel.arguments if argument.lower() in spellings]
    if name in found or len(found) == 1:
        return name if name in found else found[0]
    raise InputError(
        f"say which argument of {kernel.name} is {name}, with names={{{name!r}: ...}}; "
        f"it has {', '.join(kernel.arguments)}"
    )


def _role(family: Family, dimension: Dimension) -> Role:
    role = descriptor_of(family.kind).roles.get(dimension.name)
    if role is None:
        leads = dimension == family.dimensions[0] and len(family.dimensions) > 1
        return Role.FREE if leads else Role.CONTIGUOUS
    if role in ("compiled", "flag"):
        return Role.FIXED
    return Role.CONTIGUOUS if role == "width" else Role.FREE


def read_axes(kernel: Kernel, family: Family, names: Mapping[str, Source]) -> list[Axis]:
    axes = []
    for dimension in family.dimensions:
        name = dimension.name
        source = names[name] if name in names else _argument_named(kernel, name)
        if isinstance(source, str | int):
            arguments: tuple[str, ...] = (source,) if isinstance(source, str) else ()
        elif callable(source):
            arguments = tuple(inspect.signature(source).parameters)
        else:
            raise InputError(
                f"names[{name!r}] must be an argument's name, an integer or a function of "
                f"arguments, not {source!r}"
            )
        kernel.require_arguments(arguments, f"names[{name!r}]")
        fixed = not arguments or not kernel.constexprs.isdisjoint(arguments)
        role = Role.FIXED if fixed else _role(family, dimension)
        axes.append(Axis(dimension, source, arguments, role))
    return axes


def shape_reader(axes: list[Axis]) -> Callable[[Arguments], tuple[Any, ...]]:
    """Fast, and without checks."""
    if len(axes) > 1 and all(isinstance(axis.source, str) for axis in axes):
        return operator.itemgetter(*(str(axis.source) for axis in axes))
    readers = [axis.reader() for axis in axes]
    return lambda arguments: tuple([read(arguments) for read in readers])
