"""Dense MLPs, whose SwiGLU can go into the product before it."""

import dis
import math
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.linear import MergedColumnParallelLinear, UnquantizedLinearMethod

from wavetune._integrations import layers
from wavetune._torch import dispatch, plain

#: With this many rows, the GEMM's finer tiles gain more than fusing does.
UNFUSED_ROWS = range(257, 1025)
_PARTS = ("gate_up_proj", "act_fn", "down_proj")
# Before a layer that is not quantized, this only calls the activation that it holds.
_WRAPPER = "vllm.model_executor.models.transformers.fusers.glu", "ActAndMulQuant"


def _only_chains_its_parts(mlp: Any) -> bool:
    """Runs its `forward`, which must have no branch, on stand-ins that spell out what it does."""

    def stand_in(name: str) -> Callable[..., Any]:
        with_bias = getattr(getattr(mlp, name), "return_bias", False)
        return lambda x, *_: (f"{name}({x})", None) if with_bias else f"{name}({x})"

    try:
        forward = mlp.forward.__func__
        result = forward(SimpleNamespace(**{name: stand_in(name) for name in _PARTS}), "x")
    except Exception:
        return False
    branches = any("JUMP" in step.opname for step in dis.get_instructions(forward))
    straight = forward.__code__.co_argcount == 2 and not branches
    return straight and result == "down_proj(act_fn(gate_up_proj(x)))"


def can_fuse(mlp: Any, layer: Any) -> bool:
    """Whether `layer`, a part of `mlp` that the GEMM could take, is followed by plain SwiGLU."""
    if not all(hasattr(mlp, name) for name in _PARTS) or mlp.gate_up_proj is not layer:
        return False
    activation = mlp.act_fn
    if (type(activation).__module__, type(activation).__name__) == _WRAPPER:
        activation = activation.act
    skipped = layer, mlp.act_fn, activation
    return (
        (type(layer), type(activation)) == (MergedColumnParallelLinear, SiluAndMul)
        # vLLM's own kernel, which it uses when it does not compile, rounds once more than we do.
        and activation._forward_method != activation.forward_cuda
        and type(getattr(mlp.down_proj, "quant_method", None)) is UnquantizedLinearMethod
        and not any("forward" in vars(part) for part in skipped)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in skipped)
        and not (layer.gather_output or layer.skip_bias_add)
        and _only_chains_its_parts(mlp)
        and layers.why_not_swiglu(layer.weight) is None
    )


def swiglu_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    # The weight's class adds nothing to a call, but the ops cannot know that.
    weight, bias = weight.data, None if bias is None else bias.data
    if math.prod(x.shape[:-1]) not in UNFUSED_ROWS:
        return dispatch.call("swiglu_linear", x, weight, bias)
    both = dispatch.call("linear", x, weight, bias)
    return dispatch.swiglu(*both.flatten(0, -2).chunk(2, 1)).view(*both.shape[:-1], -1)


# vLLM compiles one graph for all numbers of rows, so the choice must be hidden from the compiler.
dispatch.define(
    "swiglu_linear",
    "(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    swiglu_linear,
    plain.swiglu_linear,
)


def _forward(mlp: Any, /, *positional: torch.Tensor, **named: torch.Tensor) -> torch.Tensor:
    (x,) = *positional, *named.values()
    weight, bias = mlp.gate_up_proj.weight, mlp.gate_up_proj.bias
    if torch.compiler.is_compiling():
        gated = torch.ops.wavetune.swiglu_linear(x, weight, bias)
    else:
        gated = swiglu_linear(x, weight, bias)
    result = mlp.down_proj(gated)
    return result[0] if mlp.down_proj.return_bias else result


def fuse(mlp: Any) -> None:
    mlp.forward = MethodType(_forward, mlp)
