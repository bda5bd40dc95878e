"""One table of a kernel: finding it, making it, and picking from it."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from wavetune import _core
from wavetune._core import Error, Failure, FailureKind, InputError
from wavetune._family import describe, flat_shape
from wavetune._measure.supervisor import start_worker, stopwatch, supervised
from wavetune._options import Options, TuneOptions, read_options
from wavetune._selector import Selector
from wavetune._serving import TuningWarning, is_serving
from wavetune._triton.description import Description
from wavetune._triton.inputs import InputMaker
from wavetune._triton.kernel import Arguments, source_of
from wavetune._triton.kernel_candidates import KernelCandidates
from wavetune._triton.runs import Binary, Run, build_all, load
from wavetune._triton.runtime import Runtime
from wavetune._triton.signature import Key
from wavetune._triton.table_inputs import TableInputs
from wavetune._tune import TuneResult, result_of

_MOST_REMEMBERED = 1 << 16
_MOST_REPORTED = 8

# Makes the same candidates in a worker process. It is picklable.
Remote = Callable[[Options], KernelCandidates]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class KernelTable:
    """The table of a kernel at one set of dtypes, constexprs and alignments, on one device."""

    def __init__(
        self, description: Description, runtime: Runtime, call: Arguments, given: Mapping[str, Any]
    ) -> None:
        self._description = description
        self._space = description.space
        self._call = description.shape_of(call)
        self._key = description.key_of(call)
        self._rows = self._space.rows(call)
        self._fallbacks = self._space.default_order(call)
        self._maker = InputMaker(description, runtime, call, given)
        self._remembered: dict[tuple[int, ...], int] = {}
        self._failures: dict[int, Failure] = {}
        self.runtime = runtime
        self.selector: Selector | None = None
        # The kernel's config for each of the table's.
        self._indices: list[int] = []
        # The quick way to a config. Where it gives None, `pick` decides.
        self.look_up: Callable[[tuple[int, ...]], int | None] = self._remembered_pick
        self.warned = False
        if len(self._rows) > 1:
            _core.validate_configs(description.family, self._rows)
            if selector := self._cached(self._key):
                self._use(selector)

    def _options(self, changes: Mapping[str, Any]) -> Options:
        given = {**self._description.options, **changes}
        options = read_options(self._description.family, given, TuneOptions)
        name = _core.parameter_name
        pins = {name(self._description.family, key): value for key, value in options.pins.items()}
        return replace(options, pins=pins)

    def _fingerprint(self, key: Key) -> str:
        """Of all that a measurement depends on, but for the device."""
        description = self._description
        return _digest(
            description.kernel.source(),
            self._space.source(),
            self._rows,
            description.signature.text(key),
            [source_of(axis.source) for axis in description.axes],
            description.family,
            source_of(description.do_bench),
            source_of(description.reference),
            description.outputs,
            self.runtime.toolchain(),
        )

    def _cache_name(self, key: Key) -> str:
        options = self._options({})
        fitting = (options.model, options.max_configs, options.pins, options.shapes)
        # Without a prior, the name is that of earlier releases.
        prior = filter(None, [options.prior])
        digest = _digest(
            self._fingerprint(key), _core.chip_name(self.runtime.device), fitting, *prior
        )
        return f"triton/{self._description.kernel.name[:100]}-{digest}.json"

    def _cached(self, key: Key, quiet: bool = False) -> Selector | None:
        path = _core.cache_folder() / self._cache_name(key)
        if not self._description.keep_tables or not path.is_file():
            return None
        try:
            selector = Selector.load(path)
            for config in selector.configs:
                if config not in self._rows:
                    raise InputError(f"{path} has [{describe(config)}], which the kernel lacks")
        except InputError as error:
            if not quiet:
                warnings.warn(f"ignoring a cached table: {error}", TuningWarning, stacklevel=2)
            return None
        return selector

    def _use(self, selector: Selector) -> None:
        indices = [self._rows.index(dict(config)) for config in selector.configs]
        select = selector._index
        self.selector, self._indices, self._remembered = selector, indices, {}
        self.look_up = (
            self._remembered_pick if self._space.prunes else lambda shape: indices[select(shape)]
        )

    def _remembered_pick(self, shape: tuple[int, ...]) -> int | None:
        should_tune = self.selector is None and len(self._rows) > 1 and not is_serving()
        return None if should_tune else self._remembered.get(shape)

    def _table_inputs(self, options: Options) -> TableInputs:
        return TableInputs(self._maker, self._call, self._key, options.memory_limit_bytes)

    def forget_callers_tensors(self) -> None:
        """Once the first call is over, the addresses of its tensors may be given out again."""
        self._maker.callers_storages = {}

    def tune(self, changes: Mapping[str, Any], remote: Remote | None = None) -> TuneResult:
        """Of the processes that need the same first table, one makes it and the others load it."""
        if self.selector is not None or changes.get("fresh") or not self._description.keep_tables:
            return self._tune(changes, remote)

        def load_or_tune() -> TuneResult:
            selector = self._cached(self._key, quiet=True)
            if selector is None:
                return self._tune(changes, remote)
            self._use(selector)
            return TuneResult(selector)

        return _core.with_lock(self._cache_name(self._key), load_or_tune)

    def _tune(self, changes: Mapping[str, Any], remote: Remote | None) -> TuneResult:
        """Measures, unless `inputs` turns out to make arguments for which there is a table."""
        clock_s = stopwatch()
        options = self._options(changes)
        if not self._description.keep_tables:
            options = replace(options, fresh=True)
        with self.runtime.own_randomness():
            table_inputs = self._table_inputs(options)
            borrows = self.selector is None and table_inputs.key != self._key
            if borrows and (selector := self._cached(table_inputs.key)):
                result = TuneResult(selector)
            else:
                result = self._measure(table_inputs, options, clock_s, remote)
        self._use(result.selector)
        names = {self._cache_name(key) for key in (self._key, table_inputs.key)}
        names = names if self._description.keep_tables else set()
        notes = [note.replace("run again", "call tune(refine=True)") for note in result.warnings]
        if not all(_core.write_cached(name, result.selector.to_json()) for name in names):
            notes.append(f"the table could not be saved under {_core.cache_folder()}")
        self._report(notes)
        return replace(result, warnings=notes, _cache_names=sorted(names))

    def candidates(
        self, options: Options, table_inputs: TableInputs | None = None
    ) -> KernelCandidates:
        table_inputs = table_inputs or self._table_inputs(options)
        return KernelCandidates(table_inputs, options, self._fingerprint(table_inputs.key))

    def _measure(
        self,
        table_inputs: TableInputs,
        options: Options,
        clock_s: Callable[[], float],
        remote: Remote | None,
    ) -> TuneResult:
        make = functools.partial(self.candidates, options, table_inputs)
        if remote is not None:
            make = functools.partial(remote, replace(options, progress=None))
        family = table_inputs.ranges.family
        # A worker takes seconds to import PyTorch, and that comes on top of the budget.
        before_s, starting_s = clock_s(), 0.0
        with supervised(
            make,
            family,
            self._rows,
            options,
            lambda: clock_s() - starting_s,
            worker=start_worker() if remote else None,
        ) as supervisor:
            if remote is not None:
                starting_s = clock_s() - before_s
            result = result_of(_core.tune(supervisor, options), options)
            # The tuner also drops those that the fault log names, and the supervisor never sees.
            self._failures = {
                self._rows.index(dict(entry.config)): Failure(FailureKind.on_record, entry.reason)
                for entry in result.dropped
            } | supervisor.failures()
        return result

    def _report(self, notes: list[str]) -> None:
        # Wrong results first: they may be bugs.
        dropped = sorted(
            self._unusable().items(), key=lambda e: e[1].kind is not FailureKind.wrong_result
        )
        lines = [f"dropped {self._space.label(c)}: {failure.reason}" for c, failure in dropped]
        if len(lines) > _MOST_REPORTED:
            lines[_MOST_REPORTED:] = [f"dropped {len(lines) - _MOST_REPORTED} more configs"]
        if lines or notes:
            text = "\n  ".join([f"while tuning {self._description.kernel.name}:", *lines, *notes])
            warnings.warn(text, TuningWarning, stacklevel=2)

    def _unusable(self) -> dict[int, Failure]:
        """One that was pruned on every profiled shape may still suit a call."""
        return {c: f for c, f in self._failures.items() if f.kind is not FailureKind.pruned}

    def rule_out(self, config: int, failure: Failure) -> None:
        self._failures[config] = failure
        self._remembered = {}
        self.look_up = self._remembered_pick

    def pick(self, arguments: Arguments) -> int:
        """The slow way: past configs that are pruned or do not fit, or without a table."""
        shape = self._description.shape_of(arguments)
        memo = tuple(shape.values())
        if memo not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered = {}
            self._remembered[memo] = self._first_usable(self._ranking(shape), arguments)
        return self._remembered[memo]

    def _ranking(self, shape: dict[str, int]) -> list[int]:
        if self.selector is None:
            return self._fallbacks
        axes = self._description.axes
        try:
            ranked = self.selector._ranking(flat_shape(self._description.family, shape))
        except InputError as error:
            if 0 not in (value for name, value in shape.items() if name != "causal"):
                origins = "; ".join(f"{axis.name} from {axis.origin()}" for axis in axes)
                raise InputError(f"{error} ({origins})") from None
            ranked = []
        return [*(self._indices[i] for i in ranked), *self._indices, *self._fallbacks]

    def _first_usable(self, ranking: list[int], arguments: Arguments) -> int:
        allowed = set(self._space.allowed(arguments)) - self._unusable().keys()
        kernel = self._description.kernel
        for config in dict.fromkeys(ranking):
            if config not in allowed:
                continue
            run = Run(kernel.outermost, self._space.configs[config], arguments)
            if not (failure := load(run.compile, self.runtime).failure):
                return config
            self._failures[config] = failure
        reasons = [f"{self._space.label(c)}: {f.reason}" for c, f in self._failures.items()]
        raise Error(
            f"no config of {kernel.name} can run this call; {(reasons or ['all are pruned'])[0]}"
        )

    def warm_up(self) -> list[Any]:
        """Compiles and loads every binary that a pick can need."""
        kernel = self._description.kernel
        passed = self._description.signature.passed
        specialised = [name for name in passed if name not in kernel.unspecialised]
        runs: dict[tuple[Any, ...], Run] = {}
        options = self._options({})
        with self.runtime.own_randomness():
            for arguments in self._table_inputs(options).specialisations():
                kinds = tuple(_core.kind_of(arguments[name]) for name in specialised)
                for config in self._indices or [self.pick(arguments)]:
                    run = Run(kernel.outermost, self._space.configs[config], arguments)
                    runs.setdefault((config, kinds, kernel.derived(run.arguments)), run)
        compiled = []

        def keep(key: tuple[Any, ...], binary: Binary) -> bool:
            if binary.compiled is not None:
                compiled.append(binary.compiled)
            # A call that picked it would compile it in this process.
            if binary.failure.kind in (FailureKind.compiler_crash, FailureKind.compiler_hang):
                self.rule_out(key[0], binary.failure)
            return True

        build_all(runs, self.runtime, options.compile_timeout_s, keep)
        return compiled
