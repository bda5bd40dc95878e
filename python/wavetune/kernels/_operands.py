"""Checks on the tensors that the kernels are given."""

import torch

from wavetune._core import Error, InputError

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def operands(**tensors: tuple[torch.Tensor, int]) -> list[torch.Tensor]:
    """Each comes with the number of axes that it must have, and returns with its last one dense."""
    if torch.jit.is_tracing():
        raise Error("torch.jit.trace cannot record a Triton kernel; use torch.compile")
    first_name, (first, _) = next(iter(tensors.items()))
    if first.dtype not in _DTYPES:
        raise InputError(f"{first_name} must be bfloat16, float16 or float32, not {first.dtype}")
    dense = []
    for name, (tensor, axes) in tensors.items():
        if tensor.dim() != axes:
            raise InputError(f"{name} must have {axes} axes, not the shape {tuple(tensor.shape)}")
        if tensor.dtype != first.dtype or tensor.device != first.device:
            raise InputError(
                f"{name} is {tensor.dtype} on {tensor.device}, but {first_name} is {first.dtype} "
                f"on {first.device}"
            )
        dense.append(tensor if tensor.stride(-1) == 1 else tensor.contiguous())
    return dense


def require_equal(what: str, **sizes: int) -> None:
    if len(set(sizes.values())) > 1:
        found = ", but ".join(f"{size} in {name}" for name, size in sizes.items())
        raise InputError(f"{what} is {found}")
