"""Arguments that no way of running an op could take. These read no tensor's values."""

import math

import torch

from wavetune._core import InputError
from wavetune._torch import scales

# In the order of wavetune::Gate::Activation.
ACTIVATIONS = ("silu", "gelu", "gelu_tanh")


def _require_shape(name: str, tensor: torch.Tensor, layout: str, *sizes: int | None) -> None:
    shape = tensor.shape
    if len(shape) == len(sizes):
        for axis, size in enumerate(sizes):
            if size is not None and size != shape[axis]:
                break
        else:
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
    b_gate_up: torch.Tensor | None,
    b_down: torch.Tensor | None,
) -> None:
    _require_shape("x", x, "tokens, hidden", None, None)
    tokens, hidden = x.shape
    _require_shape("w_down", w_down, "experts, hidden, width", None, hidden, None)
    experts, _, width = w_down.shape
    _require_shape("w_gate_up", w_gate_up, "experts, 2 * width, hidden", experts, 2 * width, hidden)
    _require_shape("topk_ids", topk_ids, "tokens, top_k", tokens, None)
    _require_shape("topk_weights", topk_weights, "tokens, top_k", *topk_ids.shape)
    _require_indices("topk_ids", topk_ids)
    if b_gate_up is not None:
        _require_shape("b_gate_up", b_gate_up, "experts, 2 * width", experts, 2 * width)
    if b_down is not None:
        _require_shape("b_down", b_down, "experts, hidden", experts, hidden)


def check_quantize(x: torch.Tensor, per: str) -> int:
    """Returns what the scales are for."""
    _require_shape("x", x, "tokens, k", None, None)
    if not x.is_floating_point() or x.element_size() == 1:
        raise InputError(f"x must be in a floating-point type wider than FP8, not {x.dtype}")
    if per not in ("block", "token"):
        raise InputError(f'per must be "block" or "token", not {per!r}')
    return scales.BLOCK if per == "block" else scales.ROW


def fp8_result_dtype(x: torch.Tensor, out_dtype: torch.dtype | None) -> torch.dtype:
    dtype = (out_dtype or torch.bfloat16) if x.dtype is scales.FP8 else x.dtype
    if not dtype.is_floating_point or dtype.itemsize == 1:
        raise InputError(f"x must be {scales.FP8} or wider, and the result wider, not {dtype}")
    if out_dtype not in (None, dtype):
        raise InputError(f"out_dtype is for an x in FP8; this x gives {dtype}, not {out_dtype}")
    return dtype


def check_fp8_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    weight_scale: torch.Tensor | None,
    x_scale: torch.Tensor | None,
) -> None:
    if x.dim() == 0:
        raise InputError("x must be [..., k], but is a scalar")
    _require_shape("weight", weight, "n, k", None, x.shape[-1])
    if bias is not None:
        _require_shape("bias", bias, "n", weight.shape[0])
    per = scales.of_weights("weight_scale", weight_scale, weight)
    scales.of_activations("x_scale", x_scale, x, per)


def check_fp8_moe(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    gate_up_scale: torch.Tensor | None,
    down_scale: torch.Tensor | None,
    x_scale: torch.Tensor | None,
    gated_scale: torch.Tensor | None,
) -> None:
    per = scales.of_weights("gate_up_scale", gate_up_scale, w_gate_up)
    scales.of_activations("x_scale", x_scale, x, per)
    per = scales.of_weights("down_scale", down_scale, w_down)
    scales.of_wide_activations("gated_scale", gated_scale, per)


def check_gate(activation: str, alpha: float, limit: float | None, up_shift: float) -> None:
    if activation not in ACTIVATIONS:
        raise InputError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    if not 0 < alpha < math.inf or (alpha != 1 and activation != "silu"):
        raise InputError(f"alpha must be finite and above 0, and 1 but for silu, not {alpha}")
    if limit is not None and not limit > 0:
        raise InputError(f"limit must be above 0, not {limit}")
    if not -math.inf < up_shift < math.inf:
        raise InputError(f"up_shift must be finite, not {up_shift}")


def check_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **ranges: torch.Tensor | None
) -> None:
    _require_shape("q", q, "batch, heads, q_len, head_dim", None, None, None, None)
    batch, heads, _, head_dim = q.shape
    _require_shape("k", k, "batch, kv_heads, kv_len, head_dim", batch, None, None, head_dim)
    _require_shape("v", v, "batch, kv_heads, kv_len, any", *k.shape[:3], None)
    if k.shape[1] == 0 or heads % k.shape[1] != 0:
        raise InputError(f"heads ({heads}) must be a multiple of kv_heads ({k.shape[1]})")
    for name, pair in ranges.items():
        if pair is not None:
            _require_shape(name, pair, "2, batch", 2, batch)
            _require_indices(name, pair)


def check_paged_lengths(query_starts: torch.Tensor, kv_lens: torch.Tensor, sequences: int) -> None:
    if query_starts.shape != (sequences + 1,) or kv_lens.shape != (sequences,):
        _require_shape("query_starts", query_starts, "sequences + 1", sequences + 1)
        _require_shape("kv_lens", kv_lens, "sequences", sequences)
    _require_indices("query_starts", query_starts)
    _require_indices("kv_lens", kv_lens)


def check_cache_scales(cache: torch.Tensor, **factors: torch.Tensor | None) -> None:
    if not cache.is_floating_point():
        raise InputError(
            f"the caches are {cache.dtype}; view them as their type, such as {scales.FP8}"
        )
    for name, scale in factors.items():
        if scale is None:
            continue
        if cache.element_size() != 1:
            raise InputError(f"{name} goes with caches in FP8, not {cache.dtype}")
        is_one = isinstance(scale, torch.Tensor) and scale.numel() == 1
        if not is_one or scale.dtype is not torch.float32 or scale.device != cache.device:
            raise InputError(f"{name} must be a tensor of one float32 on {cache.device}")


def check_paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_starts: torch.Tensor,
    kv_lens: torch.Tensor,
    sinks: torch.Tensor | None,
    out: torch.Tensor | None,
) -> None:
    """An engine calls this for each layer, so a sound call makes only plain comparisons."""
    queries, cache = q.shape, k_cache.shape
    if (
        (len(queries), len(cache), block_table.dim()) != (3, 4, 2)
        or cache[3] != queries[2]
        or v_cache.shape != cache
    ):
        layout = "pages, page_size, kv_heads, head_dim"
        _require_shape("q", q, "tokens, heads, head_dim", None, None, None)
        _require_shape("k_cache", k_cache, layout, None, None, None, queries[2])
        _require_shape("v_cache", v_cache, layout, *cache)
        _require_shape("block_table", block_table, "sequences, pages", None, None)
    if cache[2] == 0 or queries[1] % cache[2] != 0:
        raise InputError(f"heads ({queries[1]}) must be a multiple of kv_heads ({cache[2]})")
    _require_indices("block_table", block_table)
    check_paged_lengths(query_starts, kv_lens, block_table.shape[0])
    if sinks is not None:
        _require_shape("sinks", sinks, "heads", queries[1])
    if out is not None and (out.shape != queries or out.dtype != q.dtype):
        _require_shape("out", out, "tokens, heads, head_dim", *queries)
        raise InputError(f"out must be {q.dtype} as q is, not {out.dtype}")
    device = q.device
    for tensor in (k_cache, v_cache, block_table, query_starts, kv_lens, sinks, out):
        if tensor is not None and tensor.device != device:
            raise InputError(
                f"all tensors must be on {device} as q is, but one is on {tensor.device}"
            )
