import pytest
import torch
from kernel_cases import (
    check_attention,
    check_gemm,
    check_grouped_gemm,
    one_of_each_tile,
    use_config,
)

import wavetune
from wavetune import kernels

# The interpreter has no bfloat16.
HALF = {"dtype": torch.float16}


def tiles(kernel):
    return pytest.mark.parametrize("config", one_of_each_tile(kernel), ids=lambda c: str(c.kwargs))


@tiles(kernels.gemm_kernel)
def test_gemm(config, monkeypatch):
    use_config(kernels.gemm_kernel, config, monkeypatch)
    check_gemm(1, 33, 7, **HALF)
    check_gemm(9 * config.kwargs["BLOCK_M"] + 1, config.kwargs["BLOCK_N"] + 3, 270, True, **HALF)


@tiles(kernels.grouped_gemm_kernel)
def test_grouped_gemm(config, monkeypatch):
    use_config(kernels.grouped_gemm_kernel, config, monkeypatch)
    height, width = config.kwargs["BLOCK_M"], config.kwargs["BLOCK_N"]
    check_grouped_gemm([0, 1, height, 0, height + 1, 3, 0], width + 3, 70, **HALF)


def test_grouped_gemm_with_more_experts_than_it_scans_at_once():
    check_grouped_gemm([2, *[0] * 254, 70, 1, *[0] * 40, 5], 8, 16, **HALF)


@tiles(kernels.attention_kernel)
def test_attention(config, monkeypatch):
    use_config(kernels.attention_kernel, config, monkeypatch)
    check_attention(2, 4, 2, 1, 37, 16, **HALF)
    check_attention(1, 1, 1, 131, 131, 32, **HALF)
    check_attention(1, 2, 1, 35, 150, 16, **HALF)
    check_attention(1, 1, 1, 40, 21, 16, causal=False, **HALF)


def test_empty_inputs_give_empty_outputs():
    assert kernels.gemm(torch.ones(0, 8), torch.ones(4, 8)).shape == (0, 4)
    assert kernels.gemm(torch.ones(2, 0), torch.ones(4, 0)).eq(0).all()
    empty = torch.ones(1, 2, 0, 16)
    assert kernels.attention(empty, empty, empty).shape == empty.shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.gemm(torch.ones(2, 8), torch.ones(4, 9)), "k is 8 in a, but 9 in b"),
        (lambda: kernels.gemm(torch.ones(2, 8), torch.ones(4, 8).half()), "b is torch.float16"),
        (lambda: kernels.gemm(torch.ones(8), torch.ones(4, 8)), "a must have 2 axes"),
        (
            lambda: kernels.grouped_gemm(torch.ones(2, 8), torch.ones(3, 4, 8), torch.ones(3)),
            "ends must be 3 int32",
        ),
        (
            lambda: kernels.attention(torch.ones(1, 3, 2, 16), *[torch.ones(1, 2, 2, 16)] * 2),
            "multiple of kv_heads",
        ),
        (
            lambda: kernels.attention(torch.ones(1, 2, 5, 16), *[torch.ones(1, 2, 2, 16)] * 2),
            "would see none",
        ),
    ],
)
def test_bad_operands_are_named(call, message):
    with pytest.raises(wavetune.InputError, match=message):
        call()
