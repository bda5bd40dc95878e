"""The ops on the Triton kernels. Each raises InputError for what they do not take."""

from typing import Any, NoReturn

import torch

from wavetune import kernels
from wavetune._core import InputError
from wavetune._torch import plain, scales


def _refuse_fp8(*_: Any) -> NoReturn:
    raise InputError("the FP8 kernels need a Hopper GPU")


class Portable:
    """For one GPU, which Triton needs to be the current one."""

    swiglu = staticmethod(plain.swiglu)
    quantize = fp8_linear = fp8_moe = staticmethod(_refuse_fp8)

    def __init__(self, device: int) -> None:
        self._device = device

    def warm_up(self, dtype: torch.dtype) -> None:
        if dtype is scales.FP8:
            _refuse_fp8()
        for kernel in (kernels.gemm_kernel, kernels.grouped_gemm_kernel, kernels.attention_kernel):
            kernel.warmup(dtype=dtype)

    def linear(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        rows = x.flatten(0, -2) if x.dim() > 1 else x[None]
        with torch.cuda.device(self._device):
            return kernels.gemm(rows, weight, bias).view(*x.shape[:-1], len(weight))

    def swiglu_linear(self, *arguments: Any) -> torch.Tensor:
        return plain.swiglu(*self.linear(*arguments).chunk(2, dim=-1))

    def grouped_mm(self, a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        with torch.cuda.device(self._device):
            return kernels.grouped_gemm(a, b, ends.int())

    def moe(self, *arguments: Any) -> torch.Tensor:
        return plain.moe(*arguments, multiply=self.grouped_mm)

    def attention(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        causal: bool,
        scale: float | None,
        key_ranges: torch.Tensor | None,
        query_ranges: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if key_ranges is not None or query_ranges is not None:
            raise InputError("the Triton kernel takes no key_ranges or query_ranges")
        with torch.cuda.device(self._device):
            return kernels.attention(q, k, v, causal, scale)
