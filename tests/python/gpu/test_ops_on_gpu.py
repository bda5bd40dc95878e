import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("no GPU", allow_module_level=True)

from concurrent.futures import ThreadPoolExecutor  # noqa: E402

import op_cases  # noqa: E402
from kernel_cases import assert_close  # noqa: E402

import wavetune  # noqa: E402
from wavetune import torch as ops  # noqa: E402
from wavetune._torch import dispatch  # noqa: E402
from wavetune._torch.portable import Portable  # noqa: E402
from wavetune._triton.inputs import Poison  # noqa: E402

# A call that fell back to PyTorch would pass without testing the kernels.
pytestmark = pytest.mark.filterwarnings("error:.*falls back to PyTorch")

BF16 = {"dtype": torch.bfloat16, "device": "cuda"}
on_hopper = pytest.mark.skipif(torch.cuda.get_device_capability() != (9, 0), reason="not a Hopper")


@pytest.fixture(autouse=True)
def warnings_anew(monkeypatch):
    monkeypatch.setattr(dispatch, "_warned", set())


@pytest.mark.parametrize("op", ["linear", "swiglu_linear", "grouped_mm", "moe", "attention"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_results(op, dtype):
    getattr(op_cases, f"check_{op}")(dtype=dtype, device="cuda")


@on_hopper
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(1, 8), (3, 77, 1048)])
def test_swiglu_rounds_once(dtype, shape):
    gate, up = (scale * torch.randn(shape, dtype=dtype, device="cuda") for scale in (30, 1))
    with Poison():
        got = dispatch.backend_of(0).swiglu(gate, up)
    wanted = torch.nn.functional.silu(gate.double()) * up.double()
    torch.testing.assert_close(got.double(), wanted, rtol=0.51 * torch.finfo(dtype).eps, atol=1e-7)
    assert_close(dispatch.swiglu(gate[..., :3], up[..., :3]), wanted[..., :3])
    halves = torch.cat([gate, up], -1).flatten(0, -2).chunk(2, 1)
    with Poison():
        assert torch.equal(dispatch.backend_of(0).swiglu(*halves), got.flatten(0, -2))


@on_hopper
def test_key_and_query_ranges():
    op_cases.check_query_ranges(**BF16)
    op_cases.check_attention(ranges=[(11, 90), (5, 20)], head_dim=128, **BF16)


@on_hopper
def test_what_the_kernels_do_not_take_falls_back():
    with pytest.warns(wavetune.TuningWarning, match="head_dim must be 64 or 128"):
        op_cases.check_attention(head_dim=32, **BF16)
    x = torch.randn(5, 12, **BF16)
    with pytest.warns(wavetune.TuningWarning, match="multiple of 8"):
        assert_close(ops.linear(x, x), x.double() @ x.double().T)


def test_a_graph_follows_new_routing_and_a_new_thread_needs_no_context():
    operands = op_cases.moe_operands(**BF16)
    ThreadPoolExecutor(1).submit(ops.moe, *operands).result()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ops.moe(*operands)
    for old, new in zip(operands, op_cases.moe_operands(**BF16), strict=True):
        old.copy_(new)
    graph.replay()
    assert_close(out, op_cases.moe_reference(*operands))


@on_hopper
@pytest.mark.parametrize("tokens", [2, 200])
def test_a_chain_with_pytorchs_kernels_keeps_its_order(tokens):
    """Each kernel reads what the last one wrote, as rows, weights or ids, or reuses its memory."""
    x, w_gate_up, w_down, _, weights = op_cases.moe_operands(tokens, 8, 512, 256, **BF16)
    square = torch.randn(512, 512, **BF16) / 512**0.5

    def chain(after):
        rows, matrix = x, square
        for _ in range(12):
            matrix = after(ops.linear(after(matrix.flip(0)), square))
            rows = after(after(ops.linear(rows, matrix)) @ square)
            rows = after(ops.linear(rows, after(square @ matrix)))
            gate_up = after(w_gate_up.roll(1, 0))
            ids = after(rows[:, :8].topk(3).indices)
            rows = after(ops.linear(after(ops.moe(rows, gate_up, w_down, ids, weights)), square))
            rows = after(torch.nn.functional.rms_norm(rows, [512]))
        return rows

    wanted = chain(lambda result: (torch.cuda.synchronize(), result)[1])
    assert wanted.isfinite().all() and wanted.std() > 0.5
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = chain(lambda result: result)
    for _ in range(10):
        graph.replay()
        assert torch.equal(replayed, wanted) and torch.equal(chain(lambda result: result), wanted)


def test_the_ops_on_the_triton_kernels_as_on_other_gpus(monkeypatch):
    monkeypatch.setattr(dispatch, "_backends", {(0, True): Portable(0)})
    wavetune.set_serving(True)
    with pytest.warns(wavetune.TuningWarning, match="serving"):
        for op in ("linear", "grouped_mm", "moe", "attention"):
            getattr(op_cases, f"check_{op}")(**BF16)


def test_under_the_compiler():
    def layer(x, w_gate_up, w_down, ids, weights):
        q = ops.linear(x, w_down[0].T.contiguous()[:32].repeat(4, 1)).view(1, -1, 2, 64)
        mixed = ops.attention(*[q.transpose(1, 2)] * 3)[0, 1]
        return ops.moe(mixed, w_gate_up, w_down, ids, weights)

    operands = op_cases.moe_operands(**BF16)
    assert torch.equal(torch.compile(layer, fullgraph=True)(*operands), layer(*operands))


@on_hopper
@pytest.mark.parametrize(
    ("kind", "padding"), [("qwen3_moe", "none"), ("qwen3_moe", "left"), ("llama", "left")]
)
def test_a_transformers_model(kind, padding):
    pytest.importorskip("transformers")
    from model_cases import check_generate, check_prompt, small_model

    model = small_model(kind, **BF16)
    check_prompt(model, padding)
    check_generate(model, padding)
    check_generate(model, padding, cache_implementation="static", disable_compile=True)
