"""Attention, by standing in front of transformers' "sdpa" functions.

The model still runs as "sdpa", so whatever it computes beyond softmax(q k) v reaches us as a mask
or an argument. Modules without a `Mark` pass straight through.
"""

import inspect
import weakref
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, causal_mask_function, sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.pytorch_utils import Conv1D

from wavetune import torch as ops
from wavetune._integrations.transformers import calls

MARK = "_wavetune_attention"
HEAD_SIZES = (64, 128)
# A mask that is causal over one run of keys for each sequence carries those runs under this name,
# with the count of its changes in place at that time.
_RANGES = "_wavetune_key_ranges"
# Arguments that models pass down to every layer, and that have no bearing on attention's result.
_BYSTANDERS = (
    *("cache_position", "labels", "logits_to_keep", "num_items_in_batch", "output_hidden_states"),
    *("output_router_logits", "position_ids", "return_dict", "use_cache"),
)

# How many marked modules each config has, by its id. A mask is built from the config alone.
_marks: dict[int, int] = {}


def _count_mark(config_id: int, change: int) -> None:
    _marks[config_id] = _marks.get(config_id, 0) + change


def _is_stock() -> bool:
    attention, masks = ALL_ATTENTION_FUNCTIONS["sdpa"], ALL_MASK_ATTENTION_FUNCTIONS["sdpa"]
    return attention in (sdpa_attention_forward, _forward) and masks in (sdpa_mask, _mask)


class Mark:
    """Held by a module whose attention we run, and by its copies, also in other processes."""

    def __init__(self, config: Any) -> None:
        self._config = config
        _count_mark(id(config), 1)
        weakref.finalize(self, _count_mark, id(config), -1)
        if _is_stock():
            AttentionInterface.register("sdpa", _forward)
            AttentionMaskInterface.register("sdpa", _mask)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, (self._config,)


def uses_interface(module: torch.nn.Module) -> bool:
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _head_limit(*sizes: int) -> str | None:
    if len(set(sizes)) > 1:
        return "its keys and values differ in head size"
    if sizes and sizes[0] not in HEAD_SIZES:
        return f"its head size is {sizes[0]}, not {' or '.join(map(str, HEAD_SIZES))}"
    return None


def _is_known_part(part: torch.nn.Module) -> bool:
    """A projection, however adapted or quantized, or a part with no matrix, such as a norm."""
    projection = hasattr(part, "in_features") or isinstance(part, Conv1D)
    return projection or all(weight.dim() < 2 for weight in part.parameters())


def why_left(module: torch.nn.Module) -> str | None:
    if not uses_interface(module) or not hasattr(module, "config"):
        return f"{type(module).__name__} has attention code of its own"
    if module.config._attn_implementation != "sdpa":
        return f"it runs as {module.config._attn_implementation}, and only sdpa is taken over"
    if not _is_stock():
        return "another library has replaced sdpa"
    unknown = [name for name, _ in module.named_parameters(recurse=False)]
    unknown += [name for name, part in module.named_children() if not _is_known_part(part)]
    if unknown:
        return f"it has parts that are not known: {', '.join(unknown)}"
    sizes = [getattr(module, name, None) for name in ("qk_head_dim", "v_head_dim")]
    sizes = sizes if all(sizes) else [getattr(module, "head_dim", None)]
    if {(weight.is_cuda, weight.dtype) for weight in module.parameters()} == {
        (True, torch.float32)
    }:
        return calls.limit(next(module.parameters()))
    return _head_limit(*filter(None, sizes))


def _key_ranges(mask: torch.Tensor) -> torch.Tensor | None:
    """Where each sequence's keys begin and end, if the op makes exactly this mask of them."""
    q_len, kv_len = mask.shape[2:]
    last_query = mask[:, 0, -1]
    begin = (last_query.cumsum(1) == 0).sum(1)
    ranges = torch.stack([begin, begin + last_query.sum(1)]).int()
    begin, end = ranges[:, :, None, None, None]
    keys = torch.arange(kv_len, device=mask.device)
    later_queries = torch.arange(q_len - 1, -1, -1, device=mask.device)[:, None]
    causal = (keys < end - later_queries).logical_and_(keys >= begin)
    return ranges if torch.equal(mask, causal) else None


def _is_capturing(mask: torch.Tensor) -> bool:
    return bool(mask.is_cuda and torch.cuda.is_current_stream_capturing())


def _mask(*positional: Any, **named: Any) -> torch.Tensor | None:
    if positional or not _marks.get(id(named.get("config"))):
        return sdpa_mask(*positional, **named)
    # As stock does in eager mode. In a graph, transformers 5.17 would build this mask all the same.
    causal = named.get("mask_function") is causal_mask_function
    whole_prompt = named.get("attention_mask") is None and named["q_length"] == named["kv_length"]
    if causal and whole_prompt and named.get("allow_is_causal_skip") and not named.get("kv_offset"):
        return None
    if torch.compiler.is_compiling():
        return sdpa_mask(**named)
    # Tensors made in inference mode do not count their changes.
    with torch.inference_mode(False):
        mask = sdpa_mask(**named)
    # Reading a mask waits for the GPU, which a graph cannot do.
    readable = type(mask) is torch.Tensor and mask.numel() and not _is_capturing(mask)
    if readable and not calls.hopper_limit(mask.get_device()):
        with torch.inference_mode(False):
            # Or `generate` would make a contiguous copy, which has no ranges.
            mask = mask.contiguous()
        setattr(mask, _RANGES, (_key_ranges(mask), mask._version))
    return mask


def _ranges_of(mask: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor | None:
    ranges, version = getattr(mask, _RANGES, (None, None))
    if ranges is None or mask.shape != (query.shape[0], 1, query.shape[2], key.shape[2]):
        return None
    # A captured graph may be replayed on a mask that was rewritten since.
    stale = not torch.compiler.is_compiling() and (mask._version != version or _is_capturing(mask))
    return None if stale else ranges.to(query.device)


def _attempt(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *rest: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> torch.Tensor | None:
    given = [name for name, each in others.items() if each is not None and each is not False]
    unknown = [name for name in given if name not in _BYSTANDERS] + (["dropout"] if dropout else [])
    q_len, kv_len = query.shape[2], key.shape[2]
    causal, ranges = True, None
    if attention_mask is None:
        causal = q_len > 1 and (
            getattr(module, "is_causal", True) if is_causal is None else is_causal
        )
    else:
        ranges = _ranges_of(attention_mask, query, key)

    reason: str | None
    if unknown or rest:
        reason = f"it does not take {', '.join(unknown) or 'further arguments by position'}"
    elif attention_mask is not None and ranges is None:
        masks = "it takes only causal masks, with padding on the left"
        reason = calls.limit(query) or calls.hopper_limit(query.get_device()) or masks
    elif attention_mask is None and sliding_window and sliding_window < kv_len:
        reason = "it takes no sliding window that cuts"
    elif (
        (query.dim(), value.shape[:3]) != (4, key.shape[:3])
        or query.shape[0] != key.shape[0]
        or query.shape[1] % key.shape[1]
        or (causal and kv_len < q_len)
    ):
        reason = "it takes no operands that are broadcast, or fewer keys than causal queries"
    elif scaling is not None and not scaling > 0:
        reason = "its scale must be above 0"
    else:
        reason = _head_limit(query.shape[3], key.shape[3], value.shape[3])
        reason = reason or calls.why_not(query, key, value)
    if not calls.goes_ahead("attention", module, reason):
        return None
    if attention_mask is None and causal and q_len < kv_len:
        # A prompt in a static cache that is still empty.
        key, value = key[:, :, :q_len], value[:, :, :q_len]
    return ops.attention(query, key, value, causal, scaling, ranges)


def _forward(module: torch.nn.Module, *positional: Any, **named: Any) -> Any:
    out = _attempt(module, *positional, **named) if hasattr(module, MARK) else None
    if out is None:
        return sdpa_attention_forward(module, *positional, **named)
    return out.transpose(1, 2).contiguous(), None
