"""Arguments that no way of running an op could take. These read only shapes and dtypes."""

import torch

from wavetune._core import InputError


def _require_shape(name: str, tensor: torch.Tensor, layout: str, *sizes: int | None) -> None:
    shape = tensor.shape
    if len(shape) == len(sizes) and all(
        size is None or size == found for size, found in zip(sizes, shape, strict=True)
    ):
        return
    wanted = ", ".join("any" if size is None else str(size) for size in sizes)
    raise InputError(f"{name} must be [{layout}], here [{wanted}], but is {list(shape)}")


def _require_indices(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise InputError(f"{name} must be int32 or int64, not {tensor.dtype}")


def check_grouped_mm(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> None:
    _require_shape("a", a, "rows, k", None, None)
    _require_shape("b", b, "experts, n, k", None, None, a.shape[1])
    _require_shape("ends", ends, "experts", b.shape[0])
    _require_indices("ends", ends)


def check_moe(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
) -> None:
    _require_shape("x", x, "tokens, hidden", None, None)
    tokens, hidden = x.shape
    _require_shape("w_down", w_down, "experts, hidden, width", None, hidden, None)
    experts, _, width = w_down.shape
    _require_shape("w_gate_up", w_gate_up, "experts, 2 * width, hidden", experts, 2 * width, hidden)
    _require_shape("topk_ids", topk_ids, "tokens, top_k", tokens, None)
    _require_shape("topk_weights", topk_weights, "tokens, top_k", *topk_ids.shape)
    _require_indices("topk_ids", topk_ids)


def check_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, key_ranges: torch.Tensor | None
) -> None:
    _require_shape("q", q, "batch, heads, q_len, head_dim", None, None, None, None)
    batch, heads, _, head_dim = q.shape
    _require_shape("k", k, "batch, kv_heads, kv_len, head_dim", batch, None, None, head_dim)
    _require_shape("v", v, "batch, kv_heads, kv_len, any", *k.shape[:3], None)
    if k.shape[1] == 0 or heads % k.shape[1] != 0:
        raise InputError(f"heads ({heads}) must be a multiple of kv_heads ({k.shape[1]})")
    if key_ranges is not None:
        _require_shape("key_ranges", key_ranges, "2, batch", 2, batch)
        _require_indices("key_ranges", key_ranges)
