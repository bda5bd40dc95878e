"""transformers' FP8 linear layers and experts, whose weights and scales are read as they lie."""

from typing import Any

import torch

from wavetune import torch as ops
from wavetune._integrations import layers as adapters
from wavetune._integrations.transformers import calls, layers

_BLOCKS = "transformers.integrations.finegrained_fp8.FP8Linear"
_EXPERTS = "transformers.integrations.finegrained_fp8.FP8Experts"
_CHANNELS = "transformers.integrations.compressed_tensors.CompressedTensorsFP8Linear"
# Each one's parameters and settings. Any other setting must be off.
_KNOWN = {
    _BLOCKS: {
        "weight", "bias", "weight_scale_inv", "activation_scale", "has_bias", "block_size",
        "activation_scheme",
    },
    _CHANNELS: {"weight", "bias", "weight_scale", "has_bias"},
    _EXPERTS: {
        "gate_up_proj", "down_proj", "gate_up_proj_scale_inv", "down_proj_scale_inv", "act_fn",
        "block_size", "activation_scheme", "has_gate", "is_concatenated",
    },
}  # fmt: skip


def _kind(module: torch.nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def op_of(module: torch.nn.Module) -> str | None:
    """None unless it is of one of the known classes, and of no subclass."""
    return {_BLOCKS: "linear", _CHANNELS: "linear", _EXPERTS: "moe"}.get(_kind(module))


def _linear_scales(module: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight's, and the input's if that is static."""
    if "weight_scale" in module._parameters:
        return module.weight_scale.reshape(-1), None
    return module.weight_scale_inv, module.activation_scale


def _expert_scales(module: Any) -> dict[str, Any]:
    return {
        "gate_up_scale": module.gate_up_proj_scale_inv,
        "down_scale": module.down_proj_scale_inv,
    }


def _why_not_scheme(module: Any) -> str | None:
    scheme = module.activation_scheme
    if scheme != "dynamic" and (scheme != "static" or _kind(module) == _EXPERTS):
        return f"its activations' scales are {scheme}"
    if module.block_size is not None:
        return adapters.why_not_blocks(module.block_size)
    return None if scheme == "static" else "it has dynamic scales, and weights with no blocks"


def why_left(module: Any, dtype: torch.dtype) -> str | None:
    """`dtype` is the model's. If there is no reason, the layer's kernels have been loaded."""
    kind = _kind(module)
    if "forward" in vars(module):
        return layers.REPLACED
    if kind != _CHANNELS and (reason := _why_not_scheme(module)):
        return reason
    parts = layers.settings_of(module) | module._parameters | module._buffers | module._modules
    in_use = {name for name, part in parts.items() if part is not None and part is not False}
    unknown = {name for name in in_use - _KNOWN[kind] if not name.startswith("_")}
    if kind == _EXPERTS:
        unknown |= _KNOWN[kind] - in_use - {"act_fn"}
    if "_apply_gate" in vars(module):
        unknown.add("_apply_gate")
    if unknown:
        return f"it differs from a plain FP8 layer in {', '.join(sorted(unknown))}"
    for part in module.parameters():
        if type(part) is not torch.nn.Parameter:
            return f"its weight is a {type(part).__name__}"
        if reason := adapters.why_not_gpu(part.device):
            return reason
    if kind == _EXPERTS:
        return layers.why_not_now(module) or adapters.why_not_fp8_experts(
            module.gate_up_proj, module.down_proj, dtype, _expert_scales(module)
        )
    return adapters.why_not_fp8_linear(module.weight, module.bias, _linear_scales(module)[0], dtype)


def _linear_forward(module: Any, input: torch.Tensor) -> torch.Tensor:
    operands = module.weight, module.bias, *_linear_scales(module)
    if calls.goes_ahead("linear", module, calls.why_not(input, others=operands)):
        return ops.linear(input, *operands)
    return type(module).forward(module, input)


def _experts_forward(module: Any, /, *positional: Any, **named: Any) -> torch.Tensor:
    return layers.run_experts(module, positional, named, _expert_scales(module))


FORWARDS: dict[str, Any] = {"linear": _linear_forward, "moe": _experts_forward}
