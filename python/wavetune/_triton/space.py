"""Triton's configs, and what a table calls them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wavetune import _core
from wavetune._core import InputError
from wavetune._family import Family, descriptor_of, dimension_names
from wavetune._triton.code import source_of
from wavetune._triton.configs import Configs
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.mapping import Source

_TILES = ("block_m", "block_n", "block_k", "split_k", "cluster_m", "cluster_n")
_WORD = re.compile(r"\w+")

Row = dict[str, int | str]


def _cell(value: object) -> int | str:
    if isinstance(value, int):
        return int(value)
    # A recording would read 2.0 back as an integer.
    return f"{value}f" if isinstance(value, float) else source_of(value)


def tile_names(family: Family) -> list[str]:
    """The keys of `names` that stand for a config's parameters."""
    own = descriptor_of(family.kind).tile
    return list(dict.fromkeys([*_TILES, *own])) if own else []


class Space(Configs):
    def __init__(
        self,
        kernel: Kernel,
        configs: Sequence[Any],
        family: Family,
        names: Mapping[str, Source],
        prune_by: Mapping[str, Any],
    ) -> None:
        prunes = prune_by.get("early_config_prune") or prune_by.get("perf_model")
        super().__init__(configs, bool(prunes))
        self.prune_by = prune_by
        # Recordings ignore letter case, so a parameter ROWS cannot stand beside a dimension rows.
        taken = {name.lower() for name in dimension_names(family)}
        self._aliases = {name: name + "_" for name in self.parameters if name.lower() in taken}
        self.family = replace(
            family,
            **{  # type: ignore[arg-type]
                part: _WORD.sub(lambda m: self._aliases.get(m[0], m[0]), getattr(family, part))
                for part in ("blocks", "loops", "bytes")
            },
        )
        self._columns = self._name_columns(kernel, names)

    def _name_columns(self, kernel: Kernel, names: Mapping[str, Source]) -> dict[str, Source]:
        """Each of a table's parameters, with the config's parameter or constexpr that it holds."""
        columns = {t: names[t] for t in tile_names(self.family) if t in names}
        constants = sorted(kernel.constexprs - kernel.from_heuristics)
        for tile, source in columns.items():
            if not isinstance(source, int) and source not in (*self.parameters, *constants):
                raise InputError(
                    f"names[{tile!r}] is {source!r}, but the configs' parameters are "
                    f"{', '.join(self.parameters)}"
                )
        for name in self.parameters:
            if name not in columns.values():
                column = _core.parameter_name(self.family, self._aliases.get(name, name))
                columns[column + "_" if column in columns else column] = name
        used = _WORD.findall(f"{self.family.blocks} {self.family.loops} {self.family.bytes}")
        spare = set(constants) - {*self.parameters, *dimension_names(self.family)}
        columns |= {name: name for name in used if name in spare}
        if len(self.declared) == 1:
            return columns
        for tile in (t for t, required in descriptor_of(self.family.kind).tile.items() if required):
            same_name = [c for c in constants if _core.parameter_name(self.family, c) == tile]
            if tile not in columns and not same_name:
                raise InputError(
                    f"say which parameter is the tile {tile}, with names={{{tile!r}: ...}}; "
                    f"the configs have {', '.join(self.parameters)}"
                )
            columns.setdefault(tile, *same_name[:1])
        return columns

    def rows(self, arguments: Arguments) -> list[Row]:
        """The configs as a table holds them. A tile may be one of the call's constexprs."""
        hooks = list(dict.fromkeys(config.pre_hook for config in self.configs))
        rows = []
        for config, settings in zip(self.configs, self.settings, strict=True):
            known = {**arguments, **settings}
            row = {
                column: _cell(known.get(source) if isinstance(source, str) else source)
                for column, source in self._columns.items()
            }
            rows.append(row | {"pre_hook": hooks.index(config.pre_hook)} if hooks[1:] else row)
        return rows

    def match(self, rows: Sequence[Mapping[str, Any]], arguments: Arguments) -> dict[int, int]:
        """The config of each of these rows that has one. Their tiles may be of another call."""
        fixed = {c for c, source in self._columns.items() if source not in self.parameters}

        def chosen(row: Mapping[str, Any]) -> frozenset[tuple[str, Any]]:
            return frozenset(cell for cell in row.items() if cell[0] not in fixed)

        ours = {chosen(row): config for config, row in enumerate(self.rows(arguments))}
        return {i: ours[chosen(row)] for i, row in enumerate(rows) if chosen(row) in ours}

    def source(self, text_of: Callable[[Any], str]) -> list[str]:
        hooks = dict.fromkeys(config.pre_hook for config in self.declared)
        return [text_of(each) for each in (*hooks, *self.prune_by.values())]

    def allowed(self, arguments: Arguments) -> list[int]:
        """Those that `prune_configs_by` leaves for a call, or makes."""
        if not self.prunes:
            return list(range(len(self.configs)))
        left = self.declared
        if prune := self.prune_by.get("early_config_prune"):
            # Triton passes an argument one way or the other, according to how the call did.
            left = list(prune(list(left), dict(arguments), **arguments))
        if model := self.prune_by.get("perf_model"):
            top_k = self.prune_by.get("top_k", 1.0)
            if isinstance(top_k, float):
                top_k = max(1, int(len(self.declared) * top_k))
            if len(left) > top_k:
                left = sorted(left, key=lambda each: model(**arguments, **each.all_kwargs()))
                left = left[:top_k]
        for name in {name for config in left for name in config.kwargs} - {*self.parameters}:
            raise InputError(f"early_config_prune returned a config with {name}, unlike any other")
        return [self.index_of(config) for config in left]

    def default_order(self, arguments: Arguments) -> list[int]:
        """The order in which to try for a default: middling tiles and pipelines first."""

        def excess(row: Row) -> tuple[float, float]:
            area = int(row.get("block_m", 64)) * int(row.get("block_n", 128))
            return max(area / 8192, 8192 / area), abs(int(row.get("num_stages", 3)) - 3.4)

        excesses = [excess(row) for row in self.rows(arguments)]
        return sorted(range(len(excesses)), key=excesses.__getitem__)
