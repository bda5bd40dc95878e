"""Times the whole expert layer beside vLLM's Triton kernel, on real models' layers.

The timing is that of chains.py, with all launches counted. Each call of a chain has other routing,
and the calls take turns at several copies of the weights.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from chains import Chains
from result_files import RESULTS, gpu_folder_name, write_rows
from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

from wavetune import torch as ops

COPIES = 4
MOST_TOKENS = 8192
# The spread of the logarithm of the experts' popularity.
SKEWS = (0.1, 0.5, 1.0)
SIZES = 7


@dataclass(frozen=True)
class Layer:
    model: str
    experts: int
    top_k: int
    hidden: int
    width: int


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


def score(
    chains: Chains, layer: Layer, weights: list[list[torch.Tensor]], tokens: int, skew: float
) -> dict[str, float]:
    # About a millisecond of calls.
    pairs, size = tokens * layer.top_k, 6 * layer.hidden * layer.width
    rough_us = size * max(min(pairs, layer.experts) / 3e6, pairs / 6e8)
    chains.length = max(2, min(32, int(1000 / rough_us)))
    x = normal(tokens, layer.hidden)
    routings = [routing(layer, tokens, skew) for _ in range(chains.length)]

    def ours(i: int) -> torch.Tensor:
        w_gate_up, w_down = weights[i % COPIES]
        return ops.moe(x, w_gate_up, w_down, *routings[i])

    def triton(i: int) -> torch.Tensor:
        return fused_experts(x, *weights[i % COPIES], *reversed(routings[i]))

    wanted = triton(0).float()

    def checked_graph(call: Callable[[int], torch.Tensor]) -> torch.cuda.CUDAGraph:
        error = ((call(0) - wanted).norm(dim=1) / wanted.norm(dim=1)).max()
        if not error < 0.02:
            raise RuntimeError(f"a row is {error:.3f} off vLLM's")
        return chains.capture(call)

    graphs = {"wavetune": checked_graph(ours)}
    ops.set_tuned(False)
    graphs["default"] = checked_graph(ours)
    ops.set_tuned(True)
    return chains.time_us(graphs | {"vendor": chains.capture(triton)}, rounds=9)


def rows(layers: list[Layer], seed: int) -> Iterator[dict[str, object]]:
    chains = Chains()
    for layer in layers:
        draw = random.Random(f"{seed} {layer.model}")
        sides = (2 * layer.width, layer.hidden), (layer.hidden, layer.width)
        weights = [
            [normal(layer.experts, n, k, std=k**-0.5) for n, k in sides] for _ in range(COPIES)
        ]
        for size in range(SIZES):
            tokens = int(math.pow(MOST_TOKENS, (size + draw.random()) / SIZES))
            skew = draw.choice(SKEWS)
            times = score(chains, layer, weights, tokens, skew)
            row = asdict(layer) | {"tokens": tokens, "skew": skew}
            row |= {f"{way}_us": round(us, 2) for way, us in times.items()}
            print(*row.values(), file=sys.stderr)
            yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = RESULTS / gpu_folder_name(torch.cuda.get_device_name())
    torch.manual_seed(options.seed)
    with torch.cuda.stream(torch.cuda.Stream()):
        write_rows(options.output or folder / "moe.csv", list(rows(LAYERS, options.seed)))


if __name__ == "__main__":
    main()
