"""What a live call tells of itself: its kind, its sizes, and each config's grid."""

from __future__ import annotations

import functools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from wavetune import _core
from wavetune._triton.code import source_of
from wavetune._triton.configs import Configs
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.signature import Key, Signature
from wavetune._triton.tensors import tensors_of

_LARGEST = 2**63 - 1


class Option(NamedTuple):
    """One config, with what its heuristics give."""

    config: int
    # Tells its binary from the others of calls that are specialised alike.
    binary: Hashable


class _WithoutOptions(dict[str, Any]):
    """Arguments that lack the launch options, for which no default may stand in."""

    def get(self, name: str, default: Any = None) -> Any:
        return self[name]


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
    return value


class CallReader:
    def __init__(self, kernel: Kernel, configs: Configs) -> None:
        self._kernel = kernel
        self._configs = configs
        self._texts: list[str] = []
        # Configs that differ only in launch options, such as num_warps, are evaluated once, and
        # without those. This is set if a heuristic turns out to need them.
        self._whole_settings = False
        self._tiles = functools.lru_cache(self._group)
        # Calls share these, as many new objects would set off Python's collector.
        self._options = functools.lru_cache(1 << 10)(self._make_options)
        self._signature = signature = Signature(kernel, [], (), configs.parameters)
        self._passed = frozenset(signature.passed)
        self._parameters = frozenset(configs.parameters)
        self._variables = [name for name in signature.passed if name not in signature.exact]
        self._kind = _core.KeyReader(tuple(signature.exact), (), tuple(self._variables), [])
        self._derived = sorted(kernel.from_heuristics)

    def is_whole(self, arguments: Arguments, named: Collection[str]) -> bool:
        """Triton has its own errors for a call that is not."""
        return arguments.keys() >= self._passed and self._parameters.isdisjoint(named)

    def kind(self, arguments: Arguments) -> Key:
        """Its dtypes and constexprs, and its pointers' alignment."""
        key: Key = _hashable(self._kind.read(arguments, ()))
        return key

    def kind_in_words(self, kind: Key) -> dict[str, str]:
        names = [*self._signature.exact, *self._variables]
        return {name: _in_words(part) for name, part in zip(names, kind, strict=True)}

    def specialisation(self, arguments: Arguments) -> Key:
        key: Key = _hashable(self._signature.key(arguments, ()))
        return key

    def sizes(self, arguments: Arguments) -> list[int]:
        """See LiveCall in src/select/live_model.hpp."""
        sizes = [0]
        for name in self._variables:
            value = arguments[name]
            if isinstance(value, int):
                sizes.append(min(abs(value), _LARGEST))
                continue
            sizes.append(0)
            plain = isinstance(value, torch.Tensor)
            for _, tensor in [(name, value)] if plain else tensors_of({name: value}):
                sizes[-1] += (elements := tensor.numel())
                sizes[0] += elements * tensor.element_size()
        return sizes

    def text_of(self, config: int) -> str:
        """What the core and the files call it."""
        while len(self._texts) <= config:
            index = len(self._texts)
            settings = sorted(self._configs.settings[index].items())
            text = " ".join(f"{name}={source_of(value)}" for name, value in settings)
            if (hook := self._configs.configs[index].pre_hook) is not None:
                text += f" pre_hook={getattr(hook, '__name__', type(hook).__name__)}"
            while text in self._texts:
                text += "'"
            self._texts.append(text)
        return self._texts[config]

    def options(
        self, arguments: Arguments, configs: Iterable[int]
    ) -> tuple[dict[str, Option], dict[str, int]]:
        """And their blocks. It leaves out those whose heuristics or grid fail on this call."""
        configs = tuple(configs)
        options: dict[str, Option] = {}
        blocks: dict[str, int] = {}
        mapping = dict if self._whole_settings else _WithoutOptions
        for tile, alike in self._tiles(configs, self._whole_settings):
            derived, count = self._launch_of(mapping(arguments, **tile))
            if count:
                found = self._options(alike, derived)
                options |= found
                blocks |= dict.fromkeys(found, count)
                continue
            whole = self._configs.settings[alike[0]]
            if not self._whole_settings and self._launch_of(arguments | whole)[1]:
                self._whole_settings = True
                return self.options(arguments, configs)
        return options, blocks

    def _group(
        self, configs: tuple[int, ...], whole: bool
    ) -> list[tuple[Arguments, tuple[int, ...]]]:
        """Each set of values for the kernel's arguments, with the configs that have it."""
        tiles: dict[str, Arguments] = {}
        members: dict[str, list[int]] = defaultdict(list)
        for config in configs:
            settings = self._configs.settings[config].items()
            tile = {name: v for name, v in settings if whole or name in self._kernel.arguments}
            tiles[text := source_of(tile)] = tile
            members[text].append(config)
        return [(tile, tuple(members[text])) for text, tile in tiles.items()]

    def _launch_of(self, arguments: Arguments) -> tuple[Hashable, int]:
        """What its binary holds of the heuristics' values, and its blocks: 0 if either fails."""
        kernel = self._kernel
        try:
            known = kernel.with_derived(arguments)
            blocks = kernel.blocks(known)
        except Exception:
            return None, 0
        exact = kernel.constexprs
        derived = [known[n] if n in exact else _core.kind_of(known[n]) for n in self._derived]
        return _hashable(tuple(derived)), blocks

    def _make_options(self, configs: tuple[int, ...], derived: Hashable) -> dict[str, Option]:
        return {self.text_of(config): Option(config, (config, derived)) for config in configs}

    def middling_first(self, options: Mapping[str, Option]) -> list[str]:
        """Where nothing is known, a config with no extreme value is the safest."""
        values: dict[str, dict[str, float]] = {}
        for text, option in options.items():
            for name, value in self._configs.settings[option.config].items():
                if isinstance(value, int) and value > 0:
                    values.setdefault(name, {})[text] = math.log(value)
        excess = dict.fromkeys(options, 0.0)
        for logs in values.values():
            middle = statistics.fmean(logs.values())
            for text, value in logs.items():
                excess[text] += (value - middle) ** 2
        return sorted(options, key=excess.__getitem__)


def _in_words(part: Any) -> str:
    if isinstance(part, tuple) and len(part) == 2 and isinstance(part[1], bool):
        return str(part[0]).removeprefix("torch.") + ("" if part[1] else ",unaligned")
    return part.__name__ if isinstance(part, type) else source_of(part)
