"""A kernel's configs: those that it declares, and those that its pruning makes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import triton

from wavetune._core import InputError
from wavetune._family import describe
from wavetune._triton.kernel import Arguments


class Configs:
    """Elsewhere a config is an index into `configs`, which only grows."""

    def __init__(self, declared: Sequence[Any], prunes: bool) -> None:
        for config in declared:
            if not isinstance(config, triton.Config):
                raise InputError(f"configs must hold triton.Config objects, not {config!r}")
        self.declared = list(dict.fromkeys(declared)) or [triton.Config({})]
        self.configs: list[Any] = []
        self.settings: list[Arguments] = []
        self.prunes = prunes
        self._indices: dict[Any, int] = {}
        for config in self.declared:
            self.index_of(config)
        self.parameters = list(dict.fromkeys(name for each in self.settings for name in each))

    def index_of(self, config: Any) -> int:
        if (index := self._indices.get(config)) is None:
            if self.prunes:
                # Some pruning changes the configs that it is given.
                config = copy.copy(config)
                config.kwargs = dict(config.kwargs)
            index = self._indices[config] = len(self.configs)
            self.configs.append(config)
            self.settings.append(config.all_kwargs())
        return index

    def label(self, config: int) -> str:
        return f"[{describe(self.settings[config])}]"
