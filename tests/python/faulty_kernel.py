"""A kernel with a config that strays on large shapes, and one that spins for 20 s.

FLAWS in the environment says which it has: 1, 2 or both. As a program it tunes in its own process.
"""

import os

import torch
import triton
import triton.language as tl

import wavetune

FLAWS = [int(flaw) for flaw in os.environ.get("FLAWS", "").split()]


def inputs(count, device):
    def grid(meta):
        return (triton.cdiv(count, meta["BLOCK"]),)

    x = torch.randn(count, device=device)
    return {"x": x, "y": torch.empty_like(x), "limit": 200_000, "grid": grid}


@wavetune.autotune(
    [triton.Config({"BLOCK": block, "FLAW": 0}) for block in (128, 1024)]
    + [triton.Config({"BLOCK": 512, "FLAW": flaw}) for flaw in FLAWS],
    family=wavetune.Family.custom({"count": (16, 1 << 20, 16)}, "cdiv(count, BLOCK)", "1"),
    inputs=inputs,
    kernel_timeout_s=1,
)
@triton.jit
def doubled(x, y, count, limit, BLOCK: tl.constexpr, FLAW: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < count), at < count)
    if count > limit and tl.program_id(0) == 0:
        if FLAW == 1:
            tl.store(y + (1 << 45), 0.0)
        if FLAW == 2:
            start_ns = tl.extra.cuda.globaltimer()
            now_ns = start_ns
            while now_ns - start_ns < 20_000_000_000:
                now_ns = tl.extra.cuda.globaltimer()
            tl.store(y, (now_ns - start_ns).to(tl.float32))


if __name__ == "__main__":
    for entry in doubled.tune(budget_s=6).dropped:
        print(entry.config["FLAW"], entry.reason)
