"""Time to the first token of whole models, and the host's time for one `linear`.

The models have random weights. Each runs stock, on our kernels' default rules, and tuned. Writes
first_token.csv and linear_call.csv in the given folder.
"""

import argparse
import random
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from result_files import write_rows

from wavetune import torch as ops
from wavetune.transformers import disable, enable

BATCH = 4
LENGTHS = [512, 777, 2048, 5000]
ROUNDS = 5
WAYS = ("stock", "default", "tuned")

_QWEN3 = {"vocab_size": 151936, "num_attention_heads": 32, "head_dim": 128}
MODELS: dict[str, dict[str, Any]] = {
    "Qwen3-30B-A3B": _QWEN3
    | {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "num_hidden_layers": 48,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "Qwen3-8B": _QWEN3
    | {
        "model_type": "qwen3",
        "hidden_size": 4096,
        "num_hidden_layers": 36,
        "num_key_value_heads": 8,
        "intermediate_size": 12288,
    },
}

Row = dict[str, Any]


def build(name: str, layers: int | None) -> Any:
    """With PyTorch's attention and grouped GEMM, the fastest that transformers has built in."""
    fields = MODELS[name] | ({"num_hidden_layers": layers} if layers else {})
    config = transformers.AutoConfig.for_model(**fields)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def first_token(model: Any, way: str, ids: torch.Tensor) -> tuple[float, torch.Tensor]:
    """Milliseconds from the prompt to the token on the host, with the cache filled; and logits."""
    (disable if way == "stock" else enable)(model)
    ops.set_tuned(way == "tuned")
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    logits = model(ids, use_cache=True, logits_to_keep=1).logits
    logits.argmax(-1).tolist()
    return (time.perf_counter() - start_s) * 1e3, logits.float()


def race(model: Any, length: int, rounds: int) -> Row:
    ids = torch.randint(model.config.vocab_size, (BATCH, length), device="cuda")
    logits = {way: first_token(model, way, ids)[1] for way in WAYS}
    times_ms: dict[str, list[float]] = {way: [] for way in WAYS}
    for _ in range(rounds):
        for way in random.sample(WAYS, len(WAYS)):
            times_ms[way].append(first_token(model, way, ids)[0])
    # The yardstick for rounding: the stock model on another of PyTorch's attention kernels.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        other = first_token(model, "stock", ids)[1]

    def distance(found: torch.Tensor) -> str:
        return f"{(found - logits['stock']).norm() / logits['stock'].norm():.4f}"

    row = {f"{way}_ms": f"{statistics.median(times):.2f}" for way, times in times_ms.items()}
    return row | {"logit_error": distance(logits["tuned"]), "stock_logit_error": distance(other)}


def linear_call() -> Row:
    """On a product so small that the GPU keeps up with the host."""
    x, weight = (torch.randn(rows, 1024, dtype=torch.bfloat16, device="cuda") for rows in (8, 1024))
    calls: dict[str, Callable[[], object]] = {
        "wavetune_us": lambda: ops.linear(x, weight),
        "torch_us": lambda: torch.nn.functional.linear(x, weight),
    }
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(41):
        for name, call in calls.items():
            torch.cuda.synchronize()
            samples[name].append(timeit.timeit(call, number=100) * 1e4)
    return {name: f"{statistics.median(each):.2f}" for name, each in samples.items()}


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    parser.add_argument("--layers", type=int, help="fewer than the model has, for a quick look")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    options.folder.mkdir(parents=True, exist_ok=True)
    write_rows(options.folder / "linear_call.csv", [linear_call()])
    rows: list[Row] = []
    for name in options.model or MODELS:
        model = build(name, options.layers)
        for length in options.lengths:
            row = {"model": name, "layers": model.config.num_hidden_layers, "tokens": length}
            try:
                rows.append(row | race(model, length, ROUNDS if length <= 4096 else 3))
            except torch.OutOfMemoryError:
                print(f"{name}: {length} tokens do not fit in memory", flush=True)
                break
            print(rows[-1], flush=True)
            write_rows(options.folder / "first_token.csv", rows)
        del model
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
