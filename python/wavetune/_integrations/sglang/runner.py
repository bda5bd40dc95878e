"""What the plug-in does in a process that holds the model, or a shard of it."""

import logging
from typing import Any

import sglang
from sglang.srt.runtime_context import get_parallel

from wavetune._integrations import settings
from wavetune._integrations.sglang import LOGGER, attention, experts, linear
from wavetune._integrations.takeover import take_over
from wavetune._integrations.traffic import Step, Traffic, padded

_log = logging.getLogger(LOGGER)
_FINDERS = {"linear": linear.find, "moe": experts.find, "attention": attention.find}
_USUAL_KEYS = 1024


def attach(runner: Any) -> None:
    if runner.is_draft_worker:
        _log.info("WaveTune leaves the draft model to SGLang's kernels")
        return
    ops = settings.selected_ops()
    notes = ["the output layer keeps SGLang's kernel"] if "linear" in ops else []
    # Ranks that share a model run the same shapes.
    parallel = get_parallel()
    is_first = parallel.tp_rank == 0 and parallel.pp_rank == 0 and not parallel.dp_rank
    folder = settings.record_folder() if is_first else None
    if folder:
        notes.append(f"recording the shapes that run in {folder}")
    layers = {op: _FINDERS[op](runner) for op in ops}
    taken = take_over(f"SGLang {sglang.__version__}", layers, _log, notes)
    if folder:
        _record(runner, Traffic(folder, (layer.sizes for layer in taken), _log))


def _record(runner: Any, traffic: Traffic) -> None:
    forward = runner.forward

    def forward_and_count(forward_batch: Any, *positional: Any, **named: Any) -> Any:
        tokens, sequences = len(forward_batch.input_ids), forward_batch.batch_size
        max_q_len = max(forward_batch.extend_seq_lens_cpu or [1])
        # Where the host does not know the lengths, asking would wait for the GPU.
        lengths = forward_batch.seq_lens_cpu
        max_kv_len = max(_USUAL_KEYS, max_q_len) if lengths is None else max([0, *lengths.tolist()])
        output = forward(forward_batch, *positional, **named)
        if output.can_run_graph and forward_batch.forward_mode.is_decode():
            tokens = padded(tokens, runner.decode_cuda_graph_runner.capture_bs)
        traffic.count(Step(tokens, sequences, max_q_len, max_kv_len))
        return output

    runner.forward = forward_and_count
