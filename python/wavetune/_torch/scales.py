"""What an FP8 tensor's scales stand for, as told by their shape. Nothing here reads a value."""

import torch

from wavetune._core import InputError

FP8 = torch.float8_e4m3fn
#: In the order of wavetune::Scales::Per.
BLOCK, ROW, TENSOR = range(3)
BLOCK_SIDE = 128


def blocks(side: int) -> int:
    return (side + BLOCK_SIDE - 1) // BLOCK_SIDE


def _require_fp32(name: str, scale: torch.Tensor) -> None:
    if scale.dtype is not torch.float32:
        raise InputError(f"{name} must be float32, not {scale.dtype}")


def of_weights(name: str, scale: torch.Tensor | None, weights: torch.Tensor) -> int:
    """For weights[n, k] or [experts, n, k]."""
    *experts, n, k = weights.shape
    per_block = (*experts, blocks(n), blocks(k))
    if weights.dtype is not FP8:
        raise InputError(f"{name} goes with weights in {FP8}, not {weights.dtype}")
    if scale is not None:
        _require_fp32(name, scale)
        shape = scale.shape
        if shape == per_block:
            return BLOCK
        if shape == (*experts, n, 1) or shape == (*experts, n):
            return ROW
        if shape == (*experts,) or shape == (*experts, 1) or shape == (*experts, 1, 1):
            return TENSOR
    raise InputError(
        f"{name} must be {list(per_block)} for blocks of 128 x 128, {[*experts, n, 1]} for output "
        f"channels or {experts or [1]} for whole matrices, but is "
        f"{'missing' if scale is None else list(scale.shape)}"
    )


def of_activations(name: str, scale: torch.Tensor | None, x: torch.Tensor, weights_per: int) -> int:
    """For x in FP8 with its scales, or in a wider type with a static scale or none."""
    if x.dtype is not FP8:
        return of_wide_activations(name, scale, weights_per)
    *tokens, k = x.shape
    if scale is not None:
        _require_fp32(name, scale)
        # With k up to 128, a token is one block.
        if scale.shape == (*tokens, blocks(k)) and (k > BLOCK_SIDE or weights_per == BLOCK):
            return BLOCK
        if scale.shape == (*tokens, 1):
            return ROW
        if scale.numel() == 1:
            return TENSOR
    raise InputError(
        f"{name} must be {[*tokens, blocks(k)]} for blocks of 128, {[*tokens, 1]} for tokens or "
        f"[1] for all of x, but is {'missing' if scale is None else list(scale.shape)}"
    )


def of_wide_activations(name: str, scale: torch.Tensor | None, weights_per: int) -> int:
    if scale is None:
        return BLOCK if weights_per == BLOCK else ROW
    _require_fp32(name, scale)
    if scale.numel() != 1:
        raise InputError(
            f"{name} must be [1], a static scale, for activations that are not yet in FP8, but is "
            f"{list(scale.shape)}"
        )
    return TENSOR


def empty_quantized(x: torch.Tensor, per: int, *_: object) -> tuple[torch.Tensor, torch.Tensor]:
    """The scales of neighbouring tokens lie side by side, as DeepGEMM wants them too."""
    tokens, k = x.shape
    shape, strides = (tokens, blocks(k) if per == BLOCK else 1), (1, (tokens + 3) // 4 * 4)
    return x.new_empty(x.shape, dtype=FP8), x.new_empty_strided(shape, strides, dtype=torch.float32)
