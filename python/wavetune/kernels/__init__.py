"""Triton kernels that tune themselves on any GPU that Triton supports. For inference only."""

from wavetune.kernels._attention import attention, attention_kernel
from wavetune.kernels._gemm import gemm, gemm_kernel
from wavetune.kernels._grouped_gemm import grouped_gemm, grouped_gemm_kernel

__all__ = [
    "attention",
    "attention_kernel",
    "gemm",
    "gemm_kernel",
    "grouped_gemm",
    "grouped_gemm_kernel",
]
