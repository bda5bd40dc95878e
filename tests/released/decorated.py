"""The kernel whose files are in triton_cache. The release made them in Triton's interpreter."""

import torch
import triton
import triton.language as tl

import wavetune


def fill(x, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 1.0, at < size)


def decorate():
    return wavetune.autotune(
        [triton.Config({"BLOCK": block}) for block in (32, 64, 128)],
        family=wavetune.Family.custom({"size": (64, 256, 16)}, "cdiv(size, BLOCK)", "1"),
        inputs=lambda size: {"x": torch.empty(size), "grid": (triton.cdiv(size, 32),)},
        budget_s=1,
    )(triton.jit(fill))
