"""Without a GPU the ops run in PyTorch, so these check what is handed to them."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from model_cases import batch, check_generate, check_prompt, small_model  # noqa: E402

import wavetune  # noqa: E402
from wavetune._torch import dispatch, interfaces, plain  # noqa: E402
from wavetune.transformers import disable, enable  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*not on a GPU")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    names = []
    run = dispatch._run
    monkeypatch.setattr(dispatch, "_run", lambda op, values: names.append(op) or run(op, values))
    monkeypatch.setattr(dispatch, "_warned", set())
    return names


@pytest.mark.parametrize("padding", ["none", "left", "right"])
def test_a_prompt_goes_through_all_the_ops(padding, calls):
    check_prompt(small_model("qwen3_moe"), padding)
    assert [calls.count(op) for op in ("linear", "attention", "moe")] == [9, 2, 2]


@pytest.mark.parametrize("padding", ["none", "left"])
@pytest.mark.parametrize("cache_kind", ["dynamic", "static"])
def test_generate(padding, cache_kind, calls):
    check_generate(small_model("llama"), padding, cache_implementation=cache_kind)
    assert calls.count("attention") == 2 * 5


def test_a_prompt_in_chunks(calls):
    check_generate(small_model("llama"), "left", prefill_chunk_size=6)
    assert calls.count("attention") == 2 * (4 + 4)


@pytest.mark.parametrize(
    ("kind", "fields", "padding", "cause"),
    [
        ("llama", {}, "gap", "no padding between tokens"),
        ("mistral", {"sliding_window": 5}, "none", "only causal masks"),
        ("qwen3_moe", {"hidden_act": "gelu"}, "none", "only SwiGLU"),
        ("gpt_oss", {"num_local_experts": 4}, "left", "computes more than|only SwiGLU"),
    ],
)
def test_what_the_kernels_cannot_do_stays_right(kind, fields, padding, cause):
    with pytest.warns(wavetune.TuningWarning, match=cause):
        check_prompt(small_model(kind, **fields), padding)


@pytest.mark.parametrize(
    ("kind", "fields", "fused"),
    [("llama", {}, 2), ("qwen3", {}, 2), ("llama", {"hidden_act": "gelu"}, 0), ("phi3", {}, 0)],
)
def test_only_mlps_that_are_swiglu_on_separate_weights_are_fused(kind, fields, fused, monkeypatch):
    gates = []
    monkeypatch.setattr(interfaces, "swiglu", lambda *pair: gates.append(1) or plain.swiglu(*pair))
    check_prompt(small_model(kind, **fields), "none")
    assert len(gates) == fused


@torch.no_grad()
def test_a_copy_of_a_fused_model_uses_its_own_weights_and_a_foreign_forward_stays():
    model, x = small_model("llama"), torch.randn(3, 128)
    first, second = (layer.mlp for layer in model.model.layers)
    second.forward = torch.neg
    enable(model)
    for clone in (copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert clone(x=x).equal(first(x))
        clone.up_proj.weight.zero_()
        assert first(x).any() and not clone(x).any()
    disable(model)
    assert "forward" not in vars(first)
    assert second.forward is torch.neg


def test_training_still_gets_gradients():
    model = enable(small_model("qwen3_moe"))
    with pytest.warns(wavetune.TuningWarning, match="no backward pass"):
        model(**batch("left")).logits.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@torch.no_grad()
def test_a_model_compiles_as_one_graph(calls):
    model, ids = small_model("qwen3_moe", mlp_only_layers=[0]), batch("none")["input_ids"]
    stock = model(ids).logits
    compiled = torch.compile(enable(model), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(ids).logits, stock, atol=1e-4, rtol=1e-4)
    assert {"linear", "attention", "moe"} == set(calls)


@torch.no_grad()
def test_disable_and_a_wrong_argument(calls):
    model = disable(enable(enable(small_model("qwen3_moe"))))
    model(**batch("left"))
    assert calls == []
    with pytest.raises(wavetune.InputError, match="transformers model, not Linear"):
        enable(torch.nn.Linear(8, 8))
