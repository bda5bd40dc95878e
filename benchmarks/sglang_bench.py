"""SGLang's server with the plug-in and without it, on random weights.

Writes sglang.csv and sglang_agreement.csv to benchmarks/results/GPU. docs/sglang.md has the method.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
from result_files import RESULTS, gpu_folder_name, replace_rows
from serving import agreement, models, reference, steps
from serving.server import Server, flags

# Two whole copies of Qwen3 would not fit on one GPU.
TIMED_LAYERS = {"Qwen3-30B-A3B": 16, "Llama-3.1-8B": 32}
#: Each with its servers' own options.
FAMILIES: dict[str, dict[str, Any]] = {family: {} for family in models.SMALL}
FAMILIES |= {"Qwen3-MoE, FP8 blocks": {}, "Llama, FP8 cache": {"kv_cache_dtype": "fp8_e4m3"}}
SWITCHES = ["--skip-tokenizer-init", "--disable-custom-all-reduce"]
# Servers share the GPU, so each is told its cache's size.
COMMON = {"page_size": 16, "mem_fraction_static": 0.95, "sampling_backend": "pytorch"}
SMALL = {"max_total_tokens": 32768, "context_length": 2560, "chunked_prefill_size": 512}
SMALL |= {"cuda_graph_max_bs_decode": 16}
TIMED = {"max_total_tokens": 65536, "cuda_graph_max_bs_decode": 64, "load_format": "dummy"}


@contextmanager
def serving(folder: Path, ops: str, options: dict[str, Any]) -> Iterator[Server]:
    words = ["sglang.launch_server", *SWITCHES, *flags(COMMON | options | {"model_path": folder})]
    # gpt-oss's router and experts stay with SGLang.
    environment = {"WAVETUNE_OPS": ops, "WAVETUNE_STRICT": str(int(folder.name != "gpt-oss"))}
    # A call that fell back to PyTorch would be taken for ours.
    environment["PYTHONWARNINGS"] = "error:WaveTune's"
    with tempfile.NamedTemporaryFile("a+") as log, Server(words, environment, log) as server:
        try:
            server.wait_until_ready()
            if ops and "attention: took over" not in Path(log.name).read_text():
                raise RuntimeError("the plug-in has not taken attention over")
            yield server
        finally:
            print(folder.name, ops, options, Path(log.name).read_text(), file=sys.stderr)


def generate(server: Server, prompts: list[list[int]], sampling: list[Any], **more: Any) -> Any:
    sampling = [own | {"temperature": 0, "ignore_eos": True} for own in sampling]
    return server.post("/generate", {"input_ids": prompts, "sampling_params": sampling, **more})


def log_probabilities(
    folder: Path, ops: str, options: dict[str, Any]
) -> tuple[agreement.Rounds, int]:
    """Also gives how many tokens came from the prefix cache."""
    rounds, cached = [], 0
    with serving(folder, ops, SMALL | FAMILIES[folder.name] | options) as server:
        for requests in agreement.requests(agreement.ROUNDS):
            sampling = [{"max_new_tokens": r.new, "logit_bias": r.bias} for r in requests]
            prompts = [request.prompt for request in requests]
            answers = generate(server, prompts, sampling, return_logprob=True, top_logprobs_num=20)
            facts = [answer["meta_info"] for answer in answers]
            cached += sum(fact["cached_tokens"] for fact in facts)
            positions = (position for fact in facts for position in fact["output_top_logprobs"])
            rounds.append([{token: value for value, token, _ in top} for top in positions])
    return rounds, cached


def agreements(scratch: Path, families: list[str]) -> Iterator[dict[str, object]]:
    with ThreadPoolExecutor(4 * len(families)) as threads:
        jobs = {}
        for family in families:
            model = reference.write_random_model(folder := models.write_config(scratch, family))
            served = partial(log_probabilities, folder)
            jobs[family] = {
                "stock": threads.submit(served, "", {}),
                "triton": threads.submit(served, "", {"attention_backend": "triton"}),
                "wavetune": threads.submit(served, "all", {}),
                "fp32": threads.submit(reference.generate, model, agreement.ROUNDS),
            }
        for family, ways in jobs.items():
            yield {"family": family} | agreement.score(ways)


def time_ms(server: Server, phase: str, batch: int, tokens: int, seed: int) -> float:
    def answer_ms(new: int) -> float:
        words = random.Random(f"{phase} {batch} {tokens} {seed} {new}")
        prompts = [words.choices(range(100_000), k=tokens) for _ in range(batch)]
        start_s = time.perf_counter()
        generate(server, prompts, [{"max_new_tokens": new}] * batch)
        return (time.perf_counter() - start_s) * 1e3

    if phase == "prefill":
        return answer_ms(1)
    timed = 4 * steps.TIMED_STEPS
    return (answer_ms(steps.EDGE_STEPS + timed) - answer_ms(steps.EDGE_STEPS)) / timed


def timings(scratch: Path, model: str) -> Iterator[dict[str, object]]:
    folder, layers = models.write_config(scratch, model), TIMED_LAYERS[model]
    options = TIMED | {"json_model_override_args": {"num_hidden_layers": layers}}
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        starts = [serving(folder, ops, options) for ops in ("", "all")]
        stock, ours = threads.map(stack.enter_context, starts)
        timers = {"stock": partial(time_ms, stock), "wavetune": partial(time_ms, ours)}
        for cell in steps.CELLS:
            yield {"model": model, "layers": layers, **steps.race(timers, cell)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=(both := ["agreement", "steps"]), default=both
    )
    parser.add_argument("--models", nargs="+", choices=TIMED_LAYERS, default=[*TIMED_LAYERS])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=[*FAMILIES])
    parser.add_argument("--output", type=Path, help="the folder for the results")
    options = parser.parse_args()
    results = options.output or RESULTS / gpu_folder_name(torch.cuda.get_device_name())
    os.environ.update(models.OFFLINE)
    with tempfile.TemporaryDirectory() as scratch:
        if "agreement" in options.parts:
            rows = agreements(Path(scratch), options.families)
            replace_rows(results / "sglang_agreement.csv", rows, itemgetter("family"))
        if "steps" in options.parts:
            rows = (row for model in options.models for row in timings(Path(scratch), model))
            replace_rows(results / "sglang.csv", rows, itemgetter("model"))


if __name__ == "__main__":
    main()
