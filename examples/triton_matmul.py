"""A plain Triton matmul, moved to WaveTune. The lines marked `changed` are the whole move."""

import torch
import triton
import triton.language as tl

import wavetune  # changed

CONFIGS = [
    triton.Config({"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": 64}, num_warps=warps)
    for m, n, warps in [(16, 64, 4), (32, 64, 4), (64, 64, 4), (64, 128, 4), (128, 128, 8)]
]


def inputs(m: int, n: int, k: int, dtype: torch.dtype, device: torch.device) -> None:  # changed
    like = {"dtype": dtype, "device": device}  # changed
    matmul(torch.randn(m, k, **like), torch.randn(k, n, **like))  # changed


@wavetune.autotune(CONFIGS, key=["M", "N", "K"], family="gemm", inputs=inputs)  # changed
@triton.jit
def matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    stride_am: tl.tensor,
    stride_ak: tl.tensor,
    stride_bk: tl.tensor,
    stride_bn: tl.tensor,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)[:, None]
    columns = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
    sums = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for done in range(0, K, BLOCK_SIZE_K):
        across = done + tl.arange(0, BLOCK_SIZE_K)[None, :]
        down = done + tl.arange(0, BLOCK_SIZE_K)[:, None]
        left = tl.load(a + rows * stride_am + across * stride_ak, (rows < M) & (across < K), 0.0)
        right = tl.load(b + down * stride_bk + columns * stride_bn, (down < K) & (columns < N), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + rows * N + columns, sums.to(c.dtype.element_ty), (rows < M) & (columns < N))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)

    def grid(meta: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, meta["BLOCK_SIZE_M"]), triton.cdiv(n, meta["BLOCK_SIZE_N"])

    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride())
    return c


if __name__ == "__main__":
    weight = torch.randn(4096, 4096, dtype=torch.float16, device="cuda")
    for tokens in (1, 50, 700, 5000):
        matmul(torch.randn(tokens, 4096, dtype=torch.float16, device="cuda"), weight)
        print(f"M = {tokens}: {matmul_kernel.best_config}")
