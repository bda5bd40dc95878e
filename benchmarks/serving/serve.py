"""Two servers on the loopback address, which take `vllm bench serve`'s load in turn."""

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from serving import models
from serving.engine import FORKS
from serving.server import HOST, Server, flags

LOAD = {
    "dataset_name": "random", "num_prompts": 128, "max_concurrency": 32, "random_input_len": 1536,
    "random_output_len": 96, "random_range_ratio": 0.9, "temperature": 0,
    # The first request that a server gets is among those timed.
    "ready_check_timeout_sec": 0, "num_warmups": 0,
    "percentile_metrics": "ttft,itl,e2el", "metric_percentiles": "99,100",
}  # fmt: skip
FIGURES = ["completed", "total_token_throughput", "output_throughput"]
FIGURES += [f"{s}_{m}_ms" for m in ("ttft", "itl", "e2el") for s in ("median", "p99", "p100")]


def _write_tokenizer(folder: Path, words: int) -> None:
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    tokenizer = Tokenizer(WordLevel({f"w{word}": word for word in range(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _server(environment: dict[str, str], options: dict[str, Any]) -> Server:
    words = ["vllm.entrypoints.cli.main", "serve", options["model"], "--disable-uvicorn-access-log"]
    return Server(words + flags({k: v for k, v in options.items() if k != "model"}), environment)


def _import_client() -> None:
    # Standard output is for the results.
    os.dup2(2, 1)
    for command in "benchmark.main", "benchmark.serve", "serve":
        importlib.import_module(f"vllm.entrypoints.cli.{command}")


def _load(model: str, port: int, seed: int) -> dict[str, object]:
    """Runs the command in this process, which so imports vLLM once for all rounds."""
    from vllm.entrypoints.cli.main import main

    with tempfile.TemporaryDirectory() as folder:
        options = LOAD | {"model": model, "host": HOST, "port": port, "seed": seed}
        options |= {"result_dir": folder, "result_filename": "result.json"}
        switches = ["--ignore-eos", "--save-result", "--disable-tqdm"]
        sys.argv = ["vllm", "bench", "serve", *flags(options), *switches]
        main()
        result = json.loads(Path(folder, "result.json").read_text())
    if result["completed"] != LOAD["num_prompts"]:
        raise RuntimeError(f"only {result['completed']} requests were answered")
    return {name: round(result[name], 1) for name in FIGURES}


def run(scratch: Path, model: str, rounds: int) -> Iterator[dict[str, object]]:
    options = models.engine_options(scratch, model)
    options["kv_cache_memory_bytes"] *= 2
    _write_tokenizer(Path(options["model"]), models.TIMED[model]["vocab_size"])
    cache = Path(tempfile.mkdtemp(dir=scratch))
    ours = {"WAVETUNE_STRICT": "1", "WAVETUNE_CACHE_DIR": str(cache)}
    ours["WAVETUNE_RECORD"] = os.environ.get("WAVETUNE_RECORD", str(scratch / "traffic"))
    ways = {"stock": models.WAYS["stock"], "wavetune": models.WAYS["wavetune"] | ours}
    with ExitStack() as stack:
        servers = {way: stack.enter_context(_server(env, options)) for way, env in ways.items()}
        client = stack.enter_context(ProcessPoolExecutor(1, FORKS))
        client.submit(_import_client).result()
        for server in servers.values():
            server.wait_until_ready()
        for turn in range(rounds):
            for way in sorted(ways, reverse=turn % 2 == 1):
                cached = set(cache.rglob("*"))
                figures = client.submit(_load, options["model"], servers[way].port, turn).result()
                figures["new_cache_files"] = len(set(cache.rglob("*")) - cached)
                yield {"model": model, "round": turn, "way": way, **figures}
