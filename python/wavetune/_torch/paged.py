"""Attention over a paged KV cache, as serving engines call it."""

import functools
import math
from typing import Any, NamedTuple

import torch

from wavetune import _core
from wavetune._core import InputError
from wavetune._torch import checks, dispatch, paged_plain

_HEAD_DIMS = (64, 96, 128, 256)
_DTYPES = (torch.bfloat16, torch.float16)
_NO_KERNEL = "the tensors are not on a Hopper GPU"


class _Batch(NamedTuple):
    """PagedBatch, field by field."""

    sequences: int
    tokens: int
    heads: int
    kv_heads: int
    head_dim: int
    max_q_len: int
    max_kv_len: int
    window: int


@functools.cache
def _kernels(device: int, tuned: bool) -> _core.PagedAttention:
    if device < 0 or torch.version.hip or torch.cuda.get_device_capability(device) != (9, 0):
        raise InputError(_NO_KERNEL)
    return _core.PagedAttention(device, tuned)


def obstacle(dtype: torch.dtype, head_dim: int, page_size: int) -> str | None:
    """Why the kernels would not take such a cache on a Hopper GPU."""
    if dtype not in _DTYPES:
        return f"the kernels take bfloat16 or float16, not {dtype}"
    if head_dim not in _HEAD_DIMS:
        return f"head_dim must be 64, 96, 128 or 256, not {head_dim}"
    if page_size % 8 != 0:
        return f"page_size must be a multiple of 8, not {page_size}"
    return None


def warm_up(device: int, dtype: torch.dtype, head_dim: int) -> None:
    """Compiles and loads all that a call with this dtype and head size can run."""
    if reason := obstacle(dtype, head_dim, 8):
        raise InputError(reason)
    _kernels(device, dispatch._tuned).warm_up(head_dim, dtype is torch.float16)


def _indices(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is torch.int32 and tensor.stride(-1) == 1:
        return tensor
    return tensor.int().contiguous()


def _strides(name: str, tensor: torch.Tensor) -> list[int]:
    """All but the last. That of an axis of one element means nothing, and the kernels get 0."""
    *outer, last = strides = tensor.stride()
    if last != 1 or any(stride % 8 != 0 or stride == 0 for stride in outer):
        sizes = tensor.shape
        if last != 1 or any(a == 0 and size > 1 for a, size in zip(strides, sizes, strict=True)):
            raise InputError(f"{name} must have dense rows, each in a place of its own")
        return [a if size > 1 else 0 for a, size in zip(outer, sizes, strict=False)]
    return list(outer)


class PagedPlan:
    """How one step's work is shared out on the GPU. Made by `paged_attention_plan`."""

    def __init__(self, batch: _Batch) -> None:
        self._batch = batch
        self._native: _core.PagedPlan | None = None
        self._obstacle = "the plan was made inside torch.compile"

    def _prepare(self, beside: torch.Tensor, config: dict[str, int] | None = None) -> None:
        self._device = beside.get_device() if beside.is_cuda else -1
        try:
            self._native = _kernels(self._device, dispatch._tuned).plan(self._batch, config)
        except InputError as refusal:
            self._obstacle = str(refusal)
        else:
            self._schedule = beside.new_empty(self._native.schedule_bytes, dtype=torch.uint8)
            self._workspace_bytes = self._native.workspace_bytes

    def update(self, query_starts: torch.Tensor, kv_lens: torch.Tensor) -> None:
        """Plans for other lengths in place, so a graph that has captured the plan stays valid."""
        checks.check_paged_lengths(query_starts, kv_lens, self._batch.sequences)
        if self._native is None:
            return
        if query_starts.get_device() != self._device or kv_lens.get_device() != self._device:
            raise InputError("query_starts and kv_lens must be on the plan's GPU")
        query_starts, kv_lens = _indices(query_starts), _indices(kv_lens)
        self._native.schedule(
            query_starts.data_ptr(), kv_lens.data_ptr(), self._schedule.data_ptr(),
            torch._C._cuda_getCurrentRawStream(self._device),
        )  # fmt: skip

    def _attend(
        self,
        q: torch.Tensor,
        k_cache: torch.Tensor,
        v_cache: torch.Tensor,
        block_table: torch.Tensor,
        scale: float | None,
        soft_cap: float | None,
        sinks: torch.Tensor | None,
        out: torch.Tensor,
    ) -> None:
        """Raises InputError for what the kernels do not take."""
        if self._native is None:
            raise InputError(self._obstacle)
        dtype = q.dtype
        if dtype not in _DTYPES or not k_cache.dtype is v_cache.dtype is dtype:
            raise InputError("q and the caches must be all bfloat16 or all float16")
        if q.get_device() != self._device:
            raise InputError("the plan is for another GPU")
        if scale is not None and not scale > 0:
            raise InputError("scale must be above 0")
        if sinks is not None:
            sinks = (sinks if sinks.dtype is dtype else sinks.float()).contiguous()
        block_table = _indices(block_table)
        if block_table.stride(0) == 0:
            block_table = block_table.contiguous()
        workspace = q.new_empty(self._workspace_bytes, dtype=torch.uint8)
        self._native.attend(
            (q.data_ptr(), k_cache.data_ptr(), v_cache.data_ptr(), out.data_ptr(),
             block_table.data_ptr(), self._schedule.data_ptr(), workspace.data_ptr(),
             0 if sinks is None else sinks.data_ptr()),
            (block_table.shape[1], *k_cache.shape[:2]),
            (*_strides("q", q), *_strides("out", out), *_strides("k_cache", k_cache),
             *_strides("v_cache", v_cache), block_table.stride(0)),
            scale or 0.0, soft_cap or 0.0, sinks is None or sinks.dtype is not dtype,
            dtype is torch.float16, torch._C._cuda_getCurrentRawStream(self._device),
        )  # fmt: skip


def _batch(sizes: tuple[int, ...], max_q_len: int, max_kv_len: int, window: int | None) -> _Batch:
    if window is not None and window < 1:
        raise InputError(f"window must be at least 1, or None for no limit, not {window}")
    if max_q_len < 0 or max_kv_len < 0:
        raise InputError("max_q_len and max_kv_len must not be negative")
    return _Batch(*sizes, max_q_len, max_kv_len, window or 0)  # type: ignore[call-arg]


def _planned(batch: _Batch, query_starts: torch.Tensor, kv_lens: torch.Tensor) -> PagedPlan:
    plan = PagedPlan(batch)
    if not torch.compiler.is_compiling():
        plan._prepare(kv_lens)
    plan.update(query_starts, kv_lens)
    return plan


def paged_attention_plan(
    query_starts: torch.Tensor,
    kv_lens: torch.Tensor,
    *,
    tokens: int,
    heads: int,
    kv_heads: int,
    head_dim: int,
    max_q_len: int,
    max_kv_len: int,
    window: int | None = None,
) -> PagedPlan:
    """Shares a step's work out by its real lengths, once for all layers with these sizes.

    `tokens` is the length of q, with any padding. The rest is as for `paged_attention`.
    """
    sizes = kv_lens.numel(), tokens, heads, kv_heads, head_dim
    return _planned(_batch(sizes, max_q_len, max_kv_len, window), query_starts, kv_lens)


def paged_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    block_table: torch.Tensor,
    query_starts: torch.Tensor,
    kv_lens: torch.Tensor,
    *,
    max_q_len: int,
    max_kv_len: int,
    scale: float | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
    sinks: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    plan: PagedPlan | None = None,
) -> torch.Tensor:
    """Causal attention of q[tokens, heads, head_dim] over caches[pages, page_size, kv_heads, same].

    Sequence s has the queries from query_starts[s] to before query_starts[s + 1]. They are the last
    of its kv_lens[s] keys, which lie in the pages block_table[s]. Other rows are not written.
    `max_q_len` and `max_kv_len` only steer the config. A query sees at most `window` keys, its own
    among them. A score s becomes soft_cap * tanh(s / soft_cap). `sinks` holds for each head one
    more score, which has no value. `plan` must be for these lengths and this window.
    """
    checks.check_paged_attention(
        q, k_cache, v_cache, block_table, query_starts, kv_lens, sinks, out
    )
    if soft_cap is not None and not 0 <= soft_cap < math.inf:
        raise InputError(f"soft_cap must be above 0, or 0 or None for no cap, not {soft_cap}")
    tokens, heads, head_dim = q.shape
    sizes = block_table.shape[0], tokens, heads, k_cache.shape[2], head_dim
    batch = _batch(sizes, max_q_len, max_kv_len, window)
    if plan is not None and (plan._batch[:5] != sizes or plan._batch.window != batch.window):
        raise InputError(f"the plan is for {plan._batch}, but the call is for {batch}")
    if out is None:
        out = q.new_empty(q.shape)
    arguments = (
        q, k_cache, v_cache, block_table, query_starts, kv_lens, scale, window, soft_cap, sinks, out
    )  # fmt: skip
    if (reason := dispatch.obstacle(arguments)) is not None:
        _fall_back(reason, arguments)
    elif torch.compiler.is_compiling():
        # A plan is no tensor, so the operator makes its own.
        torch.ops.wavetune.paged_attention(*arguments, max_q_len, max_kv_len)
    else:
        _run(plan or _planned(batch, query_starts, kv_lens), arguments)
    return out


def _fall_back(reason: str, arguments: tuple[Any, ...]) -> None:
    paged_plain.attend(*arguments)
    dispatch.warn_once("paged_attention", reason)


def _run(plan: PagedPlan, arguments: tuple[Any, ...]) -> None:
    q, k_cache, v_cache, block_table, _, _, scale, _, soft_cap, sinks, out = arguments
    try:
        plan._attend(q, k_cache, v_cache, block_table, scale, soft_cap, sinks, out)
    except InputError as refusal:
        _fall_back(str(refusal), arguments)


def _operator(*arguments: Any) -> None:
    q, k_cache, _, block_table, query_starts, kv_lens, _, window, *_, max_q_len, max_kv_len = (
        arguments
    )
    tokens, heads, head_dim = q.shape
    sizes = block_table.shape[0], tokens, heads, k_cache.shape[2], head_dim
    batch = _batch(sizes, max_q_len, max_kv_len, window)
    _run(_planned(batch, query_starts, kv_lens), arguments[:-2])


torch.library.custom_op(
    "wavetune::paged_attention",
    _operator,
    mutates_args=("out",),
    schema="(Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor query_starts, "
    "Tensor kv_lens, float? scale, SymInt? window, float? soft_cap, Tensor? sinks, Tensor(a!) out, "
    "SymInt max_q_len, SymInt max_kv_len) -> ()",
).register_fake(lambda *_: None)
