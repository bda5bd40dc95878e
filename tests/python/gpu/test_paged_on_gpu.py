import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
    pytest.skip("no Hopper GPU", allow_module_level=True)

import random  # noqa: E402

from paged_cases import MIXED, Case  # noqa: E402

from wavetune import torch as ops  # noqa: E402
from wavetune._torch import paged  # noqa: E402

# A call that fell back to PyTorch would pass without testing the kernels.
pytestmark = pytest.mark.filterwarnings("error:.*falls back to PyTorch")

DECODES = [(1, keys) for keys in (1, 15, 16, 17, 127, 128, 129, 3000, 640, 77)]


@pytest.mark.parametrize("head_dim", [64, 96, 128, 256])
@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        (MIXED, {}),
        (DECODES, {"sinks": torch.float32}),
        ([*MIXED, (900, 1300)], {"window": 200, "soft_cap": 5.0, "sinks": torch.bfloat16}),
        ([(1, 20000), (40, 9000), *[(1, 50)] * 300, (1500, 1500)], {"heads": 14}),
    ],
)
def test_every_config(head_dim, lengths, options):
    case = Case(lengths, head_dim=head_dim, **options)
    plans = list(paged.with_each_config(case.plan(), case.starts, case.kv_lens))
    assert len(plans) >= 4
    check = case.checker()
    for plan in plans:
        check(case.run(plan=plan))


@pytest.mark.parametrize("lengths", [MIXED, DECODES])
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.float16, "sinks": torch.float16},
        {"dtype": torch.float16, "head_dim": 96, "heads_first": True, "scale": 0.05},
        *({"page_size": size, "window": 100} for size in (8, 48, 64, 256, 701)),
        *({"window": size} for size in (1, 16, 128, 129)),
        *({"heads": heads, "kv_heads": 1} for heads in (1, 3, 48, 71, 128)),
    ],
    ids=str,
)
def test_layouts_and_options(lengths, options):
    if options.get("page_size") == 701:
        lengths = [(queries, min(keys, 701)) for queries, keys in lengths]
    case = Case(lengths, **options)
    case.check(case.run())


def test_one_long_decode_gives_the_same_bits_each_time():
    case = Case([(1, 131072)], kv_heads=1, padding=0)
    first = case.run()
    case.check(first)
    assert all(torch.equal(case.run(), first) for _ in range(20))


@pytest.mark.parametrize("inside", [True, False])
def test_a_graph_is_replayed_with_other_lengths(inside):
    case = Case([(8, 4096)] * 12, padding=0)
    case.k.normal_(), case.v.normal_()
    case.limits = {"max_q_len": 1, "max_kv_len": 1}
    case.sizes |= case.limits
    plan = case.plan()
    case.run(plan=plan)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = case.run(plan=None if inside else plan)
    draw = random.Random(0)
    for longest in (20, 4096, 300, 4096):
        starts = [0, *sorted(draw.randrange(97) for _ in range(12))]
        case.starts.copy_(torch.tensor(starts))
        case.kv_lens.copy_(torch.tensor([draw.randrange(longest) for _ in range(12)]))
        if not inside:
            plan.update(case.starts, case.kv_lens)
        graph.replay()
        case.check(out)


def test_nonsense_indices_write_nothing_outside_the_output():
    case = Case(MIXED)
    rows = len(case.q)
    for _ in range(10):
        case.starts.random_(-100, 2 * rows)
        case.kv_lens.random_(-1000, 5000)
        case.table.random_(-(2**31), 2**31 - 1)
        guarded = case.poisoned().repeat(3, 1, 1)
        case.run(out=guarded[rows:-rows])
        assert guarded[:rows].isnan().all() and guarded[-rows:].isnan().all()


def test_compiled():
    case = Case(MIXED, window=50)
    case.check(case.run(torch.compile(ops.paged_attention, backend="aot_eager", fullgraph=True)))
