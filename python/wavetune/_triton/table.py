"""One table of a kernel: finding it, making it, and picking from it."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wavetune import _core
from wavetune._core import Error, Failure, FailureKind, InputError
from wavetune._family import flat_shape
from wavetune._measure.supervisor import start_worker, stopwatch, supervised
from wavetune._options import Options
from wavetune._selector import Selector
from wavetune._serving import TuningWarning, is_serving
from wavetune._triton.description import Description
from wavetune._triton.inputs import InputMaker
from wavetune._triton.kernel import Arguments
from wavetune._triton.kernel_candidates import KernelCandidates
from wavetune._triton.runs import Binary, Run, build_all, load
from wavetune._triton.runtime import Runtime
from wavetune._triton.signature import Key
from wavetune._triton.space import Row
from wavetune._triton.table_files import About, TableFiles
from wavetune._triton.table_inputs import TableInputs
from wavetune._tune import TuneResult, result_of

_MOST_REMEMBERED = 1 << 16
_MOST_REPORTED = 8
_FEWEST_SHAPES = 4

# Makes the same candidates in a worker process, given the configs. It is picklable.
Remote = Callable[[Sequence[Any], Options], KernelCandidates]


def _shortfall(result: TuneResult, table_inputs: TableInputs) -> str:
    there_are = len({str(shape) for shape in table_inputs.ranges.samples(4 * _FEWEST_SHAPES)})
    few = result.new_shapes + result.reused_shapes < min(_FEWEST_SHAPES, there_are)
    return f"to measure {_FEWEST_SHAPES} shapes" if few else ""


class KernelTable:
    """The table of a kernel at one set of dtypes, constexprs and alignments, on one device."""

    def __init__(
        self,
        description: Description,
        runtime: Runtime,
        files: TableFiles,
        call: Arguments,
        given: Mapping[str, Any],
    ) -> None:
        self._description = description
        self._space = description.space
        self._files = files
        self._call = description.shape_of(call)
        self._key = description.key_of(call)
        self._constants = {name: call[name] for name in description.signature.exact}
        self._maker = InputMaker(description, runtime, call, given)
        self._remembered: dict[tuple[int, ...], int] = {}
        self._failures: dict[int, Failure] = {}
        self.runtime = runtime
        self.selector: Selector | None = None
        self.about = About({})
        # The table of another kind of call, from which this one learns live.
        self.borrowed: Selector | None = None
        # The kernel's config for each of the table's, and how many configs there were then.
        self._matched: tuple[dict[int, int], int] = {}, 0
        # The quick way to a config. Where it gives None, `pick` decides.
        self.look_up: Callable[[tuple[int, ...]], int | None] = self._remembered_pick
        self.warned = False
        if len(self._space.declared) > 1:
            _core.validate_configs(description.family, self._rows())
            if found := self._cached(self._key):
                self._use(*found)

    def _rows(self) -> list[Row]:
        return self._space.rows(self._constants)

    def _indices(self) -> dict[int, int]:
        table, count = self.selector or self.borrowed, len(self._space.configs)
        if table is not None and self._matched[1] != count:
            self._matched = self._space.match(table.configs, self._constants), count
        return self._matched[0]

    def _cached(self, key: Key, quiet: bool = False) -> tuple[Selector, About] | None:
        found = self._files.load(key, self._rows(), quiet)
        if found is None or self._space.prunes:
            return found
        if len(self._space.match(found[0].configs, self._constants)) == len(found[0].configs):
            return found
        if not quiet:
            message = f"ignoring {self._files.name(key)}, which has a config that the kernel lacks"
            warnings.warn(message, TuningWarning, stacklevel=2)
        return None

    def _use(self, selector: Selector, about: About) -> None:
        self.selector, self.about, self.borrowed = selector, about, None
        self._matched, self._remembered = ({}, 0), {}
        indices, select = self._indices(), selector._index
        self.look_up = (
            self._remembered_pick if self._space.prunes else lambda shape: indices[select(shape)]
        )

    def borrow(self, in_memory: Iterable[KernelTable]) -> None:
        """Without a table, takes that of the nearest other kind of call, if there is one."""
        if self.selector or self.borrowed:
            return
        kind = self._description.signature.kind
        tables = sorted(in_memory, key=lambda t: _core.kind_distance(kind(self._key), kind(t._key)))
        selectors = itertools.chain(self._files.others(self._key), (t.selector for t in tables))
        self.borrowed = next(filter(None, selectors), None)

    def _remembered_pick(self, shape: tuple[int, ...]) -> int | None:
        should_tune = self.selector is None and len(self._space.declared) > 1 and not is_serving()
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
            found = self._cached(self._key, quiet=True)
            if found is None:
                return self._tune(changes, remote)
            self._use(*found)
            return TuneResult(found[0])

        return _core.with_lock(self._files.name(self._key), load_or_tune)

    def _tune(self, changes: Mapping[str, Any], remote: Remote | None) -> TuneResult:
        """Measures, unless `inputs` turns out to make arguments for which there is a table."""
        clock_s = stopwatch()
        options = self._description.options_with(changes)
        if not self._description.keep_tables:
            options = replace(options, fresh=True)
        with self.runtime.own_randomness():
            table_inputs = self._table_inputs(options)
            other = self.selector is None and table_inputs.key != self._key
            if other and (found := self._cached(table_inputs.key)):
                result, about = TuneResult(found[0]), found[1]
            else:
                result, about = self._measure(table_inputs, options, clock_s, remote)
        self._use(result.selector, about)
        self.warned = True
        keys = {self._key, table_inputs.key} if self._description.keep_tables else set()
        notes = [note.replace("run again", "call tune(refine=True)") for note in result.warnings]
        if not all(self._files.save(key, result.selector, about) for key in keys):
            notes.append(f"the table could not be saved under {_core.cache_folder()}")
        self._report(notes)
        return replace(result, warnings=notes, _cache_names=sorted(map(self._files.name, keys)))

    def candidates(
        self, options: Options, table_inputs: TableInputs | None = None
    ) -> KernelCandidates:
        table_inputs = table_inputs or self._table_inputs(options)
        return KernelCandidates(table_inputs, options, self._files.fingerprint(table_inputs.key))

    def _measure(
        self,
        table_inputs: TableInputs,
        options: Options,
        clock_s: Callable[[], float],
        remote: Remote | None,
    ) -> tuple[TuneResult, About]:
        rows = self._rows()
        make = functools.partial(self.candidates, options, table_inputs)
        if remote is not None:
            made = self._space.configs[len(self._space.declared) :]
            make = functools.partial(remote, made, replace(options, progress=None))
        family = table_inputs.ranges.family
        # A worker takes seconds to import PyTorch, and that comes on top of the budget.
        before_s, starting_s = clock_s(), 0.0
        with supervised(
            make,
            family,
            rows,
            options,
            lambda: clock_s() - starting_s,
            worker=start_worker() if remote else None,
        ) as supervisor:
            if remote is not None:
                starting_s = clock_s() - before_s
            if released := self._files.released_fingerprint(table_inputs.key, rows):
                supervisor.copy_records(options, released)
            result = result_of(_core.tune(supervisor, options), options)
            starved = supervisor.left_some_out() and "to compile all configs"
            # The tuner also drops those that the fault log names, and the supervisor never sees.
            self._failures = {
                rows.index(dict(entry.config)): Failure(FailureKind.on_record, entry.reason)
                for entry in result.dropped
            } | supervisor.failures()
        return result, About({}, options.budget_s, starved or _shortfall(result, table_inputs))

    def warn_once(self, message: str) -> None:
        if not self.warned:
            self.warned = True
            warnings.warn(message, TuningWarning, stacklevel=6)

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
        self.check_each_pick()

    def check_each_pick(self) -> None:
        self._remembered = {}
        self.look_up = self._remembered_pick

    def pick(self, arguments: Arguments) -> int:
        """The slow way: past configs that are pruned or do not fit, or without a table."""
        memo = tuple(self._description.shape_of(arguments).values())
        if memo not in self._remembered:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered = {}
            self._remembered[memo] = self._first_usable(arguments)
        return self._remembered[memo]

    def predicted_us(self, arguments: Arguments) -> dict[int, float]:
        """Of the table's configs that a call allows, the best first; 0 for those far behind.

        If it allows none of them, all that it does allow.
        """
        allowed = self._allowed(arguments)
        return self._ranked(arguments, allowed) or dict.fromkeys(allowed, 0.0)

    def _ranked(self, arguments: Arguments, allowed: Sequence[int]) -> dict[int, float]:
        indices = self._indices()
        ranked = {indices[i]: us for i, us in self._ranking(arguments).items() if i in indices}
        ranked |= {config: 0.0 for config in indices.values() if config not in ranked}
        return {c: us for c, us in ranked.items() if c in allowed}

    def _allowed(self, arguments: Arguments) -> list[int]:
        allowed = set(self._space.allowed(arguments)) - self._unusable().keys()
        return [config for config in self._space.default_order(arguments) if config in allowed]

    def _ranking(self, arguments: Arguments) -> dict[int, float]:
        if (table := self.selector or self.borrowed) is None:
            return {}
        shape = self._description.shape_of(arguments)
        try:
            return table._ranking(flat_shape(self._description.family, shape))
        except InputError as error:
            if 0 in (value for name, value in shape.items() if name != "causal"):
                return {}
            origins = "; ".join(f"{a.name} from {a.origin()}" for a in self._description.axes)
            raise InputError(f"{error} ({origins})") from None

    def _first_usable(self, arguments: Arguments) -> int:
        kernel, allowed = self._description.kernel, self._allowed(arguments)
        for config in dict.fromkeys([*self._ranked(arguments, allowed), *allowed]):
            run = Run(kernel.outermost, self._space.configs[config], arguments)
            if not run.blocks(kernel):
                continue
            if not (failure := load(run.compile, self.runtime).failure):
                return config
            self._failures[config] = failure
        reasons = [f"{self._space.label(c)}: {f.reason}" for c, f in self._failures.items()]
        reasons.append("all are pruned, or have too large a grid")
        raise Error(f"no config of {kernel.name} can run this call; {reasons[0]}")

    def warm_up(self) -> list[Any]:
        """Compiles and loads every binary that a pick can need."""
        kernel = self._description.kernel
        passed = self._description.signature.passed
        specialised = [name for name in passed if name not in kernel.unspecialised]
        runs: dict[tuple[Any, ...], Run] = {}
        options = self._description.options_with({})
        with self.runtime.own_randomness():
            for arguments in self._table_inputs(options).specialisations():
                kinds = tuple(_core.kind_of(arguments[name]) for name in specialised)
                for config in self._indices().values() or [self.pick(arguments)]:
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
