"""Tuned PyTorch ops for inference: the CUDA kernels on Hopper, and the Triton ones elsewhere.

They run on the tensors' device and its current stream, and work under `torch.compile` and in CUDA
graphs. A call that the kernels do not take runs in PyTorch, with one TuningWarning for each cause.
"""

import torch

from wavetune._core import Error
from wavetune._torch import checks, dispatch, scales
from wavetune._torch.paged import PagedPlan, paged_attention, paged_attention_plan

__all__ = [
    "PagedPlan",
    "attention",
    "grouped_mm",
    "linear",
    "moe",
    "paged_attention",
    "paged_attention_plan",
    "quantize",
    "set_tuned",
    "warmup",
]


def linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    weight_scale: torch.Tensor | None = None,
    x_scale: torch.Tensor | None = None,
    powers_of_two: bool = False,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """As `torch.nn.functional.linear`. The other arguments are for a weight[n, k] in FP8 (e4m3).

    `weight_scale` has a factor for each block of 128 x 128, for each output channel, or for all.
    A 16-bit x is quantised on the way: by the one static `x_scale` if given, else for each 128
    columns of a token if the weight has blocks, else for each token. `powers_of_two` rounds those
    dynamic scales up. An x in FP8 comes with its `x_scale`, and gives `out_dtype` or bfloat16.
    """
    if weight_scale is None and x_scale is None and out_dtype is None:
        return dispatch.call("linear", x, weight, bias)
    tensors = x, weight, bias, weight_scale, x_scale
    checks.check_fp8_linear(*tensors)
    dtype = checks.fp8_result_dtype(x, out_dtype)
    return dispatch.call("fp8_linear", *tensors, bool(powers_of_two), dtype)


def quantize(
    x: torch.Tensor, per: str = "block", powers_of_two: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """x[tokens, k] in FP8, and its scales: one for each "block" of 128 columns, or each "token"."""
    q, scale = dispatch.call("quantize", x, checks.check_quantize(x, per), bool(powers_of_two))
    return q, scale


def grouped_mm(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """Each expert's rows of a[rows, k] times the transpose of its b[expert, n, k].

    `ends` holds the running total of the experts' rows. Rows past its last value may hold anything.
    """
    checks.check_grouped_mm(a, b, ends)
    return dispatch.call("grouped_mm", a, b, ends)


def moe(
    x: torch.Tensor,
    w_gate_up: torch.Tensor,
    w_down: torch.Tensor,
    topk_ids: torch.Tensor,
    topk_weights: torch.Tensor,
    b_gate_up: torch.Tensor | None = None,
    b_down: torch.Tensor | None = None,
    activation: str = "silu",
    alpha: float = 1.0,
    limit: float | None = None,
    up_shift: float = 0.0,
    interleaved: bool = False,
    *,
    gate_up_scale: torch.Tensor | None = None,
    down_scale: torch.Tensor | None = None,
    x_scale: torch.Tensor | None = None,
    gated_scale: torch.Tensor | None = None,
    powers_of_two: bool = False,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """A layer of gated experts on x[tokens, hidden]; by default, SwiGLU.

    w_gate_up is [experts, 2 * width, hidden], the gate's rows first unless they are `interleaved`
    with up's, and w_down is [experts, hidden, width]. Each may have a bias for each of its rows.
    The ids and weights are [tokens, top_k]; an id that names no expert adds nothing.

    From the gate's g and up's u, an expert makes
    activation(min(g, limit)) * (clamp(u, -limit, limit) + up_shift). The activation is "gelu",
    "gelu_tanh", or "silu", which is g * sigmoid(alpha * g).

    Weights in FP8 take scales as in `linear`, with the experts as a first axis. `gated_scale` is a
    static scale for the input of w_down.
    """
    tensors = x, w_gate_up, w_down, topk_ids, topk_weights, b_gate_up, b_down
    checks.check_moe(*tensors)
    checks.check_gate(activation, alpha, limit, up_shift)
    gate = activation, alpha, limit, up_shift, bool(interleaved)
    factors = gate_up_scale, down_scale, x_scale, gated_scale
    if w_gate_up.dtype is not scales.FP8 and all(each is None for each in (*factors, out_dtype)):
        return dispatch.call("moe", *tensors, *gate)
    checks.check_fp8_moe(x, w_gate_up, w_down, *factors)
    dtype = checks.fp8_result_dtype(x, out_dtype)
    return dispatch.call("fp8_moe", *tensors, *factors, bool(powers_of_two), dtype, *gate)


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = True,
    scale: float | None = None,
    key_ranges: torch.Tensor | None = None,
    query_ranges: torch.Tensor | None = None,
) -> torch.Tensor:
    """q[batch, heads, q_len, head_dim] over k and v[batch, kv_heads, kv_len, head_dim].

    Sequence b has the keys from key_ranges[0, b] to before key_ranges[1, b], or all, and likewise
    its queries. If `causal`, its last query sees all its keys and each before it one fewer. A query
    that sees none, or is outside its range, gives zeros.
    """
    checks.check_attention(q, k, v, key_ranges=key_ranges, query_ranges=query_ranges)
    return dispatch.call("attention", q, k, v, bool(causal), scale, key_ranges, query_ranges)


def warmup(dtype: torch.dtype = torch.bfloat16) -> None:
    """Compiles and loads all that the ops can pick on the current GPU, so that no call stalls.

    On a GPU other than Hopper this also profiles the Triton kernels that have no table yet. An FP8
    model needs a call with `torch.float8_e4m3fn`, beside that with its 16-bit dtype.
    """
    if not torch.cuda.is_available():
        raise Error("there is no GPU to warm up")
    dispatch.backend_of(torch.cuda.current_device()).warm_up(dtype)


def set_tuned(tuned: bool = True) -> None:
    """With False, the CUDA kernels pick by their default rules, the baseline for tuning."""
    dispatch.set_tuned(tuned)
