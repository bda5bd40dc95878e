"""Where a decorated kernel's tables lie in the cache folder."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wavetune import _core
from wavetune._core import InputError
from wavetune._options import Options
from wavetune._selector import Selector
from wavetune._serving import TuningWarning
from wavetune._triton.code import digest, released_source_of, source_of
from wavetune._triton.description import Description
from wavetune._triton.runtime import Runtime
from wavetune._triton.signature import Key
from wavetune._triton.space import Row


class About(NamedTuple):
    """What is kept beside a table."""

    kind: dict[str, str]
    budget_s: float = 0
    # What its budget fell short of, if anything.
    shortfall: str = ""


def _read_about(table: Path) -> About:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        fields = json.loads(table.with_suffix(".about").read_bytes())
        kind = {name: str(value) for name, value in fields["kind"].items()}
        return About(kind, float(fields["budget_s"]), str(fields["shortfall"]))
    return About({})


class TableFiles:
    def __init__(self, description: Description, runtime: Runtime, options: Options) -> None:
        self._description = description
        self._runtime = runtime
        prior = filter(None, [options.prior])
        fitting = (options.model, options.max_configs, options.pins, options.shapes)
        self._made_with = (_core.chip_name(runtime.device), fitting, *prior)

    def _parts(self, text_of: Callable[[Any], str]) -> list[Any]:
        description = self._description
        return [
            description.kernel.source(text_of),
            description.space.source(text_of),
            [text_of(axis.source) for axis in description.axes],
            description.family,
            text_of(description.do_bench),
            text_of(description.reference),
            description.outputs,
            self._runtime.toolchain(),
        ]

    @functools.cached_property
    def _measuring(self) -> str:
        """Made once, as the values that a function closes over may change while it is used."""
        return digest(self._parts(source_of), self._description.rtol, self._description.atol)

    @functools.cached_property
    def _stem(self) -> str:
        space = self._description.space
        declared = source_of(space.settings[: len(space.declared)])
        shared = digest(self._measuring, declared, self._made_with)
        return f"{self._description.kernel.name[:100]}-{shared[:16]}"

    def fingerprint(self, key: Key) -> str:
        """Of all that a config's measurement depends on, but for the device."""
        return digest(self._measuring, self._description.signature.text(key))

    def released_fingerprint(self, key: Key, rows: Sequence[Row]) -> str | None:
        """The first release's. None where that did not tell all kernels apart."""
        description = self._description
        given = [description.do_bench, description.reference, *(a.source for a in description.axes)]
        plain = all(inspect.isfunction(f) and not f.__closure__ for f in given if callable(f))
        if not plain or (description.rtol, description.atol) != (None, None):
            return None
        parts = self._parts(released_source_of)
        call = description.signature.text(key, released_source_of)
        return digest(*parts[:2], rows[: len(description.space.declared)], call, *parts[2:])

    def name(self, key: Key) -> str:
        return f"triton/{self._stem}{self.fingerprint(key)[:16]}.json"

    def load(self, key: Key, rows: Sequence[Row], quiet: bool) -> tuple[Selector, About] | None:
        if not self._description.keep_tables:
            return None
        path = _core.cache_folder() / self.name(key)
        if not path.is_file() and (released := self.released_fingerprint(key, rows)):
            name = f"{self._description.kernel.name[:100]}-{digest(released, *self._made_with)}"
            path = path.with_name(f"{name}.json")
        try:
            selector = Selector.load(path) if path.is_file() else None
        except InputError as error:
            if not quiet:
                warnings.warn(f"ignoring a cached table: {error}", TuningWarning, stacklevel=2)
            return None
        if selector is not None and not path.name.startswith(self._stem):
            self.save(key, selector, About({}))
        return None if selector is None else (selector, _read_about(path))

    def save(self, key: Key, selector: Selector, about: About) -> bool:
        name = self.name(key)
        about = about._replace(kind=self._description.signature.kind(key))
        _core.write_cached(name.removesuffix("json") + "about", json.dumps(about._asdict()))
        return _core.write_cached(name, selector.to_json())

    def others(self, key: Key) -> Iterator[Selector]:
        """The kernel's tables for other kinds of call, the nearest first."""
        if not self._description.keep_tables:
            return
        kind = self._description.signature.kind(key)
        own = _core.cache_folder() / self.name(key)
        paths = sorted({*own.parent.glob(f"{self._stem}*.json")} - {own})
        for path in sorted(paths, key=lambda p: _core.kind_distance(kind, _read_about(p).kind)):
            with contextlib.suppress(InputError):
                yield Selector.load(path)
