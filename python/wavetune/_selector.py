"""Picking configs from a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, NoReturn

from wavetune import _core


class FrozenConfig(dict[str, Any]):
    """Every pick of a config gives the same object, so it must not change. It is a dict so that it
    can be pickled or written as JSON."""

    def _refuse(self, *_values: object, **_named: object) -> NoReturn:
        raise TypeError("a picked config cannot be changed; change dict(config) instead")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[FrozenConfig], tuple[dict[str, Any]]]:
        return type(self), (dict(self),)


class Pick(NamedTuple):
    config: Mapping[str, Any]
    predicted_us: float
    # False if the shape lies outside the profiled range, so that the pick is an extrapolation.
    in_range: bool


class Score(NamedTuple):
    """Slowdown is the picked config's latency over the best config's, on one shape."""

    geomean: float
    p95: float
    worst: float
    shapes: int
    # Shapes left out because the pick was not measured on them, or failed on them.
    unmeasured: int
    failed: int


class Selector(_core.Selector):
    """Picks configs from a table. It never changes, so any thread may use it."""

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Selector:
        return cls(_core.read_table(path))

    @classmethod
    def from_json(cls, text: str) -> Selector:
        return cls(text)

    def given(self, /, **values: int | str) -> Selector:
        """The table for these values of the columns that `fit` was told are given. Keep it."""
        return type(self)(self._given(values))

    def pick(self, *shape: int | Sequence[int], **named: int | Sequence[int]) -> Pick:
        """As `select`, with what the model knows of the pick."""
        index, predicted_us, in_range = self._pick(shape, named)
        return Pick(self.configs[index], predicted_us, in_range)

    def __reduce__(self) -> tuple[type[Selector], tuple[str]]:
        return type(self), (self.to_json(),)

    def __repr__(self) -> str:
        return f"<Selector: {self.family.kind} on {self.device.name}, {len(self.configs)} configs>"
