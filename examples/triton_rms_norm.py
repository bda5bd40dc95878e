"""A kernel outside the three families: RMS normalisation in place, through a custom family."""

from typing import Any

import torch
import triton
import triton.language as tl

import wavetune

CONFIGS = [
    triton.Config({"ROWS": rows, "STEP": step}, num_warps=warps)
    for rows in (1, 2, 8)
    for step in (512, 2048)
    for warps in (4, 8)
]
FAMILY = wavetune.Family.custom(
    {"tokens": (1, 16384), "width": (512, 16384, 128)},
    blocks="cdiv(tokens, ROWS)",
    loops="cdiv(width, STEP)",
    bytes="4 * tokens * width",
)


def grid(meta: dict[str, int]) -> tuple[int]:
    return (triton.cdiv(meta["tokens"], meta["ROWS"]),)


def inputs(tokens: int, width: int, dtype: torch.dtype, device: torch.device) -> dict[str, Any]:
    x = torch.randn(tokens, width, dtype=dtype, device=device)
    return {"x": x, "gain": torch.randn(width, dtype=dtype, device=device), "grid": grid}


def reference(x: torch.Tensor, gain: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"x": torch.nn.functional.rms_norm(x.double(), gain.shape, gain.double(), 1e-6)}


@wavetune.autotune(
    CONFIGS, restore_value=["x"], family=FAMILY, inputs=inputs, reference=reference, budget_s=10
)
@triton.jit
def rms_norm_kernel(
    x: tl.tensor,
    gain: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    x += rows.to(tl.int64) * width
    squares = tl.zeros((ROWS, STEP), tl.float32)
    for done in range(0, width, STEP):
        columns = done + tl.arange(0, STEP)[None, :]
        values = tl.load(x + columns, (rows < tokens) & (columns < width), 0.0).to(tl.float32)
        squares += values * values
    factor = tl.rsqrt(tl.sum(squares, 1) / width + 1e-6)[:, None]
    for done in range(0, width, STEP):
        columns = done + tl.arange(0, STEP)[None, :]
        inside = (rows < tokens) & (columns < width)
        values = tl.load(x + columns, inside) * factor * tl.load(gain + columns, columns < width)
        tl.store(x + columns, values.to(x.dtype.element_ty), inside)


def rms_norm_(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
    rms_norm_kernel[grid](x, gain, *x.shape)
    return x


if __name__ == "__main__":
    print(rms_norm_kernel.tune(dtype=torch.bfloat16).selector.held_out_score)
    ones = torch.ones(4096, dtype=torch.bfloat16, device="cuda")
    for count in (1, 300, 9000):
        rms_norm_(torch.randn(count, 4096, dtype=torch.bfloat16, device="cuda"), ones)
        print(f"{count} tokens: {rms_norm_kernel.best_config}")
