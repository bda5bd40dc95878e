"""The FP8 ops in PyTorch's own operators."""

import fp8_cases
import op_cases
import pytest
import torch

import wavetune
from wavetune import torch as ops

pytestmark = pytest.mark.filterwarnings("ignore:.*not on a GPU")

BF16 = {"dtype": torch.bfloat16}


@pytest.mark.parametrize("per", ["block", "token"])
@pytest.mark.parametrize("powers_of_two", [False, True])
def test_quantize(per, powers_of_two):
    fp8_cases.check_quantize(per, powers_of_two, **BF16)


@pytest.mark.parametrize(("per", "way"), fp8_cases.FORMATS)
def test_each_format(per, way):
    fp8_cases.check_linear(per, way, **BF16)
    fp8_cases.check_moe(per, way, dtype=torch.float16)


def test_layouts_and_gates():
    fp8_cases.check_layouts(**BF16)
    fp8_cases.check_moe("block", "dynamic", gate=op_cases.GATES[-1], **BF16)


def test_the_operators_agree_with_what_a_compiler_is_told():
    def compiled(op):
        return torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)

    fp8_cases.check_linear("block", "quantised", op=compiled(ops.linear), **BF16)
    fp8_cases.check_moe("channel", "static", op=compiled(ops.moe), **BF16)
    x = fp8_cases.tokens(7, 400, **BF16)
    torch.library.opcheck(torch.ops.wavetune.quantize, (x, 0, True), test_utils="test_faketensor")


def test_scales_that_do_not_fit_are_named():
    weight, scale, _ = fp8_cases.weights("block", 264, 384)
    x = fp8_cases.tokens(5, 384, **BF16)
    q, x_scale = ops.quantize(x)
    wanted = r"weight_scale must be \[3, 3\] for blocks.*\[264, 1\] for output.*\[1\] for whole"
    for arguments, message in [
        ((x, weight), f"{wanted}.* is missing"),
        ((x, weight, None, scale[:2]), rf"{wanted}.* is \[2, 3\]"),
        ((x, weight, None, scale.half()), "weight_scale must be float32"),
        ((x, weight.bfloat16(), None, scale), "goes with weights in torch.float8_e4m3fn"),
        ((x[:, :128], weight, None, scale), r"weight must be \[n, k\], here \[any, 128\]"),
        ((x, weight, None, scale, x_scale), r"x_scale must be \[1\], a static scale"),
        ((q, weight, None, scale), r"x_scale must be \[5, 3\] for blocks.* is missing"),
        ((q, weight, None, scale, x_scale.T), r"\[5, 1\] for tokens.* is \[3, 5\]"),
        ((x, weight, None, scale, None, False, torch.float16), "out_dtype is for an x in FP8"),
        ((x.to(torch.float8_e5m2), weight, None, scale), "not torch.float8_e5m2"),
    ]:
        with pytest.raises(wavetune.InputError, match=message):
            ops.linear(*arguments)
    x, w_gate_up, w_down, ids, shares = op_cases.moe_operands()
    layer = x, w_gate_up.to(q.dtype), w_down.to(q.dtype), ids, shares
    with pytest.raises(wavetune.InputError, match=r"gate_up_scale must be \[6, 1, 1\].*\[6, 80, 1"):
        ops.moe(*layer)
    with pytest.raises(wavetune.InputError, match=r"down_scale .* \[6\] for whole .* is \[6, 2\]"):
        ops.moe(*layer, gate_up_scale=torch.ones(6), down_scale=torch.ones(6, 2))
    with pytest.raises(wavetune.InputError, match='per must be "block" or "token"'):
        ops.quantize(x, "tensor")
