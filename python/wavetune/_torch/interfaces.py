"""What transformers calls for attention, its masks, experts and dense MLPs."""

from typing import Any

import torch
from transformers.activations import SiLUActivation
from transformers.integrations.moe import _default_apply_gate, grouped_mm_experts_forward
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.models.llama.modeling_llama import LlamaMLP

from wavetune import torch as ops
from wavetune._torch.dispatch import obstacle, swiglu, warn_once

# A mask that is causal over one run of keys for each sequence carries those runs under this name.
# It is still a whole mask, so whatever else reads or changes it stays right.
_RANGES = "_wavetune_key_ranges"
_SILUS = (torch.nn.SiLU, SiLUActivation)


def _key_ranges(real: torch.Tensor, q_length: int, end: Any) -> torch.Tensor | None:
    """`real` marks the keys that are not padding; the last query is the key before `end`.

    None if padding lies between real tokens. Padding after them needs no mask: no real query
    reaches it.
    """
    keys = torch.arange(real.shape[1], device=real.device)
    real = real & (keys < end)
    begin = (real.cumsum(1) == 0).sum(1)
    stop = begin + real.sum(1)
    one_run = real == ((keys >= begin[:, None]) & (keys < stop[:, None]))
    if not (one_run.all() & (stop > end - q_length).all()):
        return None
    return torch.stack([begin, torch.zeros_like(begin) + end]).int()


def mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Any = causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    **options: Any,
) -> torch.Tensor | None:
    causal = mask_function is causal_mask_function
    whole_prompt = attention_mask is None and q_length == kv_length and kv_offset == 0
    if causal and whole_prompt and options.get("allow_is_causal_skip", True):
        return None
    dense = sdpa_mask(
        batch_size,
        q_length,
        kv_length,
        q_offset,
        kv_offset,
        mask_function,
        attention_mask,
        **options,
    )
    # Looking for gaps in the padding waits for the GPU, which a graph cannot do.
    if dense is None or not causal or torch.compiler.is_compiling():
        return dense
    if dense.is_cuda and torch.cuda.is_current_stream_capturing():
        return dense
    real = prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if real is None:
        real = dense.new_ones(batch_size, kv_offset + kv_length)
    end = q_offset + q_length - kv_offset
    setattr(dense, _RANGES, _key_ranges(real[:, kv_offset:][:, :kv_length], q_length, end))
    return dense


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    q_len = query.shape[2]
    ranges = getattr(attention_mask, _RANGES, None)
    reason = None
    if dropout > 0 or options.get("position_bias") is not None:
        reason = "it takes neither dropout nor a position bias"
    elif attention_mask is not None and (ranges is None or attention_mask.shape[3] != key.shape[2]):
        reason = "it takes only causal masks, with no padding between tokens"
    if reason is not None:
        warn_once("attention", reason)
        result: tuple[torch.Tensor, None] = sdpa_attention_forward(
            module, query, key, value, attention_mask, dropout, scaling, is_causal, **options
        )
        return result

    causal = True
    if attention_mask is None:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if causal and 1 < q_len < key.shape[2]:
            # A prompt in a static cache that is still empty.
            key, value = key[:, :, :q_len], value[:, :, :q_len]
    out = ops.attention(query, key, value, causal, scaling, ranges)
    return out.transpose(1, 2).contiguous(), None


def is_gated_mlp(module: torch.nn.Module) -> bool:
    """Whether its forward is Llama's, which most architectures copy to the letter, with SiLU."""
    code, llamas = getattr(type(module).forward, "__code__", None), LlamaMLP.forward.__code__
    return (
        code is not None
        and (code.co_code, code.co_names) == (llamas.co_code, llamas.co_names)
        and type(getattr(module, "act_fn", None)) in _SILUS
    )


def gated_mlp(module: Any, /, *positional: torch.Tensor, **named: torch.Tensor) -> torch.Tensor:
    (x,) = *positional, *named.values()
    return module.down_proj(swiglu(module.gate_proj(x), module.up_proj(x)))


def _is_swiglu(module: Any) -> bool:
    activation = getattr(module, "act_fn", None)
    return bool(
        module.has_gate
        and module.is_concatenated
        and not (module.has_bias or module.is_transposed)
        and type(module)._apply_gate is _default_apply_gate
        and (activation is torch.nn.functional.silu or isinstance(activation, _SILUS))
    )


def experts(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    reason: str | None = "it takes only SwiGLU experts without biases, stored as in torch.nn.Linear"
    if _is_swiglu(module):
        operands = hidden_states, module.gate_up_proj, module.down_proj, top_k_index, top_k_weights
        reason = obstacle(operands)
        if reason is None:
            return ops.moe(*operands)
    warn_once("moe", str(reason))
    return grouped_mm_experts_forward(module, hidden_states, top_k_index, top_k_weights)
