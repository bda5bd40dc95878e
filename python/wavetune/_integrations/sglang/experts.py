"""SGLang's experts, where its Triton runner would compute them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.moe_runner.triton import fused_experts_none_to_triton
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput
from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod
from sglang.srt.runtime_context import get_exec

from wavetune._integrations import layers
from wavetune._integrations.sglang.config import owner_of, why_not_weighted_layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import ExpertSizes

_SWIGLU_OPTIONS = ("swiglu_limit", "gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit")
_FP8_OWNERS = "Fp8MoEMethod", "CompressedTensorsW8A8Fp8MoE"


def _scales(weights: Any) -> dict[str, Any]:
    """Those that SGLang's own kernel would get, as the options of `moe`."""
    if not weights.use_fp8_w8a8:
        return {}
    return {
        "gate_up_scale": weights.w13_scale, "down_scale": weights.w2_scale,
        "x_scale": weights.a13_scale, "gated_scale": weights.a2_scale,
    }  # fmt: skip


def _run(dispatched: Any, weights: Any, config: Any) -> Any:
    # The dispatcher has renumbered the experts for this GPU, with -1 for those elsewhere.
    routing = dispatched.topk_output
    scale = config.routed_scaling_factor
    result = layers.experts(
        dispatched.hidden_states, weights.w13_weight, weights.w2_weight, routing.topk_ids,
        routing.topk_weights, weigh_inputs=config.apply_router_weight_on_input,
        scale=1.0 if scale is None else scale, **_scales(weights),
    )  # fmt: skip
    return StandardCombineInput(hidden_states=result)


def _is_fp8(layer: Any) -> bool:
    return layers.is_one_of(owner_of(layer), "sglang", _FP8_OWNERS)


def _why_not_fp8(layer: Any, method: Any) -> str | None:
    if method.use_marlin:
        return "its weights are laid out for Marlin"
    weights, config = method.get_triton_quant_info(layer), method.runner.config
    for block in filter(None, (weights.block_shape, weights.w2_block_shape)):
        if reason := layers.why_not_blocks(block):
            return reason
    is_static = weights.a13_scale is not None
    if not (weights.block_shape or weights.per_channel_quant or is_static):
        return "its activations have one dynamic scale for all tokens"
    if is_static and config.apply_router_weight_on_input:
        return "its router weighs inputs that have a static scale"
    matrices = weights.w13_weight, weights.w2_weight
    return layers.why_not_fp8_experts(*matrices, config.params_dtype, _scales(weights))


def _why_not(layer: Any) -> str | None:
    method, is_fp8 = owner_of(layer), _is_fp8(layer)
    if not is_fp8 and type(method) is not UnquantizedFusedMoEMethod:
        return f"it runs {type(method).__name__}"
    if type(layer) is not FusedMoE:
        return f"it is a {type(layer).__name__}"
    if (
        getattr(getattr(method, "runner", None), "fused_func", None)
        is not fused_experts_none_to_triton
    ):
        return "its GPUs exchange tokens, or its runner is not Triton's"
    if get_exec().moe.enable_paged_experts or layer._dwdp_bound:
        return "its weights are fetched as they are needed"
    config = method.runner.config
    if config.activation != "silu" or not config.is_gated:
        return f"its activation is {'gated ' * config.is_gated}{config.activation}, not SwiGLU"
    if any(getattr(config, option) is not None for option in _SWIGLU_OPTIONS):
        return "its SwiGLU is clamped or scaled"
    if getattr(method, "with_bias", False):
        return "its experts have biases"
    if not is_fp8 and method.w13_swiglu_interleaved:
        return "its gate and up rows are interleaved"
    if config.no_combine or config.no_combine_rows:
        return "the model sums its experts' results itself"
    if config.apply_router_weight_on_input and config.top_k != 1:
        return "its router weighs the inputs of several experts"
    if is_fp8:
        return _why_not_fp8(layer, method)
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
        sizes = ExpertSizes(experts, hidden, width, layer.num_experts, layer.top_k, _is_fp8(layer))
        yield Taken(name, partial(setattr, owner_of(layer).runner, "fused_func", _run), sizes)
