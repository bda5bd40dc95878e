"""A Triton kernel, under the `triton.heuristics` that wrap it."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from triton.runtime.autotuner import Heuristics
from triton.runtime.jit import JITFunction, KernelInterface

from wavetune._core import InputError
from wavetune._triton.code import source_of

Arguments = dict[str, Any]


# CUDA's limits on a grid.
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)


class Kernel:
    def __init__(self, outermost: Any) -> None:
        self.outermost = self._jit = outermost
        self._layers: list[Mapping[str, Callable[[Arguments], Any]]] = []
        while isinstance(self._jit, Heuristics):
            self._layers.append(self._jit.values)
            self._jit = self._jit.fn
        self._function = getattr(self._jit, "fn", None)
        if not isinstance(self._jit, KernelInterface) or not inspect.isfunction(self._function):
            raise InputError("put @wavetune.autotune above @triton.jit and any @triton.heuristics")
        self.name = self._function.__name__
        self.module = self._function.__module__
        self.interpreted = not isinstance(self._jit, JITFunction)

        parameters = inspect.signature(self._function).parameters.values()
        self.arguments = [p.name for p in parameters]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.constexprs = {p.name for p in parameters if "constexpr" in str(p.annotation)}
        self.from_heuristics = {name for layer in self._layers for name in layer}
        exempt = (
            self._jit.kwargs.get("do_not_specialize")
            if self.interpreted
            else self._jit.do_not_specialize
        )
        self.unspecialised = {self.arguments[a] if isinstance(a, int) else a for a in exempt or ()}

    def named(self, args: Iterable[Any], kwargs: Arguments) -> Arguments:
        """All of a call's arguments."""
        given = dict(zip(self.arguments, args), **kwargs)  # noqa: B905
        return self.defaults | given if self.defaults else given

    def require_arguments(self, names: Iterable[str], user: str) -> None:
        for name in names:
            if name not in self.arguments:
                raise InputError(
                    f"{user} names {name!r}, but the arguments of {self.name} are "
                    f"{', '.join(self.arguments)}"
                )

    def code(self) -> str:
        """With that of the functions that it calls. Comments and layout do not count."""
        return source_of(self._jit)

    def source(self, text_of: Callable[[Any], str]) -> list[str]:
        """With that of its heuristics."""
        heuristics = [text_of(rule) for layer in self._layers for rule in layer.values()]
        return [text_of(self._jit), *heuristics]

    def with_derived(self, arguments: Arguments) -> Arguments:
        """With the values that the heuristics add. They read a copy of the same type."""
        known = type(arguments)(arguments)
        for layer in self._layers:
            for name, rule in layer.items():
                known[name] = rule(known)
        return known

    def derived(self, arguments: Arguments) -> tuple[Any, ...]:
        known = self.with_derived(arguments)
        return tuple(known[name] for layer in self._layers for name in layer)

    def blocks(self, known: Arguments) -> int:
        """Of a launch with all its arguments, derived ones too. 0 if no GPU takes such a grid."""
        grid = known["grid"](known) if callable(known["grid"]) else known["grid"]
        if not self.interpreted and any(map(operator.gt, grid, _MOST_BLOCKS)):
            return 0
        return max(int(math.prod(grid)), 1)

    def generic_in(self, names: Collection[str]) -> Any:
        """The same kernel, with one binary for all values of these arguments."""
        if self.interpreted or self.unspecialised.issuperset(names):
            return self.outermost
        kernel = type(self._jit)(
            self._function,
            do_not_specialize=[*self.unspecialised, *names],
            do_not_specialize_on_alignment=self._jit.do_not_specialize_on_alignment,
            debug=self._jit.debug,
            noinline=self._jit.noinline,
        )
        for layer in reversed(self._layers):
            kernel = Heuristics(kernel, self.arguments, layer)
        return kernel
