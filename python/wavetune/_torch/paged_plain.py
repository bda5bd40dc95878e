"""Paged attention in PyTorch's own terms, for any device and dtype. It waits for the lengths."""

import torch

from wavetune._core import InputError

# Queries at a time, which bounds the memory that the scores take.
_CHUNK = 256


def attend(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_starts: torch.Tensor,
    kv_lens: torch.Tensor,
    scale: float | None,
    window: int | None,
    soft_cap: float | None,
    sinks: torch.Tensor | None,
    out: torch.Tensor,
    k_scale: torch.Tensor | None = None,
    v_scale: torch.Tensor | None = None,
) -> None:
    _, page_size, kv_heads, head_dim = k_cache.shape
    wide = torch.promote_types(q.dtype, torch.float32)
    starts, capacity = query_starts.tolist(), block_table.shape[1] * page_size
    for pages, begin, end, length in zip(block_table, starts, starts[1:], kv_lens.tolist()):  # noqa: B905
        if begin < end and length > capacity:
            raise InputError(f"a sequence has {length} keys, but block_table holds {capacity}")
        for first in range(begin, end, _CHUNK):
            rows = slice(first, min(first + _CHUNK, end))
            # Each query's own key, and the keys that any of them sees. No other slot is read.
            low, high = rows.start + length - end, rows.stop + length - end
            own = torch.arange(low, high, device=q.device)[:, None]
            oldest = max(low - window + 1, 0) if window else 0
            keys = torch.arange(oldest, max(high, 0), device=q.device)
            slots = pages[keys // page_size], keys % page_size
            queries = q[rows].to(wide).unflatten(1, (kv_heads, -1))
            scores = torch.einsum("qhgd,khd->hgqk", queries, k_cache[slots].to(wide))
            scores = scores * (head_dim**-0.5 if scale is None else scale)
            if k_scale is not None:
                scores = scores * k_scale.reshape(())
            if soft_cap:
                scores = soft_cap * torch.tanh(scores / soft_cap)
            hidden = (keys > own) | (keys <= own - window) if window else keys > own
            scores = scores.masked_fill(hidden, -torch.inf)
            total = scores.logsumexp(-1, keepdim=True)
            if sinks is not None:
                total = torch.logaddexp(total, sinks.to(wide).reshape(kv_heads, -1, 1, 1))
            weights = (scores - total).exp().masked_fill(hidden, 0)
            sums = torch.einsum("hgqk,khd->qhgd", weights, v_cache[slots].to(wide))
            if v_scale is not None:
                sums = sums * v_scale.reshape(())
            out[rows] = sums.flatten(1, 2)
