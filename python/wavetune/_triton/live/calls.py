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
    """One config on one call."""

    config: int
    blocks: int
    # Tells its binary from the others of calls that are specialised alike.
    binary: Hashable


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


class CallReader:
    def __init__(self, kernel: Kernel, configs: Configs) -> None:
        self._kernel = kernel
        self._configs = configs
        self._texts: list[str] = []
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
            tensors = [tensor for _, tensor in tensors_of({name: value})]
            sizes.append(sum(tensor.numel() for tensor in tensors))
            sizes[0] += sum(tensor.numel() * tensor.element_size() for tensor in tensors)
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

    def options(self, arguments: Arguments, configs: Iterable[int]) -> dict[str, Option]:
        """But for those whose heuristics or grid fail on this call."""
        kernel, found = self._kernel, {}
        for config in configs:
            try:
                known = kernel.with_derived(arguments | self._configs.settings[config])
                blocks = kernel.blocks(known)
            except Exception:
                continue
            derived = [
                _hashable(known[name]) if name in kernel.constexprs else _core.kind_of(known[name])
                for name in self._derived
            ]
            if blocks:
                found[self.text_of(config)] = Option(config, blocks, (config, *derived))
        return found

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
