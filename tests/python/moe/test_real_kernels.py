"""The real engines' kernels and launchers, on our routing and operands."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

import real_kernel
import torch

from wavetune._moe.command import nvidia_runtime

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("experts", [8, 4])
@pytest.mark.parametrize(
    "interpret", [pytest.param("1", id="interpreter"), pytest.param("0", id="gpu", marks=NEEDS_GPU)]
)
def test_results_are_pytorchs(real_package, interpret, experts):
    done = subprocess.run(
        [sys.executable, real_kernel.__file__, real_package, str(experts)],
        env={**os.environ, "TRITON_INTERPRET": interpret},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) >= 4


@pytest.mark.parametrize("name", real_kernel.PRECISIONS)
def test_each_type_compiles_for_sm_90(real_package, gpu, name):
    assert real_kernel.check(real_package, nvidia_runtime(), real_kernel.PRECISIONS[name], 8) >= 4
    assert gpu.loads >= 4
