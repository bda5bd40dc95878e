"""vLLM's FP8 linear layers. Each has a kernel object, which is what gets replaced.

By then vLLM has laid the weights out for its own kernel, and for DeepGEMM it may have quantised
them anew. The known kernels all leave plain rows and fp32 scales, which are read as they lie.
"""

from typing import Any

import torch
from vllm.model_executor.kernels.linear.scaled_mm.cutlass import CutlassFP8ScaledMMLinearKernel

from wavetune._integrations import layers

# Those whose call does nothing but call the kernel.
_OWNERS = (
    "Fp8LinearMethod", "Fp8PerTensorOnlineLinearMethod", "Fp8PerBlockOnlineLinearMethod",
    "Fp8PtpcOnlineLinearMethod", "CompressedTensorsW8A8Fp8",
)  # fmt: skip
_BLOCK_KERNELS = (
    "FlashInferFp8DeepGEMMDynamicBlockScaledKernel", "DeepGemmFp8BlockScaledMMKernel",
    "CutlassFp8BlockScaledMMKernel", "TritonFp8BlockScaledMMKernel",
)  # fmt: skip


def _block_scale(layer: Any) -> torch.Tensor:
    scale = getattr(layer, "weight_scale_inv", None)
    return layer.weight_scale if scale is None else scale


class BlockKernel:
    """Quantises the activations itself, as vLLM's default kernel for blocks does."""

    def __init__(self, stock: Any) -> None:
        self.config, self.input_quant_key = stock.config, getattr(stock, "input_quant_key", None)
        self.process_weights_after_loading = stock.process_weights_after_loading
        self.powers_of_two = bool(getattr(stock, "fallback", stock).quant_fp8.use_ue8m0)

    def apply_weights(self, layer: Any, x: Any, bias: torch.Tensor | None = None) -> torch.Tensor:
        weights = layer.weight, bias, _block_scale(layer)
        if isinstance(x, torch.Tensor):
            return layers.fp8_linear(x, *weights, None, self.powers_of_two, x.dtype)
        # The norm or the activation before has quantised it.
        rows = x.data.flatten(0, -2), x.scale.flatten(0, -2)
        out = layers.fp8_linear(rows[0], *weights, rows[1], False, self.config.out_dtype)
        return out.view(*x.orig_shape[:-1], out.shape[1])


class ChannelKernel(CutlassFP8ScaledMMLinearKernel):
    """Leaves the quantising to vLLM, whose compiler fuses it into the kernel before."""

    def apply_scaled_mm(
        self, *, bias: torch.Tensor | None, output_shape: list[int], **given: Any
    ) -> torch.Tensor:
        weights = given["B"].t(), bias, given["Bs"]
        out = layers.fp8_linear(given["A"], *weights, given["As"], False, given["out_dtype"])
        return out.view(*output_shape)


def owner_of(layer: Any) -> Any:
    """What computes the layer: its method, or the scheme that the method only passes calls to."""
    passes_on = layers.is_one_of(layer.quant_method, "vllm", ("CompressedTensorsLinearMethod",))
    return layer.scheme if passes_on else layer.quant_method


def is_fp8(layer: Any) -> bool:
    return layers.is_one_of(owner_of(layer), "vllm", _OWNERS)


def weight_of(layer: Any) -> torch.Tensor:
    """As [n, k]."""
    is_transposed = type(owner_of(layer).fp8_linear) is CutlassFP8ScaledMMLinearKernel
    return layer.weight.t() if is_transposed else layer.weight


def why_not(layer: Any) -> str | None:
    kernel = owner_of(layer).fp8_linear
    has_blocks = layers.is_one_of(kernel, "vllm", _BLOCK_KERNELS)
    if not has_blocks and type(kernel) is not CutlassFP8ScaledMMLinearKernel:
        return f"its weight is laid out for {type(kernel).__name__}"
    config, weight = kernel.config, weight_of(layer)
    if tuple(weight.shape) != tuple(config.weight_shape):
        return "vLLM has padded or reshaped its weight"
    if config.input_dtype != config.out_dtype:
        return f"it turns {config.input_dtype} into {config.out_dtype}"
    if has_blocks and (reason := layers.why_not_blocks(config.weight_quant_key.scale.group_shape)):
        return reason
    scale = _block_scale(layer) if has_blocks else layer.weight_scale
    return layers.why_not_fp8_linear(weight, getattr(layer, "bias", None), scale, config.out_dtype)


def switch(layer: Any) -> None:
    owner = owner_of(layer)
    if type(owner.fp8_linear) is CutlassFP8ScaledMMLinearKernel:
        layers.switch_method(owner, ChannelKernel, "fp8_linear")
        return
    owner.fp8_linear = BlockKernel(owner.fp8_linear)
    # vLLM would compile DeepGEMM's kernels for each size of batch, which takes minutes.
    if hasattr(layer, "deep_gemm_warmup_provider"):
        layer.deep_gemm_warmup_provider = None
