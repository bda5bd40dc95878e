"""Runs the core's tuner over the whole space, to learn which configs to race on which batches."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from wavetune import _core
from wavetune._core import Error
from wavetune._engines.batch import batch_with, tokens_for
from wavetune._engines.bench import Bench, LayerRun
from wavetune._engines.engine import Setting
from wavetune._family import Family
from wavetune._options import Options
from wavetune._tune import Config, Provenance, Readiness

# Each that the table keeps may need binaries of its own in the finals.
_MOST_CONFIGS = 32
# Rows for each expert on the batch that checks every config: two small tiles and a ragged one.
_CHECKED_ROWS = 40


def usable(bench: Bench, settings: Sequence[Setting], until_s: float) -> list[LayerRun]:
    """Of those that compile by then and give the right result."""
    job = bench.job
    tokens = min(tokens_for(job.layer, _CHECKED_ROWS * job.layer.experts), job.max_tokens)
    while tokens in job.held_out and tokens > 1:
        tokens -= 1
    batch = bench.batch(tokens)
    runs = [bench.run(setting, batch, exact=False) for setting in settings]
    bench.compile(runs, until_s)
    working = [run for run in runs if bench.ready(run) and bench.check(run)]
    if all(setting in bench.failures for setting in settings):
        raise Error(f"no config works; {settings[0]} {bench.failures[settings[0]]}")
    return working


class _Measurer:
    """A shape is the first product's. The second has the same rows, and its time is included."""

    provenance = Provenance("fused_moe_kernel", "", "", "", "")

    def __init__(self, bench: Bench, runs: Sequence[LayerRun]) -> None:
        self._bench = bench
        self._runs = runs
        self._job = bench.job
        self._layer = layer = bench.job.layer
        self._start_s = bench.job.clock_s()
        most_rows = self._job.max_tokens * layer.top_k * layer.experts // layer.all_experts
        step = layer.top_k if layer.experts == layer.all_experts else 1
        self.family = Family.grouped_gemm(
            experts=layer.experts,
            rows=(step, max(most_rows, step), step),
            n=(layer.up_width, layer.up_width, 1),
            k=(layer.hidden, layer.hidden, 1),
        )
        self.device = bench.runtime.device
        self.configs: Sequence[Config] = [
            {_core.parameter_name(self.family, name): value for name, value in run.setting.up}
            for run in runs
        ]
        self._launch_s = self._time_a_launch()

    def _time_a_launch(self) -> float:
        batch, some = self._runs[0].batch, self._runs[:16]
        start_s = time.monotonic()
        runs = [self._bench.run(run.setting, batch, exact=False) for run in some]
        busy_s = 2e-6 * sum(self._bench.timer.time_us(runs))
        return max(time.monotonic() - start_s - busy_s, 0) / len(runs)

    def shape_at(self, tokens: int) -> list[int]:
        first, *rest = self._bench.batch(tokens).group_rows()
        return [
            first if any(rest) else max(first, 1),
            *rest,
            self._layer.up_width,
            self._layer.hidden,
        ]

    def _tokens(self, flat: list[int]) -> int:
        return min(tokens_for(self._layer, sum(flat[:-2])), self._job.max_tokens)

    def prepare(self, order: list[int], keep_going: Callable[[int], bool]) -> list[Readiness]:
        kernels = [self._bench.binaries[self._runs[config].keys[0]].compiled for config in order]
        return [
            Readiness(config, "", kernel.n_regs, kernel.metadata.shared)
            for config, kernel in zip(order, kernels, strict=True)
        ]

    def fits(self, flat: list[int]) -> bool:
        tokens = self._tokens(flat)
        return sum(flat[:-2]) <= tokens * self._layer.top_k and tokens not in self._job.held_out

    def measure(self, flat: list[int], configs: list[int], repeats: int) -> list[float | None]:
        bench = self._bench
        batch = batch_with(self._layer, flat[:-2], self._tokens(flat), bench.runtime.torch_device)
        runs = [bench.run(self._runs[config].setting, batch, exact=False) for config in configs]
        return list(bench.timer.median_us(runs, repeats))

    def launch_s(self) -> float:
        return self._launch_s

    def clock_s(self) -> float:
        return self._job.clock_s() - self._start_s


def screen(bench: Bench, runs: Sequence[LayerRun], budget_s: float) -> Callable[[int], list[int]]:
    """Gives, for a number of tokens, positions in `runs`."""
    measurer = _Measurer(bench, runs)
    most = bench.job.max_tokens
    # The tuner's own shapes favour some experts. These are routed evenly, as the finals are.
    sizes = sorted({most, *(1 << power for power in range(most.bit_length()))})
    anchors = [measurer.shape_at(tokens) for tokens in sizes]
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "screening.csv"
        options = Options(
            max_configs=_MOST_CONFIGS,
            workload=[(shape, 1.0) for shape in anchors],
            budget_s=budget_s,
            recording=recording,
        )
        table, *_ = _core.tune(measurer, options)
        nominate = _core.nominator(table, recording, measurer.configs, anchors)
    return lambda tokens: nominate(measurer.shape_at(tokens))
