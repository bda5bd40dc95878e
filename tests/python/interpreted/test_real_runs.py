"""The decorator on kernels that really run."""

import pytest
import torch
import triton
import triton.language as tl
import triton_matmul
import triton_rms_norm

import wavetune
from wavetune import kernels

FAMILY = wavetune.Family.custom({"size": (64, 1024, 16)}, "cdiv(size, BLOCK)", "1")


def grid(meta):
    return (triton.cdiv(meta["size"], meta["BLOCK"]),)


@triton.jit
def add_up(x, total, size, BLOCK: tl.constexpr, SKIP_LAST: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < size - SKIP_LAST, 0.0)
    tl.atomic_add(total, tl.sum(values, 0))
    tl.store(x + at, values * 2, at < size - SKIP_LAST)


def test_an_in_place_atomic_kernel_runs_once_on_the_callers_data_and_a_wrong_config_never():
    timed = []

    def do_bench(call, quantiles):
        call()
        timed.append(quantiles)
        return [1.0, 0.9, 1.1]

    kernel = wavetune.autotune(
        [triton.Config({"BLOCK": b, "SKIP_LAST": int(b == 512)}) for b in (512, 128, 256)],
        key=["size"],
        reset_to_zero=["total"],
        do_bench=do_bench,
        family=FAMILY,
        inputs=lambda size: {"x": torch.rand(size) + 1, "total": torch.ones(1), "grid": grid},
        budget_s=3,
    )(add_up)
    x, total = torch.ones(320), torch.full((1,), 5.0)
    with pytest.warns(wavetune.TuningWarning, match=r"BLOCK=512 .*wrong result: x\[\d+\] is"):
        kernel[grid](size=320, total=total, x=x)
    assert total.item() == 325
    assert x.eq(2).all()
    assert set(timed) == {(0.5, 0.2, 0.8)}
    assert kernel.best_config.kwargs["BLOCK"] != 512


def test_the_interpreter_does_not_profile_by_itself(cache):
    a, b = torch.randn(20, 40), torch.randn(40, 70)
    torch.testing.assert_close(triton_matmul.matmul(a, b), a @ b)
    assert not cache.exists()


def test_the_matmul_example_took_at_most_six_lines(root):
    lines = (root / "examples/triton_matmul.py").read_text().splitlines()
    changed = [line for line in lines if line.endswith("# changed")]
    assert 0 < len(changed) <= 6
    assert [line for line in lines if "wavetune" in line and line not in changed] == []


def test_the_custom_example_normalises():
    x, gain = torch.randn(5, 640), torch.randn(640)
    wanted = triton_rms_norm.reference(x, gain)["x"]
    torch.testing.assert_close(
        triton_rms_norm.rms_norm_(x, gain).double(), wanted, rtol=1e-5, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("gemm", {"m": (1, 70), "n": (64, 128), "k": (64, 128)}),
        ("grouped_gemm", {"experts": (2, 4, 1), "rows": (2, 40), "n": 64, "k": (64, 128)}),
        (
            "attention",
            {"batch": 1, "heads": (1, 2, 1), "q_len": (1, 40), "kv_len": (8, 70), "head_dim": 16},
        ),
    ],
)
def test_each_portable_kernel_agrees_with_its_own_reference_and_tunes(name, ranges, monkeypatch):
    module, stock = getattr(kernels, f"_{name}"), getattr(kernels, f"{name}_kernel")
    kernel = wavetune.autotune(
        stock.configs[::20],
        family=getattr(wavetune.Family, name)(**ranges),
        inputs=module._inputs,
        reference=module._reference,
    )(stock.fn)
    monkeypatch.setattr(module, f"{name}_kernel", kernel)
    result = kernel.tune(dtype=torch.float16, budget_s=3)
    assert result.dropped == []
    assert result.new_shapes > 0
