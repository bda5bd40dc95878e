"""The ops in PyTorch's own terms, for any device and dtype, with gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

linear = functional.linear


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate) * up


def swiglu_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return swiglu(*linear(x, weight, bias).chunk(2, dim=-1))


def grouped_mm(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    *groups, rest = a.tensor_split(ends.long().cpu())
    products = [rows @ weights.T for rows, weights in zip(groups, b, strict=True)]
    return torch.cat([*products, rest.new_zeros(rest.shape[0], b.shape[1])])


def _gated(
    both: torch.Tensor,
    activation: str = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    up_shift: float = 0.0,
    interleaved: bool = False,
) -> torch.Tensor:
    gate, up = (both[:, ::2], both[:, 1::2]) if interleaved else both.chunk(2, dim=1)
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation != "silu":
        gate = functional.gelu(gate, approximate="none" if activation == "gelu" else "tanh")
    else:
        gate = functional.silu(gate) if alpha == 1 else gate * (alpha * gate).sigmoid()
    return gate * (up + up_shift if up_shift else up)


def moe(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    b_gate_up: torch.Tensor | None = None,
    b_down: torch.Tensor | None = None,
    *gate: Any,
    multiply: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor] = grouped_mm,
) -> torch.Tensor:
    experts = len(w_down)
    present = (topk_ids >= 0) & (topk_ids < experts)
    ids, order = torch.where(present, topk_ids, experts).flatten().sort()
    each = torch.arange(experts, dtype=ids.dtype, device=ids.device)
    ends = torch.searchsorted(ids, each, right=True, out_int32=True)

    def layer(rows: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        product = multiply(rows, weights, ends)
        return product if bias is None else product + bias[ids.clamp(max=experts - 1)]

    both = layer(x[order // topk_ids.shape[1]], w_gate_up, b_gate_up)
    results = layer(_gated(both, *gate), w_down, b_down)[order.argsort()]
    # The rows of absent experts may hold anything.
    results = torch.where(present[..., None], results.unflatten(0, topk_ids.shape), 0)
    wide = torch.promote_types(x.dtype, torch.float32)
    return (results * topk_weights[..., None].to(wide)).sum(1).to(x.dtype)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    scale: float | None,
    key_ranges: torch.Tensor | None,
    query_ranges: torch.Tensor | None = None,
) -> torch.Tensor:
    q_len, kv_len = q.shape[2], k.shape[2]
    # A trace would keep a choice that goes by the lengths, whatever lengths come later.
    tracing = torch.jit.is_tracing()
    causal = causal and (tracing or q_len > 1)
    whole = key_ranges is None and query_ranges is None
    if whole and (not causal or (not tracing and q_len == kv_len)):
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, scale=scale, enable_gqa=True
        )
    keys = torch.arange(kv_len, device=q.device)[:, None]
    begin, end = (0, kv_len) if key_ranges is None else key_ranges[:, :, None, None, None]
    inside = (keys >= begin) & (keys < end)
    queries = torch.arange(q_len, device=q.device)[:, None]
    first, last = (0, q_len) if query_ranges is None else query_ranges[:, :, None, None, None]
    seen = inside.mT & (queries >= first) & (queries < last)
    if causal:
        seen = seen & (end - (last - 1 - queries) > keys.T)
    # Keys outside the ranges may hold NaN, and so may the result of a query that sees nothing.
    k, v = torch.where(inside, k, 0), torch.where(inside, v, 0)
    out = functional.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)
    return torch.where(seen.any(-1, keepdim=True), out, 0)
