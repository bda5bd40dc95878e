import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("no GPU", allow_module_level=True)

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
import triton_matmul  # noqa: E402
import triton_rms_norm  # noqa: E402
from kernel_cases import (  # noqa: E402
    assert_close,
    check_attention,
    check_gemm,
    check_grouped_gemm,
    use_config,
)
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

import wavetune  # noqa: E402
from wavetune import kernels  # noqa: E402

BF16 = {"dtype": torch.bfloat16, "device": "cuda"}
# One that fits any GPU.
SMALL = triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 64}, num_stages=2)


def test_gemm_on_ragged_edges_and_past_two_billion_elements(monkeypatch):
    use_config(kernels.gemm_kernel, SMALL, monkeypatch)
    check_gemm(1, 4096, 1024, **BF16)
    check_gemm(777, 1001, 333, True, **BF16)
    a, b = torch.randn(2**19 + 5, 64, **BF16), torch.randn(4096, 64, **BF16)
    assert_close(kernels.gemm(a, b)[-70:], a[-70:].double() @ b.double().T)


def test_grouped_gemm(monkeypatch):
    use_config(kernels.grouped_gemm_kernel, SMALL, monkeypatch)
    check_grouped_gemm([0, 1, 64, 0, 65, 700, *[3] * 300], 1008, 528, **BF16)


def test_attention(monkeypatch):
    config = triton.Config({"BLOCK_M": 64, "BLOCK_N": 32}, num_stages=2)
    use_config(kernels.attention_kernel, config, monkeypatch)
    check_attention(2, 8, 2, 1, 1000, 128, **BF16)
    check_attention(1, 4, 4, 777, 777, 128, **BF16)
    check_attention(3, 4, 1, 130, 1001, 128, **BF16)
    check_attention(1, 2, 1, 300, 45, 64, causal=False, **BF16)


def test_a_graph_is_captured_and_replayed_on_an_unseen_shape_with_or_without_a_table():
    def capture(m):
        a, b = torch.empty(m, 1024, **BF16), torch.randn(1024, 2048, **BF16)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            c = triton_matmul.matmul(a, b)
        for _ in range(2):
            a.normal_()
            graph.replay()
            assert_close(c, a.double() @ b.double())
        return triton_matmul.matmul_kernel.best_config.kwargs["BLOCK_SIZE_M"]

    with pytest.warns(wavetune.TuningWarning, match="being captured"):
        capture(3)
    result = triton_matmul.matmul_kernel.tune(dtype=torch.bfloat16, budget_s=5)
    assert result.dropped == []
    triton_matmul.matmul_kernel.warmup()
    assert capture(1) < capture(3001)


def test_a_custom_in_place_kernel():
    result = triton_rms_norm.rms_norm_kernel.tune(dtype=torch.bfloat16, budget_s=4)
    assert result.dropped == []
    assert result.new_shapes > 20
    x, gain = torch.randn(333, 5120, **BF16), torch.randn(5120, **BF16)
    wanted = triton_rms_norm.reference(x, gain)["x"]
    assert_close(triton_rms_norm.rms_norm_(x, gain), wanted)


@triton.jit
def doubled(source, target, rows, width, ROWS: tl.constexpr, WRONG: tl.constexpr):
    at = [tl.program_id(0) * ROWS, tl.program_id(1) * 64]
    target.store(at, source.load(at) * (2 + WRONG))


def test_descriptors_shaped_by_a_hook_on_first_use_with_a_wrong_config():
    def shape_blocks(arguments):
        for name in ("source", "target"):
            arguments[name].block_shape = [arguments["ROWS"], 64]

    def double(x):
        y = torch.empty_like(x)
        descriptors = (TensorDescriptor.from_tensor(t, [8, 64]) for t in (x, y))
        kernel[lambda meta: (triton.cdiv(len(x), meta["ROWS"]), x.shape[1] // 64)](
            *descriptors, *x.shape
        )
        return y

    kernel = wavetune.autotune(
        [
            triton.Config({"ROWS": rows, "WRONG": rows == 32}, pre_hook=shape_blocks)
            for rows in (8, 32, 64, 128)
        ],
        family=wavetune.Family.custom(
            {"rows": (1, 8192), "width": (64, 4096, 64)}, "cdiv(rows, ROWS) * width / 64", "1"
        ),
        inputs=lambda rows, width: double(torch.randn(rows, width, **BF16)),
        budget_s=3,
    )(doubled)
    x = torch.randn(500, 256, **BF16)
    with pytest.warns(wavetune.TuningWarning, match=r"ROWS=32 .*wrong result: target\["):
        assert double(x).equal(2 * x)
