"""The ops as a serving engine's layers call them, whichever the engine.

Each `why_not_` function gives the reason that the kernels cannot take a layer. If there is none, it
has loaded all that the layer's calls can pick, so that no request waits for a compile.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from wavetune import torch as ops
from wavetune._core import DATA_TYPES, Error, InputError
from wavetune._torch import checks, dispatch, paged, scales

_DTYPES = (torch.bfloat16, torch.float16)
_MOST_EXPERTS = 1024
_MOST_SEQUENCES = 8192


def why_not_gpu(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it is on {device.type}, not on a GPU"
    if torch.version.hip or torch.cuda.get_device_capability(device) != (9, 0):
        return f"the kernels need a Hopper GPU, not {torch.cuda.get_device_name(device)}"
    return None


def _index(device: torch.device) -> int:
    return int(torch.cuda.current_device() if device.index is None else device.index)


def load_kernels(op: str, device: torch.device, dtype: torch.dtype, **traits: int) -> None:
    """Compiles and loads all that the built-in op can pick."""
    dispatch.backend_of(_index(device)).warm_up(dtype, op, **traits)


def has_fp8_table(op: str, device: torch.device, **traits: int) -> bool:
    kernels = dispatch.backend_of(_index(device), tuned=True).kernels
    return bool(kernels.has_table(DATA_TYPES["fp8"], op, traits))


@functools.cache
def _why_not_ready(
    op: str, device: torch.device, dtype: torch.dtype, fp8: bool = False, **traits: int
) -> str | None:
    if dtype not in _DTYPES:
        return f"the kernels take bfloat16 or float16, not {dtype}"
    if reason := why_not_gpu(device):
        return reason
    try:
        # No table ships for an FP8 cache at head size 96, where FlashAttention-3 is faster.
        if fp8 and not has_fp8_table(op, device, **traits):
            flags = "".join(f" --{name.replace('_', '-')} {traits[name]}" for name in traits)
            command = f"wavetune tune {op} --dtype fp8{flags}"
            return (
                f"there is no FP8 table for this version of the kernel; run `{command}` and restart"
            )
        # The quantiser comes with the 16-bit kernels.
        for each in (dtype, scales.FP8) if fp8 else (dtype,):
            load_kernels(op, device, each, **traits)
    except Error as error:
        return f"the kernels could not be loaded: {error}"
    return None


def _why_not_sides(*sides: int, step: int = 8) -> str | None:
    if all(side > 0 and side % step == 0 for side in sides):
        return None
    return f"its sides, {' and '.join(map(str, sides))}, are not both multiples of {step}"


def why_not_weights(*weights: torch.Tensor) -> str | None:
    """For tensors whose class is known to add nothing to what a call computes."""
    if all(weight.is_contiguous() and weight.data_ptr() % 16 == 0 for weight in weights):
        return None
    return "its weights are not dense and 16-byte aligned"


def why_not_blocks(block: Sequence[int]) -> str | None:
    """For the rows and columns of FP8 weights that share a scale."""
    if list(block) == [scales.BLOCK_SIDE] * 2:
        return None
    return f"its blocks are {' x '.join(map(str, block))}, not 128 x 128"


def why_not_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> str | None:
    if weight.dim() != 2:
        return "its weight is not a matrix"
    if bias is not None and bias.dtype != weight.dtype:
        return "its bias and its weight differ in dtype"
    return (
        _why_not_sides(*weight.shape)
        or why_not_weights(weight, *([] if bias is None else [bias]))
        or _why_not_ready("gemm", weight.device, weight.dtype)
    )


def why_not_fp8_linear(
    weight: torch.Tensor, bias: torch.Tensor | None, scale: torch.Tensor, dtype: torch.dtype
) -> str | None:
    """`dtype` is that of the result."""
    if weight.dim() != 2:
        return "its weight is not a matrix"
    if bias is not None and bias.dtype != dtype:
        return "its bias and its result differ in dtype"
    try:
        scales.of_weights("its scale", scale, weight)
    except InputError as refusal:
        return str(refusal)
    return (
        _why_not_sides(*weight.shape, step=16)
        or why_not_weights(weight, *([] if bias is None else [bias]))
        or _why_not_ready("gemm", weight.device, dtype, fp8=True)
    )


def why_not_fp8_experts(
    w_gate_up: torch.Tensor, w_down: torch.Tensor, dtype: torch.dtype, options: dict[str, Any]
) -> str | None:
    """`options` has the biases and the scales, as `moe` names them."""
    experts, hidden, width = w_down.shape
    biases = [options[name] for name in ("b_gate_up", "b_down") if options.get(name) is not None]
    if any(bias.dtype != dtype for bias in biases):
        return "its biases and its result differ in dtype"
    factors = (options.get(f"{name}_scale") for name in ("gate_up", "down", "x", "gated"))
    try:
        checks.check_fp8_moe(torch.empty(0, hidden, dtype=dtype), w_gate_up, w_down, *factors)
    except InputError as refusal:
        return str(refusal)
    return why_not_weights(w_gate_up, w_down, *biases) or why_not_experts(
        experts, hidden, width, w_down.device, dtype, fp8=True
    )


def why_not_swiglu(weight: torch.Tensor) -> str | None:
    """For the weight of a gate and up layer that the GEMM could take."""
    place = weight.device, weight.dtype
    reason = why_not_experts(1, weight.shape[1], len(weight) // 2, *place)
    return reason or _why_not_ready("swiglu", *place)


def why_not_experts(
    experts: int,
    hidden: int,
    width: int,
    device: torch.device,
    dtype: torch.dtype,
    fp8: bool = False,
) -> str | None:
    """By sizes, as an engine may choose its kernel before it makes the weights."""
    if not 0 < experts <= _MOST_EXPERTS:
        return f"the kernel takes 1 to {_MOST_EXPERTS} experts on a GPU, not {experts}"
    reason = _why_not_sides(hidden, width, step=16 if fp8 else 8)
    return reason or _why_not_ready("grouped_gemm", device, dtype, fp8)


def why_not_attention(
    head_dim: int,
    page_size: int,
    sequences: int,
    device: torch.device,
    dtype: torch.dtype,
    fp8_cache: bool = False,
) -> str | None:
    """`sequences` is the most that a step may have."""
    if sequences > _MOST_SEQUENCES:
        return f"the kernel takes up to {_MOST_SEQUENCES} sequences in a step, not {sequences}"
    return paged.obstacle(dtype, head_dim, page_size) or _why_not_ready(
        "paged_attention", device, dtype, fp8_cache, head_dim=head_dim
    )


def why_not_cache_scales(*factors: object) -> str | None:
    """For an FP8 cache. None stands for 1."""
    for scale in factors:
        if isinstance(scale, torch.Tensor) and scale.numel() > 1:
            return "its cache has a scale for each head"
        if scale is not None and getattr(scale, "dtype", None) is not torch.float32:
            return "its cache's scales are not float32 tensors"
    return None


class Linear:
    """Mixed into the class of an engine's `quant_method`, whose `apply` is the same in both."""

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        # The weight's class adds nothing to a call, but `ops.linear` cannot know that.
        if torch.compiler.is_compiling():
            return torch.ops.wavetune.linear(x, layer.weight, bias)
        return ops.linear(x, layer.weight.data, None if bias is None else bias.data)


def fp8_linear(*arguments: Any) -> torch.Tensor:
    """Takes all that `ops.linear` does, for a layer that `why_not_fp8_linear` has checked."""
    # As in Linear, the tensors' classes add nothing to the call.
    return torch.ops.wavetune.fp8_linear(*arguments)


def is_one_of(instance: object, package: str, names: tuple[str, ...]) -> bool:
    """Whether it is of one of these classes of the package's, and of no subclass."""
    kind = type(instance)
    return kind.__name__ in names and kind.__module__.startswith(f"{package}.")


def switch_method(layer: Any, subclass: type, attribute: str = "quant_method") -> None:
    """Gives the layer a copy of its method, which other layers may share."""
    method: Any = object.__new__(subclass)
    vars(method).update(vars(getattr(layer, attribute)))
    setattr(layer, attribute, method)


def experts(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    *,
    first_expert: int = 0,
    weigh_inputs: bool = False,
    scale: float = 1.0,
    **options: Any,
) -> torch.Tensor:
    """This GPU holds the experts from `first_expert` on, and the others add nothing.

    With `weigh_inputs` each token has one expert, whose input the router's weight scales.
    The options are those of `moe`.
    """
    if first_expert:
        topk_ids = topk_ids - first_expert
    if weigh_inputs:
        x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
    if scale != 1.0:
        topk_weights = topk_weights * scale
    return ops.moe(x, w_gate_up, w_down, topk_ids, topk_weights, **options)


def attention(
    batch: object,
    layer: object,
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_starts: torch.Tensor,
    kv_lens: torch.Tensor,
    *,
    max_q_len: int,
    max_kv_len: int,
    scale: float,
    keys_before: int,
    soft_cap: float | None,
    sinks: torch.Tensor | None,
    out: torch.Tensor | None,
    k_scale: torch.Tensor | None = None,
    v_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """As FlashAttention's arguments say it: `keys_before` is -1 for no window, and no cap is 0.

    The layers of a forward pass share a plan, which is kept on `batch`, the engine's metadata.
    `layer` is anything that tells this layer from the others.
    """
    window = None if keys_before < 0 else keys_before + 1
    plans = vars(batch).setdefault("wavetune_plans", {})
    fp8_cache = k_cache.dtype is scales.FP8
    key = q.shape, k_cache.shape[2], window, fp8_cache
    planner, plan = plans.get(key, (layer, None))
    # Engines use one `batch` for several passes, as to warm up and then to capture. So the first
    # layer plans each time, and a captured graph plans again by the lengths of each replay.
    if planner == layer:
        tokens, heads, head_dim = q.shape
        plan = ops.paged_attention_plan(
            query_starts, kv_lens, tokens=tokens, heads=heads, kv_heads=k_cache.shape[2],
            head_dim=head_dim, max_q_len=max_q_len, max_kv_len=max_kv_len, window=window,
            fp8_cache=fp8_cache,
        )  # fmt: skip
        plans[key] = layer, plan
    return ops.paged_attention(
        q, k_cache, v_cache, block_table, query_starts, kv_lens, max_q_len=max_q_len,
        max_kv_len=max_kv_len, scale=scale, window=window, soft_cap=soft_cap or None, sinks=sinks,
        out=out, plan=plan, k_scale=k_scale, v_scale=v_scale,
    )  # fmt: skip
