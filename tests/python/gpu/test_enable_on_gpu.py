"""Models that need paged attention, on the kernels."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
    pytest.skip("no Hopper GPU", allow_module_level=True)

from model_cases import (  # noqa: E402
    PAGED,
    PAGED_IN_BATCHES,
    check_generate,
    check_generate_batch,
    check_prompt,
    paged_model,
)

from wavetune import torch as ops  # noqa: E402
from wavetune._torch import dispatch  # noqa: E402

# A call that fell back to PyTorch would pass without testing the kernels.
pytestmark = pytest.mark.filterwarnings("error:.*falls back to PyTorch")

BF16 = {"dtype": torch.bfloat16, "device": "cuda"}


@pytest.fixture
def calls(monkeypatch):
    """An entry for each call of paged attention."""
    seen, op = [], ops.paged_attention
    monkeypatch.setattr(ops, "paged_attention", lambda *a, **k: seen.append(1) or op(*a, **k))
    monkeypatch.setattr(dispatch, "_warned", set())
    return seen


@pytest.mark.parametrize("padding", ["none", "left"])
@pytest.mark.parametrize("name", PAGED)
def test_a_model(name, padding, calls):
    model = paged_model(name, **BF16)
    check_prompt(model, padding)
    assert len(calls) == 2
    check_generate(model, padding)
    check_generate(model, padding, cache_implementation="static", disable_compile=True)


@pytest.mark.parametrize("name", PAGED_IN_BATCHES)
def test_generate_batch(name, calls):
    check_generate_batch(paged_model(name, **BF16))
    assert len(calls) >= 2 * 4
