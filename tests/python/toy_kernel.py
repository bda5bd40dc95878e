"""A kernel that compiles quickly, and what a fake GPU does in its place."""

import torch
import triton
import triton.language as tl

import wavetune

CONFIGS = [triton.Config({"BLOCK_M": m, "BLOCK_N": 32, "BLOCK_K": 32}) for m in (16, 64, 256)]
FAMILY = wavetune.Family.gemm(m=(1, 2048), n=(64, 256), k=(64, 256))


def toy(
    a,
    c,
    M,
    N,
    K,
    stride_m,
    stride_k,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FACTOR: tl.constexpr = 1,
    EVEN_K: tl.constexpr = False,
):
    tl.static_assert(BLOCK_N != 2, "too narrow")
    tl.store(c + M + N, tl.load(a + K * stride_k + stride_m) * FACTOR)


def latency_us(m, n, k, height):
    """Short tiles win on few rows, and tall ones on many."""
    waves = triton.cdiv(triton.cdiv(m, height) * triton.cdiv(n, 32), 4)
    return 2 + waves * k / 32 * (1 + height / 32)


def best_height(m, n, k):
    return min((16, 64, 256), key=lambda height: latency_us(m, n, k, height))


def stand_in(call):
    call.c.copy_(call.a[:, :1].expand_as(call.c) * call.FACTOR)
    return latency_us(call.M, call.N, call.K, call.BLOCK_M)


def launch(kernel, a, n, **constants):
    m, k = a.shape
    c = a.new_empty(m, n)

    def grid(meta):
        return (triton.cdiv(m, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)

    kernel[grid](a, c, m, n, k, *a.stride(), **constants)
    return c


def decorate(configs=CONFIGS, wrap=lambda kernel: kernel, **changes):
    """As a new process would: nothing is shared with an earlier result but the caches on disk."""

    def inputs(m, n, k, dtype=torch.float32, FACTOR=1):
        launch(kernel, torch.randn(m, k, dtype=dtype), n, FACTOR=FACTOR)

    settings = {"key": ["M", "N", "K"], "family": FAMILY, "inputs": inputs, "budget_s": 0.3}
    kernel = wavetune.autotune(configs, **settings | changes)(wrap(triton.jit(toy)))
    return kernel
