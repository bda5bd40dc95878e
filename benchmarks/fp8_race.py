"""What the two FP8 benchmarks share: their operands, their options, and compiling ahead."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from serving.engine import FORKS

from wavetune import InputError
from wavetune._torch.scales import FP8, blocks

# The numbers of a block whose largest is 448 spread about this far.
SPREAD = 110
_MOST_CONFIGS = 1024
_FRESH_NUMBERS = 1 << 26


def numbers(count: int) -> torch.Tensor:
    """Normal, as the power that a product draws depends on its data."""
    fresh = SPREAD * torch.randn(min(count, _FRESH_NUMBERS), device="cuda")
    repeated = fresh.clamp(-448, 448).to(FP8).view(torch.uint8).repeat(-(count // -len(fresh)))
    return repeated[:count].view(FP8)


def block_scales(*shape: int) -> torch.Tensor:
    """For weights of this shape, so that a product is about as large as its activations."""
    *experts, n, k = shape
    return (0.5 + torch.rand(*experts, blocks(n), blocks(k), device="cuda")) / SPREAD / k**0.5


def configs_taken(call: Callable[[int], object], share: int = 0, shares: int = 1) -> list[int]:
    """The places in the op's space with which the call runs. It compiles each."""
    taken = []
    for config in range(share, _MOST_CONFIGS, shares):
        try:
            call(config)
        except InputError:
            continue
        taken.append(config)
    return taken


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--only", choices=("compile", "time"), help="fill the caches of kernels, or rely on them"
    )
    parser.add_argument(
        "--search-every", type=int, default=1, metavar="N",
        help="try all our configs on every Nth shape, for oracle_us; 0 for never",
    )  # fmt: skip
    parser.add_argument(
        "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that compile"
    )


def compile_ahead(
    options: argparse.Namespace,
    run_peers: Callable[[Any], object],
    shapes: Sequence[object],
    run_configs: Callable[[int, int], object],
) -> None:
    """Fills the caches on disk. Each kernel is launched once, as that is what compiles it."""
    if options.only == "time":
        return
    shares = range(options.jobs if options.search_every else 0)
    with ProcessPoolExecutor(options.jobs, FORKS) as pool:
        jobs = [pool.submit(run_peers, shape) for shape in shapes]
        jobs += [pool.submit(run_configs, share, len(shares)) for share in shares]
        for job in jobs:
            job.result()
    print("compiled", file=sys.stderr)


def searches(options: argparse.Namespace, row: int) -> bool:
    return bool(options.search_every) and row % options.search_every == 0
