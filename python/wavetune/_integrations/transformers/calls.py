"""Whether a call goes to a kernel, and what happens if it does not.

The ops have fall-backs of their own, but those are not the stock path and can be slower. So what a
kernel would refuse is found here, before the op is called.
"""

from functools import cache

import torch

from wavetune._core import Error
from wavetune._torch.dispatch import obstacle, swiglu, warn_once

__all__ = ["STRICT", "goes_ahead", "hopper_limit", "limit", "swiglu", "weight_limit", "why_not"]

# Every module that was taken over has this attribute. It says whether a fall-back is an error.
STRICT = "_wavetune_strict"
_DTYPES = (torch.bfloat16, torch.float16)


def limit(tensor: torch.Tensor) -> str | None:
    """Why no kernel takes this tensor."""
    if not tensor.is_cuda:
        return "the tensors are not on a GPU"
    if tensor.dtype not in _DTYPES:
        return f"the kernels take bfloat16 or float16, not {tensor.dtype}"
    return None


@cache
def _is_hopper(device: int) -> bool:
    return torch.version.hip is None and torch.cuda.get_device_capability(device) == (9, 0)


@torch.compiler.assume_constant_result
def hopper_limit(device: int) -> str | None:
    """For what only the CUDA kernels do. The CPU is device -1."""
    return None if device >= 0 and _is_hopper(device) else "this call needs a Hopper GPU"


def weight_limit(weight: torch.Tensor) -> str | None:
    """For a matrix or a stack of them, which may yet be cast on its way to a GPU."""
    if type(weight) is not torch.nn.Parameter:
        return f"its weight is a {type(weight).__name__}"
    if any(side % 8 for side in weight.shape[-2:]):
        return "its sides are not multiples of 8"
    if not weight.is_contiguous():
        return "its weight is not contiguous"
    return limit(weight) if weight.is_cuda else None


def why_not(*operands: torch.Tensor, others: tuple[torch.Tensor | None, ...] = ()) -> str | None:
    """`operands` must share their dtype and device, and `others` need not."""
    dtype, device = operands[0].dtype, operands[0].device
    if any(each.dtype != dtype or each.device != device for each in operands[1:]):
        return "the tensors differ in dtype or device"
    return obstacle(operands + others) or limit(operands[0])


def goes_ahead(op: str, module: torch.nn.Module, reason: str | None) -> bool:
    """True without a reason. With one, warns of the fall-back, or in strict mode raises Error."""
    if reason is None:
        return True
    if getattr(module, STRICT, False):
        raise Error(f"strict mode allows no {op} call to fall back to PyTorch: {reason}")
    warn_once(op, reason)
    return False
