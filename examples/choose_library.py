"""Chooses between torch.mm and WaveTune's GEMM by shape. Needs a Hopper GPU.

    python examples/choose_library.py [SECONDS]

The configs are whole libraries, so they have no tile sizes.
"""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

import wavetune
import wavetune.torch

LIBRARIES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "torch": lambda x, weight: torch.mm(x, weight.T),
    "wavetune": wavetune.torch.linear,
}


@functools.lru_cache(maxsize=1)
def operands(m: int, n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    x, weight = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
    return x, weight


@functools.cache
def larger_than_l2() -> torch.Tensor:
    return torch.empty(256 << 20, dtype=torch.int8, device="cuda")


def measure(shape: Mapping[str, Any], config: Mapping[str, Any]) -> float:
    run = functools.partial(LIBRARIES[config["library"]], *operands(**shape))
    run()  # The first call on a shape may load a kernel.
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # This evicts the weights, as a model's other layers would, and lets the host get ahead.
    larger_than_l2().zero_()
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000


def main(budget_s: float) -> None:
    gpu = torch.cuda.get_device_properties(0)
    result = wavetune.tune(
        measure,
        wavetune.Family.gemm(m=(1, 4096), n=(512, 16384, 64), k=(512, 8192, 64)),
        [{"library": name} for name in LIBRARIES],
        wavetune.Device(gpu.name, sms=gpu.multi_processor_count),
        budget_s=budget_s,
    )
    print(f"on shapes that it was not fitted on: {result.selector.held_out_score}")
    for m in (1, 64, 900, 4096):
        library = result.selector.select(m, 4096, 4096)["library"]
        print(f"{m} × 4096 × 4096: {library}")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 20)
