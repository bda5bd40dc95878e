"""What a live call tells of itself: its kind, its sizes, and each config's grid."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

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
        # For each config, its values of the kernel's arguments, which are all that a grid sees.
        self._tiles: list[str] = []
        # Calls share these, as many new objects would set off Python's collector.
        self._options: dict[Hashable, Option] = {}
        self._signature = signature = Signature(kernel, [], (), configs.parameters)
        self._variables = [name for name in signature.passed if name not in signature.exact]
        self._kind = _core.KeyReader(tuple(signature.exact), (), tuple(self._variables), [])
        self._derived = sorted(kernel.from_heuristics)

    def is_whole(self, arguments: Arguments, named: Collection[str]) -> bool:
        """Triton has its own errors for a call that is not."""
        return all(name in arguments for name in self._signature.passed) and not any(
            name in named for name in self._configs.parameters
        )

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
            for _, tensor in tensors_of({name: value}):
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
            self._tiles.append(source_of([s for s in settings if s[0] in self._kernel.arguments]))
        return self._texts[config]

    def options(
        self, arguments: Arguments, configs: Iterable[int]
    ) -> tuple[dict[str, Option], dict[str, int]]:
        """And their blocks. It leaves out those whose heuristics or grid fail on this call."""
        kernel, options, blocks = self._kernel, {}, {}
        blocks_of_tile: dict[Hashable, int] = {}
        for config in configs:
            text = self.text_of(config)
            try:
                known = kernel.with_derived(arguments | self._configs.settings[config])
                derived = _hashable(tuple([known[name] for name in self._derived]))
                if (tile := (self._tiles[config], derived)) not in blocks_of_tile:
                    blocks_of_tile[tile] = kernel.blocks(known)
            except Exception:
                continue
            if blocks_of_tile[tile]:
                blocks[text], options[text] = blocks_of_tile[tile], self._option(config, derived)
        return options, blocks

    def _option(self, config: int, derived: tuple[Any, ...]) -> Option:
        if not self._kernel.constexprs.issuperset(self._derived):
            derived = tuple(
                value if name in self._kernel.constexprs else _core.kind_of(value)
                for name, value in zip(self._derived, derived, strict=True)
            )
        if (binary := (config, derived)) not in self._options:
            self._options[binary] = Option(config, binary)
        return self._options[binary]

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
