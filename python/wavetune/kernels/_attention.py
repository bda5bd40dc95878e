"""Grouped-query attention with a running softmax: one block for each query tile and head."""

import math

import torch
import triton
import triton.language as tl

import wavetune
from wavetune._core import InputError
from wavetune.kernels._operands import operands, require_equal

# BLOCK_M and warps.
_HEIGHTS = ((16, 4), (32, 4), (64, 4), (128, 8))
CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n}, num_warps=warps, num_stages=stages)
    for m, warps in _HEIGHTS
    for n in (16, 32, 64, 128)
    for stages in ((2, 3, 4) if n in (16, 64) else (1, 2, 3))
]


def _inputs(
    batch: int,
    heads: int,
    kv_heads: int,
    q_len: int,
    kv_len: int,
    head_dim: int,
    causal: int,
    device: torch.device,
    dtype: torch.dtype = torch.bfloat16,
) -> None:
    q = torch.randn(batch, heads, q_len, head_dim, dtype=dtype, device=device)
    k, v = (
        torch.randn(batch, kv_heads, kv_len, head_dim, dtype=dtype, device=device) for _ in "kv"
    )
    attention(q, k, v, causal=bool(causal))


def _reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, CAUSAL: bool
) -> dict[str, torch.Tensor]:
    q_len, kv_len, group = q.shape[2], k.shape[2], q.shape[1] // k.shape[1]
    hidden = q.new_full((q_len, kv_len), -math.inf if CAUSAL else 0).triu(kv_len - q_len + 1)
    heads = []
    for head in range(q.shape[1]):
        scores = q[:, head].float() @ k[:, head // group].float().mT * scale + hidden
        heads.append(scores.softmax(-1) @ v[:, head // group].float())
    return {"out": torch.stack(heads, 1)}


@triton.jit
def _attend(
    sums: tl.tensor,
    top: tl.tensor,
    weight: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    k_stride: tl.tensor,
    v_stride: tl.tensor,
    scale: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    last_seen: tl.tensor,
    BLOCK_N: tl.constexpr,
    MASKED: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Adds keys start to stop. `top` is each query's highest score, to which the rest is scaled."""
    steps = tl.arange(0, BLOCK_N)
    features = tl.arange(0, q.shape[1])
    for first in range(start, stop, BLOCK_N):
        keys = first + steps
        k_places = k + tl.cast(first, tl.int64) * k_stride + steps[None, :] * k_stride
        v_places = v + tl.cast(first, tl.int64) * v_stride + steps[:, None] * v_stride
        if MASKED:
            k_tile = tl.load(k_places + features[:, None], keys[None, :] < stop, 0.0)
            v_tile = tl.load(v_places + features[None, :], keys[:, None] < stop, 0.0)
        else:
            k_tile = tl.load(k_places + features[:, None])
            v_tile = tl.load(v_places + features[None, :])
        scores = tl.dot(q, k_tile) * scale
        if MASKED:
            scores = tl.where(keys[None, :] <= last_seen[:, None], scores, -math.inf)
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares = tl.exp2(scores - new_top[:, None])
        shrink = tl.exp2(top - new_top)
        weight = weight * shrink + tl.sum(shares, 1)
        sums = tl.dot(shares.to(v_tile.dtype), v_tile, sums * shrink[:, None])
        top = new_top
    return sums, top, weight


@wavetune.autotune(CONFIGS, family="attention", inputs=_inputs, reference=_reference)
@triton.jit(do_not_specialize=["batch", "heads", "kv_heads", "q_len", "kv_len"])
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    batch: tl.tensor,
    heads: tl.tensor,
    kv_heads: tl.tensor,
    q_len: tl.tensor,
    kv_len: tl.tensor,
    q_strides: tl.tuple,
    k_strides: tl.tuple,
    v_strides: tl.tuple,
    scale: tl.tensor,
    HEAD_DIM: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    # A head's last queries see the most keys, so they start first.
    tiles = tl.cdiv(q_len, BLOCK_M)
    first_query = (tiles - 1 - tl.program_id(0) % tiles) * BLOCK_M
    pair = (tl.program_id(0) // tiles).to(tl.int64)
    sequence = pair // heads
    head = pair % heads
    kv_head = head // (heads // kv_heads)
    q += sequence * q_strides[0] + head * q_strides[1]
    k += sequence * k_strides[0] + kv_head * k_strides[1]
    v += sequence * v_strides[0] + kv_head * v_strides[1]

    queries = first_query + tl.arange(0, BLOCK_M)
    features = tl.arange(0, HEAD_DIM)[None, :]
    valid = (queries < q_len)[:, None]
    q_tile = tl.load(q + queries.to(tl.int64)[:, None] * q_strides[2] + features, valid, 0.0)
    ahead = kv_len - q_len if CAUSAL else kv_len
    last_seen = tl.minimum(queries + ahead, kv_len - 1)
    seen_by_all = tl.minimum(first_query + ahead + 1, kv_len) // BLOCK_N * BLOCK_N
    stop = tl.minimum(first_query + ahead + BLOCK_M, kv_len)

    sums = tl.zeros((BLOCK_M, HEAD_DIM), tl.float32)
    top = tl.full((BLOCK_M,), -math.inf, tl.float32)
    weight = tl.zeros((BLOCK_M,), tl.float32)
    scale *= 1.4426950408889634  # For exp2.
    sums, top, weight = _attend(
        sums, top, weight, q_tile, k, v, k_strides[2], v_strides[2], scale,
        0, seen_by_all, last_seen, BLOCK_N, False,
    )  # fmt: skip
    sums, top, weight = _attend(
        sums, top, weight, q_tile, k, v, k_strides[2], v_strides[2], scale,
        seen_by_all, stop, last_seen, BLOCK_N, True,
    )  # fmt: skip
    places = out + (pair * q_len + queries)[:, None] * HEAD_DIM + features
    tl.store(places, (sums / weight[:, None]).to(out.dtype.element_ty), valid)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = True,
    scale: float | None = None,
) -> torch.Tensor:
    """q[batch, heads, q_len, head_dim] over k and v[batch, kv_heads, kv_len, head_dim].

    The queries are the last q_len of the kv_len tokens. The scale defaults to 1 / sqrt(head_dim).
    """
    q, k, v = operands(q=(q, 4), k=(k, 4), v=(v, 4))
    (batch, heads, q_len, head_dim), (kv_heads, kv_len) = q.shape, k.shape[1:3]
    if k.shape != v.shape:
        raise InputError(f"k has the shape {tuple(k.shape)}, but v {tuple(v.shape)}")
    require_equal("the batch", q=batch, k=k.shape[0])
    require_equal("head_dim", q=head_dim, k=k.shape[3])
    if head_dim not in (16, 32, 64, 128, 256):
        raise InputError(f"head_dim must be a power of two from 16 to 256, not {head_dim}")
    if kv_heads == 0 or heads % kv_heads:
        raise InputError(f"heads ({heads}) must be a multiple of kv_heads ({kv_heads})")
    if kv_len < (q_len if causal else min(q_len, 1)):
        raise InputError(f"some of the {q_len} queries would see none of the {kv_len} keys")
    out = q.new_empty(q.shape)

    def grid(meta: dict[str, int]) -> tuple[int]:
        return (batch * heads * -(-q_len // meta["BLOCK_M"]),)

    if out.numel() > 0:
        sizes = batch, heads, kv_heads, q_len, kv_len
        strides = q.stride()[:3], k.stride()[:3], v.stride()[:3]
        scale = head_dim**-0.5 if scale is None else float(scale)
        attention_kernel[grid](q, k, v, out, *sizes, *strides, scale, head_dim, bool(causal))
    return out
