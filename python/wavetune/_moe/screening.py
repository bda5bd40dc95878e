"""Runs the core's tuner over the whole space, to learn which configs suit which batches."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence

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
from wavetune._tune import result_of

# Each that the table keeps may need binaries of its own in the comparison.
_MOST_CONFIGS = 32
_FROM_EACH_RANKING = 5

# The configs that work, each with its registers and shared bytes.
Usable = Mapping[int, tuple[int, int]]


class _AsGroupedGemm(Candidates):
    """The usable configs, on shapes of the layer's first product. The second's time is included."""

    provenance = Provenance("fused_moe_kernel")

    def __init__(
        self, engine: Engine, layer: _core.Supervisor, usable: Usable, anchors: Sequence[list[int]]
    ) -> None:
        self.device = engine.device
        self._job = engine.job
        self._layer = layer
        self._configs = list(usable)
        self._resources = list(usable.values())
        # What was measured on these shapes, by config.
        self._anchors: dict[tuple[int, ...], dict[int, list[float]]] = {
            tuple(s): {} for s in anchors
        }

    def _tokens(self, shape: Sequence[int]) -> int:
        return min(tokens_for(self._job.layer, sum(shape[:-2])), self._job.max_tokens)

    def compile(self, builds: Sequence[Build], done: OnCompiled) -> None:
        for position, (config, _) in enumerate(builds):
            done(position, *self._resources[config], Failure())

    def measure(self, shape: Sequence[int], configs: Sequence[int], repeats: int) -> list[float]:
        batch = [self._tokens(shape), *shape[:-2]]
        times_us = self._layer.measure(batch, [self._configs[c] for c in configs], repeats)
        samples = self._anchors.get(tuple(shape), {})
        for config, time_us in zip(configs, times_us, strict=True):
            if time_us < _core.SKIPPED:
                samples.setdefault(config, []).extend([time_us] * repeats)
        return times_us

    def fastest_around(self, shape: Sequence[int]) -> list[list[int]]:
        """The configs, fastest first, on the anchors with the next fewer and the next more rows."""
        by_rows = sorted((sum(s[:-2]), s) for s, samples in self._anchors.items() if samples)
        fewer = [self._anchors[s] for rows, s in by_rows if rows <= sum(shape[:-2])]
        more = [self._anchors[s] for rows, s in by_rows if rows >= sum(shape[:-2])]
        medians = [{c: statistics.median(t) for c, t in s.items()} for s in fewer[-1:] + more[:1]]
        return [sorted(times_us, key=times_us.__getitem__) for times_us in medians]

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
    # The tuner's own shapes favour some experts. The anchors are routed evenly.
    sizes = sorted({job.max_tokens, *(1 << power for power in range(job.max_tokens.bit_length()))})
    anchors = [_shape_at(job.layer, tokens) for tokens in sizes]
    options = Options(
        max_configs=_MOST_CONFIGS, shapes=[(s, 1.0) for s in anchors], budget_s=budget_s
    )
    gemm = _AsGroupedGemm(engine, layer, usable, anchors)
    with supervised(
        lambda: gemm, family, rows, options, lambda: layer.clock_s() - start_s
    ) as supervisor:
        table = result_of(_core.tune(supervisor, options), options).selector
    in_table = [rows.index(dict(config)) for config in table.configs]

    def shortlist(tokens: int) -> list[int]:
        """The table's best, in turn with the fastest on the anchors on either side."""
        shape = _shape_at(job.layer, tokens)
        rankings = [[in_table[i] for i in table._ranking(shape)], *gemm.fastest_around(shape)]
        turns = [r[rank] for rank in range(_FROM_EACH_RANKING) for r in rankings if rank < len(r)]
        return [indices[i] for i in dict.fromkeys(turns)]

    return shortlist
