"""vLLM's linear layers and its output layer. They have no registry, so each gets our method."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.router.gate_linear import GateLinear
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)
from vllm.model_executor.parameter import ModelWeightParameter

from wavetune._integrations import layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import LinearSizes, SwigluSizes
from wavetune._integrations.vllm import fp8_linear, mlp
from wavetune._integrations.vllm.config import why_not_weighted_layers


class LinearMethod(layers.Linear, UnquantizedLinearMethod):
    pass


class EmbeddingMethod(layers.Linear, UnquantizedEmbeddingMethod):
    pass


_METHODS = {UnquantizedLinearMethod: LinearMethod, UnquantizedEmbeddingMethod: EmbeddingMethod}


def _why_not_any(config: Any) -> str | None:
    if getattr(config.compilation_config.pass_config, "fuse_gemm_comms", False):
        return "vLLM fuses it with its communication (fuse_gemm_comms)"
    if (backend := config.kernel_config.linear_backend) != "auto":
        return f"--linear-backend asks for {backend}"
    return why_not_weighted_layers(config)


def _has_own_kernels(layer: Any) -> bool:
    """Whether its `forward` may go round the method."""
    if type(layer) is GateLinear:
        kernels = {name for name, on in vars(layer).items() if name.startswith("allow_") and on}
        # That one only says what the GPU is capable of.
        return bool(kernels - {"allow_specialized_router_gemm"})
    return bool(type(layer).forward.__module__ != LinearBase.__module__)


def _why_not(layer: Any, model_config: Any) -> str | None:
    is_fp8 = fp8_linear.is_fp8(layer)
    if not is_fp8 and type(layer.quant_method) not in _METHODS:
        return f"it runs {type(fp8_linear.owner_of(layer)).__name__}"
    if type(layer.weight) not in (torch.nn.Parameter, ModelWeightParameter):
        return f"its weight is a {type(layer.weight).__name__}"
    if isinstance(layer, LinearBase):
        if _has_own_kernels(layer):
            return f"{type(layer).__name__} chooses its own kernels"
    elif model_config.head_dtype != model_config.dtype:
        return f"vLLM computes it in {model_config.head_dtype}"
    if is_fp8:
        return fp8_linear.why_not(layer)
    return layers.why_not_linear(layer.weight, getattr(layer, "bias", None))


def find(model: torch.nn.Module, config: Any) -> Iterator[Taken | Left]:
    modules = dict(model.named_modules())
    # Some models multiply by their embedding itself, and so have no output layer.
    head: Any = ParallelLMHead
    is_tied = getattr(config.model_config.hf_text_config, "tie_word_embeddings", False)
    if is_tied and not any(isinstance(module, head) for module in modules.values()):
        head = VocabParallelEmbedding
    for name, layer in modules.items():
        if not isinstance(layer, LinearBase | head):
            continue
        if reason := _why_not_any(config) or _why_not(layer, config.model_config):
            yield Left(name, reason)
            continue
        is_output = isinstance(layer, head)
        if fp8_linear.is_fp8(layer):
            n, k = fp8_linear.weight_of(layer).shape
            yield Taken(name, partial(fp8_linear.switch, layer), LinearSizes(n, k, is_output, True))
            continue
        n, k = layer.weight.shape
        parent = modules[name.rpartition(".")[0]]
        if mlp.can_fuse(parent, layer):
            yield Taken(name, partial(mlp.fuse, parent), SwigluSizes(n, k, mlp.UNFUSED_ROWS))
            continue
        switch = partial(layers.switch_method, layer, _METHODS[type(layer.quant_method)])
        yield Taken(name, switch, LinearSizes(n, k, is_output))
