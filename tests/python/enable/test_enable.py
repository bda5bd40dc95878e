"""What `enable` hands to the kernels, for which the ops' plain PyTorch forms stand in."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from cpu_kernels import kernel_calls  # noqa: E402, F401
from model_cases import (  # noqa: E402
    PAGED,
    PAGED_IN_BATCHES,
    batch,
    check_generate,
    check_generate_batch,
    check_prompt,
    paged_model,
    small_model,
)

import wavetune  # noqa: E402
from wavetune._integrations.transformers import calls as conditions  # noqa: E402
from wavetune.transformers import disable, enable  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*falls back to PyTorch")


@pytest.fixture(autouse=True)
def calls(kernel_calls):  # noqa: F811
    return kernel_calls


@pytest.mark.parametrize("padding", ["none", "left"])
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


def test_a_window_that_does_not_cut(calls):
    check_generate(small_model("mistral", sliding_window=32), "left")
    assert calls.count("attention") == 2 * 5


@pytest.mark.parametrize(
    ("kind", "fields", "fused"),
    [("llama", {}, 2), ("qwen3", {}, 2), ("llama", {"hidden_act": "gelu"}, 0), ("phi3", {}, 0)],
)
def test_only_mlps_that_are_swiglu_on_separate_weights_are_fused(kind, fields, fused, monkeypatch):
    gates, swiglu = [], conditions.swiglu
    monkeypatch.setattr(conditions, "swiglu", lambda *pair: gates.append(1) or swiglu(*pair))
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
def test_a_compiled_model_takes_a_mask_that_was_built_outside(calls):
    model, inputs = small_model("llama"), batch("left")
    stock = model(**inputs).logits
    enable(model)
    embeddings = model.model.embed_tokens(inputs["input_ids"])
    mask = transformers.masking_utils.create_causal_mask(
        model.config, embeddings, inputs["attention_mask"], None
    )
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    logits = compiled(inputs["input_ids"], attention_mask=mask).logits
    torch.testing.assert_close(logits, stock, atol=1e-4, rtol=1e-4)
    assert calls.count("attention") == 2


def decode(model, step, ids, static):
    cache = transformers.StaticCache(model.config, 32) if static else None
    cache = model(ids[:, :12], past_key_values=cache).past_key_values
    return [step(token, past_key_values=cache).logits for token in ids[:, 12:15].split(1, 1)]


@torch.no_grad()
@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("head_dim", [64, 96])
def test_a_compiled_decode_step_takes_the_mask_that_it_builds(head_dim, static, calls):
    model, ids = small_model("llama", head_dim=head_dim), batch("none")["input_ids"]
    stock = decode(model, model, ids, static)
    step = torch.compile(enable(model), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(decode(model, step, ids, static), stock, atol=1e-4, rtol=1e-4)
    assert calls.count("attention") + calls.count("paged_attention") == 2 * (1 + 3)
    torch.compiler.reset()


@torch.no_grad()
def test_a_model_compiles_as_one_graph(calls):
    model, ids = small_model("qwen3_moe", mlp_only_layers=[0]), batch("none")["input_ids"]
    stock = model(ids).logits
    compiled = torch.compile(enable(model), backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(ids).logits, stock, atol=1e-4, rtol=1e-4)
    assert {"linear", "attention", "moe"} == set(calls)


@pytest.mark.parametrize("name", [*PAGED_IN_BATCHES, "plain"])
def test_generate_batch(name, calls, monkeypatch):
    # Without psutil, transformers finds no free memory on a CPU.
    cache = "transformers.generation.continuous_batching.cache"
    memory = torch.device("cpu"), 2**30, 0, 0
    monkeypatch.setattr(f"{cache}.get_device_and_memory_breakdown", lambda: memory, raising=False)
    check_generate_batch(paged_model(name) if name in PAGED else small_model("qwen3_moe"))
    assert calls.count("paged_attention") >= 2 * 4


@pytest.mark.parametrize("padding", ["none", "left"])
@pytest.mark.parametrize("name", PAGED)
def test_what_only_paged_attention_does(name, padding, calls):
    model = paged_model(name)
    check_prompt(model, padding)
    assert calls.count("paged_attention") == 2
    check_generate(model, padding)
    check_generate(model, padding, cache_implementation="static")
    check_generate(model, padding, prefill_chunk_size=9)
    assert calls.count("paged_attention") + calls.count("attention") == 2 * (1 + 5 + 5 + 7)


@torch.no_grad()
@pytest.mark.parametrize("name", ["head_96", "sinks"])
def test_paged_attention_in_a_compiled_step_of_generate(name, calls):
    model, inputs = paged_model(name), batch("left")
    options = {"max_new_tokens": 3, "cache_implementation": "static", "disable_compile": True}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    stock = model.generate(**inputs, **options).logits
    layers = enable(model).model.layers
    for layer in layers:
        layer.self_attn.compile(backend="eager", fullgraph=True)
    torch.testing.assert_close(model.generate(**inputs, **options).logits, stock, atol=1e-4, rtol=0)
    assert calls.count("paged_attention") == 2 * 3
    torch.compiler.reset()


def test_the_report(caplog):
    enable(small_model("qwen3_moe", vocab_size=250, mlp_only_layers=[0], head_dim=80))
    (record,) = (each for each in caplog.records if each.name == "wavetune")
    assert record.message.splitlines() == [
        f"WaveTune in Qwen3MoeForCausalLM of transformers {transformers.__version__}:",
        "  attention: left 2 layers (self_attn): its head size is 80, not 64, 96, 128 or 256",
        "  linear: took over 11 layers (q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, ...)",
        "  linear: left 1 layer (lm_head): its sides are not multiples of 8",
        "  moe: took over 1 layer (experts)",
        "  swiglu: took over 1 layer (mlp)",
        "  Layers run in PyTorch for as long as their weights are not on a GPU.",
    ]


@torch.no_grad()
@pytest.mark.parametrize("options", [{"strict": True}, {}], ids=["argument", "variable"])
def test_strict_mode(options, calls, monkeypatch):
    monkeypatch.setenv("WAVETUNE_STRICT", "0" if options else "1")
    model = small_model("llama", head_dim=80)
    with pytest.raises(wavetune.Error, match="head size is 80"):
        enable(model, **options)
    model(**batch("none"))
    assert calls == []

    model = enable(small_model("llama"), **options)
    model(**batch("left"))
    with pytest.raises(wavetune.Error, match=r"strict mode .* only causal masks"):
        model(**batch("gap"))


@torch.no_grad()
def test_disable_and_a_wrong_argument(calls):
    model = small_model("qwen3_moe")
    before = [(type(each), set(vars(each))) for each in model.modules()]
    disable(enable(enable(model)))
    assert [(type(each), set(vars(each))) for each in model.modules()] == before
    model(**batch("left"))
    assert calls == []
    with pytest.raises(wavetune.InputError, match="transformers model, not Linear"):
        enable(torch.nn.Linear(8, 8))
