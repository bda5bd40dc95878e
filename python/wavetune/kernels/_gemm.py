"""A linear layer's product."""

import torch
import triton
import triton.language as tl

import wavetune
from wavetune.kernels._operands import operands, require_equal
from wavetune.kernels._tiles import CONFIGS, tile_place, tile_product


def _inputs(
    m: int,
    n: int,
    k: int,
    device: torch.device,
    dtype: torch.dtype = torch.bfloat16,
    bias: object = None,
) -> None:
    a = torch.randn(m, k, dtype=dtype, device=device)
    b = torch.empty(n, k, dtype=dtype, device=device).normal_(std=k**-0.5)
    gemm(
        a, b, None if bias is None or bias is False else torch.randn(n, dtype=dtype, device=device)
    )


def _reference(
    a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None
) -> dict[str, torch.Tensor]:
    return {"c": a.float() @ b.float().T + (0 if bias is None else bias.float())}


@wavetune.autotune(CONFIGS, family="gemm", inputs=_inputs, reference=_reference)
@triton.jit(do_not_specialize=["m"])
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_stride: tl.tensor,
    b_stride: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tile_m, tile_n = tile_place(tl.program_id(0), tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N))
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    a_rows = a + rows.to(tl.int64) * a_stride
    b_rows = b + columns.to(tl.int64) * b_stride
    sums = tile_product(a_rows, b_rows, rows < m, columns < n, k, BLOCK_K)
    if bias is not None:
        sums += tl.load(bias + columns, columns < n, 0.0)[None, :]
    places = c + rows.to(tl.int64)[:, None] * n + columns[None, :]
    tl.store(places, sums.to(c.dtype.element_ty), (rows < m)[:, None] & (columns < n)[None, :])


def gemm(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """a[m, k] times the transpose of b[n, k], plus bias[n]."""
    if bias is None:
        a, b = operands(a=(a, 2), b=(b, 2))
    else:
        a, b, bias = operands(a=(a, 2), b=(b, 2), bias=(bias, 1))
        require_equal("n", b=b.shape[0], bias=bias.shape[0])
    (m, k), n = a.shape, b.shape[0]
    require_equal("k", a=k, b=b.shape[1])
    c = a.new_empty(m, n)

    def grid(meta: dict[str, int]) -> tuple[int]:
        return (-(-m // meta["BLOCK_M"]) * -(-n // meta["BLOCK_N"]),)

    if m * n > 0:
        gemm_kernel[grid](a, b, bias, c, m, n, k, a.stride(0), b.stride(0))
    return c
