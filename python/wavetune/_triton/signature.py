"""What tells one table of a kernel from another: everything in a call but its shape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from wavetune._core import KeyReader, class_of
from wavetune._triton.code import source_of
from wavetune._triton.kernel import Kernel
from wavetune._triton.mapping import ALIGNMENT, Axis, Role

ONE, ALIGNED, UNALIGNED = map(class_of, (1, ALIGNMENT, ALIGNMENT + 1))

Key = tuple[Any, ...]


def _in_words(kind: Any) -> str:
    if isinstance(kind, tuple) and isinstance(kind[-1], bool):
        return f"a{'' if kind[1] else 'n unaligned'} {kind[0]} tensor"
    return str(getattr(kind, "__name__", kind))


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
        specialised = [a for a in rest if a not in {*shape, *kernel.unspecialised}]
        typed = [a for a in rest if a not in {*specialised, *(axis.source for axis in axes)}]
        bound = {i: axis for i, axis in enumerate(axes) if axis.role is not Role.FREE}
        self._names = [*self.exact, *specialised, *typed, *(axis.name for axis in bound.values())]
        self.key = KeyReader(
            tuple(self.exact),
            tuple(specialised),
            tuple(typed),
            [(i, axis.role is Role.FIXED) for i, axis in bound.items()],
        ).read

    def text(self, key: Key, text_of: Callable[[Any], str] = source_of) -> list[str]:
        return [f"{name}={text_of(part)}" for name, part in zip(self._names, key, strict=True)]

    def kind(self, key: Key) -> dict[str, str]:
        """As the core compares kinds of call. An axis may have the name of its argument."""
        return dict(zip(reversed(self._names), map(source_of, reversed(key)), strict=True))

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
