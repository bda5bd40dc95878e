"""SGLang's unquantized experts, where its Triton runner would compute them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.moe_runner.triton import fused_experts_none_to_triton
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod
from sglang.srt.runtime_context import get_exec

from wavetune._integrations import layers
from wavetune._integrations.sglang.config import why_not_weighted_layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import ExpertSizes

_SWIGLU_OPTIONS = ("swiglu_limit", "gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit")


def _run(dispatched: Any, weights: Any, config: Any) -> Any:
    # The dispatcher has renumbered the experts for this GPU, with -1 for those elsewhere.
    routing = dispatched.topk_output
    scale = config.routed_scaling_factor
    result = layers.experts(
        dispatched.hidden_states, weights.w13_weight, weights.w2_weight, routing.topk_ids,
        routing.topk_weights, weigh_inputs=config.apply_router_weight_on_input,
        scale=1.0 if scale is None else scale,
    )  # fmt: skip
    return StandardCombineInput(hidden_states=result)


def _why_not(layer: Any) -> str | None:
    method = layer.quant_method
    if type(method) is not UnquantizedFusedMoEMethod:
        return f"it runs {type(method).__name__}"
    if type(layer) is not FusedMoE:
        return f"it is a {type(layer).__name__}"
    if method.runner.fused_func is not fused_experts_none_to_triton:
        return "its GPUs exchange tokens, or its runner is not Triton's"
    if get_exec().moe.enable_paged_experts or layer._dwdp_bound:
        return "its weights are fetched as they are needed"
    config = method.runner.config
    if config.activation != "silu" or not config.is_gated:
        return f"its activation is {'gated ' * config.is_gated}{config.activation}, not SwiGLU"
    if any(getattr(config, option) is not None for option in _SWIGLU_OPTIONS):
        return "its SwiGLU is clamped or scaled"
    if method.with_bias:
        return "its experts have biases"
    if method.w13_swiglu_interleaved:
        return "its gate and up rows are interleaved"
    if config.no_combine or config.no_combine_rows:
        return "the model sums its experts' results itself"
    if config.apply_router_weight_on_input and config.top_k != 1:
        return "its router weighs the inputs of several experts"
    weight = layer.w2_weight
    experts, hidden, width = weight.shape
    return layers.why_not_weights(layer.w13_weight, weight) or layers.why_not_experts(
        experts, hidden, width, weight.device, weight.dtype
    )


def find(runner: Any) -> Iterator[Taken | Left]:
    for name, layer in runner.model.named_modules():
        if not isinstance(layer, FusedMoE):
            continue
        if reason := why_not_weighted_layers(runner) or _why_not(layer):
            yield Left(name, reason)
            continue
        experts, hidden, width = layer.w2_weight.shape
        sizes = ExpertSizes(experts, hidden, width, layer.num_experts, layer.top_k)
        yield Taken(name, partial(setattr, layer.quant_method.runner, "fused_func", _run), sizes)
