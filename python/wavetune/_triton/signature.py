"""What tells one table of a kernel from another: everything in a call but its shape."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch

from wavetune._triton.kernel import Arguments, Kernel, source_of
from wavetune._triton.mapping import ALIGNMENT, Axis, Role

ONE, ALIGNED, UNALIGNED = "1", "a multiple of 16", "not a multiple of 16"

Key = tuple[Any, ...]


def class_of(number: int) -> str:
    return ONE if number == 1 else UNALIGNED if number % ALIGNMENT else ALIGNED


def kind_of(value: Any) -> Any:
    """As much of a value as Triton compiles in."""
    if type(value) is int:
        return class_of(value)
    if hasattr(value, "data_ptr"):
        return value.dtype, not value.data_ptr() % ALIGNMENT
    if hasattr(value, "block_shape"):
        return value.base.dtype, True
    if isinstance(value, tuple):
        return "tuple", *map(kind_of, value)
    return "float" if isinstance(value, float) else type(value).__name__


def _in_words(kind: Any) -> str:
    if isinstance(kind, tuple) and isinstance(kind[-1], bool):
        return f"a{'' if kind[1] else 'n unaligned'} {kind[0]} tensor"
    return str(kind)


class Difference(NamedTuple):
    name: str
    ours: str
    theirs: str
    # Only in strides or alignment, so that both run the same computation.
    in_layout: bool


class Signature:
    def __init__(
        self, kernel: Kernel, axes: list[Axis], key: Collection[str], tuned: Collection[str]
    ) -> None:
        passed = [a for a in kernel.arguments if a not in {*tuned, *kernel.from_heuristics}]
        shape = {name for axis in axes for name in axis.arguments}
        self.passed = passed
        self.exact = [a for a in passed if a in kernel.constexprs or (a in key and a not in shape)]
        rest = [a for a in passed if a not in self.exact]
        self._specialised = [a for a in rest if a not in {*shape, *kernel.unspecialised}]
        self._typed = [a for a in rest if a not in self._specialised]
        # Those that are known to be integers need no look at all.
        self._typed = [a for a in self._typed if a not in {axis.source for axis in axes}]
        self._axes = [
            (i, axis.role is Role.FIXED) for i, axis in enumerate(axes) if axis.role is not Role.FREE
        ]
        self._names = [
            *self.exact,
            *self._specialised,
            *self._typed,
            *(axes[i].name for i, _ in self._axes),
        ]

    def key(self, arguments: Arguments, shape: tuple[Any, ...]) -> Key:
        """Runs at every launch, so the commonest kinds are spelt out."""
        parts = []
        for name in self.exact:
            parts.append(arguments[name])
        for name in self._specialised:
            value = arguments[name]
            if type(value) is int:
                parts.append(ONE if value == 1 else UNALIGNED if value % ALIGNMENT else ALIGNED)
            elif type(value) is torch.Tensor:
                parts.append((value.dtype, not value.data_ptr() % ALIGNMENT))
            else:
                parts.append(kind_of(value))
        for name in self._typed:
            value = arguments[name]
            parts.append("int" if type(value) is int else kind_of(value))
        for index, fixed in self._axes:
            parts.append(int(shape[index]) if fixed else class_of(shape[index]))
        return tuple(parts)

    def text(self, key: Key) -> list[str]:
        return [f"{name}={source_of(part)}" for name, part in zip(self._names, key, strict=True)]

    def differences(self, ours: Key, theirs: Key) -> Iterator[Difference]:
        for index, (name, a, b) in enumerate(zip(self._names, ours, theirs, strict=True)):
            if a == b:
                continue
            if index < len(self.exact):
                yield Difference(name, repr(a), repr(b), in_layout=False)
                continue
            numbers = {a, b} <= {ONE, ALIGNED, UNALIGNED}
            tensors = isinstance(a, tuple) and isinstance(b, tuple) and a[0] == b[0]
            yield Difference(name, _in_words(a), _in_words(b), numbers or tensors)
