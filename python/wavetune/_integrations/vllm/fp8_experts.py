"""What differs for vLLM's FP8 experts: their scales, and which kernels keep the weights' layout."""

from collections.abc import Callable
from typing import Any

from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe.oracle import fp8 as oracle
from vllm.model_executor.layers.quantization.utils import quant_utils as keys
from vllm.utils import deep_gemm

from wavetune._integrations import layers

_METHODS = (
    "Fp8MoEMethod", "Fp8PerTensorOnlineMoEMethod", "Fp8PerBlockOnlineMoEMethod",
    "Fp8PtpcOnlineMoEMethod", "CompressedTensorsW8A8Fp8MoEMethod",
)  # fmt: skip
# On Hopper these leave the weights and the scales in the checkpoint's layout.
_BACKENDS = ("TRITON", "DEEPGEMM", "VLLM_CUTLASS")
_FORMATS = (
    (keys.kFp8Static128BlockSym, keys.kFp8Dynamic128Sym),
    (keys.kFp8StaticChannelSym, keys.kFp8DynamicTokenSym),
    (keys.kFp8StaticTensorSym, keys.kFp8StaticTensorSym),
)
_stock_priorities = oracle._get_priority_backends


def is_fp8(method: Any) -> bool:
    return layers.is_one_of(method, "vllm", _METHODS)


def prefer_triton(why_not_config: Callable[[Any, Any], str | None]) -> None:
    """For the layers that will be taken over, as FlashInfer's backends rearrange the weights."""

    def priorities(moe: Any, weight_key: Any, activation_key: Any) -> list[Any]:
        backends: list[Any] = _stock_priorities(moe, weight_key, activation_key)
        config = get_current_vllm_config()
        known = config.model_config.quantization in ("fp8", "compressed-tensors")
        if known and (weight_key, activation_key) in _FORMATS and not why_not_config(moe, config):
            backends.sort(key=lambda backend: backend is not oracle.Fp8MoeBackend.TRITON)
        return backends

    oracle._get_priority_backends = priorities


def operands(method: Any) -> dict[str, Any]:
    """The biases and scales that vLLM's own kernel would get, as the options of `moe`."""
    quant = method.moe_quant_config
    return {
        "b_gate_up": quant.w1_bias, "b_down": quant.w2_bias,
        "gate_up_scale": quant.w1_scale, "down_scale": quant.w2_scale,
        "x_scale": quant.a1_scale, "gated_scale": quant.a2_scale,
        "powers_of_two": quant.block_shape is not None and deep_gemm.is_deep_gemm_e8m0_used(),
    }  # fmt: skip


def why_not(layer: Any) -> str | None:
    method = layer.quant_method
    if method.fp8_backend.name not in _BACKENDS:
        return f"its weights are laid out for {method.fp8_backend.value}"
    quant = method.moe_quant_config
    if quant.block_shape is not None and (reason := layers.why_not_blocks(quant.block_shape)):
        return reason
    if quant.block_shape is None and not quant.per_act_token_quant and quant.a1_scale is None:
        return "its activations have one dynamic scale for all tokens"
    gate = layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
    passed_on = gate == (quant.gemm1_clamp_limit, quant.gemm1_alpha, quant.gemm1_beta)
    has_options = any(option is not None for option in gate) or method.moe.has_bias
    if has_options and not (passed_on and method.fp8_backend.name == "TRITON"):
        return "vLLM's FP8 kernel may not heed its biases or its activation's options"
    options = operands(method)
    return layers.why_not_fp8_experts(
        layer.w13_weight, layer.w2_weight, method.moe.in_dtype, options
    )
