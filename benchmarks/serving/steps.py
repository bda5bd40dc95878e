"""The time to the first token and of a decode step. The engines take turns on the same prompts."""

import random
import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from serving import models
from serving.engine import Engine

CELLS = [("prefill", 4, tokens) for tokens in (128, 512, 2048, 8192)]
CELLS += [("decode", batch, 512) for batch in (1, 8, 64)]
LEAST_ROUNDS, MOST_ROUNDS, CELL_S = 3, 21, 3.0
TIMED_STEPS, EDGE_STEPS = 24, 4


def _add_requests(llm: Any, phase: str, batch: int, tokens: int, seed: int) -> float:
    """Returns when the first was added."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    words = random.Random(seed)
    prompts = [{"prompt_token_ids": words.choices(range(100_000), k=tokens)} for _ in range(batch)]
    new = 1 if phase == "prefill" else TIMED_STEPS + 2 * EDGE_STEPS
    sampling = SamplingParams(
        max_tokens=new, temperature=0, ignore_eos=True, detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )  # fmt: skip
    start_s = time.perf_counter()
    for number, prompt in enumerate(prompts):
        llm.llm_engine.add_request(f"{seed}-{number}", prompt, sampling)
    return start_s


def time_ms(llm: Any, phase: str, batch: int, tokens: int, seed: int) -> float:
    engine, times_s = llm.llm_engine, [_add_requests(llm, phase, batch, tokens, seed)]
    while engine.has_unfinished_requests():
        engine.step()
        times_s.append(time.perf_counter())
    if phase == "prefill":
        return (times_s[-1] - times_s[0]) * 1e3
    # In the first and last steps some sequences have not started, or have ended.
    return (times_s[-EDGE_STEPS - 1] - times_s[-EDGE_STEPS - 1 - TIMED_STEPS]) / TIMED_STEPS * 1e3


def kernels_ms(llm: Any, phase: str, batch: int, tokens: int) -> dict[str, float]:
    """The GPU's time by kernel. One that starts early, to wait for another, counts that wait."""
    import torch

    _add_requests(llm, phase, batch, tokens, 0)
    for _ in range(EDGE_STEPS if phase == "decode" else 0):
        llm.llm_engine.step()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        while llm.llm_engine.has_unfinished_requests():
            llm.llm_engine.step()
    spent_us: Counter[str] = Counter()
    for event in profile.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            spent_us[re.sub(r"^void |\(.*", "", event.name())[:60]] += event.duration_ns() // 1000
    return {name: us / 1e3 for name, us in spent_us.most_common(12)}


def race(timers: Mapping[str, Callable[..., float]], cell: tuple[str, int, int]) -> dict[str, Any]:
    """Each timer is given the cell and a seed."""
    ways = list(timers)
    times: dict[str, list[float]] = {way: [] for way in ways}
    for timer in timers.values():
        timer(*cell, MOST_ROUNDS)
    end_s = time.monotonic() + CELL_S
    for turn in range(MOST_ROUNDS):
        if turn >= LEAST_ROUNDS and time.monotonic() > end_s:
            break
        # The GPU's clock depends on what ran before, so each way goes first in turn.
        for way in ways[turn % len(ways) :] + ways[: turn % len(ways)]:
            times[way].append(timers[way](*cell, turn))
    shape = dict(zip(("phase", "batch", "tokens"), cell, strict=True))
    medians = {f"{way}_ms": round(statistics.median(times[way]), 3) for way in ways}
    return {**shape, **medians, "rounds": len(times["stock"])}


def _time_in(engine: Engine, *arguments: object) -> float:
    return engine.submit(time_ms, *arguments).result()


def run(scratch: Path, model: str, dtype: str) -> Iterator[dict[str, object]]:
    options = models.engine_options(scratch, model, dtype) | {"enable_prefix_caching": False}
    with ExitStack() as stack:
        engines = {
            way: stack.enter_context(Engine(env, options)) for way, env in models.WAYS.items()
        }
        for engine in engines.values():
            engine.started.result()
        lost = []
        for cell in CELLS:
            times = race({way: partial(_time_in, engine) for way, engine in engines.items()}, cell)
            yield {"model": model, "dtype": dtype, **times}
            if times["wavetune_ms"] > times["stock_ms"]:
                lost.append(cell)
        # Last, as the profiler slows all later launches.
        for cell in lost:
            for way in "stock", "wavetune":
                print(cell, way, engines[way].submit(kernels_ms, *cell).result(), file=sys.stderr)
