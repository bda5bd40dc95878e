"""One call of attention: on the dense kernel, on the paged one, or in transformers' own code."""

from collections.abc import Callable
from typing import Any

import torch

from wavetune import torch as ops
from wavetune._integrations.transformers import calls, masks

MARK = "_wavetune_attention"
DENSE_HEAD_SIZES = (64, 128)
HEAD_SIZES = (64, 96, 128, 256)
# Arguments that models pass down to every layer, and that have no bearing on attention's result.
_BYSTANDERS = (
    *("cache_position", "labels", "logits_to_keep", "num_items_in_batch", "output_hidden_states"),
    *("output_router_logits", "position_ids", "return_dict", "use_cache"),
)
_BATCHING = (
    *("cache", "cu_seq_lens_k", "cu_seq_lens_q", "logits_indices", "logits_processor_args"),
    *("max_length_k", "max_length_q", "max_seqlen_k", "max_seqlen_q", "read_index", "write_index"),
)
# The stock functions that we stand in for, and the further argument that each one knows. Those that
# apply sinks take them from the module.
_KNOWN = {"sdpa": "", "paged|sdpa": "", "paged|eager": "s_aux", "cap": "softcap", "sinks": "s_aux"}
_MASKS = "it takes only causal masks, with padding on the left"


def head_limit(*sizes: int) -> str | None:
    if len(set(sizes)) > 1:
        return "its keys and values differ in head size"
    if sizes and sizes[0] not in HEAD_SIZES:
        return f"its head size is {sizes[0]}, not 64, 96, 128 or 256"
    return None


def _operand_limit(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> str | None:
    if (
        (query.dim(), key.dim(), value.shape[:3]) != (4, 4, key.shape[:3])
        or len(query) != len(key)
        or query.shape[1] % key.shape[1]
    ):
        return "it takes no operands that are broadcast"
    return head_limit(query.shape[3], key.shape[3], value.shape[3])


def _paged(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, pages: masks.Pages, **scores: Any
) -> torch.Tensor:
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    if pages.gather is not None:
        key, value = key[pages.gather], value[pages.gather]
    out = ops.paged_attention(
        query.flatten(0, 1), key, value, pages.block_table, pages.query_starts, pages.kv_lens,
        max_q_len=pages.max_q_len, max_kv_len=pages.max_kv_len, window=pages.window, **scores,
    )  # fmt: skip
    return out.view(query.shape)


def _packed(
    module: Any,
    operands: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    mask: Any,
    scores: dict[str, Any],
    batching: dict[str, Any],
) -> torch.Tensor | str:
    query, key, value = operands
    if reason := calls.hopper_limit(query.get_device()):
        return reason
    starts = batching["cu_seq_lens_q"], batching["cu_seq_lens_k"]
    pages = masks.packed_pages(mask, *starts, getattr(module.config, "sliding_window", None))
    # Earlier releases of transformers leave the cache's update to the attention function.
    cache = batching.get("cache")
    if (
        pages is None
        or (len(query), query.shape[2], query.device) != (1, mask.shape[2], mask.device)
        or (cache is None and key.shape[2] != mask.shape[3])
    ):
        return "it takes only the plain masks of generate_batch, outside graphs"
    if cache is not None:
        indices = batching["read_index"], batching["write_index"]
        updated = cache.update(key, value, module.layer_idx, *indices)
        key, value = (each.transpose(0, 1)[None] for each in updated)
    return _paged(query, key, value, pages, **scores)


def _rows(
    operands: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    mask: Any,
    is_causal: bool,
    scores: dict[str, Any],
    evens_out: bool,
) -> torch.Tensor | str:
    """With `evens_out`, a query that sees no key gets the mean of all values, and not zeros."""
    query, key, value = operands
    q_len, kv_len = query.shape[2], key.shape[2]
    causal = None
    if mask is not None:
        causal = masks.causal_of(mask)
        if causal is None or mask.shape != (len(query), 1, q_len, kv_len):
            return calls.hopper_limit(query.get_device()) or _MASKS
    elif is_causal and q_len > 1:
        if kv_len < q_len:
            return "it takes no more causal queries than keys"
        if q_len < kv_len:
            # A prompt in a static cache that is still empty.
            key, value, kv_len = key[:, :, :q_len], value[:, :, :q_len], q_len
    is_causal = is_causal or mask is not None or q_len == 1

    plain = scores["soft_cap"] is None and scores["sinks"] is None
    if plain and query.shape[3] in DENSE_HEAD_SIZES and (causal is None or not causal.window):
        ranges = None if causal is None else causal.ranges.to(query.device)
        out = ops.attention(query, key, value, is_causal, scores["scale"], ranges).transpose(1, 2)
    elif not is_causal:
        return "with this head size, soft cap or sinks it takes only causal attention"
    elif reason := calls.hopper_limit(query.get_device()):
        return reason
    else:
        out = _paged(query, key, value, masks.pages_of(causal, query, kv_len), **scores)

    if evens_out and causal is not None and (causal.padded or kv_len < q_len):
        begin, end = causal.ranges.to(query.device)[:, :, None].unbind()
        blind = torch.arange(q_len, 0, -1, device=query.device) > end - begin
        means = value.mean(2).repeat_interleave(query.shape[1] // value.shape[1], 1)
        out = torch.where(blind[:, :, None, None], means[:, None], out)
    return out.contiguous()


def _is_batching(named: dict[str, Any]) -> bool:
    names = "cu_seq_lens_q", "cu_seq_lens_k", "read_index", "write_index"
    return all(named.get(name) is not None for name in names)


def _attempt(
    kind: str,
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Any,
    *rest: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> torch.Tensor | str:
    """The result, or why the stock code must run. In that case nothing has been changed."""
    given = {name: each for name, each in others.items() if each is not None and each is not False}
    batching = _is_batching(others)
    known = (*_BYSTANDERS, _KNOWN[kind], *(_BATCHING if batching else ()))
    unknown = [name for name in given if name not in known] + (["dropout"] if dropout else [])
    if unknown or rest:
        return f"it does not take {', '.join(unknown) or 'further arguments by position'}"
    if "sdpa" not in kind and (scaling is None or module.config.output_attentions):
        return "it needs a scale, and returns no attention weights"
    soft_cap = given.get("softcap")
    if any(each is not None and not each > 0 for each in (scaling, soft_cap)):
        return "its scale and soft cap must be above 0"
    if attention_mask is None and sliding_window and sliding_window < key.shape[2]:
        return "it takes a sliding window only from a mask"
    sinks = getattr(module, "sinks", None) if _KNOWN[kind] == "s_aux" else None
    operands = query, key, value
    if reason := _operand_limit(*operands) or calls.why_not(*operands, others=(sinks,)):
        return reason

    scores = {"scale": scaling, "soft_cap": soft_cap, "sinks": sinks}
    if batching:
        return _packed(module, operands, attention_mask, scores, given)
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    # Eager attention is causal only by its mask, whose finite scores swamp those of the keys.
    return _rows(operands, attention_mask, kind == "sdpa" and is_causal, scores, kind == "cap")


def forward(
    kind: str, stock: Callable[..., Any], module: torch.nn.Module, *positional: Any, **named: Any
) -> Any:
    """Stands in for `stock`, to which modules without a mark pass straight on."""
    # Before its first step, `generate_batch` makes a call only to learn the cache's shapes.
    if hasattr(module, MARK) and (not kind.startswith("paged|") or _is_batching(named)):
        result = _attempt(kind, module, *positional, **named)
        if not isinstance(result, str):
            return result, None
        calls.goes_ahead("attention", module, result)
    return stock(module, *positional, **named)
