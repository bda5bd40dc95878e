"""Linear layers, dense MLPs and experts."""

import inspect
from functools import cache
from typing import Any

import torch
from transformers import MixtralConfig
from transformers.activations import SiLUActivation
from transformers.models.llama.modeling_llama import LlamaMLP
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

from wavetune import torch as ops
from wavetune._integrations.transformers import calls

# A forward of the instance's own is another library's, such as a hook that moves tensors.
REPLACED = "another library has replaced its forward"
_EXPERTS_ARGUMENTS = ("hidden_states", "top_k_index", "top_k_weights")
# Under these names transformers runs one computation for all models, steered by the module's flags.
_SHARED_EXPERTS = ("auto", "batched_mm", "grouped_mm")


def same_code(function: Any, known: Any) -> bool:
    """Most architectures copy Llama's and Mixtral's code to the letter."""
    code = getattr(function, "__code__", None)
    fields = "co_code", "co_names", "co_consts"
    return all(getattr(code, name, None) == getattr(known.__code__, name) for name in fields)


def _has_silu(module: torch.nn.Module) -> bool:
    """With no hook on it, as a fused kernel would skip that."""
    activation: Any = getattr(module, "act_fn", None)
    return activation is torch.nn.functional.silu or (
        type(activation) in (torch.nn.SiLU, SiLUActivation)
        and not (activation._forward_hooks or activation._forward_pre_hooks)
    )


def why_linear_left(module: torch.nn.Module) -> str | None:
    if type(module) is not torch.nn.Linear:
        return f"{type(module).__name__} is not exactly torch.nn.Linear"
    return REPLACED if "forward" in vars(module) else calls.weight_limit(module.weight)


class Linear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weight, self.bias
        if getattr(self, calls.STRICT):
            calls.goes_ahead("linear", self, calls.why_not(input, weight, others=(bias,)))
        # This op's own fall-back is the stock path.
        return ops.linear(input, weight, bias)


def is_swiglu_mlp(module: torch.nn.Module) -> bool:
    known = same_code(type(module).forward, LlamaMLP.forward)
    return known and _has_silu(module) and "forward" not in vars(module)


def mlp_forward(module: Any, /, *positional: torch.Tensor, **named: torch.Tensor) -> torch.Tensor:
    if not _has_silu(module):
        return type(module).forward(module, *positional, **named)
    (x,) = *positional, *named.values()
    return module.down_proj(calls.swiglu(module.gate_proj(x), module.up_proj(x)))


def settings_of(module: torch.nn.Module) -> dict[str, Any]:
    """Its attributes, without PyTorch's own and those that only repeat a size of its weights."""
    sizes = {side for weight in module.parameters() for side in weight.shape}
    ignored = {"config", "act_fn", *vars(torch.nn.Module())}
    return {
        name: value
        for name, value in vars(module).items()
        if name not in ignored and not (type(value) is int and value in sizes)
    }


@cache
def _mixtral_settings() -> dict[str, Any]:
    """From the installed release, so that a flag newer than this code has its plain value too."""
    with torch.device("meta"):
        return settings_of(MixtralExperts(MixtralConfig()))


def _interface(forward: Any) -> Any:
    return inspect.getclosurevars(forward).nonlocals.get("experts_interface")


def why_not_now(module: Any) -> str | None:
    """What a user may well change after `enable`."""
    name = module.config._experts_implementation
    if name != "eager" and name not in _SHARED_EXPERTS:
        return f"its {name} implementation is not known"
    return None if _has_silu(module) else "its activation is not a plain SiLU"


def why_experts_left(module: Any) -> str | None:
    """They must differ from Mixtral's in nothing but their sizes."""
    forward, known = type(module).forward, MixtralExperts.forward
    if "forward" in vars(module):
        return REPLACED
    if not same_code(forward, known) or _interface(forward) is not _interface(known):
        return f"{type(module).__name__} has a forward of its own"
    eager = module.config._experts_implementation == "eager"
    if eager and not same_code(forward.__wrapped__, known.__wrapped__):
        return "its eager implementation is not known"
    plain, settings = _mixtral_settings(), settings_of(module)
    unknown = {*module._parameters, *module._buffers, *module._modules} - {"act_fn"}
    unknown ^= {"gate_up_proj", "down_proj"}
    unknown |= {key for key, value in plain.items() if settings.get(key) != value}
    unknown |= {key for key in settings if key not in plain and not key.startswith("_")}
    if getattr(module._apply_gate, "__func__", None) is not MixtralExperts._apply_gate:
        unknown.add("_apply_gate")
    if unknown:
        return f"it differs from plain SwiGLU experts in {', '.join(sorted(unknown))}"
    limits = map(calls.weight_limit, (module.gate_up_proj, module.down_proj))
    return why_not_now(module) or next(filter(None, limits), None)


def _why_not_experts(
    module: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor, scales: dict[str, Any]
) -> str | None:
    if x.dim() != 2 or ids.dim() != 2 or ids.shape != weights.shape or len(ids) != len(x):
        return "it takes a row of experts and of their weights for each token"
    matrices = module.gate_up_proj, module.down_proj
    if scales:
        others = ids, weights, *matrices, *scales.values()
        return why_not_now(module) or calls.why_not(x, others=others)
    return why_not_now(module) or calls.why_not(x, *matrices, others=(ids, weights))


def experts_forward(module: Any, /, *positional: Any, **named: Any) -> torch.Tensor:
    return run_experts(module, positional, named, {})


def run_experts(
    module: Any, positional: tuple[Any, ...], named: dict[str, Any], scales: dict[str, Any]
) -> torch.Tensor:
    """`scales` are those of FP8 weights, as `moe` names them."""
    by_name = _EXPERTS_ARGUMENTS[len(positional) :]
    reason: str | None = "the call has arguments that are not known"
    if len(positional) <= len(_EXPERTS_ARGUMENTS) and set(named) == set(by_name):
        x, ids, weights = *positional, *(named[name] for name in by_name)
        reason = _why_not_experts(module, x, ids, weights, scales)
    if calls.goes_ahead("moe", module, reason):
        return ops.moe(x, module.gate_up_proj, module.down_proj, ids, weights, **scales)
    return type(module).forward(module, *positional, **named)
