"""Which attention modules are taken over, by standing in front of transformers' own functions.

The model keeps its attention's name, so whatever it computes beyond softmax(q k) v reaches us as a
mask or an argument.
"""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import (
    ALL_MASK_ATTENTION_FUNCTIONS,
    causal_mask_function,
    eager_mask,
    sdpa_mask,
)
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gemma2 import modeling_gemma2
from transformers.models.gpt_oss import modeling_gpt_oss
from transformers.pytorch_utils import Conv1D

from wavetune._integrations.transformers import attention_call, calls, masks
from wavetune._integrations.transformers.layers import same_code

# Where transformers defines its functions. Later releases have no "paged|sdpa".
_HOMES = {"sdpa": "sdpa_attention", "paged|sdpa": "sdpa_paged", "paged|eager": "eager_paged"}
_MASKS = {"sdpa": sdpa_mask, "eager": eager_mask}
# Eager attention is not registered: each model's file has a function of this name.
_EAGER = "eager_attention_forward"

# How many marked modules each config has, by its id. A mask is built from the config alone.
_marks: dict[int, int] = {}


def _count_mark(config_id: int, change: int) -> None:
    _marks[config_id] = _marks.get(config_id, 0) + change


def _mask(stock: Callable[..., Any], *positional: Any, **named: Any) -> torch.Tensor | None:
    if positional or not _marks.get(id(named.get("config"))):
        return stock(*positional, **named)
    # As stock does in eager mode. In a graph, transformers 5.17 would build this mask all the same.
    causal = stock is sdpa_mask and named.get("mask_function") is causal_mask_function
    plain = causal and named.get("attention_mask") is None
    whole_prompt = plain and named["q_length"] == named["kv_length"]
    if whole_prompt and named.get("allow_is_causal_skip") and not named.get("kv_offset"):
        return None
    if torch.compiler.is_compiling():
        mask = stock(**named)
        # No value can be read here, but those of a decode step are known to be a prefix.
        known = plain and named["q_length"] == 1 and torch.compiler.is_dynamo_compiling()
        if known and mask is not None and not calls.hopper_limit(mask.get_device()):
            return masks.read_prefix(mask)
        return mask
    # Tensors made in inference mode do not count their changes.
    with torch.inference_mode(False):
        mask = stock(**named)
        # Reading a mask waits for the GPU, which a graph cannot do.
        readable = type(mask) is torch.Tensor and mask.numel() and not masks.is_capturing(mask)
        if readable and not calls.hopper_limit(mask.get_device()):
            # Or `generate` would make a contiguous copy, which has not been read.
            mask = mask.contiguous()
            masks.read(mask, named.get("local_size"))
    return mask


def _behind(function: Any) -> Any:
    """The function that ours stands in front of, or else the function itself."""
    ours = isinstance(function, partial) and function.func in (_mask, attention_call.forward)
    return function.args[-1] if ours else function


def _stock(name: str) -> Any:
    """transformers' own attention function of this name, unless another has replaced it."""
    function = _behind(ALL_ATTENTION_FUNCTIONS.get(name))
    home = getattr(function, "__globals__", {}).get("__name__")
    return function if home == f"transformers.integrations.{_HOMES[name]}" else None


def _has_stock_mask(name: str) -> bool:
    return _behind(ALL_MASK_ATTENTION_FUNCTIONS[name]) is _MASKS[name]


def _globals(module_type: type[torch.nn.Module]) -> dict[str, Any]:
    return getattr(inspect.unwrap(module_type.forward), "__globals__", {})


def _eager_kind(module: torch.nn.Module) -> str | None:
    """For the two that sdpa cannot do. Others run as eager because the user wants the weights."""
    function = _behind(_globals(type(module)).get(_EAGER))
    if same_code(function, _behind(getattr(modeling_gpt_oss, _EAGER))):
        return "sinks"
    capped = same_code(function, _behind(getattr(modeling_gemma2, _EAGER)))
    return "cap" if capped and getattr(module, "attn_logit_softcapping", None) else None


class Mark:
    """Held by a module whose attention we run, and by its copies, also in other processes."""

    def __init__(self, config: Any, module_type: type, eager_kind: str | None) -> None:
        self._arguments = config, module_type, eager_kind
        _count_mark(id(config), 1)
        weakref.finalize(self, _count_mark, id(config), -1)
        for name in _HOMES:
            if (stock := _stock(name)) is ALL_ATTENTION_FUNCTIONS.get(name) and stock:
                AttentionInterface.register(name, partial(attention_call.forward, name, stock))
        for name, stock in _MASKS.items():
            if ALL_MASK_ATTENTION_FUNCTIONS[name] is stock:
                AttentionMaskInterface.register(name, partial(_mask, stock))
        names = _globals(module_type)
        if eager_kind and _behind(stock := names[_EAGER]) is stock:
            names[_EAGER] = partial(attention_call.forward, eager_kind, stock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, self._arguments


def take_over(module: torch.nn.Module) -> None:
    setattr(module, attention_call.MARK, Mark(module.config, type(module), _eager_kind(module)))


def uses_interface(module: torch.nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _is_known_part(part: torch.nn.Module) -> bool:
    """A projection, however adapted or quantized, or a part with no matrix, such as a norm."""
    projection = hasattr(part, "in_features") or isinstance(part, Conv1D)
    return projection or all(weight.dim() < 2 for weight in part.parameters())


def _why_not_as(name: str, eager_kind: str | None) -> str | None:
    if name == "eager" and eager_kind:
        return None if _has_stock_mask(name) else "another library has replaced the eager masks"
    if name not in _HOMES:
        return f"it runs as {name}, not as sdpa"
    if eager_kind == "cap":
        return f"{name} ignores its soft cap; load it with attn_implementation='eager'"
    stock = _stock(name) and _has_stock_mask("sdpa")
    return None if stock else f"another library has replaced {name}"


def why_left(module: torch.nn.Module) -> str | None:
    if not uses_interface(module) or not hasattr(module, "config"):
        return f"{type(module).__name__} has attention code of its own"
    eager_kind = _eager_kind(module)
    if reason := _why_not_as(module.config._attn_implementation, eager_kind):
        return reason
    known = ["sinks"] if eager_kind == "sinks" else []
    unknown = [name for name, _ in module.named_parameters(recurse=False) if name not in known]
    unknown += [name for name, part in module.named_children() if not _is_known_part(part)]
    if unknown:
        return f"it has parts that are not known: {', '.join(unknown)}"
    if {(each.is_cuda, each.dtype) for each in module.parameters()} == {(True, torch.float32)}:
        return calls.limit(next(module.parameters()))
    return attention_call.head_limit(*head_sizes(module))


def head_sizes(module: torch.nn.Module) -> list[int]:
    """Of the keys and of the values, as far as the module tells."""
    sizes = [getattr(module, name, None) for name in ("qk_head_dim", "v_head_dim")]
    return list(filter(None, sizes if all(sizes) else [getattr(module, "head_dim", None)]))
