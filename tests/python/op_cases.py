"""Checks of `wavetune.torch` against float64, for any device."""

import itertools
import math

import torch
from kernel_cases import assert_close

from wavetune import torch as ops
from wavetune._torch import dispatch
from wavetune._triton.inputs import Poison


def check_linear(op=ops.linear, **like):
    weight, bias = torch.randn(72, 160, **like)[:, :136], torch.randn(72, **like)
    for x in (
        torch.randn(3, 50, 136, **like),
        torch.randn(136, 24, **like).T,
        bias.repeat(2)[:136],
    ):
        with Poison():
            got = op(x, weight, bias)
        assert_close(got, x.double() @ weight.double().T + bias.double())
    assert op(torch.randn(2, 0, 136, **like), weight).shape == (2, 0, 72)


def check_grouped_mm(op=ops.grouped_mm, **like):
    rows = [0, 70, 1, 0, 33]
    a, b = torch.randn(sum(rows), 64, **like), torch.randn(len(rows), 40, 64, **like)
    ends = torch.tensor(list(itertools.accumulate(rows)), device=a.device)
    with Poison():
        got = op(a, b, ends)
    wanted = [x.double() @ w.double().T for x, w in zip(a.split(rows), b, strict=True)]
    assert_close(got, torch.cat(wanted))


def moe_operands(tokens=19, experts=6, hidden=64, width=40, **like):
    x = torch.randn(tokens, hidden, **like)
    w_gate_up = torch.randn(experts, 2 * width, hidden, **like) / hidden**0.5
    w_down = torch.randn(experts, hidden, width, **like) / width**0.5
    # Two of the ids name no expert.
    weights, ids = torch.rand(tokens, experts + 2, device=x.device).topk(3)
    return x, w_gate_up, w_down, ids - 1, weights


# The options of `moe`, and what they make of the gate's result and up's.
GATES = [
    ({}, lambda g, u: g * g.sigmoid() * u),
    ({"activation": "gelu"}, lambda g, u: g * torch.special.ndtr(g) * u),
    (
        {"activation": "gelu_tanh"},
        lambda g, u: g * (1 + (0.7978846 * (g + 0.044715 * g**3)).tanh()) / 2 * u,
    ),
    (
        {"alpha": 1.702, "limit": 1, "up_shift": 1, "interleaved": True},
        lambda g, u: g.clamp(max=1) * (1.702 * g.clamp(max=1)).sigmoid() * (u.clamp(-1, 1) + 1),
    ),
]


def moe_reference(x, w_gate_up, w_down, ids, weights, b_gate_up=None, b_down=None, gate=GATES[0]):
    def layer(rows, matrices, biases):
        return rows @ matrices[expert].double().T + (0 if biases is None else biases[expert])

    options, function = gate
    out = torch.zeros_like(x, dtype=torch.float64)
    for expert in range(len(w_down)):
        both = layer(x.double(), w_gate_up, b_gate_up)
        halves = (
            both.unflatten(1, (-1, 2)).unbind(2) if "interleaved" in options else both.chunk(2, 1)
        )
        share = (weights * (ids == expert)).sum(1, keepdim=True)
        out += share * layer(function(*halves), w_down, b_down)
    return out


def check_moe(op=ops.moe, **like):
    operands = moe_operands(**like)
    biases = [torch.randn(matrices.shape[:2], **like) for matrices in operands[1:3]]
    for gate in GATES:
        given = (*operands, *(biases if gate[0] else ()))
        with Poison():
            got = op(*given, **gate[0])
        assert_close(got, moe_reference(*given, gate=gate))


def check_swiglu_linear(**like):
    weight, bias = torch.randn(144, 160, **like)[:, :136] / 8, torch.randn(144, **like)
    for x in (torch.randn(3, 150, 136, **like), torch.randn(1, 272, **like)[:, 136:]):
        with Poison():
            got = dispatch.call("swiglu_linear", x, weight, bias)
        assert_close(got, GATES[0][1](*(x.double() @ weight.double().T + bias).chunk(2, -1)))


def check_attention(op=ops.attention, ranges=None, q_len=37, kv_len=90, head_dim=64, **like):
    q = torch.randn(2, q_len, 4, head_dim, **like).transpose(1, 2)
    k, v = (torch.randn(2, 2, kv_len, head_dim, **like) for _ in "kv")
    wanted = {causal: torch.zeros_like(q, dtype=torch.float64) for causal in (True, False)}
    for b, (begin, end) in enumerate(ranges or [(0, kv_len)] * 2):
        keys, values = (x[b, :, begin:end].double().repeat_interleave(2, 0) for x in (k, v))
        scores = q[b].double() @ keys.mT * 0.2
        wanted[False][b] = scores.softmax(-1) @ values
        hidden = torch.ones_like(scores, dtype=torch.bool).triu(end - begin - q_len + 1)
        wanted[True][b] = scores.masked_fill(hidden, -math.inf).softmax(-1).nan_to_num() @ values
        for x in (k, v):
            x[b, :, :begin] = x[b, :, end:] = math.nan
    key_ranges = torch.tensor(ranges, device=q.device).T if ranges else None
    for causal in (True, False):
        with Poison():
            got = op(q, k, v, causal, 0.2, key_ranges)
        assert_close(got, wanted[causal])


def check_query_ranges(op=ops.attention, **like):
    """Each sequence must give what it gives alone, and the padding zeros."""
    queries, keys = [(3, 37), (0, 1), (20, 20), (5, 30)], [(0, 90), (7, 80), (0, 9), (40, 50)]
    q, k, v = (torch.randn(4, heads, n, 64, **like) for heads, n in ((4, 37), (2, 90), (2, 90)))
    for causal in (True, False):
        wanted = torch.zeros_like(q, dtype=torch.float64)
        for b, ((first, last), (begin, end)) in enumerate(zip(queries, keys, strict=True)):
            own_k, own_v = (x[b, :, begin:end].double().repeat_interleave(2, 0) for x in (k, v))
            scores = q[b, :, first:last].double() @ own_k.mT / 8
            hidden = torch.ones_like(scores, dtype=torch.bool).triu(end - begin - last + first + 1)
            weights = scores.masked_fill(hidden & causal, -math.inf).softmax(-1).nan_to_num()
            wanted[b, :, first:last] = weights @ own_v
            q[b, :, :first] = q[b, :, last:] = math.nan
        ranges = (torch.tensor(each, device=q.device).T for each in (keys, queries))
        with Poison():
            got = op(q, k, v, causal, None, *ranges)
        assert_close(got, wanted)
