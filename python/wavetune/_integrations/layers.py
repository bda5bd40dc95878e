"""The ops as a serving engine's layers call them, whichever the engine.

Each `why_not_` function gives the reason that the kernels cannot take a layer. If there is none, it
has loaded all that the layer's calls can pick, so that no request waits for a compile.
"""

import functools
from typing import Any

import torch

from wavetune import torch as ops
from wavetune._core import Error
from wavetune._torch import dispatch, paged

_DTYPES = (torch.bfloat16, torch.float16)
_MOST_EXPERTS = 1024
_MOST_SEQUENCES = 8192


def why_not_gpu(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it is on {device.type}, not on a GPU"
    if torch.version.hip or torch.cuda.get_device_capability(device) != (9, 0):
        return f"the kernels need a Hopper GPU, not {torch.cuda.get_device_name(device)}"
    return None


def load_kernels(op: str, device: torch.device, dtype: torch.dtype, **traits: int) -> None:
    """Compiles and loads all that the built-in op can pick."""
    index = torch.cuda.current_device() if device.index is None else device.index
    dispatch.backend_of(index).warm_up(dtype, op, **traits)


@functools.cache
def _why_not_ready(op: str, device: torch.device, dtype: torch.dtype, **traits: int) -> str | None:
    if dtype not in _DTYPES:
        return f"the kernels take bfloat16 or float16, not {dtype}"
    if reason := why_not_gpu(device):
        return reason
    try:
        load_kernels(op, device, dtype, **traits)
    except Error as error:
        return f"the kernels could not be loaded: {error}"
    return None


def _why_not_sides(*sides: int) -> str | None:
    if all(side > 0 and side % 8 == 0 for side in sides):
        return None
    return f"its sides, {' and '.join(map(str, sides))}, are not both multiples of 8"


def why_not_weights(*weights: torch.Tensor) -> str | None:
    """For tensors whose class is known to add nothing to what a call computes."""
    if all(weight.is_contiguous() and weight.data_ptr() % 16 == 0 for weight in weights):
        return None
    return "its weights are not dense and 16-byte aligned"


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


def why_not_swiglu(weight: torch.Tensor) -> str | None:
    """For the weight of a gate and up layer that the GEMM could take."""
    return why_not_experts(1, weight.shape[1], len(weight) // 2, weight.device, weight.dtype)


def why_not_experts(
    experts: int, hidden: int, width: int, device: torch.device, dtype: torch.dtype
) -> str | None:
    """By sizes, as an engine may choose its kernel before it makes the weights."""
    if not 0 < experts <= _MOST_EXPERTS:
        return f"the kernel takes 1 to {_MOST_EXPERTS} experts on a GPU, not {experts}"
    return _why_not_sides(hidden, width) or _why_not_ready("grouped_gemm", device, dtype)


def why_not_attention(
    head_dim: int, page_size: int, sequences: int, device: torch.device, dtype: torch.dtype
) -> str | None:
    """`sequences` is the most that a step may have."""
    if sequences > _MOST_SEQUENCES:
        return f"the kernel takes up to {_MOST_SEQUENCES} sequences in a step, not {sequences}"
    return paged.obstacle(dtype, head_dim, page_size) or _why_not_ready(
        "paged_attention", device, dtype, head_dim=head_dim
    )


class Linear:
    """Mixed into the class of an engine's `quant_method`, whose `apply` is the same in both."""

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        # The weight's class adds nothing to a call, but `ops.linear` cannot know that.
        if torch.compiler.is_compiling():
            return torch.ops.wavetune.linear(x, layer.weight, bias)
        return ops.linear(x, layer.weight.data, None if bias is None else bias.data)


def swiglu_linear(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """A gate and up layer and the SwiGLU after it, in one kernel."""
    weight, bias = layer.weight, layer.bias
    if torch.compiler.is_compiling():
        return torch.ops.wavetune.swiglu_linear(x, weight, bias)
    return dispatch.call("swiglu_linear", x, weight.data, None if bias is None else bias.data)


def switch_method(layer: Any, subclass: type) -> None:
    """Gives the layer a copy of its `quant_method`, which other layers may share."""
    method: Any = object.__new__(subclass)
    vars(method).update(vars(layer.quant_method))
    layer.quant_method = method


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
) -> torch.Tensor:
    """As FlashAttention's arguments say it: `keys_before` is -1 for no window, and no cap is 0.

    The layers of a forward pass share a plan, which is kept on `batch`, the engine's metadata.
    `layer` is anything that tells this layer from the others.
    """
    window = None if keys_before < 0 else keys_before + 1
    plans = vars(batch).setdefault("wavetune_plans", {})
    key = q.shape, k_cache.shape[2], window
    planner, plan = plans.get(key, (layer, None))
    # Engines use one `batch` for several passes, as to warm up and then to capture. So the first
    # layer plans each time, and a captured graph plans again by the lengths of each replay.
    if planner == layer:
        tokens, heads, head_dim = q.shape
        plan = ops.paged_attention_plan(
            query_starts, kv_lens, tokens=tokens, heads=heads, kv_heads=k_cache.shape[2],
            head_dim=head_dim, max_q_len=max_q_len, max_kv_len=max_kv_len, window=window,
        )  # fmt: skip
        plans[key] = layer, plan
    return ops.paged_attention(
        q, k_cache, v_cache, block_table, query_starts, kv_lens, max_q_len=max_q_len,
        max_kv_len=max_kv_len, scale=scale, window=window, soft_cap=soft_cap or None, sinks=sinks,
        out=out, plan=plan,
    )  # fmt: skip
