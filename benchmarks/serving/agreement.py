"""How far log-probabilities are from a stock engine's: ours, and those of its Triton attention."""

import importlib.metadata
import random
import statistics
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from serving import models
from serving.engine import Engine

# For each round and position, the log-probabilities of the likeliest tokens.
Rounds = list[list[dict[int, float]]]
WITH_EXPERTS = ("Qwen3-MoE", "gpt-oss")
# With experts, the few tokens that take another route make half of the mean, so it needs more.
ROUNDS, ROUNDS_WITH_EXPERTS = 16, 100


class Request(NamedTuple):
    prompt: list[int]
    new: int
    #: It makes all engines go on with the same token.
    bias: dict[int, float]


def requests(count: int) -> Iterator[list[Request]]:
    """For each round. Half of them share a prefix."""
    words = random.Random(0)
    prefix = words.choices(range(3, 1024), k=330)

    def draw(number: int) -> Request:
        own = words.choices(range(3, 1024), k=round(2 ** words.uniform(0, 11)))
        new = words.randint(4, 24)
        return Request(prefix * (number % 2) + own, new, {words.randrange(3, 1024): 100.0})

    return ([*map(draw, range(20))] for _ in range(count))


def generate(llm: Any, count: int) -> tuple[Rounds, int]:
    """Also gives how many tokens came from the prefix cache."""
    from vllm import SamplingParams

    rounds: Rounds = []
    cached = 0
    greedy = partial(SamplingParams, temperature=0, logprobs=20, detokenize=False)
    for batch in requests(count):
        prompts = [{"prompt_token_ids": request.prompt} for request in batch]
        sampling = [greedy(max_tokens=request.new, logit_bias=request.bias) for request in batch]
        rounds.append([])
        for result in llm.generate(prompts, sampling, use_tqdm=False):
            cached += result.num_cached_tokens
            for likeliest in result.outputs[0].logprobs:
                rounds[-1].append({token: entry.logprob for token, entry in likeliest.items()})
    return rounds, cached


def _gaps(found: Rounds, reference: Rounds) -> list[list[float]]:
    """For each round."""
    return [
        [
            abs(ours[token] - theirs[token])
            for ours, theirs in zip(*both, strict=True)
            for token in ours.keys() & theirs.keys()
        ]
        for both in zip(found, reference, strict=True)
    ]


def _compare(found: dict[str, Rounds]) -> dict[str, object]:
    """Ours and Triton attention with stock, and all three with a finer run if there is one."""
    row: dict[str, object] = {"positions": sum(map(len, found["stock"]))}
    means = {}
    for way in "triton", "wavetune":
        gaps = _gaps(found[way], found["stock"])
        means[way] = [*map(statistics.fmean, gaps)]
        row[f"{way}_mean"] = f"{statistics.fmean(means[way]):.5f}"
        row[f"{way}_most"] = f"{max(map(max, gaps)):.4f}"
    ratio = sum(means["wavetune"]) / sum(means["triton"])
    # Rounds are independent, and the positions within one are not.
    rest = [a - ratio * b for a, b in zip(means["wavetune"], means["triton"], strict=True)]
    error = statistics.stdev(rest) * len(rest) ** 0.5 / sum(means["triton"])
    row |= {"ratio": f"{ratio:.3f}", "ratio_error": f"{error:.3f}"}
    for finer in found.keys() & {"fp16", "fp32"}:
        for way in "stock", "triton", "wavetune":
            mean = statistics.fmean(map(statistics.fmean, _gaps(found[way], found[finer])))
            row[f"{way}_from_{finer}"] = f"{mean:.5f}"
    return row


def score(jobs: dict[str, Future[Any]]) -> dict[str, object]:
    """One family's row, from what `generate` gives in each way."""
    if errors := [error for job in jobs.values() if (error := job.exception())]:
        traceback.print_exception(errors[0])
        return {"error": repr(errors[0])[:200]}
    found = {way: job.result()[0] for way, job in jobs.items()}
    return {"cached_tokens": jobs["wavetune"].result()[1]} | _compare(found)


def _ways(family: str) -> dict[str, tuple[dict[str, str], dict[str, str]]]:
    """The environment and the options of each engine."""
    stock, triton = models.WAYS["stock"], {"attention_backend": "TRITON_ATTN"}
    ways = {"stock": (stock, {}), "triton": (stock, triton)}
    ways["wavetune"] = models.WAYS["wavetune"], {}
    if family in WITH_EXPERTS:
        # FlashAttention-3 takes sinks only in bf16.
        ways["fp16"] = stock, triton | {"dtype": "float16"}
    return ways


def run(scratch: Path, families: list[str], uncompiled: bool) -> Iterator[dict[str, object]]:
    compilation: dict[str, object] = {"cudagraph_capture_sizes": [1, 4, 16, 32, 128]}
    if uncompiled:
        compilation |= {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    small = {"max_num_batched_tokens": 512, "max_model_len": 2560, "kv_cache_memory_bytes": 1 << 28}
    small |= {"enable_prefix_caching": True}
    with ExitStack() as stack:
        jobs = {}
        for family in families:
            options = models.engine_options(scratch, family) | small
            options["compilation_config"] = compilation
            engines = {way: Engine(env, options | own) for way, (env, own) in _ways(family).items()}
            count = ROUNDS_WITH_EXPERTS if family in WITH_EXPERTS else ROUNDS
            jobs[family] = {
                way: (engine.started, stack.enter_context(engine).submit(generate, count))
                for way, engine in engines.items()
            }
        for family, ways in jobs.items():
            # A failed start says more than the call that followed it.
            ends = {way: start if start.exception() else job for way, (start, job) in ways.items()}
            yield _row(family, uncompiled) | score(ends)


def _row(family: str, uncompiled: bool) -> dict[str, object]:
    version = importlib.metadata.version("vllm")
    return {"vllm": version, "compiled": "0" if uncompiled else "1", "family": family}
