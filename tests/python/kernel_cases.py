"""Checks of the portable kernels against float64, for the interpreter and for GPUs."""

import itertools
import math

import torch

from wavetune import kernels
from wavetune._triton.inputs import Poison


def assert_close(got, wanted):
    eps = torch.finfo(got.dtype).eps
    spread = wanted.square().mean().sqrt().item()
    torch.testing.assert_close(got.double(), wanted, rtol=2 * eps, atol=4 * eps * spread)


def check_gemm(m, n, k, with_bias=False, **like):
    a, b = torch.randn(m, k, **like), torch.randn(n, k, **like)
    bias = torch.randn(n, **like) if with_bias else None
    with Poison():
        got = kernels.gemm(a, b, bias)
    assert_close(got, a.double() @ b.double().T + (bias.double() if with_bias else 0))


def check_grouped_gemm(rows, n, k, **like):
    a, b = torch.randn(sum(rows), k, **like), torch.randn(len(rows), n, k, **like)
    ends = torch.tensor(list(itertools.accumulate(rows)), dtype=torch.int32, device=a.device)
    with Poison():
        got = kernels.grouped_gemm(a, b, ends)
    wanted = [x.double() @ w.double().T for x, w in zip(a.split(rows), b, strict=True)]
    assert_close(got, torch.cat(wanted))


def check_attention(batch, heads, kv_heads, q_len, kv_len, head_dim, causal=True, **like):
    # Laid out as a model's projections leave them: tokens before heads.
    q = torch.randn(batch, q_len, heads, head_dim, **like).transpose(1, 2)
    k, v = (torch.randn(batch, kv_heads, kv_len, head_dim, **like) for _ in "kv")
    with Poison():
        got = kernels.attention(q, k, v, causal)
    k, v = (x.double().repeat_interleave(heads // kv_heads, 1) for x in (k, v))
    scores = q.double() @ k.mT / math.sqrt(head_dim)
    if causal:
        position = torch.arange(kv_len, device=q.device)
        scores.masked_fill_(position > position[kv_len - q_len :, None], -math.inf)
    assert_close(got, scores.softmax(-1) @ v)


def use_config(kernel, config, monkeypatch):
    """Makes the decorated kernel launch this config, whatever its table says."""

    def run(*args, **kwargs):
        return kernel.fn.run(*args, **kwargs, **config.all_kwargs())

    monkeypatch.setattr(kernel, "run", run)


def one_of_each_tile(kernel):
    return list({str(config.kwargs): config for config in kernel.configs}.values())
