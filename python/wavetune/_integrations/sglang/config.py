"""The settings of SGLang under which layers keep its own kernels."""

from typing import Any

from sglang.srt.runtime_context import get_exec

from wavetune._integrations import layers

_PASS_ON = "CompressedTensorsLinearMethod", "CompressedTensorsFusedMoEMethod"


def owner_of(layer: Any) -> Any:
    """What computes the layer: its method, or the scheme that the method only passes calls to."""
    passes_on = layers.is_one_of(layer.quant_method, "sglang", _PASS_ON)
    return layer.scheme if passes_on else layer.quant_method


def why_not_any_layer() -> str | None:
    if get_exec().deterministic.enable_deterministic_inference:
        return "deterministic inference needs one order of summation for all batches"
    return None


def why_not_weighted_layers(runner: Any) -> str | None:
    """For linear layers and experts."""
    if runner.lora_manager is not None:
        return "LoRA is enabled"
    offload = get_exec().offload
    if offload.cpu_offload_gb > 0 or offload.offload_group_size > 0:
        return "weights are offloaded to the CPU"
    return why_not_any_layer()
