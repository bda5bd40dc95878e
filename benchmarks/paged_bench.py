"""Times paged attention beside vLLM's FlashAttention-3, on batches with uneven lengths.

The timing is that of chains.py. Every call reads other pages, scattered over a large cache in
vLLM's layout. Both sides schedule their work outside the timing, as an engine does once for all
layers. With an FP8 cache, FlashAttention-3 gets its queries in FP8, rounded outside the timing.
"""

import argparse
import itertools
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from chains import Chains
from result_files import RESULTS, gpu_folder_name, write_rows
from torch.nn.attention import SDPBackend, sdpa_kernel
from vllm.vllm_flash_attn import flash_attn_varlen_func, get_scheduler_metadata

from wavetune import torch as ops
from wavetune._torch import paged
from wavetune._torch.scales import FP8

PAGE_SIZE = 16
CACHE_BYTES = 8 << 30
LONGEST = 131072
# vLLM lets FlashAttention-3 choose its splits, except in a graph, where it asks for up to 32.
GRAPH_TOKENS, GRAPH_SPLITS = 512, 32

# From the number of a call in its graph to the output.
Call = Callable[[int], torch.Tensor]


@dataclass(frozen=True)
class Layer:
    model: str
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None = None
    soft_cap: float | None = None
    sinks: bool = False


LAYERS = [
    Layer("Llama-3.1-8B", 32, 8, 128),
    Layer("Qwen3-30B-A3B", 32, 4, 128),
    Layer("Llama-3.1-70B / 8", 8, 1, 128),
    Layer("Qwen2.5-7B", 28, 4, 128),
    Layer("Mistral-7B", 32, 8, 128, window=4096),
    Layer("Gemma-2-9B", 16, 8, 256, soft_cap=50.0),
    Layer("Gemma-3-12B", 16, 8, 256, window=1024),
    Layer("Phi-3-mini", 32, 32, 96),
    Layer("gpt-oss", 64, 8, 64, sinks=True),
    Layer("gpt-oss", 64, 8, 64, window=128, sinks=True),
]


@dataclass(frozen=True)
class Batch:
    layer: Layer
    phase: str
    # Queries and keys of each sequence.
    lengths: list[tuple[int, int]]


def batches(seed: int) -> Iterator[Batch]:
    """Four batches of each phase for each layer, from small to large, and three long decodes."""
    draw = random.Random(seed)

    def between(low: float, high: float) -> int:
        return round(low * math.pow(high / low, draw.random()))

    def decodes(count: int) -> list[tuple[int, int]]:
        usual = between(300, min(16000, 400_000 / count))
        return [(1, math.ceil(usual * draw.lognormvariate(-0.3, 0.8))) for _ in range(count)]

    def prompts(tokens: int) -> list[tuple[int, int]]:
        """A third of them go on from earlier chunks, or from a cached prefix."""
        shares = [draw.lognormvariate(0, 1) for _ in range(between(1, 8))]
        counts = [math.ceil(tokens * share / sum(shares)) for share in shares]
        return [(n, n + (between(256, 16384) if draw.random() < 1 / 3 else 0)) for n in counts]

    for layer, size in itertools.product(LAYERS, range(4)):
        yield Batch(layer, "prefill", prompts(between(128 * 3.4**size, 128 * 3.4 ** (size + 1))))
        yield Batch(layer, "decode", decodes(between(4**size, 4 ** (size + 1))))
        chunks = prompts(between(128 * 2.8**size, 128 * 2.8 ** (size + 1)))
        yield Batch(layer, "mixed", decodes(between(4, 128)) + chunks)
    for layer in LAYERS[:3]:
        yield Batch(layer, "decode", [(1, LONGEST)])


class Bench(Chains):
    def __init__(self, fp8: bool) -> None:
        super().__init__()
        self.fp8 = fp8
        self.memory = torch.randn(CACHE_BYTES // 2, dtype=torch.bfloat16, device="cuda")
        if fp8:
            self.memory = self.memory.to(FP8)
        self.scale = torch.ones(1, device="cuda") if fp8 else None

    def bind(self, batch: Batch) -> None:
        layer = self.layer = batch.layer
        queries, keys = zip(*batch.lengths, strict=True)
        self.limits = {"max_q_len": max(queries), "max_kv_len": max(keys)}
        indices = {"dtype": torch.int32, "device": "cuda"}
        self.starts = torch.tensor([0, *itertools.accumulate(queries)], **indices)
        self.kv_lens = torch.tensor(keys, **indices)
        q = torch.randn(sum(queries), layer.heads, layer.head_dim, device="cuda")
        self.peers_q = q.to(self.memory.dtype)
        self.q = self.peers_q.bfloat16()
        self.out = torch.empty_like(self.q)
        self.sinks = self.q.new_empty(layer.heads).normal_() if layer.sinks else None

        page = PAGE_SIZE, layer.kv_heads, 2 * layer.head_dim
        pages = len(self.memory) // math.prod(page)
        cache = self.memory[: pages * math.prod(page)].view(pages, *page)
        self.k, self.v = cache.split(layer.head_dim, -1)
        # About a millisecond of calls.
        seen = [(q, min(k, layer.window or k)) for q, k in batch.lengths]
        rough_us = sum(k * (layer.kv_heads / 7e5 + q * layer.heads / 2e8) for q, k in seen)
        self.length = max(2, min(32, int(1000 / (rough_us * layer.head_dim))))
        counts = (self.kv_lens + PAGE_SIZE - 1) // PAGE_SIZE
        columns = torch.arange(-(-max(keys) // PAGE_SIZE), device="cuda")
        places = (counts.cumsum(0) - counts)[:, None] + columns
        order, total = torch.randperm(pages, **indices), int(counts.sum())
        self.tables = [order[(places + call * total) % pages] for call in range(self.length)]

    def plan(self, **limits: int) -> ops.PagedPlan:
        layer = self.layer
        return ops.paged_attention_plan(
            self.starts, self.kv_lens, tokens=len(self.q), heads=layer.heads,
            kv_heads=layer.kv_heads, head_dim=layer.head_dim, window=layer.window,
            fp8_cache=self.fp8, **self.limits | limits,
        )  # fmt: skip

    def plan_for_any_lengths(self) -> ops.PagedPlan:
        """As an engine captures it: on one key each, knowing only the batch's size and whether it
        is all decodes."""
        max_q_len = 1 if self.limits["max_q_len"] == 1 else len(self.q)
        kv_lens = self.kv_lens.clone()
        self.kv_lens.fill_(1)
        plan = self.plan(max_q_len=max_q_len, max_kv_len=LONGEST)
        self.kv_lens.copy_(kv_lens)
        return plan

    def each_config(self) -> dict[str, Call]:
        plans = paged.with_each_config(self.plan(), self.starts, self.kv_lens)
        return {f"config {i}": self.ours(plan) for i, plan in enumerate(plans)}

    def ours(self, plan: ops.PagedPlan) -> Call:
        return lambda i: ops.paged_attention(
            self.q, self.k, self.v, self.tables[i], self.starts, self.kv_lens, sinks=self.sinks,
            window=self.layer.window, soft_cap=self.layer.soft_cap, out=self.out, plan=plan,
            k_scale=self.scale, v_scale=self.scale, **self.limits,
        )  # fmt: skip

    def fa3(self, splits: int) -> Call:
        layer, (max_q_len, max_kv_len) = self.layer, self.limits.values()
        window = (layer.window - 1, 0) if layer.window else (-1, -1)
        shared = {"causal": True, "window_size": window, "num_splits": splits}
        metadata = get_scheduler_metadata(
            len(self.kv_lens), max_q_len, max_kv_len, layer.heads, layer.kv_heads, layer.head_dim,
            self.kv_lens, cu_seqlens_q=self.starts, page_size=PAGE_SIZE,
            qkv_dtype=self.memory.dtype, has_softcap=bool(layer.soft_cap), **shared,
        )  # fmt: skip
        if self.scale is not None:
            scale = self.scale.expand(len(self.kv_lens), layer.kv_heads)
            shared |= {"q_descale": scale, "k_descale": scale, "v_descale": scale}
        return lambda i: flash_attn_varlen_func(
            self.peers_q, self.k, self.v, max_q_len, self.starts, max_kv_len,
            seqused_k=self.kv_lens, block_table=self.tables[i], softcap=layer.soft_cap or 0.0,
            s_aux=self.sinks, out=self.out, scheduler_metadata=metadata, fa_version=3, **shared,
        )  # fmt: skip

    def cudnn(self) -> Call:
        """For one decode. PyTorch gives cuDNN no pages, so it gets dense copies."""
        caches = [
            [cache[table[0]].flatten(0, 1).transpose(0, 1)[None] for cache in (self.k, self.v)]
            for table in self.tables
        ]

        def call(i: int) -> torch.Tensor:
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                return torch.nn.functional.scaled_dot_product_attention(
                    self.q[:, :, None], *caches[i], enable_gqa=True
                )[:, :, 0]

        return call

    def peers(self) -> dict[str, Call]:
        peers = {"fa3": self.fa3(0)}
        if len(self.q) <= GRAPH_TOKENS:
            peers["fa3_graph"] = self.fa3(GRAPH_SPLITS)
        if len(self.q) == 1 and self.limits["max_kv_len"] == LONGEST and not self.fp8:
            peers["cudnn"] = self.cudnn()
        return peers

    def result(self, call: Call) -> torch.Tensor:
        self.out.fill_(torch.nan)
        return call(0).float()

    def require_agreement(self, calls: dict[str, Call]) -> None:
        wanted = self.result(calls["fa3"])
        for name, call in calls.items():
            error = ((self.result(call) - wanted).norm(dim=2) / wanted.norm(dim=2)).max()
            # In FP8, FlashAttention-3 rounds the probabilities to 4 bits.
            if not error < (0.1 if self.fp8 else 0.02):
                raise RuntimeError(f"a row of {name} is {error:.3f} off FlashAttention-3's")


def score(bench: Bench, batch: Batch, rounds: int) -> dict[str, object]:
    bench.bind(batch)
    layer, plan = batch.layer, bench.plan()
    ops.set_tuned(False)
    calls = {"wavetune": bench.ours(plan), "default": bench.ours(bench.plan())}
    ops.set_tuned(True)
    calls |= (configs := bench.each_config())
    calls |= (peers := bench.peers())
    bench.require_agreement(calls)
    graphs = {name: bench.capture(call) for name, call in calls.items()}
    early_plan = bench.plan_for_any_lengths()
    graphs["replayed"] = bench.capture(replayed := bench.ours(early_plan))
    early_plan.update(bench.starts, bench.kv_lens)
    bench.require_agreement({"fa3": peers["fa3"], "replayed": replayed})
    graphs["plan"] = bench.capture(lambda _: plan.update(bench.starts, bench.kv_lens))
    times = bench.time_us(graphs, rounds)
    times["oracle"] = min(times[name] for name in ("wavetune", "default", "replayed", *configs))
    times["vendor"] = min(times[name] for name in peers)
    columns = "wavetune", "default", "oracle", "vendor", "replayed", "plan", *peers
    return {
        "model": layer.model, "phase": batch.phase, "heads": layer.heads,
        "kv_heads": layer.kv_heads, "head_dim": layer.head_dim, "window": layer.window or 0,
        "sequences": len(batch.lengths), "tokens": len(bench.q),
        "keys": sum(keys for _, keys in batch.lengths), **bench.limits,
        **{f"{name}_us": round(times[name], 2) for name in columns},
    }  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    parser.add_argument("--dtype", choices=("bf16", "fp8"), default="bf16", help="of the cache")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    folder = RESULTS / gpu_folder_name(torch.cuda.get_device_name())
    rows = []
    with torch.cuda.stream(torch.cuda.Stream()):
        bench = Bench(options.dtype == "fp8")
        for batch in batches(options.seed):
            rows.append(score(bench, batch, options.rounds))
            print(*rows[-1].values(), file=sys.stderr)
    name = "paged_attention_fp8.csv" if bench.fp8 else "paged_attention.csv"
    write_rows(options.output or folder / name, rows)


if __name__ == "__main__":
    main()
