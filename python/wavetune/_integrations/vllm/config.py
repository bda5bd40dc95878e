"""The settings of vLLM under which layers keep its own kernels."""

from typing import Any

from vllm import envs


def why_not_any_layer() -> str | None:
    if envs.VLLM_BATCH_INVARIANT:
        return "VLLM_BATCH_INVARIANT needs one order of summation for all batches"
    return None


def why_not_weighted_layers(config: Any) -> str | None:
    """For linear layers and experts."""
    if config.lora_config is not None:
        return "LoRA is enabled"
    offload = config.offload_config
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        return "weights are offloaded to the CPU"
    return why_not_any_layer()
