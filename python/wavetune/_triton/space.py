"""Triton's configs, and what a table calls them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import triton

from wavetune import _core
from wavetune._core import InputError
from wavetune._family import Family, describe, descriptor_of, dimension_names
from wavetune._triton.kernel import Arguments, Kernel, source_of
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


class Space:
    """Elsewhere a config is an index into `configs`."""

    def __init__(
        self,
        kernel: Kernel,
        configs: Sequence[Any],
        family: Family,
        names: Mapping[str, Source],
        prune_by: Mapping[str, Any],
    ) -> None:
        for config in configs:
            if not isinstance(config, triton.Config):
                raise InputError(f"configs must hold triton.Config objects, not {config!r}")
        self.configs = list(dict.fromkeys(configs)) or [triton.Config({})]
        self.settings: list[Arguments] = [config.all_kwargs() for config in self.configs]
        self.parameters = list(dict.fromkeys(name for each in self.settings for name in each))
        self.prune_by = prune_by
        self.prunes = bool(prune_by.get("early_config_prune") or prune_by.get("perf_model"))
        self._kernel = kernel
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
        self._index = {config: index for index, config in enumerate(self.configs)}
        self._columns = self._name_columns(names)

    def _name_columns(self, names: Mapping[str, Source]) -> dict[str, Source]:
        """Each of a table's parameters, with the config's parameter or constexpr that it holds."""
        columns = {t: names[t] for t in tile_names(self.family) if t in names}
        constants = sorted(self._kernel.constexprs - self._kernel.from_heuristics)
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
        if len(self.configs) == 1:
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

    def source(self) -> list[str]:
        hooks = dict.fromkeys(config.pre_hook for config in self.configs)
        return [source_of(each) for each in (*hooks, *self.prune_by.values())]

    def allowed(self, arguments: Arguments) -> list[int]:
        """Those that `prune_configs_by` leaves for a call."""
        if not self.prunes:
            return list(range(len(self.configs)))
        left = self.configs
        if prune := self.prune_by.get("early_config_prune"):
            # Triton passes an argument one way or the other, according to how the call did.
            left = list(prune(list(left), dict(arguments), **arguments))
        if model := self.prune_by.get("perf_model"):
            top_k = self.prune_by.get("top_k", 1.0)
            count = max(1, int(len(left) * top_k)) if isinstance(top_k, float) else top_k
            left = sorted(left, key=lambda config: model(**arguments, **config.all_kwargs()))[
                :count
            ]
        for config in left:
            if config not in self._index:
                raise InputError(f"early_config_prune returned [{config}], which is not in configs")
        return [self._index[config] for config in left]

    def default_order(self, arguments: Arguments) -> list[int]:
        """The order in which to try for a default: middling tiles and pipelines first."""

        def excess(row: Row) -> tuple[float, float]:
            area = int(row.get("block_m", 64)) * int(row.get("block_n", 128))
            return max(area / 8192, 8192 / area), abs(int(row.get("num_stages", 3)) - 3.4)

        excesses = [excess(row) for row in self.rows(arguments)]
        return sorted(range(len(excesses)), key=excesses.__getitem__)

    def label(self, config: int) -> str:
        return f"[{describe(self.settings[config])}]"
