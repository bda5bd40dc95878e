"""What `enable` does not know, or the kernels do not take, runs the stock path and is named."""

import contextlib
import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from cpu_kernels import kernel_calls  # noqa: E402, F401
from model_cases import GPT_OSS, batch, small_model  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import wavetune  # noqa: E402
from wavetune._integrations.transformers import calls as conditions  # noqa: E402
from wavetune._torch import dispatch  # noqa: E402
from wavetune.transformers import enable  # noqa: E402

CHUNKED = {"attention_chunk_size": 8, "num_local_experts": 2, "intermediate_size_mlp": 64}


@pytest.fixture
def calls(kernel_calls):  # noqa: F811
    with torch.no_grad():
        yield kernel_calls


class Operators(TorchDispatchMode):
    """PyTorch's operators as they run, with their operands' shapes."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append((operator, [getattr(each, "shape", None) for each in args]))
        return operator(*args, **kwargs or {})


def assert_same_operators(model, inputs):
    traces = []
    for each in (model, enable(copy.deepcopy(model))):
        with Operators() as operators:
            each(**inputs)
        traces.append(operators.seen)
    assert traces[0] == traces[1]


def assert_same_logits(model, **inputs):
    stock = model(**inputs).logits
    torch.testing.assert_close(enable(model)(**inputs).logits, stock, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("padding", ["none", "left"])
def test_a_head_size_with_no_kernel_runs_the_stock_operators(padding, calls):
    assert_same_operators(small_model("phi3", head_dim=80), batch(padding))
    assert set(calls) == {"linear"}


@torch.no_grad()
@pytest.mark.parametrize("experts", ["eager", "batched_mm", "grouped_mm"])
def test_calls_that_fall_back_run_the_stock_operators(experts, monkeypatch):
    monkeypatch.setattr(dispatch, "_warned", set())
    model = small_model("qwen3_moe")
    model.set_experts_implementation(experts)
    with pytest.warns(wavetune.TuningWarning, match="not on a GPU") as warned:
        assert_same_operators(model, batch("none"))
    assert {str(each.message).split()[1] for each in warned} >= {"linear", "attention", "moe"}


def test_padding_on_a_gpu_other_than_hopper_runs_the_stock_operators(calls, monkeypatch):
    monkeypatch.setattr(conditions, "hopper_limit", lambda device: "this call needs a Hopper GPU")
    with pytest.warns(wavetune.TuningWarning, match="needs a Hopper"):
        assert_same_operators(small_model("phi3"), batch("left"))


def test_experts_that_are_given_another_implementation_later(calls, monkeypatch):
    registry = transformers.integrations.moe.ExpertsInterface._global_mapping
    monkeypatch.setitem(registry, "echo", lambda module, x, *_: x)
    stock = small_model("qwen3_moe")
    models, inputs = (stock, enable(copy.deepcopy(stock))), batch("none")
    for model in models:
        model.set_experts_implementation("echo")
    with pytest.warns(wavetune.TuningWarning, match="echo implementation"):
        logits = [each(**inputs).logits for each in models]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)


def test_another_model_in_the_process_is_untouched(calls):
    model, inputs, traces = small_model("llama"), batch("left"), []
    for _ in range(2):
        with Operators() as operators:
            model(**inputs)
        traces.append(operators.seen)
        other = enable(copy.deepcopy(model))
    assert traces[0] == traces[1] and calls == []
    assert other.config.to_dict() == model.config.to_dict()


@pytest.mark.parametrize(
    ("kind", "fields", "padding", "arguments", "cause"),
    [
        ("llama", {}, "gap", {}, "only causal masks"),
        ("llama", {}, "right", {}, "only causal masks"),
        ("mistral", {"sliding_window": 5}, "gap", {}, "only causal masks"),
        ("llama4_text", CHUNKED, "none", {}, "only causal masks"),
        ("llama", {"head_dim": 96}, "none", {"is_causal": False}, "only causal attention"),
        ("llama", {}, "none", {"position_bias": torch.randn(3, 4, 21, 21)}, "position_bias"),
        ("llama", {}, "none", {"some_new_argument": 3}, "does not take some_new_argument"),
    ],
)
def test_attention_calls(kind, fields, padding, arguments, cause, calls):
    with pytest.warns(wavetune.TuningWarning, match=cause):
        assert_same_logits(small_model(kind, **fields), **batch(padding), **arguments)
    assert not {"attention", "paged_attention"} & set(calls)


def test_a_soft_cap_that_sdpa_ignores(calls, caplog):
    model = small_model("gemma2", attn_logit_softcapping=1.0)
    if model.config._attn_implementation != "sdpa":
        pytest.skip("this release runs Gemma 2 as eager")
    assert_same_logits(model, **batch("none"))
    assert "paged_attention" not in calls and "sdpa ignores its soft cap" in caplog.text


@pytest.mark.parametrize(("hidden", "taken"), [(None, 2), ((4, 3), 0)])
def test_a_mask_of_generate_batch_is_read_and_not_trusted(hidden, taken, calls):
    model, starts = small_model("llama"), torch.tensor([0, 2, 6])
    seen = torch.block_diag(torch.ones(2, 2), torch.ones(4, 4)).tril()
    if hidden:
        seen[hidden] = 0
    mask = ((1 - seen) * torch.finfo(seen.dtype).min)[None, None]
    packed = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "read_index": [], "write_index": []}
    with pytest.warns(match="plain masks") if hidden else contextlib.nullcontext():
        assert_same_logits(model, input_ids=torch.arange(1, 7)[None], attention_mask=mask, **packed)
    assert calls.count("paged_attention") == taken


def test_attention_weights_are_still_returned(calls):
    model, inputs = small_model("gpt_oss", **GPT_OSS), batch("none")
    stock = model(**inputs, output_attentions=True).attentions
    with pytest.warns(wavetune.TuningWarning, match="output_attentions"):
        ours = enable(model)(**inputs, output_attentions=True).attentions
    assert len(stock) == 2
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
def test_a_mask_that_a_layer_changes_in_place(mode, calls):
    def hide_a_key(module, args, kwargs):
        kwargs["attention_mask"][..., 10] = False

    model = small_model("llama")
    model.model.layers[1].self_attn.register_forward_pre_hook(hide_a_key, with_kwargs=True)
    with mode(), pytest.warns(wavetune.TuningWarning, match="only causal masks"):
        assert_same_logits(model, **batch("left"))
    assert calls.count("attention") == 1


def _hide_a_key(mask):
    mask[..., 10] = False


def _hide_a_key_between_graphs(mask):
    torch.compiler.disable(_hide_a_key)(mask)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*only causal masks")
@pytest.mark.parametrize(
    ("touch", "built_outside", "taken"),
    [
        (_hide_a_key, False, 1),
        (_hide_a_key, True, 1),
        (lambda mask: mask[..., 10].zero_(), False, 1),
        (_hide_a_key_between_graphs, False, 0),
        (torch.sum, True, 2),
    ],
)
def test_a_mask_that_a_compiled_layer_touches(touch, built_outside, taken, calls):
    def hook(module, args, kwargs):
        touch(kwargs["attention_mask"])

    def second_logits(step):
        cache = transformers.StaticCache(model.config, 32)
        model(ids[:, :12], past_key_values=cache)
        calls.clear()
        embeddings = model.model.embed_tokens(ids[:, 12:13])
        build = transformers.masking_utils.create_causal_mask
        mask = build(model.config, embeddings, None, cache) if built_outside else None
        with model.model.layers[1].self_attn.register_forward_pre_hook(hook, with_kwargs=True):
            return step(ids[:, 12:13], attention_mask=mask, past_key_values=cache).logits

    model, ids = small_model("llama"), batch("none")["input_ids"][:1]
    stock = second_logits(model)
    logits = second_logits(torch.compile(enable(model), backend="eager"))
    torch.testing.assert_close(logits, stock, atol=1e-4, rtol=1e-4)
    assert calls.count("attention") == taken
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("path", "name", "value", "op", "cause"),
    [
        ("self_attn", "indexer", torch.nn.Embedding(8, 8), "attention", "not known: indexer"),
        ("self_attn", "sinks", torch.nn.Parameter(torch.ones(4)), "attention", "not known: sinks"),
        ("mlp.experts", "norm", torch.nn.RMSNorm(128), "moe", "experts in norm"),
        ("mlp.experts", "scale", torch.nn.Buffer(torch.ones(4)), "moe", "experts in scale"),
        ("mlp.experts", "limit", 7.0, "moe", "experts in limit"),
        ("mlp.experts", "is_concatenated", False, "moe", "experts in is_concatenated"),
        ("mlp.experts", "_apply_gate", lambda x: x[:, :64], "moe", "experts in _apply_gate"),
        ("mlp.experts", "act_fn", torch.nn.GELU(), "moe", "not a plain SiLU"),
        ("mlp.experts", "forward", lambda x, *_: x, "moe", "replaced its forward"),
    ],
)
def test_a_module_with_an_unknown_part(path, name, value, op, cause, calls, caplog):
    model = small_model("qwen3_moe")
    setattr(model.model.layers[0].get_submodule(path), name, value)
    assert_same_logits(model, **batch("none"))
    assert calls.count(op) == 1
    assert f"{op}: left 1 layer" in caplog.text and cause in caplog.text


def test_experts_with_a_forward_of_their_own(calls, caplog):
    model = small_model("qwen3_moe")
    experts = model.model.layers[0].mlp.experts

    class Doubled(type(experts)):
        def forward(self, *arguments):
            return 2 * super().forward(*arguments)

    experts.__class__ = Doubled
    assert_same_logits(model, **batch("none"))
    assert calls.count("moe") == 1 and "Doubled has a forward of its own" in caplog.text


def test_attention_that_is_not_sdpa(calls, caplog):
    model = small_model("llama")
    model.set_attn_implementation("eager")
    assert_same_logits(model, **batch("left"))
    assert "attention" not in calls and "it runs as eager" in caplog.text


def test_an_sdpa_that_another_library_has_replaced(calls, caplog, monkeypatch):
    def zeros(module, query, *_, **__):
        return torch.zeros_like(query.transpose(1, 2)), None

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "sdpa", zeros)
    assert_same_logits(small_model("llama"), **batch("none"))
    assert "attention" not in calls and "has replaced sdpa" in caplog.text


@pytest.mark.filterwarnings("ignore:.*not a plain SiLU")
def test_hooks_on_activations_still_run_if_added_later(calls):
    stock = small_model("qwen3_moe", mlp_only_layers=[0])
    models, inputs = (stock, enable(copy.deepcopy(stock))), batch("none")
    for first, second in (model.model.layers for model in models):
        for activation in (first.mlp.act_fn, second.mlp.experts.act_fn):
            activation.register_forward_hook(lambda module, args, out: -out)
    torch.testing.assert_close(*(each(**inputs).logits for each in models), atol=1e-4, rtol=1e-4)
