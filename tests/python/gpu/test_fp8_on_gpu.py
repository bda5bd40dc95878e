import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
    pytest.skip("no Hopper GPU", allow_module_level=True)

import fp8_cases  # noqa: E402
import op_cases  # noqa: E402
import paged_cases  # noqa: E402

from wavetune import torch as ops  # noqa: E402
from wavetune._torch import dispatch  # noqa: E402

# A call that fell back to PyTorch would pass without testing the kernels.
pytestmark = pytest.mark.filterwarnings("error:.*falls back to PyTorch")

BF16 = {"dtype": torch.bfloat16, "device": "cuda"}
FP16 = {"dtype": torch.float16, "device": "cuda"}


@pytest.fixture(autouse=True)
def warnings_anew(monkeypatch):
    monkeypatch.setattr(dispatch, "_warned", set())


@pytest.mark.parametrize("per", ["block", "token"])
@pytest.mark.parametrize("powers_of_two", [False, True])
def test_quantize(per, powers_of_two):
    fp8_cases.check_quantize(per, powers_of_two, **BF16)
    fp8_cases.check_quantize(per, powers_of_two, **FP16)


@pytest.mark.parametrize(("per", "way"), fp8_cases.FORMATS)
@pytest.mark.parametrize("shape", [(1, 1048, 4112), (150, 328, 400), (2051, 2112, 1024)])
def test_linear(per, way, shape):
    fp8_cases.check_linear(per, way, *shape, **BF16)


@pytest.mark.parametrize(("per", "way"), fp8_cases.FORMATS)
@pytest.mark.parametrize("tokens", [1, 37, 1500])
def test_moe(per, way, tokens):
    fp8_cases.check_moe(per, way, tokens, **BF16)


def test_float16():
    fp8_cases.check_linear("block", "dynamic", **FP16)
    fp8_cases.check_moe("block", "dynamic", **FP16)


def test_layouts():
    fp8_cases.check_layouts(**BF16)


@pytest.mark.parametrize("gate", op_cases.GATES[1:], ids=["gelu", "gelu_tanh", "gpt-oss"])
@pytest.mark.parametrize("per", ["block", "channel"])
def test_gates_and_biases(per, gate):
    fp8_cases.check_moe(per, "dynamic", gate=gate, **BF16)


@pytest.mark.parametrize("head_dim", [64, 96, 128, 256])
@pytest.mark.parametrize("options", [{}, {"window": 50, "soft_cap": 5.0, "heads_first": True}])
def test_an_fp8_cache(head_dim, options):
    for dtype in torch.bfloat16, torch.float16:
        case = paged_cases.Case(
            paged_cases.MIXED, head_dim=head_dim, dtype=dtype, fp8=True, **options
        )
        case.check(case.run(plan=case.plan()))


def test_in_a_graph():
    def replayed(op):
        def call(*positional, **named):
            op(*positional, **named)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                out = op(*positional, **named)
            graph.replay()
            graph.replay()
            return out.clone()

        return call

    fp8_cases.check_linear("block", "dynamic", op=replayed(ops.linear), **BF16)
    fp8_cases.check_moe("block", "dynamic", op=replayed(ops.moe), **BF16)


def test_under_the_compiler():
    def twice(x, weight, scale):
        q, x_scale = ops.quantize(ops.linear(x, weight, None, scale))
        return ops.linear(q, weight, None, scale, x_scale)

    weight, scale, _ = fp8_cases.weights("block", 384, 384, device="cuda")
    operands = fp8_cases.tokens(37, 384, **BF16), weight, scale
    assert torch.equal(torch.compile(twice, fullgraph=True)(*operands), twice(*operands))


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize(("m", "k"), [(16, 4096), (16, 28672), (512, 28672)])
def test_the_error_is_no_larger_than_deepgemms(m, k, outliers):
    deep_gemm = pytest.importorskip("vllm.utils.deep_gemm")
    weight, scale, b = fp8_cases.weights("block", 1024, k, device="cuda")
    x = fp8_cases.tokens(m, k, **BF16)
    if outliers:
        x[:, torch.randperm(k)[: k // 500]] *= 300
    q, options, a = fp8_cases.activations(x, "block", "quantised")
    ours, theirs = ops.linear(q, weight, None, scale, **options), x.new_empty(m, 1024)
    operands = (q, options["x_scale"]), (weight, scale)
    deep_gemm.fp8_gemm_nt(*operands, theirs, is_deep_gemm_e8m0_used=False)
    wanted = a @ b.T
    error, peer = (((out - wanted).norm() / wanted.norm()).item() for out in (ours, theirs))
    print(f"m={m} k={k} outliers={outliers}: error {error:.4e}, DeepGEMM's {peer:.4e}")
    fp8_cases.assert_product(ours, a, b)
    assert error <= 1.01 * peer
