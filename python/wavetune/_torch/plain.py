"""The ops in PyTorch's own terms, for any device and dtype, with gradients."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import functional

from wavetune._torch import scales

_MOST_FP8 = 448.0


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    if weight.dtype is scales.FP8:
        # It raises the error that names the scales which are missing.
        scales.of_weights("weight_scale", None, weight)
    return functional.linear(x, weight, bias)


def _spread(scale: torch.Tensor, per: int, k: int) -> torch.Tensor:
    """Scales [..., rows, blocks or 1], so that they broadcast along rows of k elements."""
    if per == scales.BLOCK:
        return scale.repeat_interleave(scales.BLOCK_SIDE, -1)[..., :k]
    return scale


def _to_fp8(x: torch.Tensor, scale: torch.Tensor, per: int) -> torch.Tensor:
    return (
        (x.float() / _spread(scale, per, x.shape[-1])).clamp(-_MOST_FP8, _MOST_FP8).to(scales.FP8)
    )


def _dynamic_scale(x: torch.Tensor, per: int, powers_of_two: bool) -> torch.Tensor:
    if per == scales.BLOCK:
        padded = functional.pad(x, (0, -x.shape[-1] % scales.BLOCK_SIDE))
        most = padded.unflatten(-1, (-1, scales.BLOCK_SIDE)).abs().amax(-1)
        scale = most.float().clamp(min=1e-10) / _MOST_FP8
    else:
        scale = (x.abs().amax(-1, keepdim=True).float() / _MOST_FP8).clamp(min=1 / _MOST_FP8 / 512)
    return scale.double().log2().ceil().exp2().float() if powers_of_two else scale


def quantize(x: torch.Tensor, per: int, powers_of_two: bool) -> tuple[torch.Tensor, torch.Tensor]:
    q, scale = scales.empty_quantized(x, per)
    scale.copy_(_dynamic_scale(x, per, powers_of_two))
    return q.copy_(_to_fp8(x, scale, per)), scale


def _as_read(
    x: torch.Tensor, scale: torch.Tensor | None, weights_per: int, powers_of_two: bool
) -> torch.Tensor:
    """The numbers that an FP8 product takes its activations for, in fp32."""
    per = scales.of_activations("x_scale", scale, x, weights_per)
    if scale is None:
        scale = _dynamic_scale(x, per, powers_of_two)
    elif per == scales.TENSOR:
        scale = scale.reshape(())
    q = x if x.dtype is scales.FP8 else _to_fp8(x, scale, per)
    return q.float() * _spread(scale, per, x.shape[-1])


def _dequantized(weight: torch.Tensor, scale: torch.Tensor, per: int) -> torch.Tensor:
    n, k = weight.shape
    if per == scales.BLOCK:
        return weight.float() * _spread(scale.repeat_interleave(scales.BLOCK_SIDE, 0)[:n], per, k)
    return weight.float() * scale.reshape(-1, 1)


def fp8_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    weight_scale: torch.Tensor,
    x_scale: torch.Tensor | None,
    powers_of_two: bool,
    dtype: torch.dtype,
) -> torch.Tensor:
    per = scales.of_weights("weight_scale", weight_scale, weight)
    product = _as_read(x, x_scale, per, powers_of_two) @ _dequantized(weight, weight_scale, per).T
    return (product if bias is None else product + bias).to(dtype)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate) * up


def swiglu_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    return swiglu(*linear(x, weight, bias).chunk(2, dim=-1))


def _grouped_mm(
    a: torch.Tensor, matrices: Iterable[torch.Tensor], n: int, ends: torch.Tensor
) -> torch.Tensor:
    *groups, rest = a.tensor_split(ends.long().cpu())
    products = [rows @ weights.T for rows, weights in zip(groups, matrices, strict=True)]
    return torch.cat([*products, rest.new_zeros(rest.shape[0], n)])


def grouped_mm(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    return _grouped_mm(a, b, b.shape[1], ends)


def _gated(
    both: torch.Tensor,
    activation: str = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    up_shift: float = 0.0,
    interleaved: bool = False,
) -> torch.Tensor:
    gate, up = (both[:, ::2], both[:, 1::2]) if interleaved else both.chunk(2, dim=1)
    if (activation, alpha, limit, up_shift) == ("silu", 1, None, 0):
        return swiglu(gate, up)
    gate, up = (half.to(torch.promote_types(both.dtype, torch.float32)) for half in (gate, up))
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation != "silu":
        gate = functional.gelu(gate, approximate="none" if activation == "gelu" else "tanh")
    else:
        gate = gate * (alpha * gate).sigmoid()
    return (gate * (up + up_shift)).to(both.dtype)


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
    gate_dtype: torch.dtype | None = None,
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
    results = layer(_gated(both.to(gate_dtype or both.dtype), *gate), w_down, b_down)
    results = results[order.argsort()]
    # The rows of absent experts may hold anything.
    results = torch.where(present[..., None], results.unflatten(0, topk_ids.shape), 0)
    wide = torch.promote_types(x.dtype, torch.float32)
    return (results * topk_weights[..., None].to(wide)).sum(1).to(x.dtype)


def fp8_moe(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    b_gate_up: torch.Tensor | None,
    b_down: torch.Tensor | None,
    gate_up_scale: torch.Tensor,
    down_scale: torch.Tensor,
    x_scale: torch.Tensor | None,
    gated_scale: torch.Tensor | None,
    powers_of_two: bool,
    dtype: torch.dtype,
    *gate: Any,
) -> torch.Tensor:
    def multiply(rows: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        scale = down_scale if weights is w_down else gate_up_scale
        per = scales.of_weights("scale", scale, weights)
        if weights is w_down:
            rows = _as_read(rows.to(dtype), gated_scale, per, powers_of_two)
        # One expert at a time, as all in fp32 would take four times the layer's memory.
        matrices = (_dequantized(*expert, per) for expert in zip(weights, scale, strict=True))
        return _grouped_mm(rows, matrices, weights.shape[1], ends)

    x = _as_read(x, x_scale, scales.of_weights("scale", gate_up_scale, w_gate_up), powers_of_two)
    tensors = x, w_gate_up, w_down, topk_ids, topk_weights, b_gate_up, b_down
    return moe(*tensors, *gate, multiply=multiply, gate_dtype=dtype).to(dtype)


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
