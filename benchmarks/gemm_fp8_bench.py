"""Times the block-scaled FP8 GEMM beside vLLM's DeepGEMM and CUTLASS, on the shapes of gemm.csv.

All get the same quantised activations. The timing is that of chains.py, and each call of a chain
has other weights. `quantizing_us` is our time from bf16 activations.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fp8_race
import torch
from chains import Chains, check_rows
from result_files import RESULTS, gpu_folder_name, read, write_as_they_come

from wavetune import torch as ops
from wavetune._torch import dispatch, plain, scales

POOL_BYTES = 3 << 30
FINALISTS = 6
ROUNDS = 9

Shape = tuple[int, int, int]
Call = Callable[[int], torch.Tensor]


class Product:
    """Each way to run it takes the number of the call in a chain."""

    def __init__(self, shape: Shape, pool: torch.Tensor) -> None:
        self.m, n, k = shape
        self.weights = pool[: min(len(pool) // (n * k), 32) * n * k].view(-1, n, k).unbind()
        self.scale = fp8_race.block_scales(n, k)
        self.x = torch.randn(self.m, k, dtype=torch.bfloat16, device="cuda")
        self.q, self.x_scale = plain.quantize(self.x, scales.BLOCK, False)
        # CUTLASS takes the scales in the same order, but with no padding.
        self.packed_scale = self.x_scale.new_empty(self.x_scale.T.shape).T.copy_(self.x_scale)

    def weight(self, i: int) -> torch.Tensor:
        return self.weights[i % len(self.weights)]

    def ours(self, i: int) -> torch.Tensor:
        return ops.linear(self.q, self.weight(i), None, self.scale, self.x_scale)

    def quantizing(self, i: int) -> torch.Tensor:
        return ops.linear(self.x, self.weight(i), None, self.scale)

    def with_config(self, config: int, i: int = 0) -> torch.Tensor:
        operands = self.q, self.weight(i), None, self.scale, self.x_scale
        backend = dispatch.backend_of(self.q.get_device())
        return backend.fp8_linear(*operands, False, self.x.dtype, config)

    def deepgemm(self, i: int) -> torch.Tensor:
        # This wrapper turns on dependent launches, as in the engine.
        from vllm.utils.deep_gemm import fp8_gemm_nt

        out = self.x.new_empty(self.m, len(self.weight(i)))
        operands = (self.q, self.x_scale), (self.weight(i), self.scale)
        fp8_gemm_nt(*operands, out, is_deep_gemm_e8m0_used=False)
        return out

    def cutlass(self, i: int) -> torch.Tensor:
        from vllm._custom_ops import cutlass_scaled_mm

        operands = self.q, self.weight(i).T, self.packed_scale, self.scale.T
        return cutlass_scaled_mm(*operands, self.x.dtype)


def run_deepgemm(shape: Shape) -> None:
    Product(shape, torch.empty(shape[1] * shape[2], dtype=scales.FP8, device="cuda")).deepgemm(0)


def run_configs(share: int = 0, shares: int = 1) -> list[int]:
    product = Product((256, 512, 2048), fp8_race.numbers(512 * 2048))
    return fp8_race.configs_taken(product.with_config, share, shares)


def score(chains: Chains, pool: torch.Tensor, shape: Shape, configs: list[int]) -> dict[str, float]:
    m, n, k = shape
    # About a millisecond of calls.
    chains.length = max(2, min(32, int(1000 / (n * k * max(1 / 3e6, m / 7e8)))))
    product = Product(shape, pool)
    wanted = product.deepgemm(0).float()

    def checked_graph(call: Call, bound: float = 0.01) -> torch.cuda.CUDAGraph:
        check_rows(call(0), wanted, bound, f"DeepGEMM's at {shape}")
        return chains.capture(call)

    graphs = {"wavetune": checked_graph(product.ours)}
    ops.set_tuned(False)
    graphs["default"] = checked_graph(product.ours)
    ops.set_tuned(True)
    for config in chains.fastest(product.with_config, configs, FINALISTS):
        graphs[f"config {config}"] = checked_graph(partial(product.with_config, config))
    own = list(graphs)
    graphs["quantizing"] = checked_graph(product.quantizing, 0.02)
    graphs["deepgemm"] = chains.capture(product.deepgemm)
    try:
        graphs["cutlass"] = checked_graph(product.cutlass)
    except RuntimeError as refusal:
        print(f"no CUTLASS for {shape}: {str(refusal).splitlines()[0]}", file=sys.stderr)
    times = chains.time_us(graphs, ROUNDS)
    peers: dict[str, float] = {
        name: times[name] for name in ("deepgemm", "cutlass") if name in times
    }
    oracle = {"oracle": min(times[name] for name in own)} if configs else {}
    first = {"wavetune": times["wavetune"], "default": times["default"], **oracle}
    return first | {"vendor": min(peers.values()), "quantizing": times["quantizing"], **peers}


def rows(shapes: list[Shape], options: argparse.Namespace) -> Iterator[dict[str, object]]:
    chains, pool = Chains(), fp8_race.numbers(POOL_BYTES)
    configs = run_configs() if options.search_every else []
    for number, shape in enumerate(shapes):
        times = score(chains, pool, shape, configs if fp8_race.searches(options, number) else [])
        row: dict[str, object] = dict(zip("mnk", shape, strict=True))
        yield row | {f"{way}_us": round(us, 2) for way, us in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    parser.add_argument("--shapes", type=int, default=120, help="how many")
    parser.add_argument("--measured", type=Path, help="the tuner's recording: leave its shapes out")
    fp8_race.add_options(parser)
    options = parser.parse_args()

    def shapes_in(path: Path) -> list[Shape]:
        return [(int(row["m"]), int(row["n"]), int(row["k"])) for row in read(path)]

    measured = set(shapes_in(options.measured.resolve(strict=True))) if options.measured else set()
    shapes = [s for s in shapes_in(Path("h100/gemm.csv")) if s not in measured][: options.shapes]
    fp8_race.compile_ahead(options, run_deepgemm, shapes, run_configs)
    if options.only != "compile":
        folder = RESULTS / gpu_folder_name(torch.cuda.get_device_name())
        torch.manual_seed(0)
        with torch.cuda.stream(torch.cuda.Stream()):
            write_as_they_come(options.output or folder / "gemm_fp8.csv", rows(shapes, options))


if __name__ == "__main__":
    main()
