"""`wavetune.torch` in PyTorch's own operators, and on the Triton kernels."""

import contextlib
import functools

import op_cases
import pytest
import torch
from kernel_cases import use_config
from torch._inductor.utils import run_and_get_code

import wavetune
from wavetune import kernels
from wavetune import torch as ops
from wavetune._torch import dispatch
from wavetune._torch.portable import Portable

pytestmark = pytest.mark.filterwarnings("ignore:.*not on a GPU")

OPS = ("linear", "swiglu_linear", "grouped_mm", "moe", "attention")


@pytest.mark.parametrize("op", OPS)
def test_in_pytorch(op):
    getattr(op_cases, f"check_{op}")(dtype=torch.float16)


def test_query_ranges_in_pytorch():
    op_cases.check_query_ranges(dtype=torch.float16)


def test_a_parameter_that_only_adds_attributes_is_taken():
    class Labelled(torch.nn.Parameter):
        shard = 0

    class Doubling(torch.nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), named=None):
            with torch._C.DisableTorchFunctionSubclass():
                return 2 * function(*arguments, **(named or {}))

    x = torch.ones(4, 8)
    assert dispatch.obstacle((x, Labelled(x, requires_grad=False))) is None
    assert "backward" in dispatch.obstacle((x, Labelled(x)))
    assert "subclasses" in dispatch.obstacle((x, Doubling(x, requires_grad=False)))


def test_key_ranges_in_pytorch():
    op_cases.check_attention(ranges=[(11, 90), (5, 20)], dtype=torch.float16)


@pytest.mark.parametrize("op", OPS)
def test_on_triton(op, monkeypatch):
    for kernel in (kernels.gemm_kernel, kernels.grouped_gemm_kernel, kernels.attention_kernel):
        use_config(kernel, kernel.configs[-1], monkeypatch)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(dispatch, "_run", lambda name, values: getattr(Portable(0), name)(*values))
    getattr(op_cases, f"check_{op}")(dtype=torch.float16)


def test_the_operators_agree_with_what_a_compiler_is_told():
    a, q = torch.randn(9, 8), torch.randn(2, 4, 3, 8)
    cases = {
        "linear": (q, a, None),
        "grouped_mm": (a, q[0], torch.tensor([1, 1, 5, 9])),
        "moe": op_cases.moe_operands(),
        "attention": (q, q[:, :2], q[:, :2], True, None, torch.tensor([[0, 1], [3, 3]])),
    }
    for op, arguments in cases.items():
        torch.library.opcheck(
            getattr(torch.ops.wavetune, op),
            arguments,
            test_utils=("test_schema", "test_faketensor"),
        )
        compiled = torch.compile(getattr(ops, op), backend="eager", fullgraph=True, dynamic=True)
        torch.testing.assert_close(compiled(*arguments), getattr(ops, op)(*arguments))


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="the hook is private")
@torch._inductor.config.patch(fx_graph_cache=False)
def test_inductor_calls_the_ops_without_the_dispatcher():
    def layer(q, x, w_gate_up, *rest):
        experts = x, w_gate_up, *rest
        return (
            ops.linear(x, w_gate_up[0]),
            ops.moe(*experts),
            ops.moe(*experts, activation="gelu", limit=1),
            ops.attention(q, q, q, scale=0.5),
            ops.quantize(x)[1],
        )

    operands = torch.randn(2, 4, 3, 8), *op_cases.moe_operands()
    results, (code,) = run_and_get_code(torch.compile(layer, fullgraph=True), *operands)
    torch.testing.assert_close(results, layer(*operands))
    assert code.count(".default.direct(") == 5


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*cannot record")
def test_a_trace_is_right_on_other_inputs_or_is_refused(monkeypatch):
    def operands():
        a, q = torch.randn(9, 8), torch.randn(2, 4, 3, 8)
        x, w_gate_up, w_down, ids, weights = op_cases.moe_operands()
        return {
            "linear": (q, a),
            "grouped_mm": (a, q[0], torch.randint(9, (4,)).sort().values),
            "moe": (x, w_gate_up, w_down, torch.randint_like(ids, len(w_down)), weights),
            "attention": (q, q[:, :2].sin(), q[:, :2].cos()),
        }

    for (op, first), second in zip(operands().items(), operands().values(), strict=True):
        expected = getattr(ops, op)(*second)
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "_run", lambda *_: pytest.fail("a launch would be lost"))
            traced = torch.jit.trace(getattr(ops, op), first, check_trace=False)
        torch.testing.assert_close(traced(*second), expected)

    def paged(q, cache, table, starts):
        return ops.paged_attention(
            q, cache, cache, table, starts, starts[1:], max_q_len=2, max_kv_len=2
        )

    batch = (
        torch.randn(2, 1, 64),
        torch.randn(1, 8, 1, 64),
        torch.tensor([[0]]),
        torch.tensor([0, 2]),
    )
    for function, arguments in (paged, batch), (kernels.gemm, (torch.ones(8, 8),) * 2):
        with pytest.raises(wavetune.Error, match=r"torch\.jit\.trace"):
            torch.jit.trace(function, arguments)


def test_one_warning_for_each_cause(monkeypatch):
    monkeypatch.setattr(dispatch, "_warned", set())
    x = torch.randn(4, 8)
    with pytest.warns(wavetune.TuningWarning) as caught:
        for _ in range(3):
            ops.linear(x, x)
            assert ops.linear(x, torch.nn.Parameter(x)).requires_grad
    assert [str(warning.message).split(": ")[1][:18] for warning in caught] == [
        "the tensors are no",
        "it has no backward",
    ]


def test_shapes_that_do_not_go_together_are_named():
    x, w_gate_up, w_down, ids, weights = op_cases.moe_operands()
    q = torch.randn(2, 4, 3, 8)
    refused = functools.partial(pytest.raises, wavetune.InputError)
    with refused(match=r"w_gate_up must be \[experts, 2 \* width, hidden\], here \[6, 80, 64\]"):
        ops.moe(x, w_gate_up.mT, w_down, ids, weights)
    with refused(match="topk_ids must be int32 or int64"):
        ops.moe(x, w_gate_up, w_down, weights, ids)
    operands = x, w_gate_up, w_down, ids, weights
    for options, message in [
        ({"b_down": w_down[:, 0]}, r"b_down must be \[experts, hidden\], here \[6, 64\]"),
        ({"activation": "relu"}, "one of silu, gelu, gelu_tanh, not 'relu'"),
        ({"activation": "gelu", "alpha": 2}, "1 but for silu"),
        ({"limit": 0}, "limit must be above 0"),
        ({"up_shift": float("nan")}, "up_shift must be finite"),
    ]:
        with refused(match=message):
            ops.moe(*operands, **options)
    with refused(match="ends must be"):
        ops.grouped_mm(x, w_gate_up, ids[0])
    with refused(match="multiple of kv_heads"):
        ops.attention(q, q[:, :3], q[:, :3])
