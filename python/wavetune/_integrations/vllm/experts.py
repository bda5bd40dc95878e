"""vLLM's layers of experts. The unquantized come through its registry of out-of-tree ops."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from vllm.config import get_current_vllm_config
from vllm.model_executor.custom_op import CustomOp, op_registry_oot
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.oracle.unquantized import (
    UnquantizedMoeBackend,
    backend_to_kernel_cls,
)
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import (
    MoEPrepareAndFinalizeNoDPEPModular,
)
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)

from wavetune._integrations import layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import ExpertSizes
from wavetune._integrations.vllm import fp8_experts
from wavetune._integrations.vllm.config import why_not_weighted_layers

# vLLM's name of each option of a gate, and ours.
_GATE_OPTIONS = {"swiglu_limit": "limit", "swiglu_alpha": "alpha", "swiglu_beta": "up_shift"}
# For each activation, what it fixes, and the options that vLLM's kernel heeds.
_GATES: dict[MoEActivation, tuple[dict[str, Any], set[str]]] = {
    MoEActivation.SILU: ({}, {"limit"}),
    MoEActivation.GELU: ({"activation": "gelu"}, set()),
    MoEActivation.GELU_TANH: ({"activation": "gelu_tanh"}, set()),
    MoEActivation.SWIGLUOAI: (
        {"alpha": 1.702, "limit": 7.0, "up_shift": 1.0, "interleaved": True},
        set(),
    ),
    MoEActivation.SWIGLUOAI_UNINTERLEAVE: ({}, {"limit", "alpha", "up_shift"}),
}


class ExpertsMethod(UnquantizedFusedMoEMethod):
    """vLLM's own method, which keeps the layout of weights that will be taken over."""

    unquantized_backend: Any

    def __init__(self, moe: Any) -> None:
        super().__init__(moe)
        # FlashInfer's backends rearrange the weights as they load. Triton's keeps their layout.
        triton = UnquantizedMoeBackend.TRITON
        may_change = self.unquantized_backend.name.startswith("FLASHINFER")
        if may_change and _why_not_config(moe, get_current_vllm_config()) is None:
            self.unquantized_backend, self.experts_cls = triton, backend_to_kernel_cls(triton)[0]


def _biases(layer: Any) -> dict[str, torch.Tensor]:
    has_bias = layer.quant_method.moe.has_bias
    return {"b_gate_up": layer.w13_bias, "b_down": layer.w2_bias} if has_bias else {}


def _gate(owner: Any) -> dict[str, Any] | None:
    """The options of `moe` for a layer or its config. None if the gate is not known."""
    if owner.activation not in _GATES:
        return None
    fixed, heeded = _GATES[owner.activation]
    values = {ours: getattr(owner, theirs) for theirs, ours in _GATE_OPTIONS.items()}
    given = {name: float(value) for name, value in values.items() if value is not None}
    sound = given.keys() <= heeded and min(given.get("limit", 1), given.get("alpha", 1)) > 0
    return fixed | given if sound else None


def _switch(layer: Any) -> None:
    method, fixed = (
        layer.quant_method,
        {"first_expert": _first_expert(layer), **(_gate(layer) or {})},
    )
    is_fp8 = fp8_experts.is_fp8(method)

    def apply(
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: Any,
        shared_experts_input: torch.Tensor | None,
    ) -> torch.Tensor:
        # With no exchange of tokens to overlap, vLLM runs the shared experts itself.
        return layers.experts(
            x, layer.w13_weight, layer.w2_weight, topk_ids, topk_weights,
            weigh_inputs=layer.apply_router_weight_on_input, **fixed,
            **(fp8_experts.operands(method) if is_fp8 else _biases(layer)),
        )  # fmt: skip

    method.apply = apply


def register() -> None:
    fp8_experts.prefer_triton(partial(_why_not_config, fp8=True))
    # If another plug-in came first, the report names its class.
    if UnquantizedFusedMoEMethod.__name__ not in op_registry_oot:
        CustomOp.register_oot(ExpertsMethod, name=UnquantizedFusedMoEMethod.__name__)


def _why_not_config(moe: Any, config: Any, fp8: bool = False) -> str | None:
    parallel = moe.moe_parallel_config
    if moe.activation not in _GATES:
        return f"its activation is {moe.activation.value}"
    if _gate(moe) is None:
        return f"its activation, {moe.activation.value}, has options that are not known"
    if parallel.dp_size > 1 or parallel.pcp_size > 1 or parallel.sp_size > 1:
        return "its GPUs exchange tokens, under data, context or sequence parallelism"
    if parallel.enable_eplb:
        return "its experts move between GPUs (--enable-eplb)"
    if moe.moe_backend not in ("auto", "triton"):
        return f"--moe-backend asks for {moe.moe_backend}"
    return why_not_weighted_layers(config) or layers.why_not_experts(
        moe.num_local_experts, moe.hidden_dim, moe.intermediate_size_per_partition,
        torch.device(moe.device), moe.in_dtype, fp8,
    )  # fmt: skip


def _first_expert(layer: Any) -> int | None:
    """None unless this GPU's experts follow each other, in order."""
    if layer.expert_map is None:
        return 0
    places = layer.expert_map.tolist()
    first, count = places.index(0), len(layer.w2_weight)
    in_order = [-1] * first + list(range(count)) + [-1] * (len(places) - first - count)
    return first if places == in_order else None


def _why_not(layer: Any, config: Any) -> str | None:
    method = layer.quant_method
    is_fp8 = fp8_experts.is_fp8(method)
    if not is_fp8 and type(method) is not ExpertsMethod:
        return f"it runs {type(method).__name__}"
    if reason := _why_not_config(method.moe, config, is_fp8):
        return reason
    if type(layer).forward_modular is not RoutedExperts.forward_modular:
        return f"{type(layer).__name__} chooses its own kernels"
    if is_fp8 and (reason := fp8_experts.why_not(layer)):
        return reason
    if not is_fp8 and method.unquantized_backend is not UnquantizedMoeBackend.TRITON:
        return f"its weights are laid out for {method.unquantized_backend.value}"
    exchange = type(method.moe_kernel.prepare_finalize)
    if exchange is not MoEPrepareAndFinalizeNoDPEPModular:
        return f"its tokens go through {exchange.__name__}"
    if _gate(layer) != _gate(method.moe):
        return "the model has changed its activation"
    hook = getattr(method.moe_kernel.fused_experts, "post_gemm2_hook", None)
    if hook is not None or getattr(method.moe, "use_deferred_moe_finalize", False):
        return "the model sums its experts' results itself"
    if _first_expert(layer) is None:
        return "this GPU's experts do not follow each other"
    if is_fp8:
        return None
    biases = _biases(layer).values()
    if any(bias.dtype != layer.w2_weight.dtype for bias in biases):
        return "its biases and its weights differ in dtype"
    return layers.why_not_weights(layer.w13_weight, layer.w2_weight, *biases)


def find(model: torch.nn.Module, config: Any) -> Iterator[Taken | Left]:
    for name, layer in model.named_modules():
        if not isinstance(layer, RoutedExperts):
            continue
        if reason := _why_not(layer, config):
            yield Left(name, reason)
            continue
        experts, hidden, width = layer.w2_weight.shape
        is_fp8 = fp8_experts.is_fp8(layer.quant_method)
        sizes = ExpertSizes(experts, hidden, width, layer.global_num_experts, layer.top_k, is_fp8)
        yield Taken(name, partial(_switch, layer), sizes)
