"""Runs the FP8 ops' kernels on the emulator, whose memory is the host's. Takes its folder."""

# ruff: noqa: E402
import ctypes
import json
import sys
import warnings
from pathlib import Path

# Before PyTorch loads libraries of these names.
for library in "libcuda.so.1", "libnvrtc.so.13":
    ctypes.CDLL(f"{sys.argv[1]}/{library}")

import fp8_cases
import op_cases
import paged_cases
import torch

from wavetune import _core
from wavetune._integrations import layers
from wavetune._torch import dispatch, hopper, paged

BF16 = {"dtype": torch.bfloat16}


def check_ops():
    backend = hopper.Hopper(0, True)
    # The number of the CPU, where the tensors are.
    backend._device = -1
    dispatch._run = lambda op, arguments: getattr(backend, op)(*arguments)
    paged._calls = lambda device: paged._calls_of(backend.kernels)
    for per in "block", "token":
        fp8_cases.check_quantize(per, per == "block", **BF16)
    for per, way in fp8_cases.FORMATS:
        fp8_cases.check_linear(per, way, 30, 264, 400, **BF16)
        fp8_cases.check_moe(per, way, 9, **BF16)
    fp8_cases.check_layouts(**BF16)
    fp8_cases.check_moe("block", "dynamic", 9, op_cases.GATES[-1], **BF16)
    case = paged_cases.Case([(1, 70), (1, 3)], head_dim=64, device="cpu", fp8=True)
    case.check(case.run())


def check_tables():
    def has_tables():
        dispatch._backends = {(0, True): hopper.Hopper(0, True)}
        ops = "gemm", "grouped_gemm"
        return [layers.has_fp8_table(op, torch.device("cuda", 0)) for op in ops]

    # The benchmarks time the default rules on the layers that have a table.
    dispatch.set_tuned(False)
    shipped = Path(__file__).parents[2] / "tables"
    assert has_tables() == [True, True]
    table = json.loads((shipped / "gemm_fp8-h100.json").read_text())
    (_core.cache_folder() / "tables").mkdir(parents=True)
    for fingerprint, serves in ("of another kernel", False), ("", True):
        table["provenance"]["kernel_fingerprint"] = fingerprint
        (_core.cache_folder() / "tables/gemm_fp8-fake-gpu.json").write_text(json.dumps(table))
        assert has_tables() == [serves, True]


if __name__ == "__main__":
    warnings.simplefilter("error")
    torch.manual_seed(0)
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    torch._C._cuda_getDevice = lambda: 0
    check_ops()
    check_tables()
