"""What `wavetune.autotune` returns with a family."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import MockTensor

from wavetune import _core
from wavetune._core import Error, InputError
from wavetune._family import named_shape
from wavetune._options import Options, TuneOptions
from wavetune._serving import is_serving
from wavetune._triton.description import Description
from wavetune._triton.inputs import InputMaker, Launched, inside_inputs
from wavetune._triton.kernel import Arguments
from wavetune._triton.kernel_candidates import KernelCandidates
from wavetune._triton.live.launcher import Launcher
from wavetune._triton.runs import Run, does_not_fit
from wavetune._triton.runtime import current_runtime, device_reader
from wavetune._triton.shape_range import ShapeRange
from wavetune._triton.signature import Key
from wavetune._triton.table import KernelTable
from wavetune._triton.table_files import TableFiles
from wavetune._tune import TuneResult


class Autotuner(triton.runtime.Autotuner):
    """Launch it as `kernel[grid](...)`. `best_config` holds the last pick."""

    def __init__(self, description: Description, **stock: Any) -> None:
        kernel = description.kernel
        for name in ("reset_to_zero", "restore_value"):
            kernel.require_arguments(stock[name] or (), name)
        super().__init__(
            kernel.outermost,
            kernel.arguments,
            description.space.declared,
            description.key,
            prune_configs_by=description.space.prune_by,
            **stock,
        )
        description.tuner = self
        description.do_bench = self._do_bench
        self._description = description
        self._arguments = kernel.named
        self._read_shape = description.read_shape
        self._read_key = description.signature.key
        self._configs = description.space.configs
        self._settings = description.space.settings
        self._files: dict[int, TableFiles] = {}
        self._tables: dict[tuple[int, Key], KernelTable] = {}
        self._lock = threading.RLock()

    @functools.cached_property
    def _current_device(self) -> Callable[[], int]:
        """There need be no GPU until the first call."""
        return device_reader(self._description.kernel.interpreted)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self.run, grid=grid, warmup=False)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        if inside_inputs and (threading.get_ident(), self._description) in inside_inputs:
            raise Launched(arguments)
        try:
            shape = self._read_shape(arguments)
            table = self._tables[self._current_device(), self._read_key(arguments, shape)]
            index = table.look_up(shape)
        except Exception:
            # The slow way says what is wrong, if anything is.
            index = table = None
        if index is None:
            if table is None or table.borrowed is None:
                table = self._ready_table(arguments, {}, may_borrow=True)
            if table.borrowed is not None:
                return self._live.run(args, kwargs)
            index = table.pick(arguments)

        assert table is not None
        self.best_config = config = self._configs[index]
        if config.pre_hook is not None:
            config.pre_hook({**arguments, **self._settings[index]})
        try:
            return self.fn.run(*args, **kwargs, **self._settings[index])
        except OutOfResources as error:
            table.rule_out(index, does_not_fit(error))
        except RuntimeError:
            if Run(self.fn, config, arguments).blocks(self._description.kernel):
                raise
            table.check_each_pick()
        return self.run(*args, **kwargs)

    @functools.cached_property
    def _live(self) -> Launcher:
        """For the kinds of call that borrow a table."""
        description = self._description
        return Launcher(
            self,
            description.kernel,
            description.space,
            description.keep_tables,
            self._do_bench,
            lambda arguments: self._find(arguments, {}).predicted_us(arguments),
        )

    def best_known(self, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        """The Config for a call that is only being traced. None if there is no table."""
        arguments = self._arguments(args, kwargs)
        with self._lock:
            table = self._find(arguments, {})
            table.borrow(self._tables_here())
        if table.borrowed is not None:
            return self._live.best_known(args, kwargs)
        ranked = table.predicted_us(arguments) if table.selector is not None else {}
        configs = (self._configs[index] for index in ranked)
        kernel = self._description.kernel
        return next((c for c in configs if Run(self.fn, c, arguments).blocks(kernel)), None)

    def _find(self, call: Arguments, given: Mapping[str, Any]) -> KernelTable:
        description, device = self._description, self._current_device()
        key = (device, description.key_of(call))
        if key not in self._tables:
            for name in description.space.parameters:
                if name in call and name not in description.kernel.defaults:
                    raise InputError(f"{name} is in the configs, so a call cannot pass it too")
            runtime = current_runtime(description.kernel.interpreted)
            if device not in self._files:
                self._files[device] = TableFiles(description, runtime, description.options_with({}))
            self._tables[key] = KernelTable(description, runtime, self._files[device], call, given)
        return self._tables[key]

    def _tables_here(self) -> list[KernelTable]:
        device = self._current_device()
        return [table for (index, _), table in self._tables.items() if index == device]

    def _reason_not_to_tune(self, table: KernelTable) -> str:
        if is_serving():
            return "this process is serving"
        return "a graph is being captured" if table.runtime.capturing() else ""

    def _ready_table(
        self, call: Arguments, given: Mapping[str, Any], may_borrow: bool = False
    ) -> KernelTable:
        """With its selector, if there is one or one can be made now."""
        with self._lock:
            table = self._find(call, given)
            try:
                if table.selector is not None:
                    self._mend_or_warn(table)
                elif len(self.configs) > 1:
                    if may_borrow:
                        table.borrow(self._tables_here())
                    # A call that leaves no choice needs no table.
                    waits = table.borrowed or len(self._description.space.allowed(call)) == 1
                    if not (may_borrow and waits):
                        self._tune_or_warn(table)
            except BaseException:
                self._tables = {k: v for k, v in self._tables.items() if v is not table}
                raise
            table.forget_callers_tensors()
            return table

    def _mend_or_warn(self, table: KernelTable) -> None:
        """A table may have been made with too small a budget."""
        _, budget_s, shortfall = table.about
        if not shortfall or table.warned:
            return
        name = self._description.kernel.name
        if self._description.options["budget_s"] > budget_s and not self._reason_not_to_tune(table):
            table.tune({})
        table.warn_once(
            f"the table of {name} was made in {budget_s:g} s, too little {shortfall}; "
            f"call {name}.tune(refine=True)"
        )

    def _tune_or_warn(self, table: KernelTable) -> None:
        kernel = self._description.kernel
        if reason := self._reason_not_to_tune(table):
            table.warn_once(
                f"{kernel.name} has no table for these arguments, and {reason}, so it runs "
                f"a default config; call {kernel.name}.tune() beforehand"
            )
        # The interpreter's own times say nothing about any GPU.
        elif not kernel.interpreted or self._do_bench is not None:
            table.tune({})

    def _example_call(self, given: Mapping[str, Any]) -> Arguments:
        """What `inputs` makes of `given`, on a small shape."""
        description = self._description
        family = description.family
        sizes = {}
        for axis in description.axes:
            if isinstance(axis.source, int):
                sizes[axis.name] = axis.source
            for name in (axis.source, axis.name):
                if isinstance(name, str) and name in given:
                    sizes[axis.name] = int(given[name])
        runtime = current_runtime(description.kernel.interpreted)
        maker = InputMaker(description, runtime, {}, given)
        maker.require_known(given)
        drawn = named_shape(family, _core.sample_shapes(family, 1, 0)[0]) | sizes
        ranges = ShapeRange(description, drawn, float("inf"))
        with runtime.own_randomness():
            return maker(ranges.changed((ranges.samples(16) or [drawn])[0], sizes))

    def _find_ahead(self, given: Mapping[str, Any]) -> KernelTable:
        table = self._find(self._example_call(given), given)
        table.forget_callers_tensors()
        return table

    def _candidates_in_worker(
        self, gpu: int, given: Mapping[str, Any], made_configs: Sequence[Any], options: Options
    ) -> KernelCandidates:
        for config in made_configs:
            self._description.space.index_of(config)
        if gpu != self._current_device():
            triton.runtime.driver.active.get_device_interface().set_device(gpu)
        return self._find_ahead(given).candidates(options)

    def tune(self, refine: bool = False, *, isolate: bool = False, **given: Any) -> TuneResult:
        """Profiles now, unless there is a table. With `refine` or `fresh`, profiles in any case.

        Takes the options of `wavetune.tune`, and values for `inputs`: a dtype, constexprs, or a
        dimension that has a table of its own, as in `tune(dtype=torch.float16, head_dim=64)`.
        With `isolate` it measures in a new process, which is restarted if a config faults or hangs.
        """
        options = {name: given.pop(name) for name in TuneOptions.__annotations__ if name in given}
        name = self._description.kernel.name
        if len(self.configs) == 1:
            raise InputError(f"{name} has one config, so there is nothing to tune")
        with self._lock:
            runtime = current_runtime(self._description.kernel.interpreted)
            if runtime.capturing():
                raise Error(f"{name} cannot be tuned while a graph is being captured")
            table = self._find_ahead(given)
            if table.selector is not None and not refine and not options.get("fresh"):
                return TuneResult(table.selector)
            if is_serving():
                raise Error(f"{name} cannot be tuned, as this process is serving")
            remote = functools.partial(self._candidates_in_worker, runtime.index, given)
            return table.tune(options, remote if isolate else None)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        """Compiles all that the table can pick, so that no later call waits; tunes if need be.

        Takes values for `inputs`, as `tune` does, or a call's arguments and `grid`. With neither,
        it covers every kind of call so far. Returns the compiled kernels.
        """
        with self._lock:
            if "grid" in kwargs:
                call = self._arguments(map(MockTensor.wrap_dtype, args), kwargs)
                tables = [self._ready_table(call, {})]
            else:
                tables = [] if kwargs else self._tables_here()
                tables = tables or [self._ready_table(self._example_call(kwargs), kwargs)]
            return [compiled for table in tables for compiled in table.warm_up()]

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        """By name, as a function is, since Triton reads a kernel's source from its file."""
        kernel = self._description.kernel
        if (
            kernel.module == "__main__"
            or getattr(importlib.import_module(kernel.module), kernel.name, None) is not self
        ):
            raise InputError(f"to reach another process, {kernel.name} must be importable")
        return pkgutil.resolve_name, (f"{kernel.module}:{kernel.name}",)
