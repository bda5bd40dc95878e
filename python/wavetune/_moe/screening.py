"""Runs the core's tuner over the whole space, to learn which configs suit which batches."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from wavetune import _core
from wavetune._core import Failure
from wavetune._family import Family
from wavetune._measure.candidates import Build, Candidates, OnCompiled, Provenance
from wavetune._measure.supervisor import supervised
from wavetune._moe.batch import tokens_for, uniform_batch
from wavetune._moe.engine import Engine, LayerConfig
from wavetune._moe.job import Job, Layer
from wavetune._options import Options

# Each that the table keeps may need binaries of its own in the comparison.
_MOST_CONFIGS = 32

# The configs that work, each with its registers and shared bytes.
Usable = Mapping[int, tuple[int, int]]


class _AsGroupedGemm(Candidates):
    """The usable configs, on shapes of the layer's first product. The second's time is included."""

    provenance = Provenance("fused_moe_kernel")

    def __init__(self, engine: Engine, layer: _core.Supervisor, usable: Usable) -> None:
        self.device = engine.device
        self._job = engine.job
        self._layer = layer
        self._configs = list(usable)
        self._resources = list(usable.values())

    def _tokens(self, shape: Sequence[int]) -> int:
        return min(tokens_for(self._job.layer, sum(shape[:-2])), self._job.max_tokens)

    def compile(self, builds: Sequence[Build], done: OnCompiled) -> None:
        for position, (config, _) in enumerate(builds):
            done(position, *self._resources[config], Failure())

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        batch = [self._tokens(shape), *shape[:-2]]
        return self._layer.measure(batch, [self._configs[c] for c in configs], repeats)

    def failures(self) -> dict[int, Failure]:
        failures = self._layer.failures()
        return {i: failures[c] for i, c in enumerate(self._configs) if c in failures}

    def fits(self, shape: Sequence[int]) -> bool:
        tokens, job = self._tokens(shape), self._job
        return sum(shape[:-2]) <= tokens * job.layer.top_k and tokens not in job.held_out

    def launch_s(self) -> float:
        return self._layer.launch_s()


def _family(job: Job) -> Family:
    layer = job.layer
    most_rows = job.max_tokens * layer.top_k * layer.experts // layer.all_experts
    step = layer.top_k if layer.experts == layer.all_experts else 1
    return Family.grouped_gemm(
        experts=layer.experts,
        rows=(step, max(most_rows, step), step),
        n=(layer.up_width, layer.up_width, 1),
        k=(layer.hidden, layer.hidden, 1),
    )


def _shape_at(layer: Layer, tokens: int) -> list[int]:
    first, *rest = uniform_batch(layer, tokens, torch.device("cpu")).group_rows()
    return [first if any(rest) else max(first, 1), *rest, layer.up_width, layer.hidden]


def screen(
    engine: Engine,
    layer: _core.Supervisor,
    configs: Sequence[LayerConfig],
    usable: Usable,
    budget_s: float,
) -> Callable[[int], list[int]]:
    """Gives what shortlists the configs for a number of tokens."""
    job, start_s, indices = engine.job, layer.clock_s(), list(usable)
    family = _family(job)
    rows = [{_core.parameter_name(family, n): value for n, value in configs[c].up} for c in usable]
    # The tuner's own shapes favour some experts. These are routed evenly, as the comparison's are.
    sizes = sorted({job.max_tokens, *(1 << power for power in range(job.max_tokens.bit_length()))})
    anchors = [_shape_at(job.layer, tokens) for tokens in sizes]
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "screening.csv"
        options = Options(
            max_configs=_MOST_CONFIGS,
            workload=[(shape, 1.0) for shape in anchors],
            budget_s=budget_s,
            recording=recording,
        )
        with supervised(
            lambda: _AsGroupedGemm(engine, layer, usable),
            family,
            rows,
            options,
            lambda: layer.clock_s() - start_s,
        ) as supervisor:
            table, *_ = _core.tune(supervisor, options)
        shortlist = _core.shortlister(table, recording, rows, anchors)
    return lambda tokens: [indices[i] for i in shortlist(_shape_at(job.layer, tokens))]
