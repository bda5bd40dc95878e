"""Changing another package's methods, as soon as it is imported, and changing them back."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Method = Callable[..., Any]


class Patch:
    """`wrap` makes the new method from the old. That must pass calls on while it is not wanted,
    as it stays in place if someone else has wrapped it in turn."""

    def __init__(self, name: str, wrap: Callable[[Method], Method]) -> None:
        self._name = name
        self._wrap = wrap
        self._applied: tuple[type, Method, Method] | None = None

    def apply(self, owner: type) -> None:
        if self._applied is None:
            stock = getattr(owner, self._name)
            ours = functools.wraps(stock)(self._wrap(stock))
            setattr(owner, self._name, ours)
            self._applied = owner, stock, ours

    def undo(self) -> None:
        if self._applied is not None:
            owner, stock, ours = self._applied
            if getattr(owner, self._name) is ours:
                setattr(owner, self._name, stock)
                self._applied = None


class _Watcher:
    """A finder that lets the others find one module, and acts once that has run."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._action = action
        self._searching = False

    def stop(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                self.stop()
                self._action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def when_imported(name: str, action: Callable[[ModuleType], object]) -> Callable[[], None]:
    """At once if it has been. Returns what calls it off."""
    watcher = _Watcher(name, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return watcher.stop
