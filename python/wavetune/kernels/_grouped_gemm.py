"""The products of a mixture of experts, in one launch."""

import itertools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

import wavetune
from wavetune._core import InputError
from wavetune.kernels._operands import operands, require_equal
from wavetune.kernels._tiles import CONFIGS, tile_place, tile_product


def _inputs(
    group_rows: Sequence[int],
    n: int,
    k: int,
    device: torch.device,
    dtype: torch.dtype = torch.bfloat16,
) -> None:
    a = torch.randn(sum(group_rows), k, dtype=dtype, device=device)
    b = torch.empty(len(group_rows), n, k, dtype=dtype, device=device).normal_(std=k**-0.5)
    ends = torch.tensor([*itertools.accumulate(group_rows)], dtype=torch.int32, device=device)
    grouped_gemm(a, b, ends)


def _reference(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> dict[str, torch.Tensor]:
    groups = a.tensor_split(ends.tolist())
    return {"c": torch.cat([x.float() @ w.float().T for x, w in zip(groups, b, strict=False)])}


@triton.jit
def _owner(
    ends: tl.tensor, experts: tl.tensor, tile: tl.tensor, BLOCK_M: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The expert that a row tile belongs to, and the number of tiles of the experts before it."""
    expert = 0
    before = 0
    seen = 0
    for first in range(0, experts, 256):
        each = first + tl.arange(0, 256)
        inside = each < experts
        rows = tl.load(ends + each, inside, 0) - tl.load(ends + each - 1, inside & (each > 0), 0)
        tiles = tl.cdiv(tl.maximum(rows, 0), BLOCK_M)
        passed = inside & (seen + tl.cumsum(tiles, 0) <= tile)
        expert += tl.sum(passed.to(tl.int32), 0)
        before += tl.sum(tl.where(passed, tiles, 0), 0)
        seen += tl.sum(tiles, 0)
    return expert, before


@wavetune.autotune(CONFIGS, family="grouped_gemm", inputs=_inputs, reference=_reference)
@triton.jit(do_not_specialize=["experts", "rows"])
def grouped_gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    ends: tl.tensor,
    c: tl.tensor,
    experts: tl.tensor,
    rows: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_stride: tl.tensor,
    b_expert_stride: tl.tensor,
    b_stride: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    n_tiles = tl.cdiv(n, BLOCK_N)
    tile_m, tile_n = tile_place(tl.program_id(0), tl.num_programs(0) // n_tiles, n_tiles)
    expert, before = _owner(ends, experts, tile_m, BLOCK_M)
    if expert < experts:
        start = tl.load(ends + expert - 1, expert > 0, 0)
        own = start + (tile_m - before) * BLOCK_M + tl.arange(0, BLOCK_M)
        # Whatever `ends` holds, nothing outside the tensors is touched.
        valid = (own >= 0) & (own < tl.minimum(tl.load(ends + expert), rows))
        columns = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
        a_rows = a + own.to(tl.int64) * a_stride
        b_rows = b + expert.to(tl.int64) * b_expert_stride + columns.to(tl.int64) * b_stride
        sums = tile_product(a_rows, b_rows, valid, columns < n, k, BLOCK_K)
        places = c + own.to(tl.int64)[:, None] * n + columns[None, :]
        tl.store(places, sums.to(c.dtype.element_ty), valid[:, None] & (columns < n)[None, :])


def grouped_gemm(a: torch.Tensor, b: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    """Each expert's rows of a[rows, k] times the transpose of its b[expert, n, k].

    The rows are sorted by expert, and `ends` holds the running total of their counts. It stays on
    the GPU. Rows past its last value are left unwritten.
    """
    a, b = operands(a=(a, 2), b=(b, 3))
    (rows, k), (experts, n) = a.shape, b.shape[:2]
    require_equal("k", a=k, b=b.shape[2])
    if ends.dtype != torch.int32 or ends.shape != (experts,) or ends.device != a.device:
        raise InputError(
            f"ends must be {experts} int32 values on {a.device}, not {tuple(ends.shape)} of "
            f"{ends.dtype} on {ends.device}"
        )
    c = a.new_empty(rows, n)

    def grid(meta: dict[str, int]) -> tuple[int]:
        # As many row tiles as any routing can need.
        active = min(experts, rows)
        return ((active + (rows - active) // meta["BLOCK_M"]) * -(-n // meta["BLOCK_N"]),)

    if rows * n * experts > 0:
        grouped_gemm_kernel[grid](
            a, b, ends.contiguous(), c, experts, rows, n, k, a.stride(0), *b.stride()[:2]
        )
    return c
