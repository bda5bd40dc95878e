"""One kernel on one GPU: chooses the config of each call that has no settled pick yet."""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavetune import _core
from wavetune._serving import TuningWarning, is_serving
from wavetune._triton.configs import Configs
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.live.background import background
from wavetune._triton.live.binaries import Binaries
from wavetune._triton.live.calls import CallReader, Option
from wavetune._triton.live.store import open_kernel
from wavetune._triton.live.timer import DoBench, LiveBenchTimer
from wavetune._triton.runs import Run
from wavetune._triton.runtime import Runtime
from wavetune._triton.signature import Key

# A kind of call that never comes back is not worth compiling for.
_CALLS_BEFORE_EXPLORING = 2
# Exploring also ends after so many new calls that had nothing to try, or whose timing was spoilt.
_MOST_FRUITLESS = 2000
_MOST_CALLS_KEPT = 1 << 10
# Timings are exchanged with other processes after so long, or so many.
_SYNC_S = 1.0
_MOST_UNSAVED = 32

# The configs that a call may run, each with its time by another table, or 0.
Allowed = Callable[[], Mapping[int, float]]


@dataclass
class _Kind:
    study: _core.LiveStudy
    nearest: _core.LiveStudy | None
    calls: int = 0
    fruitless: int = 0
    # Their timings are on their way.
    running: set[str] = field(default_factory=set)

    @property
    def learns(self) -> bool:
        return self.fruitless < _MOST_FRUITLESS and self.study.budget_left() > 0

    @functools.cached_property
    def winners(self) -> set[str]:
        """Once it learns no more."""
        return set(self.study.winners())


class _Call(NamedTuple):
    kind: _Kind
    binaries: Binaries
    sizes: list[int]
    options: dict[str, Option]
    blocks: dict[str, int]
    prior_us: dict[str, float]


class Choice(NamedTuple):
    config: int
    # Whether the same call would get it again, until something new is learned.
    settled: bool
    # Makes the launch, and perhaps times it.
    start: Callable[[Callable[[], Any]], Any] = lambda launch: launch()


# Those with timings to save, which must outlive their kernels.
_unsaved: dict[Learner, int] = {}


@atexit.register
def save_all() -> None:
    for learner in list(_unsaved):
        learner.save()


class Learner:
    """Hold `lock` from `choose` to the launch. `forget_picks` is called when it has news."""

    def __init__(
        self,
        kernel: Kernel,
        configs: Configs,
        runtime: Runtime,
        keep: bool,
        do_bench: DoBench | None,
        forget_picks: Callable[[], None],
    ) -> None:
        self.lock = threading.RLock()
        self.reader = CallReader(kernel, configs)
        self._kernel = kernel
        self._configs = configs
        self._runtime = runtime
        self._forget_picks = forget_picks
        self._known, self._frozen = open_kernel(kernel, runtime, keep, do_bench)
        self._timer = runtime.live_timer()
        if do_bench is not None:
            self._timer = LiveBenchTimer(do_bench, self._timer, kernel.name)
        self._kinds: dict[Key, _Kind] = {}
        self._binaries: dict[Key, Binaries] = {}
        self._calls: dict[Hashable, _Call] = {}
        self._sync_at_s = time.monotonic() + _SYNC_S
        self._can_save = True

    def save(self) -> None:
        with self.lock:
            # After a fault the events are out of reach, which is for the program to report.
            with contextlib.suppress(RuntimeError):
                self._timer.collect()
            self._sync()

    def _sync(self) -> None:
        self._sync_at_s = time.monotonic() + _SYNC_S
        _unsaved.pop(self, None)
        if any(kind.learns for kind in self._kinds.values()):
            self._forget_picks()
        if not self._known.sync() and self._can_save:
            self._can_save = False
            message = f"what {self._kernel.name} learns cannot be saved in {_core.cache_folder()}"
            warnings.warn(message, TuningWarning, stacklevel=2)

    def _kind_of(self, arguments: Arguments) -> _Kind:
        key = self.reader.kind(arguments)
        if key not in self._kinds:
            words = self.reader.kind_in_words(key)
            nearest = None if self._frozen else self._known.nearest(words)
            self._kinds[key] = _Kind(self._known.study(words), nearest)
        return self._kinds[key]

    def _read(self, arguments: Arguments, allowed: Mapping[int, float], whole: bool) -> _Call:
        """Unless `whole`, a kind that learns no more weighs only the configs that win somewhere."""
        reader, kind = self.reader, self._kind_of(arguments)
        narrow = not whole and not kind.learns
        configs = [c for c in allowed if reader.text_of(c) in kind.winners] if narrow else allowed
        options, blocks = reader.options(arguments, configs)
        if narrow and not options:
            options, blocks = reader.options(arguments, allowed)
        sizes = reader.sizes(arguments)
        prior_us: dict[str, float] = {}
        if any(allowed.values()):
            prior_us = {text: allowed[o.config] for text, o in options.items() if allowed[o.config]}
        if not prior_us and kind.nearest is not None:
            prior_us = kind.nearest.predict_us(sizes, blocks)
        key = reader.specialisation(arguments)
        if key not in self._binaries:
            self._binaries[key] = Binaries(self._runtime)
        return _Call(kind, self._binaries[key], sizes, options, blocks, prior_us)

    def best_known(self, arguments: Arguments, allowed: Mapping[int, float]) -> int | None:
        """Without compiling anything. None if there is nothing to go by."""
        with self.lock:
            self.save()
            call = self._read(arguments, allowed, whole=False)
            if not call.prior_us and not call.kind.study.can_compare():
                return None
            order = call.kind.study.ranking(call.sizes, self._blocks(call), call.prior_us)
            return call.options[order[0]].config if order else None

    def _blocks(self, call: _Call) -> dict[str, int]:
        """Of the configs that have not failed."""
        if not (failed := call.binaries.failed()):
            return call.blocks
        return {
            t: blocks for t, blocks in call.blocks.items() if call.options[t].binary not in failed
        }

    def choose(self, key: Hashable, arguments: Arguments, allowed: Allowed) -> Choice | None:
        """None if no config can run the call."""
        capturing = self._runtime.capturing()
        if not capturing:
            self._timer.collect()
            background.poll()
            if time.monotonic() > self._sync_at_s or _unsaved.get(self, 0) >= _MOST_UNSAVED:
                self._sync()
        is_new = (call := self._calls.get(key)) is None
        if call is None:
            if len(self._calls) >= _MOST_CALLS_KEPT:
                self._calls = {}
            call = self._calls[key] = self._read(arguments, allowed(), whole=False)
        choice = self._choose(call, arguments, capturing, is_new)
        if choice is None:
            call = self._calls[key] = self._read(arguments, allowed(), whole=True)
            choice = self._choose(call, arguments, capturing, is_new)
        return choice

    def _choose(
        self, call: _Call, arguments: Arguments, capturing: bool, is_new: bool
    ) -> Choice | None:
        kind, binaries, options = call.kind, call.binaries, call.options

        def need(text: str) -> tuple[Hashable, Callable[[], Run]]:
            config = self._configs.configs[options[text].config]
            return options[text].binary, lambda: Run(self._kernel.outermost, config, arguments)

        def first_to_load(texts: Iterable[str]) -> str | None:
            return next((text for text in texts if binaries.load_now(*need(text))), None)

        blocks = self._blocks(call)
        order = kind.study.ranking(call.sizes, blocks, call.prior_us)
        if len(order) < len(blocks):
            unknown = {text: options[text] for text in blocks.keys() - order}
            order += self.reader.middling_first(dict(sorted(unknown.items())))
        fixed = self._frozen or is_serving()
        loaded = (text for text in order if binaries.is_loaded(options[text].binary))
        # This is the one compile that a call may wait for.
        usable = (None if fixed else next(loaded, None)) or first_to_load(order)
        if usable is None or fixed or capturing:
            return None if usable is None else Choice(options[usable].config, settled=fixed)

        kind.calls += 1
        asks = kind.learns and len(blocks) > 1
        if asks and kind.calls <= _CALLS_BEFORE_EXPLORING and not kind.study.can_compare():
            return Choice(options[usable].config, settled=False)
        wanted = kind.study.ask(call.sizes, blocks, call.prior_us) if asks else []
        if asks and is_new and not wanted:
            kind.fruitless += 1
            kind.study.note(call.sizes, blocks)
            _unsaved.setdefault(self, 0)
        better = [] if usable == order[0] else order[:1]
        if not wanted and not better:
            return Choice(options[usable].config, settled=True)
        compiled = {text for text in (*wanted, *better) if binaries.is_compiled(*need(text))}
        background.poll()
        ready = compiled & self._blocks(call).keys()
        due = (text for text in wanted if text in ready and text not in kind.running)
        in_use = options[usable].binary
        if tried := next((t for t in due if binaries.load_to_try(*need(t), in_use)), None):
            start = functools.partial(self._time, call, blocks, tried)
            return Choice(options[tried].config, False, start)
        best = first_to_load(text for text in better if text in ready) or usable
        return Choice(options[best].config, settled=not wanted and best == order[0])

    def _time(
        self, call: _Call, blocks: dict[str, int], text: str, launch: Callable[[], Any]
    ) -> Any:
        kind = call.kind

        def done(us: float | None) -> None:
            kind.running.discard(text)
            if us is None:
                kind.fruitless += 1
                return
            resident = call.binaries.resident_blocks(call.options[text].binary)
            kind.study.observe(call.sizes, blocks, text, max(us, 0.1), resident)
            _unsaved[self] = _unsaved.get(self, 0) + 1
            self._forget_picks()

        kind.running.add(text)
        try:
            return self._timer.time(launch, done)
        except BaseException:
            kind.running.discard(text)
            raise
