"""Calls of published packages, as a model's layers would make them on a batch of tokens."""

import functools
from collections.abc import Callable

import torch

HIDDEN, HEADS, HEAD_DIM, EXPERTS, TOP_K = 2048, 16, 128, 32, 4
FEWEST_TOKENS, MOST_TOKENS = 16, 8192

Layer = Callable[[int], object]


def _normal(device: torch.device, *sides: int, std: float = 1) -> torch.Tensor:
    return torch.empty(sides, dtype=torch.bfloat16, device=device).normal_(0, std)


def _offsets(device: torch.device, tokens: int) -> torch.Tensor:
    """Of three sequences of uneven lengths, end to end."""
    return torch.tensor(sorted({0, tokens // 7, tokens // 2, tokens}), device=device)


def fla_delta_rule(device: torch.device) -> Layer:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    def layer(tokens: int) -> object:
        # The rule is stable on keys of about unit length.
        q, k, v = _normal(device, 3, 1, tokens, HEADS, HEAD_DIM, std=HEAD_DIM**-0.5)
        gate, beta = _normal(device, 2, 1, tokens, HEADS).sigmoid()
        offsets = _offsets(device, tokens)
        return chunk_gated_delta_rule(q, k, v, gate.float() / -8, beta, cu_seqlens=offsets)

    return layer


def fla_gated_attention(device: torch.device) -> Layer:
    from fla.ops.gla import chunk_gla

    def layer(tokens: int) -> object:
        q, k, v, decay = _normal(device, 4, 1, tokens, HEADS, HEAD_DIM)
        return chunk_gla(q, k, v, decay.abs() / -16, cu_seqlens=_offsets(device, tokens))

    return layer


def fla_retention(device: torch.device) -> Layer:
    from fla.ops.retention import chunk_retention

    def layer(tokens: int) -> object:
        q, k, v = _normal(device, 3, 1, tokens, HEADS, HEAD_DIM)
        return chunk_retention(q, k, v, cu_seqlens=_offsets(device, tokens))

    return layer


def fla_modules(device: torch.device) -> Layer:
    from fla.modules.activations import swiglu
    from fla.modules.norm.l2norm import l2norm
    from fla.modules.rotary import rotary_embedding

    cos, sin = _normal(device, 2, MOST_TOKENS, HEAD_DIM // 2)

    def layer(tokens: int) -> object:
        rotary_embedding(l2norm(_normal(device, 1, tokens, HEADS, HEAD_DIM)), cos, sin)
        return swiglu(*_normal(device, 2, tokens, 2 * HIDDEN))

    return layer


def fla_norms(device: torch.device) -> Layer:
    from fla.modules.norm.fused_norm_gate import rms_norm_gated
    from fla.modules.norm.layernorm import rms_norm

    weight, head_weight = _normal(device, HIDDEN), _normal(device, HEAD_DIM)

    def layer(tokens: int) -> object:
        x, gate = _normal(device, 2, 1, tokens, HEADS, HEAD_DIM)
        return rms_norm(rms_norm_gated(x, gate, head_weight, None).flatten(2), weight, None)

    return layer


def fla_mixers(device: torch.device) -> Layer:
    from fla.modules.causal_conv1d import causal_conv1d
    from fla.modules.token_shift import token_shift

    taps = _normal(device, HIDDEN, 4)

    def layer(tokens: int) -> object:
        x, offsets = _normal(device, 1, tokens, HIDDEN), _offsets(device, tokens)
        token_shift(x, offsets)
        return causal_conv1d(x, taps, activation="silu", cu_seqlens=offsets)

    return layer


def liger_tanh(device: torch.device) -> Layer:
    from liger_kernel.ops.dyt import liger_dyt_fwd

    alpha, gamma = _normal(device, 1), _normal(device, HIDDEN)
    return lambda tokens: liger_dyt_fwd(_normal(device, tokens, HIDDEN), alpha, gamma, None)


def liger_mlp(device: torch.device) -> Layer:
    from liger_kernel.ops.mlp import gemm_swiglu

    gate, up = _normal(device, 2, 2 * HIDDEN, HIDDEN, std=HIDDEN**-0.5)
    return lambda tokens: gemm_swiglu(
        _normal(device, 1, tokens, HIDDEN), gate, up, 1.0, store_preact=False
    )


def liger_experts(device: torch.device) -> Layer:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    weight = functools.partial(_normal, device, EXPERTS, std=HIDDEN**-0.5)
    gate_up, down = weight(1536, HIDDEN), weight(HIDDEN, 768)

    def layer(tokens: int) -> object:
        weights, ids = torch.rand(tokens, EXPERTS, device=device).topk(TOP_K)
        x = _normal(device, tokens, HIDDEN)
        return LigerFusedMoEFunction.apply(x, gate_up, down, ids.int(), weights)

    return layer


def torchao_quantise(device: torch.device) -> Layer:
    from torchao.prototype.blockwise_fp8_training.kernels import triton_fp8_blockwise_act_quant_lhs

    return lambda tokens: triton_fp8_blockwise_act_quant_lhs(_normal(device, tokens, HIDDEN))


def torchao_gemm(device: torch.device) -> Layer:
    from torchao.prototype.blockwise_fp8_training.kernels import triton_fp8_gemm_1x128_128x128

    blocks = HIDDEN // 128
    weight = _normal(device, 2 * HIDDEN, HIDDEN).to(torch.float8_e4m3fn).T
    scales = torch.rand(2 * blocks, blocks, device=device).T
    # The kernel reads the scales of whole tiles, also past the last token.
    room = torch.rand(blocks * MOST_TOKENS + 256, device=device)

    def layer(tokens: int) -> object:
        x = _normal(device, tokens, HIDDEN).to(torch.float8_e4m3fn)
        x_scales = room[: blocks * tokens].view(blocks, tokens).T
        return triton_fp8_gemm_1x128_128x128(x, weight, x_scales, scales)

    return layer


QUICK = (
    fla_delta_rule,
    fla_retention,
    fla_modules,
    fla_norms,
    fla_mixers,
    liger_tanh,
    torchao_quantise,
    torchao_gemm,
)
# Triton's tuner needs many minutes for these.
SLOW = (fla_gated_attention, liger_mlp, liger_experts)
WORKLOADS: dict[str, Callable[[torch.device], Layer]] = {m.__name__: m for m in (*QUICK, *SLOW)}
