import pytest
import torch
import triton
from fake_gpu import MODELS

import wavetune
from wavetune import kernels


def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16)


CALLS = {
    "gemm": lambda: kernels.gemm(ones(5, 64), ones(64, 64), ones(64)),
    "grouped_gemm": lambda: kernels.grouped_gemm(
        ones(5, 64), ones(2, 64, 64), torch.tensor([2, 5], dtype=torch.int32)
    ),
    "attention": lambda: kernels.attention(ones(1, 4, 3, 128), *[ones(1, 2, 9, 128)] * 2),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("model", MODELS)
def test_each_portable_kernel_compiles_and_has_a_default_that_fits(
    model, name, use_gpu, monkeypatch
):
    gpu = use_gpu(model)
    module, stock = getattr(kernels, f"_{name}"), getattr(kernels, f"{name}_kernel")
    jit = triton.jit(stock.fn.fn, do_not_specialize=stock.fn.do_not_specialize)
    kernel = wavetune.autotune(stock.configs, family=name, inputs=module._inputs)(jit)
    monkeypatch.setattr(module, f"{name}_kernel", kernel)
    wavetune.set_serving()
    with pytest.warns(wavetune.TuningWarning, match="default config"):
        CALLS[name]()
    assert len(gpu.launches) == 1
    (compiled,) = kernel.warmup()
    assert compiled.metadata.target == gpu.target
    assert 0 < compiled.metadata.shared <= gpu.shared
    assembly = compiled.asm["amdgcn" if gpu.target.backend == "hip" else "ptx"]
    assert ("v_mfma" if gpu.target.backend == "hip" else "mma") in assembly
