"""What the plug-in does in a process that holds the model, or a shard of it."""

import hashlib
from typing import Any

import vllm
from vllm import envs
from vllm.config import CUDAGraphMode
from vllm.logger import init_logger

import wavetune
from wavetune._integrations import settings
from wavetune._integrations.takeover import Taken, take_over
from wavetune._integrations.traffic import Step, Traffic, padded
from wavetune._integrations.vllm import LOGGER, attention, experts, linear

_log = init_logger(LOGGER)
_FINDERS = {"linear": linear.find, "moe": experts.find, "attention": attention.find}


def attach(worker: Any) -> None:
    """Call before the model is made. Its layers switch once loaded, before anything is compiled."""
    ops = settings.selected_ops()
    if "moe" in ops:
        experts.register()
    load_model = worker.load_model

    def load_and_take_over(*positional: Any, **named: Any) -> None:
        load_model(*positional, **named)
        _take_over(worker, ops)

    worker.load_model = load_and_take_over


def _take_over(worker: Any, ops: tuple[str, ...]) -> None:
    model, config = worker.get_model(), worker.vllm_config
    notes = []
    if config.speculative_config is not None:
        notes.append("a draft model's own layers keep vLLM's kernels")
    # Ranks that share a model run the same shapes.
    is_first = worker.rank == 0 and config.parallel_config.data_parallel_index == 0
    folder = settings.record_folder() if is_first else None
    if folder:
        notes.append(f"recording the shapes that run in {folder}")
    layers = {op: _FINDERS[op](model, config) for op in ops}
    taken = take_over(f"vLLM {vllm.__version__}", layers, _log, notes)
    _key_compile_cache(taken)
    if folder:
        _record(worker, Traffic(folder, (layer.sizes for layer in taken), _log))


def _key_compile_cache(taken: list[Taken]) -> None:
    """vLLM hashes each of its environment variables into the names of its compiled graphs."""
    names = "\n".join([wavetune.__version__, *(f"{layer.name} {layer.sizes}" for layer in taken)])
    digest = hashlib.sha256(names.encode()).hexdigest()
    envs.environment_variables["WAVETUNE_LAYERS"] = lambda: digest


def _step(scheduled: Any, compilation: Any) -> Step:
    new_tokens, running = scheduled.num_scheduled_tokens, scheduled.scheduled_cached_reqs
    past = dict(zip(running.req_ids, running.num_computed_tokens, strict=True))
    past.update((new.req_id, new.num_computed_tokens) for new in scheduled.scheduled_new_reqs)
    max_kv_len = max((past.get(name, 0) + count for name, count in new_tokens.items()), default=0)
    tokens, max_q_len = scheduled.total_num_scheduled_tokens, max(new_tokens.values(), default=0)
    mode = compilation.cudagraph_mode
    if (mode.decode_mode() if max_q_len == 1 else mode.mixed_mode()) != CUDAGraphMode.NONE:
        tokens = padded(tokens, compilation.cudagraph_capture_sizes)
    return Step(tokens, len(new_tokens), max_q_len, max_kv_len)


def _record(worker: Any, traffic: Traffic) -> None:
    warm_up = worker.compile_or_warm_up_model
    execute_model, shutdown = worker.execute_model, worker.shutdown

    # The steps with which vLLM warms up are no traffic.
    def warm_up_and_start() -> Any:
        result = warm_up()
        worker.execute_model = count_and_execute
        return result

    def count_and_execute(scheduler_output: Any) -> Any:
        traffic.count(_step(scheduler_output, worker.vllm_config.compilation_config))
        return execute_model(scheduler_output)

    def save_and_shut_down() -> None:
        traffic.close()
        shutdown()

    worker.compile_or_warm_up_model, worker.shutdown = warm_up_and_start, save_and_shut_down
