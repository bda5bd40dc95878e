"""Switches a loaded transformers model to the ops of `wavetune.torch`."""

from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.moe import ExpertsInterface

from wavetune import torch as ops
from wavetune._core import InputError
from wavetune._torch import interfaces
from wavetune._torch.dispatch import warn_once

__all__ = ["disable", "enable"]

_NAME = "wavetune"
_BEFORE = "_implementations_before_wavetune"

AttentionInterface.register(_NAME, interfaces.attention)
AttentionMaskInterface.register(_NAME, interfaces.mask)
ExpertsInterface.register(_NAME, interfaces.experts)


class _Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return ops.linear(input, self.weight, self.bias)


def _takes_attention(model: Any) -> bool:
    """Ours stands in for PyTorch's attention, and so computes no more than that can."""
    return all(
        part._supports_sdpa
        and (
            part.config._attn_implementation == "sdpa"
            or not getattr(part.config, "attn_logit_softcapping", None)
        )
        for part in model.modules()
        if isinstance(part, PreTrainedModel)
    )


def enable(model: Any) -> Any:
    """Changes the model's linear layers, MLPs, attention and experts in place, and returns it.

    The weights stay as they are. What the kernels do not take runs in PyTorch as before.
    """
    if not isinstance(model, PreTrainedModel):
        raise InputError(f"enable takes a transformers model, not {type(model).__name__}")
    if hasattr(model, _BEFORE):
        return model
    config = model.config
    setattr(model, _BEFORE, (config._attn_implementation, config._experts_implementation))
    for module in model.modules():
        if type(module) is torch.nn.Linear and all(side % 8 == 0 for side in module.weight.shape):
            module.__class__ = _Linear
        # A forward of the instance's own is another library's, such as a hook that moves tensors.
        elif interfaces.is_gated_mlp(module) and "forward" not in vars(module):
            module.forward = partial(interfaces.gated_mlp, module)
    if _takes_attention(model):
        model.set_attn_implementation(_NAME)
    else:
        warn_once("attention", f"{type(model).__name__} computes more than softmax(q k) v")
    # Quantized experts have an interface of their own.
    if not getattr(model, "is_quantized", False):
        model.set_experts_implementation(_NAME)
    return model


def disable(model: Any) -> Any:
    """Undoes `enable`."""
    if not hasattr(model, _BEFORE):
        return model
    for module in model.modules():
        if type(module) is _Linear:
            module.__class__ = torch.nn.Linear
        elif getattr(module.forward, "func", None) is interfaces.gated_mlp:
            del module.forward
    attention, experts = getattr(model, _BEFORE)
    model.set_attn_implementation(attention)
    model.set_experts_implementation(experts)
    delattr(model, _BEFORE)
    return model
