"""A decode step of a compiled transformers model at batch 1, stock and with `enable`.

The models have random weights and a static cache. Writes compiled_decode.csv in the given folder.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from model_bench import MODELS, build
from result_files import write_rows

from wavetune.transformers import enable

# `generate` compiles a static cache's steps with the second.
MODES = ("default", "reduce-overhead")
PROMPT, STEPS, ROUNDS = 512, 24, 9

# Returns the milliseconds for a step, with its token read on the host.
Decoder = Callable[[], float]


def decoder(model: Any, mode: str) -> Decoder:
    cache = transformers.StaticCache(model.config, PROMPT + 2 * STEPS)
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT), device="cuda")
    step = torch.compile(model.__call__, mode=mode, fullgraph=True, dynamic=False)

    def decode() -> float:
        cache.reset()
        token = model(prompt, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)
        times_s = []
        for _ in range(STEPS):
            times_s.append(time.perf_counter())
            token = step(token, past_key_values=cache).logits.argmax(-1)
            token.item()
        return (time.perf_counter() - times_s[4]) / (STEPS - 4) * 1e3

    decode()
    return decode


def decoders(name: str, mode: str, layers: int) -> dict[str, Decoder]:
    stock, ours = build(name, layers), build(name, layers)
    enable(ours)
    return {"stock": decoder(stock, mode), "wavetune": decoder(ours, mode)}


def race(ways: dict[str, Decoder]) -> dict[str, str]:
    times_ms: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way in random.sample(list(ways), len(ways)):
            times_ms[way].append(ways[way]())
    return {f"{way}_ms": f"{statistics.median(times):.3f}" for way, times in times_ms.items()}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=4, help="a whole model takes long to compile")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    cases = {
        (name, mode): decoders(name, mode, options.layers) for name in MODELS for mode in MODES
    }
    rows = [
        {"model": name, "layers": options.layers, "mode": mode} | race(ways)
        for (name, mode), ways in cases.items()
    ]
    write_rows(options.folder / "compiled_decode.csv", rows)


if __name__ == "__main__":
    main()
