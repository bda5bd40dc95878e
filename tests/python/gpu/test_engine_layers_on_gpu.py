"""The engines' adapters on the kernels, with arguments laid out as vLLM and SGLang pass them."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from wavetune._integrations import layers  # noqa: E402
from wavetune._torch import paged_plain, plain  # noqa: E402

pytestmark = [
    pytest.mark.skipif(
        not torch.cuda.is_available() or layers.why_not_gpu(torch.device("cuda")) is not None,
        reason="needs a Hopper GPU",
    ),
    pytest.mark.filterwarnings("error:.*falls back to PyTorch"),
]


def random(*shape, scale=1.0):
    return (torch.randn(shape, device="cuda") * scale).bfloat16()


def indices(values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def assert_close(found, wanted):
    atol = 0.03 * wanted.std().item()
    torch.testing.assert_close(found.double(), wanted.double(), rtol=0.02, atol=atol)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("tokens", [1, 300])
def test_the_experts_of_four_ranks_add_up(engine, tokens):
    x = random(tokens, 256)
    gate_up, down = random(16, 256, 256, scale=0.06), random(16, 256, 128, scale=0.09)
    weights, ids = torch.randn(tokens, 16, device="cuda").softmax(1).topk(4)
    found = 0
    for first in range(0, 16, 4):
        shard = gate_up[first : first + 4], down[first : first + 4]
        local = torch.where(ids // 4 == first // 4, ids - first, -1)
        own_ids, offset = (ids, first) if engine == "vllm" else (local, 0)
        share = layers.experts(x, *shard, own_ids.int(), weights, first_expert=offset, scale=2.5)
        found += share.double()
    assert_close(found, 2.5 * plain.moe(x.double(), gate_up.double(), down.double(), ids, weights))


@pytest.mark.parametrize("layout", ["vllm", "vllm, heads first", "sglang"])
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_a_captured_step_follows_the_lengths_of_each_replay(layout, kv_heads):
    """As the engines do, this warms up and captures with one object for the batch."""
    caches = {
        "vllm": random(256, 16, kv_heads, 256).split(128, -1),
        "vllm, heads first": random(256, kv_heads, 16, 256).transpose(1, 2).split(128, -1),
        "sglang": random(2, 4096, kv_heads, 128).unflatten(1, (256, 16)).unbind(),
    }[layout]
    q = random(4, (8 + 2 * kv_heads) * 128)[:, :1024].unflatten(1, (8, 128))
    table = torch.randperm(256, device="cuda").int().view(4, 64)
    starts, lengths = indices([0, 1, 2, 3, 4]), indices([1, 1, 1, 1])
    batch, outs = SimpleNamespace(), random(3, 4, 8, 128)
    windows = None, 100, None

    def step():
        for layer, window in enumerate(windows):
            layers.attention(
                batch, layer, q, *caches, table, starts, lengths, max_q_len=1, max_kv_len=1024,
                scale=0.1, keys_before=(window or 0) - 1, soft_cap=0.0, sinks=None, out=outs[layer],
            )  # fmt: skip

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    starts[4] = 3
    lengths.copy_(indices([1000, 17, 333, 0]))
    outs.fill_(torch.nan)
    graph.replay()
    for out, window in zip(outs, windows, strict=True):
        wanted, wide = torch.empty_like(q).double(), (t.double() for t in (q, *caches))
        paged_plain.attend(*wide, table, starts, lengths, 0.1, window, None, None, wanted)
        assert_close(out[:3], wanted[:3])
