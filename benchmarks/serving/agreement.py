"""How far log-probabilities are from stock vLLM's: ours, and those of its Triton attention."""

import importlib.metadata
import random
import statistics
import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from serving import models
from serving.engine import Engine

# For each round and position, the log-probabilities of the likeliest tokens.
Rounds = list[list[dict[int, float]]]
WITH_EXPERTS = ("Qwen3-MoE", "gpt-oss")
# With experts, the few tokens that take another route make half of the mean, so it needs more.
ROUNDS, ROUNDS_WITH_EXPERTS = 16, 100


def generate(llm: Any, count: int) -> tuple[Rounds, int]:
    """Also gives how many tokens came from the prefix cache."""
    from vllm import SamplingParams

    words = random.Random(0)
    prefix = words.choices(range(3, 1024), k=330)
    rounds: Rounds = []
    cached = 0
    for _ in range(count):
        prompts, sampling = [], []
        for number in range(20):
            own = words.choices(range(3, 1024), k=round(2 ** words.uniform(0, 11)))
            prompts.append({"prompt_token_ids": prefix * (number % 2) + own})
            # The bias makes all engines go on with the same token. It is not in what they report.
            sampling.append(
                SamplingParams(
                    max_tokens=words.randint(4, 24), temperature=0, logprobs=20, detokenize=False,
                    logit_bias={words.randrange(3, 1024): 100.0},
                )
            )  # fmt: skip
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
    """Ours and Triton attention with stock, and all three with a run in fp16 if there is one."""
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
    if "fp16" in found:
        for way in "stock", "triton", "wavetune":
            mean = statistics.fmean(map(statistics.fmean, _gaps(found[way], found["fp16"])))
            row[f"{way}_from_fp16"] = f"{mean:.5f}"
    return row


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
            engines = [Engine(setting, options | own) for setting, own in _ways(family).values()]
            count = ROUNDS_WITH_EXPERTS if family in WITH_EXPERTS else ROUNDS
            jobs[family] = [
                (e.started, stack.enter_context(e).submit(generate, count)) for e in engines
            ]
        for family, futures in jobs.items():
            if errors := [error for pair in futures for job in pair if (error := job.exception())]:
                traceback.print_exception(errors[0])
                yield _row(family, uncompiled) | {"error": repr(errors[0])[:200]}
                continue
            found = dict(zip(_ways(family), (job.result() for _, job in futures), strict=True))
            yield (
                _row(family, uncompiled)
                | {"cached_tokens": found["wavetune"][1]}
                | _compare({way: rounds for way, (rounds, _) in found.items()})
            )


def _row(family: str, uncompiled: bool) -> dict[str, object]:
    version = importlib.metadata.version("vllm")
    return {"vllm": version, "compiled": "0" if uncompiled else "1", "family": family}
