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

LogProbabilities = list[dict[int, float]]
# With experts, the few tokens that take another route make half of the mean, so it needs many.
ROUNDS = 16


def generate(llm: Any) -> tuple[LogProbabilities, int]:
    """The likeliest tokens at each new position, and how many tokens came from the prefix cache."""
    from vllm import SamplingParams

    words = random.Random(0)
    prefix = words.choices(range(3, 1024), k=330)
    positions: LogProbabilities = []
    cached = 0
    for _ in range(ROUNDS):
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
        for result in llm.generate(prompts, sampling, use_tqdm=False):
            cached += result.num_cached_tokens
            for likeliest in result.outputs[0].logprobs:
                positions.append({token: entry.logprob for token, entry in likeliest.items()})
    return positions, cached


def _differences(way: str, found: LogProbabilities, stock: LogProbabilities) -> dict[str, object]:
    gaps = [
        abs(ours[token] - theirs[token])
        for ours, theirs in zip(found, stock, strict=True)
        for token in ours.keys() & theirs.keys()
    ]
    return {f"{way}_mean": f"{statistics.fmean(gaps):.5f}", f"{way}_most": f"{max(gaps):.4f}"}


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
            engines = [
                Engine(models.WAYS["stock"], options),
                Engine(models.WAYS["stock"], options | {"attention_backend": "TRITON_ATTN"}),
                Engine(models.WAYS["wavetune"], options),
            ]
            jobs[family] = [(e.started, stack.enter_context(e).submit(generate)) for e in engines]
        for family, futures in jobs.items():
            if errors := [error for pair in futures for job in pair if (error := job.exception())]:
                traceback.print_exception(errors[0])
                yield _row(family, uncompiled) | {"error": repr(errors[0])[:200]}
                continue
            (stock, _), (triton, _), (ours, cached) = (job.result() for _, job in futures)
            yield (
                _row(family, uncompiled)
                | {"positions": len(stock), "cached_tokens": cached}
                | _differences("triton", triton, stock)
                | _differences("wavetune", ours, stock)
            )


def _row(family: str, uncompiled: bool) -> dict[str, object]:
    version = importlib.metadata.version("vllm")
    return {"vllm": version, "compiled": "0" if uncompiled else "1", "family": family}
