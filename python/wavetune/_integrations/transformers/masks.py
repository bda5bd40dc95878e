"""Reads a mask, and says which keys each query sees if a kernel can apply exactly that."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch._dynamo.comptime import comptime

# A mask that was read carries the result under this name, with its count of changes in place,
# or None if it was read inside a graph.
_READ = "_wavetune_read"
_PAGE_SIZE = 16


class Pages(NamedTuple):
    """Keys [batch, tokens, heads, head_dim] as `paged_attention` takes them."""

    block_table: torch.Tensor
    query_starts: torch.Tensor
    kv_lens: torch.Tensor
    max_q_len: int
    max_kv_len: int
    window: int | None = None
    # The index that copies the keys into pages. Without it, each row of the batch is one page.
    gather: tuple[Any, torch.Tensor] | None = None


@dataclass
class Causal:
    """Each row of the batch is a sequence, whose queries are the last of its keys."""

    # Where the keys begin and end, [2, batch].
    ranges: torch.Tensor
    window: int | None
    # Whether some sequence's keys begin after 0.
    padded: bool
    pages: Pages | None = None


def is_capturing(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _seen(mask: torch.Tensor) -> torch.Tensor:
    """Eager attention and `generate_batch` have masks that are added to the scores."""
    return mask if mask.dtype == torch.bool else mask == 0


def _read_causal(seen: torch.Tensor, window: int | None) -> Causal | None:
    q_len, kv_len = seen.shape[2:]
    used = seen[:, 0].any(1) if window else seen[:, 0, -1]
    begin = (used.cumsum(1) == 0).sum(1)
    ranges = torch.stack([begin, begin + used.sum(1)]).int()
    begin, end = ranges[:, :, None, None, None]
    keys = torch.arange(kv_len, device=seen.device)
    own = end - torch.arange(q_len, 0, -1, device=seen.device)[:, None]
    expected = (keys <= own).logical_and_(keys >= begin)
    if window:
        expected.logical_and_(keys > own - window)
    same, padded = torch.stack([expected.eq_(seen).all(), begin.any()]).tolist()
    return Causal(ranges, window, padded) if same else None


def read(mask: torch.Tensor, window: int | None) -> None:
    """For a mask that transformers has just built, perhaps with this window. Waits for the GPU."""
    seen = _seen(mask)
    causal = _read_causal(seen, None)
    if causal is None and window:
        causal = _read_causal(seen, window)
    setattr(mask, _READ, (causal, mask._version))


def read_prefix(mask: torch.Tensor) -> torch.Tensor:
    """Inside a graph, for one query that sees its keys from the first on. Returns the read mask."""
    end = mask.sum((1, 2, 3), dtype=torch.int32)
    # So that no other tensor shares its memory. The compiler drops a copy that nothing uses.
    mask = mask.clone()
    setattr(mask, _READ, (Causal(torch.stack([torch.zeros_like(end), end]), None, False), None))
    return mask


def _only_reads(user: torch.fx.Node, mask: torch.Tensor) -> bool:
    """Views and operators that work in place give an alias, or nothing."""
    result = user.meta.get("example_value")
    if isinstance(result, torch.Tensor):
        return not torch._C._is_alias_of(result, mask)
    return isinstance(result, torch.Size | torch.SymInt)


_verdicts: list[bool] = []


def _inspect_graph(context: Any) -> None:
    """Dynamo runs this while it traces `causal_of`. It takes no result from it."""
    mask = context.get_local("mask")
    node = mask.as_proxy().node
    # What became of the mask between two graphs is not known.
    foreign = node.op == "placeholder" and context.get_local("in_graph").as_python_constant()
    _verdicts.append(foreign or not all(_only_reads(user, mask.as_fake()) for user in node.users))


@torch.compiler.assume_constant_result
def _may_have_changed() -> bool:
    return _verdicts.pop()


def causal_of(mask: torch.Tensor) -> Causal | None:
    """What `read` or `read_prefix` found, if that still holds."""
    causal, version = getattr(mask, _READ, (None, None))
    if not isinstance(causal, Causal):
        return None
    in_graph = version is None
    if torch.compiler.is_dynamo_compiling():
        comptime(_inspect_graph)
        return None if _may_have_changed() else causal
    if torch.compiler.is_compiling():
        return causal
    # A captured graph may be replayed on a mask that was rewritten since.
    stale = in_graph or mask._version != version or is_capturing(mask)
    return None if stale else causal


def _row_pages(kv_lens: torch.Tensor, q_len: int, kv_len: int) -> Pages:
    rows = torch.arange(len(kv_lens) + 1, dtype=torch.int32, device=kv_lens.device)
    return Pages(rows[:-1, None], rows * q_len, kv_lens, q_len, kv_len)


def _whole_pages(batch: int, q_len: int, kv_len: int, device: torch.device) -> Pages:
    return _row_pages(torch.full((batch,), kv_len, dtype=torch.int32, device=device), q_len, kv_len)


@lru_cache(maxsize=8)
def _shared_pages(_stream: Any, *sizes: Any) -> Pages:
    return _whole_pages(*sizes)


def pages_of(causal: Causal | None, query: torch.Tensor, kv_len: int) -> Pages:
    """`causal` is None if there is no mask. Outside graphs, a step's layers share the result."""
    batch, q_len, device = len(query), query.shape[2], query.device
    in_graph = torch.compiler.is_compiling() or is_capturing(query)
    if causal is None:
        if in_graph:
            return _whole_pages(batch, q_len, kv_len, device)
        stream = torch.cuda.current_stream(device) if query.is_cuda else None
        return _shared_pages(stream, batch, q_len, kv_len, device)
    if not in_graph and causal.pages and causal.pages.kv_lens.device == device:
        return causal.pages
    begin, end = causal.ranges.to(device).unbind()
    pages = _row_pages(end - begin, q_len, kv_len)
    gather = None
    if causal.padded:
        tokens = (torch.arange(kv_len, device=device) + begin[:, None]).clamp(max=kv_len - 1)
        gather = pages.block_table, tokens
    pages = Pages(*pages[:5], causal.window, gather)
    if not in_graph:
        causal.pages = pages
    return pages


def _read_packed(
    mask: torch.Tensor, query_starts: torch.Tensor, key_starts: torch.Tensor, window: int | None
) -> Pages | None:
    q_len, kv_len = mask.shape[2:]
    q_starts, k_starts = query_starts.cpu().long(), key_starts.cpu().long()
    q_lens, kv_lens = q_starts.diff(), k_starts.diff()
    if q_lens.shape != kv_lens.shape or (q_starts[0], q_starts[-1]) != (0, q_len):
        return None
    if q_lens.min() < 0 or (kv_lens < q_lens).any() or k_starts[0] or k_starts[-1] > kv_len:
        return None
    own = torch.arange(q_len) + (k_starts - q_starts)[1:].repeat_interleave(q_lens)
    first = k_starts[:-1].repeat_interleave(q_lens)
    if window:
        first = first.maximum(own - window + 1)
    keys = torch.arange(kv_len, device=mask.device)
    first, own = torch.stack([first, own]).to(mask.device)[:, :, None]
    inside = (keys >= first).logical_and_(keys <= own)
    if not torch.where(inside, mask == 0, mask <= torch.finfo(mask.dtype).min).all():
        return None

    counts = -(-kv_lens // _PAGE_SIZE)
    first_pages, pages = counts.cumsum(0) - counts, int(counts.sum())
    block_table = (first_pages[:, None] + torch.arange(int(counts.max()))).clamp(max=pages - 1)
    shifts = (k_starts[:-1] - first_pages * _PAGE_SIZE).repeat_interleave(counts)
    slots = torch.arange(pages * _PAGE_SIZE).view(pages, _PAGE_SIZE)
    tokens = (slots + shifts[:, None]).clamp(max=kv_len - 1).to(mask.device)
    table, starts, lens = (each.int().to(mask.device) for each in (block_table, q_starts, kv_lens))
    return Pages(table, starts, lens, int(q_lens.max()), int(kv_lens.max()), window, (0, tokens))


def packed_pages(mask: Any, query_starts: Any, key_starts: Any, window: int | None) -> Pages | None:
    """For `generate_batch`, which packs all sequences into one row, with a new mask each step.

    `key_starts` may have an entry for each type of layer. The mask decides which one applies, and
    whether the window does.
    """
    if torch.compiler.is_compiling() or type(mask) is not torch.Tensor or is_capturing(mask):
        return None
    if mask.dim() != 4 or mask.shape[:2] != (1, 1) or not mask.is_floating_point():
        return None
    # Tensors made in inference mode do not count their changes, and so are read each time.
    version = None if mask.is_inference() else mask._version
    pages, read_at = getattr(mask, _READ, (None, None))
    if version is None or read_at != version:
        candidates = key_starts.values() if isinstance(key_starts, dict) else [key_starts]
        readings = (
            _read_packed(mask, query_starts, starts, size)
            for starts in candidates
            for size in dict.fromkeys([None, window])
        )
        pages = next(filter(None, readings), None)
        setattr(mask, _READ, (pages, version))
    return pages if isinstance(pages, Pages) else None
