"""Paged attention without a GPU. The GPU tests take its plain form as their reference."""

import pytest
import torch
from paged_cases import MIXED, Case

import wavetune
from wavetune import torch as ops

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back to PyTorch")


def small(lengths=MIXED, **options):
    return Case(lengths, heads=4, head_dim=8, dtype=torch.float64, device="cpu", **options)


def one_query(case, sequence, token, head):
    options = case.options
    own = int(case.kv_lens[sequence] - case.starts[sequence + 1]) + token
    keys = range(max(own + 1 - options.get("window", own + 1), 0), own + 1)
    pages, slots = case.table[sequence, [key // 16 for key in keys]], [key % 16 for key in keys]
    scores = case.k[pages, slots, head // 2] @ case.q[token, head] * options.get("scale", 8**-0.5)
    if cap := options.get("soft_cap"):
        scores = cap * (scores / cap).tanh()
    sink = options["sinks"][head].double().exp() if "sinks" in options else 0
    return scores.exp() / (scores.exp().sum() + sink) @ case.v[pages, slots, head // 2]


@pytest.mark.parametrize(
    "options", [{}, {"window": 20, "scale": 0.7}, {"soft_cap": 2.0, "sinks": torch.float32}]
)
def test_the_plain_form_follows_the_definition(options):
    case = small([*MIXED, (300, 310)], **options)
    out = case.run(plan=case.plan())
    for sequence in range(len(case.kv_lens)):
        for token in range(case.starts[sequence], case.starts[sequence + 1]):
            wanted = one_query(case, sequence, token, token % 4)
            assert torch.allclose(out[token, token % 4], wanted), (sequence, token)
    assert out[case.used :].isnan().all()


@pytest.mark.parametrize("fp8", [False, True])
def test_it_compiles_with_its_plan_into_one_operator(fp8):
    case = small(window=50, fp8=fp8, soft_cap=2.0 * fp8)
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)
    def step():
        return case.run(plan=case.plan())

    case.check(step())
    assert graphs[0].count("torch.ops.wavetune.paged_attention") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": torch.zeros(5, 3, 8)}, r"heads \(3\) must be a multiple of kv_heads \(2\)"),
        ({"v": torch.zeros(1, 16, 2, 8)}, "v_cache must be"),
        ({"starts": torch.zeros(3, dtype=torch.int32)}, r"query_starts must be \[sequences \+ 1\]"),
        ({"kv_lens": torch.ones(len(MIXED))}, "kv_lens must be int32 or int64"),
        ({"kv_lens": torch.full([len(MIXED)], 999)}, "999 keys, but block_table holds 704"),
        ({"options": {"window": 0}}, "window must be at least 1"),
        ({"options": {"soft_cap": -1.0}}, "soft_cap must be above 0"),
        ({"options": {"sinks": torch.zeros(2)}}, r"sinks must be \[heads\]"),
        ({"options": {"sinks": torch.zeros(4, device="meta")}}, "one is on meta"),
        ({"options": {"k_scale": torch.ones(1)}}, "k_scale goes with caches in FP8"),
    ],
)
def test_bad_input_is_named(change, message):
    case = small()
    vars(case).update(change)
    with pytest.raises(wavetune.InputError, match=message):
        case.run()


def test_what_does_not_go_with_an_fp8_cache_is_named():
    case = small(fp8=True)
    for scale in torch.ones(2), torch.ones(1).half(), 0.5:
        with pytest.raises(wavetune.InputError, match="v_scale must be a tensor of one float32"):
            case.run(v_scale=scale)
    with pytest.raises(wavetune.InputError, match=r"the plan is for .*fp8_cache=False"):
        case.run(plan=small().plan())
    case.k = case.k.view(torch.uint8)
    with pytest.raises(wavetune.InputError, match=r"torch\.uint8; view them as"):
        case.run()


def test_a_plan_for_another_window_is_refused():
    case = small()
    plan = ops.paged_attention_plan(case.starts, case.kv_lens, **case.sizes | {"window": 9})
    with pytest.raises(wavetune.InputError, match=r"the plan is for .*window=9"):
        case.run(plan=plan)
