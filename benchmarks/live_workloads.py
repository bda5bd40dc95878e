"""Calls of published packages, as a model's layers would make them on a batch of tokens."""

import functools
from collections.abc import Callable

import torch

HIDDEN, HEADS, HEAD_DIM, EXPERTS, TOP_K = 2048, 16, 128, 32, 4

Layers = Callable[[int], None]


def _normal(device: torch.device, *sides: int, std: float = 1) -> torch.Tensor:
    return torch.empty(sides, dtype=torch.bfloat16, device=device).normal_(0, std)


def flash_linear_attention(device: torch.device) -> Layers:
    from fla.modules.activations import swiglu
    from fla.modules.norm.l2norm import l2norm
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.gla import chunk_gla

    normal = functools.partial(_normal, device)

    def layers(tokens: int) -> None:
        # Up to three sequences of uneven lengths, end to end.
        offsets = torch.tensor(sorted({0, tokens // 7, tokens // 2, tokens}), device=device)
        q, k, v, decay = (normal(1, tokens, HEADS, HEAD_DIM) for _ in range(4))
        decay = -decay.abs() / 16
        gate, beta = decay[..., 0].float(), normal(1, tokens, HEADS).sigmoid()
        chunk_gated_delta_rule(q, l2norm(k), v, gate, beta, cu_seqlens=offsets)
        chunk_gla(q, k, v, decay, cu_seqlens=offsets)
        swiglu(normal(tokens, 2 * HIDDEN), normal(tokens, 2 * HIDDEN))

    return layers


def liger(device: torch.device) -> Layers:
    from liger_kernel.ops.dyt import liger_dyt_fwd
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
    from liger_kernel.ops.mlp import gemm_swiglu

    normal = functools.partial(_normal, device, std=HIDDEN**-0.5)
    alpha, gamma = normal(1), normal(HIDDEN)
    gate, up = normal(2 * HIDDEN, HIDDEN), normal(2 * HIDDEN, HIDDEN)
    gate_up, down = normal(EXPERTS, 1536, HIDDEN), normal(EXPERTS, HIDDEN, 768)

    def layers(tokens: int) -> None:
        x = normal(tokens, HIDDEN, std=1)
        liger_dyt_fwd(x, alpha, gamma, None)
        gemm_swiglu(x[None], gate, up, 1.0, store_preact=False)
        weights, ids = torch.rand(tokens, EXPERTS, device=device).topk(TOP_K)
        LigerFusedMoEFunction.apply(x, gate_up, down, ids.int(), weights)

    return layers


def torchao(device: torch.device) -> Layers:
    from torchao.prototype.blockwise_fp8_training import kernels

    weight = _normal(device, 2 * HIDDEN, HIDDEN).to(torch.float8_e4m3fn).T
    scales = torch.ones(2 * HIDDEN // 128, HIDDEN // 128, device=device).T

    def layers(tokens: int) -> None:
        x, x_scales = kernels.triton_fp8_blockwise_act_quant_lhs(_normal(device, tokens, HIDDEN))
        kernels.triton_fp8_gemm_1x128_128x128(x, weight, x_scales, scales)

    return layers


WORKLOADS = {"fla": flash_linear_attention, "liger_kernel": liger, "torchao": torchao}
