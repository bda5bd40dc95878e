"""Runs the engine's own binaries for the core's finals, which choose what the files say."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wavetune import _core
from wavetune._engines.bench import Bench
from wavetune._engines.engine import Setting
from wavetune._engines.files import Rival, Steps


class Verdict(NamedTuple):
    tokens: int
    chosen_us: float
    # Infinite if it does not work.
    incumbent_us: float


class Standings(NamedTuple):
    steps: Steps
    keys: dict[int, Setting]
    verdicts: list[Verdict]
    # Sizes at which the incumbent stays only because time ran out.
    unmeasured: list[int]


class _Referee:
    def __init__(self, bench: Bench, settings: Sequence[Setting]) -> None:
        self._bench = bench
        self._settings = settings
        self._checked: set[tuple[int, Setting]] = set()

    def compile(self, entries: list[tuple[int, int]], until_s: float) -> None:
        bench = self._bench
        batches = {tokens: bench.batch(tokens) for tokens in dict(entries)}
        runs = (bench.run(self._settings[s], batches[tokens]) for tokens, s in entries)
        bench.compile(runs, until_s)

    def race(self, tokens: int, settings: list[int]) -> list[float | None]:
        bench = self._bench
        batch = bench.batch(tokens)
        runs = [bench.run(self._settings[setting], batch) for setting in settings]
        ready = [run for run in runs if bench.ready(run)]
        ready = [run for run in ready if (tokens, run.setting) in self._checked or bench.check(run)]
        self._checked.update((tokens, run.setting) for run in ready)
        times_us = dict.fromkeys(bench.failures, math.inf)
        for run, time_us in zip(ready, bench.timer.time_us(ready), strict=True):
            times_us[run.setting] = max(time_us, 1e-3)
        return [times_us.get(run.setting) for run in runs]

    def clock_s(self) -> float:
        return self._bench.job.clock_s()


def run_finals(
    bench: Bench,
    rivals: Sequence[Rival],
    screened: Sequence[Setting],
    nominees: Callable[[int], list[int]],
    end_s: float,
) -> Standings:
    """`nominees` gives positions in `screened`."""
    theirs = [setting for rival in rivals for setting in rival.steps.values()]
    settings = list(dict.fromkeys([*screened, *theirs]))
    index = {setting: position for position, setting in enumerate(settings)}
    steps, keys, verdicts, unmeasured = _core.run_finals(
        _Referee(bench, settings),
        [[(tokens, index[setting]) for tokens, setting in r.steps.items()] for r in rivals],
        nominees,
        bench.job.max_tokens,
        bench.job.held_out,
        end_s,
    )
    return Standings(
        {tokens: settings[setting] for tokens, setting in steps},
        {tokens: settings[setting] for tokens, setting in keys},
        [Verdict(*verdict) for verdict in verdicts],
        unmeasured,
    )
