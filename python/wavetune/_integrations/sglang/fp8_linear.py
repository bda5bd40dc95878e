"""SGLang's FP8 linear layers.

Models tell by the method's class and block function whether they may quantise its input. So both
stay as they are, and only `apply` is replaced.
"""

from functools import partial
from typing import Any

import torch
from sglang.srt.layers.quantization import fp8_utils

from wavetune._integrations import layers
from wavetune._integrations.sglang.config import owner_of
from wavetune._torch import scales

_OWNERS = "Fp8LinearMethod", "CompressedTensorsW8A8Fp8"
_BLOCK_FUNCTIONS = (
    fp8_utils.deepgemm_w8a8_block_fp8_linear_with_fallback,
    fp8_utils.flashinfer_deepgemm_w8a8_block_fp8_linear_with_fallback,
    fp8_utils.triton_w8a8_block_fp8_linear,
)


def is_fp8(layer: Any) -> bool:
    return layers.is_one_of(owner_of(layer), "sglang", _OWNERS)


def _operands(layer: Any, has_blocks: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight as [n, k], and its scales."""
    if not has_blocks:
        return layer.weight.t(), layer.weight_scale.reshape(-1)
    scale = getattr(layer, "weight_scale_inv", None)
    return layer.weight, layer.weight_scale if scale is None else scale


def weight_of(layer: Any) -> torch.Tensor:
    return _operands(layer, owner_of(layer).weight_block_size is not None)[0]


def why_not(layer: Any) -> str | None:
    owner = owner_of(layer)
    if getattr(owner, "use_marlin", False):
        return "its weight is laid out for Marlin"
    has_blocks = owner.weight_block_size is not None
    if has_blocks:
        if reason := layers.why_not_blocks(owner.weight_block_size):
            return reason
        if not (backend := fp8_utils.get_fp8_gemm_runner_backend()).is_auto():
            return f"--fp8-gemm-backend asks for {backend.value}"
        function = owner.w8a8_block_fp8_linear
        if getattr(function, "func", function) not in _BLOCK_FUNCTIONS:
            return "the model has chosen its kernel"
    weight, scale = _operands(layer, has_blocks)
    bias = getattr(layer, "bias", None)
    return layers.why_not_fp8_linear(weight, bias, scale, layer.params_dtype)


def _apply(
    stock: Any,
    has_blocks: bool,
    powers_of_two: bool,
    layer: Any,
    x: Any,
    bias: torch.Tensor | None = None,
) -> torch.Tensor:
    weight, scale = _operands(layer, has_blocks)
    if isinstance(x, torch.Tensor):
        dtype = torch.bfloat16 if x.dtype is scales.FP8 else x.dtype
        static = None if has_blocks else layer.input_scale
        return layers.fp8_linear(x, weight, bias, scale, static, powers_of_two, dtype)
    # The norm or the activation before has quantised it, and may name the result's dtype.
    q, x_scale, *named = x
    rows = q.flatten(0, -2)
    if not has_blocks:
        x_scale = x_scale.reshape(-1, 1)
    elif x_scale.shape != (rows.shape[0], scales.blocks(rows.shape[1])):
        return stock(layer, x, bias)
    dtype = (named[0] if named and not has_blocks else None) or torch.bfloat16
    out = layers.fp8_linear(rows, weight, bias, scale, x_scale, False, dtype)
    return out.view(*q.shape[:-1], out.shape[1])


def switch(layer: Any) -> None:
    owner, stock = owner_of(layer), layer.quant_method
    has_blocks = owner.weight_block_size is not None
    options = getattr(owner.w8a8_block_fp8_linear, "keywords", {}) if has_blocks else {}
    powers_of_two = bool(options.get("act_scale_ue8m0"))
    layers.switch_method(layer, type(stock))
    layer.quant_method.apply = partial(_apply, stock.apply, has_blocks, powers_of_two)
