"""`enable` keeps the logits of every type of causal language model, on the kernels' path."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from cpu_kernels import kernel_calls  # noqa: E402, F401
from tiny_models import VOCABULARY, tiny_model  # noqa: E402
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES  # noqa: E402

from wavetune._integrations.transformers import attention_call  # noqa: E402
from wavetune.transformers import enable  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back to PyTorch")

NOT_ALONE = {
    "gemma3n": "it needs timm; gemma3n_text is its language model",
    "gemma4_assistant": "it runs on another model's keys and values",
    "gemma4_unified_assistant": "it runs on another model's keys and values",
    "musicgen": "it runs on audio codes",
    "musicgen_melody": "it runs on audio codes",
}
DENSE = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3")
SPARSE = ("glm4_moe", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe", "qwen3_next")
# These must not pass by being left alone.
TAKEN = {kind: {"linear", "attention"} for kind in DENSE}
TAKEN |= {kind: {"linear", "attention", "moe"} for kind in SPARSE}
TAKEN |= {kind: {"linear", "paged_attention"} for kind in ("gemma3_text", "gpt_oss", "mistral")}


@pytest.fixture(autouse=True)
def calls(kernel_calls, monkeypatch):  # noqa: F811
    for name in ("HEAD_SIZES", "DENSE_HEAD_SIZES"):
        monkeypatch.setattr(attention_call, name, range(1024))
    return kernel_calls


@torch.no_grad()
def outputs(model):
    """At every position of a prompt, padded in each way, and of one more token from its cache."""
    ids = torch.randint(3, VOCABULARY, (2, 24), generator=torch.Generator().manual_seed(0))
    results = []
    # The first prompt is shorter than a window.
    for length, padding in (6, slice(0)), (24, slice(0)), (24, slice(19, None)), (24, slice(5)):
        mask = torch.ones(2, length, dtype=torch.long)
        mask[1, padding] = 0
        torch.manual_seed(0)
        result = model(input_ids=ids[:, :length], attention_mask=mask)
        results.append(result[0])
    if model.can_generate():
        options = {"max_new_tokens": 2, "do_sample": False, "output_logits": True}
        steps = model.generate(ids, attention_mask=mask, return_dict_in_generate=True, **options)
        results += steps.logits
    return results


def assert_enable_keeps(model, stock):
    for got, wanted in zip(outputs(enable(model)), stock, strict=True):
        assert (got - wanted).norm() < 1e-4 * wanted.norm()


@pytest.mark.parametrize("kind", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_logits(kind, calls):
    if kind in NOT_ALONE:
        pytest.skip(NOT_ALONE[kind])
    try:
        model = tiny_model(kind)
        stock = outputs(model)
    except Exception as error:
        # A later release may bring a type that tiny_models.py cannot shrink yet.
        if kind in TAKEN or transformers.__version__.startswith("5.17."):
            raise
        pytest.skip(f"the stock {kind} does not run: {error!r}")
    assert calls == []
    assert_enable_keeps(model, stock)
    assert TAKEN.get(kind, set()) <= set(calls)


@pytest.mark.skipif("muse_spark_text" not in transformers.CONFIG_MAPPING, reason="a later model")
def test_a_norm_after_each_expert(calls, caplog):
    model = tiny_model("muse_spark_text", transformers.AutoModel)
    assert_enable_keeps(model, outputs(model))
    assert "moe" not in calls
    assert "has_post_expert_norm" in caplog.text
