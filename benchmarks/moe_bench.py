"""Times the whole expert layer beside vLLM's Triton kernel, on real models' layers.

The timing is that of chains.py, with all launches counted. Each call of a chain has other routing,
and the calls take turns at several copies of the weights. In FP8 the weights have block scales, and
both sides start from bf16 activations.
"""

import argparse
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import fp8_race
import torch
from chains import Chains, check_rows
from result_files import RESULTS, gpu_folder_name, write_as_they_come

from wavetune import torch as ops
from wavetune._torch import dispatch
from wavetune._torch.hopper import PICKED

COPIES = 4
MOST_TOKENS = 8192
# The spread of the logarithm of the experts' popularity.
SKEWS = (0.1, 0.5, 1.0)
SIZES = {"bf16": 7, "fp8": 8}
# For each of the two products.
FINALISTS = 2


@dataclass(frozen=True)
class Layer:
    model: str
    experts: int
    top_k: int
    hidden: int
    width: int

    @property
    def matrices(self) -> list[tuple[int, int, int]]:
        return [
            (self.experts, 2 * self.width, self.hidden),
            (self.experts, self.hidden, self.width),
        ]


LAYERS = [
    Layer("Qwen3-30B-A3B", 128, 8, 2048, 768),
    Layer("Qwen3-235B-A22B / 4", 128, 8, 4096, 384),
    Layer("DeepSeek-V3 / 8", 256, 8, 7168, 256),
    Layer("DeepSeek-V2 Lite", 64, 6, 2048, 1408),
    Layer("OLMoE", 64, 8, 2048, 1024),
    Layer("gpt-oss 20B", 32, 4, 2880, 2880),
    Layer("Llama 4 Scout / 8", 16, 1, 5120, 1024),
    Layer("Mixtral 8x7B / 4", 8, 2, 4096, 3584),
]


def normal(*sides: int, std: float = 1) -> torch.Tensor:
    return torch.empty(sides, dtype=torch.bfloat16, device="cuda").normal_(0, std)


def routing(layer: Layer, tokens: int, skew: float) -> tuple[torch.Tensor, torch.Tensor]:
    popularity = (skew * torch.randn(layer.experts, device="cuda")).exp()
    ids = popularity.expand(tokens, -1).multinomial(layer.top_k).int()
    return ids, torch.randn(ids.shape, device="cuda").softmax(1)


Case = tuple[Layer, int, float]
Weights = list[list[torch.Tensor]]


class Run:
    """A layer on some tokens. Each way to run it takes the number of the call in a chain."""

    def __init__(self, case: Case, weights: Weights, calls: int) -> None:
        layer, tokens, _ = case
        self.x, self.weights = normal(tokens, layer.hidden), weights
        self.routings = [routing(*case) for _ in range(calls)]
        self.options: dict[str, Any] = {}
        self.quant_config = None
        if weights[0][0].element_size() == 1:
            from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config
            from vllm.utils.deep_gemm import is_deep_gemm_e8m0_used

            first, second = (fp8_race.block_scales(*shape) for shape in layer.matrices)
            self.quant_config = fp8_w8a8_moe_quant_config(first, second, block_shape=[128, 128])
            self.options = {"gate_up_scale": first, "down_scale": second}
            self.options["powers_of_two"] = is_deep_gemm_e8m0_used()

    def operands(self, i: int) -> list[torch.Tensor]:
        return [self.x, *self.weights[i % len(self.weights)], *self.routings[i]]

    def ours(self, i: int) -> torch.Tensor:
        return ops.moe(*self.operands(i), **self.options)

    def with_configs(self, config: int, down_config: int, i: int = 0) -> torch.Tensor:
        first, second, powers_of_two = self.options.values()
        return dispatch.backend_of(self.x.get_device()).fp8_moe(
            *self.operands(i), None, None, first, second, None, None, powers_of_two, self.x.dtype,
            configs=(config, down_config),
        )  # fmt: skip

    def each_product(self) -> list[Callable[[int], torch.Tensor]]:
        """Calls that take a config for one product, and leave the other's to the table."""
        return [partial(self.with_configs, down_config=PICKED), partial(self.with_configs, PICKED)]

    def triton(self, i: int) -> torch.Tensor:
        from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

        *tensors, ids, shares = self.operands(i)
        return fused_experts(*tensors, shares, ids, quant_config=self.quant_config)


def weights_of(layer: Layer, dtype: str) -> list[torch.Tensor]:
    if dtype == "fp8":
        return [fp8_race.numbers(math.prod(shape)).view(shape) for shape in layer.matrices]
    return [normal(*shape, std=shape[2] ** -0.5) for shape in layer.matrices]


def run_triton(case: Case) -> None:
    """All experts share one matrix, which Triton compiles the same kernel for."""
    shapes = case[0].matrices
    weights = [fp8_race.numbers(n * k).view(n, k).expand(e, n, k) for e, n, k in shapes]
    Run(case, [weights], 1).triton(0)


def run_configs(share: int = 0, shares: int = 1) -> list[list[int]]:
    layer = Layer("", 8, 2, 512, 256)
    run = Run((layer, 64, 0.1), [weights_of(layer, "fp8")], 1)
    return [fp8_race.configs_taken(call, share, shares) for call in run.each_product()]


def score(
    chains: Chains, case: Case, weights: Weights, configs: list[list[int]]
) -> dict[str, float]:
    layer, tokens, _ = case
    element_bytes = weights[0][0].element_size()
    # About a millisecond of calls.
    pairs, size = tokens * layer.top_k, 3 * element_bytes * layer.hidden * layer.width
    rough_us = size * max(min(pairs, layer.experts) / 3e6, pairs / 6e8)
    chains.length = max(2, min(32, int(1000 / rough_us)))
    run = Run(case, weights, chains.length)
    wanted = run.triton(0).float()

    def checked_graph(call: Callable[[int], torch.Tensor]) -> torch.cuda.CUDAGraph:
        # In FP8, a gate's result that differs in its last bit may round to another number.
        check_rows(call(0), wanted, 0.08 if element_bytes == 1 else 0.02, "vLLM's")
        return chains.capture(call)

    graphs = {"wavetune": checked_graph(run.ours)}
    ops.set_tuned(False)
    graphs["default"] = checked_graph(run.ours)
    ops.set_tuned(True)
    if configs:
        searches = zip(run.each_product(), configs, strict=True)
        finalists = [[PICKED, *chains.fastest(*search, FINALISTS)] for search in searches]
        for first, second in list(itertools.product(*finalists))[1:]:
            graphs[f"{first} {second}"] = checked_graph(partial(run.with_configs, first, second))
    times = chains.time_us(graphs | {"vendor": chains.capture(run.triton)}, rounds=9)
    times["oracle"] = min(times[name] for name in graphs)
    return {
        way: times[way] for way in ("wavetune", "default", *["oracle"] * bool(configs), "vendor")
    }


def cases(dtype: str, seed: int) -> Iterator[Case]:
    for layer in LAYERS:
        # vLLM takes only whole blocks.
        if dtype == "fp8" and layer.width % 128 != 0:
            continue
        draw, sizes = random.Random(f"{seed} {layer.model}"), SIZES[dtype]
        for size in range(sizes):
            tokens = int(math.pow(MOST_TOKENS, (size + draw.random()) / sizes))
            yield layer, tokens, draw.choice(SKEWS)


def rows(options: argparse.Namespace) -> Iterator[dict[str, object]]:
    chains, numbers = Chains(), itertools.count()
    configs = run_configs() if options.dtype == "fp8" and options.search_every else []
    for layer, group in itertools.groupby(cases(options.dtype, options.seed), lambda c: c[0]):
        weights = [weights_of(layer, options.dtype) for _ in range(COPIES)]
        for case in group:
            searched = configs if fp8_race.searches(options, next(numbers)) else []
            times = score(chains, case, weights, searched)
            row = asdict(layer) | {"tokens": case[1], "skew": case[2]}
            yield row | {f"{way}_us": round(us, 2) for way, us in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=SIZES, default="bf16", help="the rest is for fp8")
    fp8_race.add_options(parser)
    options = parser.parse_args()
    if options.dtype == "fp8":
        fp8_race.compile_ahead(options, run_triton, list(cases("fp8", options.seed)), run_configs)
    if options.only != "compile":
        folder = RESULTS / gpu_folder_name(torch.cuda.get_device_name())
        name = "moe_fp8.csv" if options.dtype == "fp8" else "moe.csv"
        torch.manual_seed(options.seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            write_as_they_come(options.output or folder / name, rows(options))


if __name__ == "__main__":
    main()
