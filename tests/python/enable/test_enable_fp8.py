"""FP8 checkpoints, as transformers' own loader leaves them. Its FP8 kernels need a GPU."""

import re

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import engine_cases  # noqa: E402
import fp8_checkpoints  # noqa: E402
from cpu_kernels import kernel_calls  # noqa: E402, F401
from model_cases import batch, small_model  # noqa: E402
from transformers.integrations import compressed_tensors, finegrained_fp8  # noqa: E402
from transformers.quantizers.quantizer_finegrained_fp8 import (  # noqa: E402
    FineGrainedFP8HfQuantizer,
)

import wavetune  # noqa: E402
from wavetune.transformers import disable, enable  # noqa: E402

SIZES = {"hidden_size": 256, "moe_intermediate_size": 128}


@pytest.fixture(autouse=True)
def log(kernel_calls, monkeypatch):  # noqa: F811
    engine_cases.pretend_hopper(monkeypatch)
    # Without a GPU it would turn the weights into bf16.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    with torch.no_grad():
        yield engine_cases.listen(monkeypatch, "wavetune")


@pytest.fixture
def load(tmp_path):
    def load():
        reference = small_model(
            "qwen3_moe", torch.bfloat16, initializer_range=0.04, attention_bias=True, **SIZES
        )
        reference.save_pretrained(tmp_path)
        fp8_checkpoints.quantize(tmp_path, "blocks")
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        # Out of the mapped file, as on the way to a GPU.
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()
        return model, reference.float()

    return load


def assert_near(model, reference):
    inputs = batch("none")
    found, wanted = model(**inputs).logits, reference(**inputs).logits
    # Rounding to FP8 adds 3% to each operand of each product.
    assert 0.02 < (found - wanted).norm() / wanted.norm() < 0.2


def test_a_checkpoint_with_blocks_gives_the_logits_of_its_model(load, kernel_calls):  # noqa: F811
    model, reference = load()
    assert_near(enable(model, strict=True), reference)
    assert [kernel_calls.count(op) for op in ("linear", "attention", "moe")] == [9, 2, 2]
    assert not any("forward" in vars(module) for module in disable(model).modules())


@pytest.mark.parametrize("kind", ["static", "channels"])
def test_a_layer_with_other_scales_computes_its_product(kind, monkeypatch):
    model, x = small_model("llama", torch.bfloat16), torch.randn(2, 5, 128).bfloat16()
    if kind == "static":
        layer = finegrained_fp8.FP8Linear(128, 256, activation_scheme="static", has_bias=True)
        layer.activation_scale.fill_(2.0**-7)
        scale = layer.weight_scale_inv.fill_(0.25)
        q, x_scale = (x * 128).clamp(-448, 448).to(torch.float8_e4m3fn), 2.0**-7
    else:
        layer = compressed_tensors.CompressedTensorsFP8Linear(128, 256, has_bias=True)
        scale = layer.weight_scale.uniform_(0.1, 1)
        q, x_scale = compressed_tensors.quantize_fp8_per_row(x.flatten(0, 1))
        q, x_scale = q.view(x.shape), x_scale.view(2, 5, 1)
    layer.weight.copy_(torch.randn(256, 128))
    layer.bias.data = torch.randn(256).bfloat16()
    model.lm_head = layer
    enable(model, strict=True)
    wanted = (q.float() * x_scale) @ layer.weight.float().T * scale + layer.bias
    torch.testing.assert_close(layer(x), wanted.bfloat16())


def test_without_a_table_the_layers_stay_and_the_command_is_named(load, log, monkeypatch):
    engine_cases.pretend_hopper(monkeypatch, fp8_tables=False)
    model = enable(load()[0])
    assert re.search("linear: left 8 .*`wavetune tune gemm --dtype fp8`", log[0]), log[0]
    assert re.search("moe: left 2 .*`wavetune tune grouped_gemm --dtype fp8`", log[0]), log[0]
    assert not any("forward" in vars(module) for module in model.modules())


def test_what_differs_is_named(load, log):
    model = load()[0]
    first, second = model.model.layers
    first.mlp.experts.limit = 7.0
    second.mlp.experts.activation_scheme = "static"
    first.self_attn.q_proj.block_size = [1, 32]
    first.self_attn.k_proj.block_size = None
    scale = first.self_attn.v_proj.weight_scale_inv
    scale.data = scale.data.to(torch.float8_e8m0fnu)
    enable(model)
    for line in (
        "moe: left 1 layer (experts): it differs from a plain FP8 layer in limit",
        "moe: left 1 layer (experts): its activations' scales are static",
        "(q_proj): its blocks are 1 x 32",
        "(k_proj): it has dynamic scales, and weights with no blocks",
        "(v_proj): its scale must be float32, not torch.float8_e8m0fnu",
    ):
        assert line in log[0]


def test_a_call_that_needs_gradients_runs_transformers_own_code(load, monkeypatch):
    layer = enable(load()[0]).model.layers[0].self_attn.q_proj
    monkeypatch.setattr(finegrained_fp8, "fp8_linear", lambda *_, **__: "stock")
    with torch.enable_grad(), pytest.warns(wavetune.TuningWarning, match="no backward"):
        layer.weight_scale_inv.requires_grad_()
        assert layer(input=torch.randn(3, 256).bfloat16()) == "stock"
