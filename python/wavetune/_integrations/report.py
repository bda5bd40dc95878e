"""Which of a model's layers the ops took over, which they left alone, and why."""

import os
from collections import defaultdict
from collections.abc import Callable

from wavetune._core import Error

_MOST_NAMES = 6


def is_strict() -> bool:
    """Whether WAVETUNE_STRICT asks for an error where a layer would keep its own kernel."""
    return os.environ.get("WAVETUNE_STRICT", "") not in ("", "0")


def _count(layers: list[str]) -> str:
    """As "64 layers (qkv_proj, o_proj)"."""
    if not layers:
        return "every layer"
    names = list(dict.fromkeys(filter(None, (layer.rpartition(".")[2] for layer in layers))))
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES:] = ["..."]
    count = f"{len(layers)} layer{'' if len(layers) == 1 else 's'}"
    return f"{count} ({', '.join(names)})" if names else count


class Report:
    """Decide for each layer, `publish`, and only then change the model.

    In that order a strict refusal leaves the model as it was.
    """

    def __init__(self, host: str) -> None:
        """`host` is what the ops run in, as "vLLM 0.26.0"."""
        self.host = host
        self.taken: dict[str, list[str]] = defaultdict(list)
        self.left: dict[tuple[str, str], list[str]] = defaultdict(list)
        self.notes: list[str] = []

    def add(self, op: str, layer: str, reason: str | None = None) -> bool:
        """Enters a layer, by its dotted name, as taken over or, with a reason, as left alone.

        Returns whether it was taken over.
        """
        (self.taken[op] if reason is None else self.left[op, reason]).append(layer)
        return reason is None

    def leave_all(self, op: str, reason: str) -> None:
        """For when the layers cannot even be listed."""
        self.left[op, reason] = []

    def __str__(self) -> str:
        lines = [f"{op}: took over {_count(layers)}" for op, layers in self.taken.items()]
        lines += [f"{op}: left {_count(layers)}: {why}" for (op, why), layers in self.left.items()]
        lines.sort(key=lambda line: line.partition(":")[0])
        lines = (lines or ["found no layer for the ops"]) + self.notes
        return "\n  ".join([f"WaveTune in {self.host}:", *lines])

    def publish(self, log: Callable[[str], object], strict: bool | None = None) -> None:
        """Logs one block. If `strict`, or else WAVETUNE_STRICT, a layer left alone is an Error."""
        if self.left and (is_strict() if strict is None else strict):
            raise Error(f"strict mode allows no layer to keep its own kernel. {self}")
        log(str(self))
