"""Decides for each module of a model, reports, and switches the modules."""

import logging
from functools import partial
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from wavetune._core import InputError
from wavetune._integrations.report import Report, is_strict
from wavetune._integrations.transformers import attention, attention_call, calls, fp8, layers
from wavetune._torch import dispatch, scales

_FORWARDS = {"moe": layers.experts_forward, "swiglu": layers.mlp_forward}
_KERNELS = {"linear": "gemm", "moe": "grouped_gemm", "swiglu": "swiglu"}


def _is_attention(module: torch.nn.Module) -> bool:
    return attention.uses_interface(module) or type(module).__name__.endswith("Attention")


def _decide(module: torch.nn.Module, dtype: torch.dtype) -> tuple[str, str | None] | None:
    """The op for this kind of module, and why it is left. Class names only fill the report."""
    if op := fp8.op_of(module):
        return op, fp8.why_left(module, dtype)
    if isinstance(module, torch.nn.Linear | Conv1D):
        return "linear", layers.why_linear_left(module)
    if hasattr(module, "_apply_gate") or type(module).__name__.endswith("Experts"):
        return "moe", layers.why_experts_left(module)
    if layers.is_swiglu_mlp(module):
        return "swiglu", None
    # Some models wrap their attention in a module of the like name.
    if attention.uses_interface(module) or (
        _is_attention(module) and sum(map(_is_attention, module.modules())) == 1
    ):
        return "attention", attention.why_left(module)
    return None


def _warm_up(taken: list[tuple[str, torch.nn.Module]], model_dtype: torch.dtype) -> None:
    """Loads every CUDA kernel that these layers can pick, so that no call waits for a compile."""
    needed: set[tuple[int, torch.dtype, str, int | None]] = set()
    for op, module in taken:
        for weight in module.parameters():
            if weight.dtype is scales.FP8:
                weight = weight.new_empty(0, dtype=model_dtype)
            if calls.limit(weight) or calls.hopper_limit(weight.get_device()):
                continue
            where = weight.get_device(), weight.dtype
            if op != "attention":
                needed.add((*where, _KERNELS[op], None))
                continue
            for size in attention.head_sizes(module) or attention_call.HEAD_SIZES:
                needed.add((*where, "paged_attention", size))
                if size in attention_call.DENSE_HEAD_SIZES:
                    needed.add((*where, "attention", size))
    for device, dtype, kernel, head_dim in needed:
        traits = {"head_dim": head_dim} if head_dim else {}
        dispatch.backend_of(device).warm_up(dtype, kernel, **traits)


def enable(model: Any, *, strict: bool | None = None) -> Any:
    """Changes the model's linear layers, MLPs, attention and experts in place, and returns it.

    The weights and the config stay as they are. What is not known to be the kernels' computation
    runs as before. The logger "wavetune" gets a report of both. With `strict`, which defaults to
    WAVETUNE_STRICT, a layer that is left alone or a call that falls back raises Error.
    """
    if not isinstance(model, transformers.PreTrainedModel):
        raise InputError(f"enable takes a transformers model, not {type(model).__name__}")
    disable(model)
    strict = is_strict() if strict is None else strict
    report = Report(f"{type(model).__name__} of transformers {transformers.__version__}")
    taken, dtype = [], model.dtype
    for name, module in model.named_modules():
        if (decision := _decide(module, dtype)) and report.add(decision[0], name, decision[1]):
            taken.append((decision[0], module))
    if not all(weight.is_cuda for weight in model.parameters()):
        report.notes.append("Layers run in PyTorch for as long as their weights are not on a GPU.")
    report.publish(logging.getLogger("wavetune").warning, strict)

    _warm_up(taken, dtype)
    for op, module in taken:
        setattr(module, calls.STRICT, strict)
        if fp8.op_of(module):
            module.forward = partial(fp8.FORWARDS[op], module)
        elif op == "linear":
            module.__class__ = layers.Linear
        elif op == "attention":
            attention.take_over(module)
        else:
            module.forward = partial(_FORWARDS[op], module)
    return model


def disable(model: Any) -> Any:
    """Undoes `enable`."""
    for module in model.modules():
        vars(module).pop(calls.STRICT, None)
        vars(module).pop(attention_call.MARK, None)
        if type(module) is layers.Linear:
            module.__class__ = torch.nn.Linear
        elif getattr(module.forward, "func", None) in (*_FORWARDS.values(), *fp8.FORWARDS.values()):
            del module.forward
    return model
