"""Attention over a paged KV cache, as serving engines call it."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from wavetune import _core
from wavetune._core import InputError
from wavetune._torch import checks, dispatch, paged_plain
from wavetune._torch.hopper import FP32_CODE, PICKED, Hopper, address_of, type_code
from wavetune._torch.scales import FP8

_HEAD_DIMS = (64, 96, 128, 256)
_DTYPES = (torch.bfloat16, torch.float16)
_LAYER = (
    "type q k_cache v_cache out block_table schedule workspace sinks sinks_type scale soft_cap "
    "block_table_columns block_table_stride pages page_size q_strides.token q_strides.head "
    "out_strides.token out_strides.head k_strides.page k_strides.token k_strides.head "
    "v_strides.page v_strides.token v_strides.head k_scale v_scale"
)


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
    fp8_cache: bool


class _Calls:
    """For one GPU. Each takes a stream, a _Batch and a config, and then its own numbers."""

    def __init__(self, kernels: _core.Kernels) -> None:
        plan = " ".join((*_Batch._fields, "config"))
        self.kernels = kernels
        self.schedule_bytes = kernels.bind("paged_schedule_bytes", plan)
        self.workspace_bytes = kernels.bind("paged_workspace_bytes", plan)
        self.schedule = kernels.bind("paged_schedule", f"{plan} query_starts kv_lens new_schedule")
        self.attend = kernels.bind("paged_attention", f"{plan} {_LAYER}")


_calls_of = functools.cache(_Calls)


def _calls(device: int) -> _Calls:
    backend = dispatch.backend_of(device) if device >= 0 else None
    if not isinstance(backend, Hopper):
        raise InputError("the tensors are not on a Hopper GPU")
    return _calls_of(backend.kernels)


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
    _calls(device).kernels.warm_up(type_code(dtype), "paged_attention", {"head_dim": head_dim})


def _indices(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype is torch.int32 and tensor.stride(-1) == 1:
        return tensor
    return tensor.int().contiguous()


def _strides(name: str, tensor: torch.Tensor, unit: int = 8) -> list[int]:
    """All but the last. That of an axis of one element means nothing, and the kernels get 0."""
    *outer, last = strides = tensor.stride()
    if last != 1 or any(stride % unit != 0 or stride == 0 for stride in outer):
        sizes = tensor.shape
        if last != 1 or any(a == 0 and size > 1 for a, size in zip(strides, sizes, strict=True)):
            raise InputError(f"{name} must have dense rows, each in a place of its own")
        return [a if size > 1 else 0 for a, size in zip(outer, sizes, strict=False)]
    return list(outer)


class PagedPlan:
    """How one step's work is shared out on the GPU. Made by `paged_attention_plan`."""

    def __init__(self, batch: _Batch) -> None:
        self._batch = batch
        self._calls: _Calls | None = None
        self._obstacle = "the plan was made inside torch.compile"

    def _prepare(self, beside: torch.Tensor, config: int = PICKED) -> None:
        self._device = beside.get_device() if beside.is_cuda else -1
        self._numbers = *self._batch, config
        try:
            calls = _calls(self._device)
            schedule_bytes = calls.schedule_bytes(0, *self._numbers)
        except InputError as refusal:
            self._calls, self._obstacle = None, str(refusal)
        else:
            self._calls = calls
            self._schedule = beside.new_empty(schedule_bytes, dtype=torch.uint8)
            self._workspace_bytes = calls.workspace_bytes(0, *self._numbers)

    def update(self, query_starts: torch.Tensor, kv_lens: torch.Tensor) -> None:
        """Plans for other lengths in place, so a graph that has captured the plan stays valid."""
        checks.check_paged_lengths(query_starts, kv_lens, self._batch.sequences)
        if self._calls is None:
            return
        if query_starts.get_device() != self._device or kv_lens.get_device() != self._device:
            raise InputError("query_starts and kv_lens must be on the plan's GPU")
        query_starts, kv_lens = _indices(query_starts), _indices(kv_lens)
        self._calls.schedule(
            torch._C._cuda_getCurrentRawStream(self._device), *self._numbers,
            query_starts.data_ptr(), kv_lens.data_ptr(), self._schedule.data_ptr(),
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
        k_scale: torch.Tensor | None,
        v_scale: torch.Tensor | None,
    ) -> None:
        """Raises InputError for what the kernels do not take."""
        if self._calls is None:
            raise InputError(self._obstacle)
        dtype = q.dtype
        cache_dtype, unit = (FP8, 16) if self._batch.fp8_cache else (dtype, 8)
        if dtype not in _DTYPES or not k_cache.dtype is v_cache.dtype is cache_dtype:
            raise InputError(f"q must be bfloat16 or float16, and both caches the same or {FP8}")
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
        code = type_code(dtype)
        self._calls.attend(
            torch._C._cuda_getCurrentRawStream(self._device), *self._numbers, code,
            q.data_ptr(), k_cache.data_ptr(), v_cache.data_ptr(), out.data_ptr(),
            block_table.data_ptr(), self._schedule.data_ptr(), workspace.data_ptr(),
            address_of(sinks),
            code if sinks is not None and sinks.dtype is dtype else FP32_CODE,
            float(scale or 0), float(soft_cap or 0),
            block_table.shape[1], block_table.stride(0), *k_cache.shape[:2],
            *_strides("q", q), *_strides("out", out),
            *_strides("k_cache", k_cache, unit), *_strides("v_cache", v_cache, unit),
            address_of(k_scale), address_of(v_scale),
        )  # fmt: skip


def with_each_config(
    plan: PagedPlan, query_starts: torch.Tensor, kv_lens: torch.Tensor
) -> Iterator[PagedPlan]:
    """For tests and benchmarks: the same plan with each config that the tuner may choose."""
    for config in itertools.count():
        other = PagedPlan(plan._batch)
        other._prepare(kv_lens, config)
        if other._calls is None:
            return
        other.update(query_starts, kv_lens)
        yield other


def _batch(
    sizes: tuple[int, ...], max_q_len: int, max_kv_len: int, window: int | None, fp8_cache: bool
) -> _Batch:
    if window is not None and window < 1:
        raise InputError(f"window must be at least 1, or None for no limit, not {window}")
    if max_q_len < 0 or max_kv_len < 0:
        raise InputError("max_q_len and max_kv_len must not be negative")
    return _Batch(*sizes, max_q_len, max_kv_len, window or 0, fp8_cache)  # type: ignore[call-arg, arg-type]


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
    fp8_cache: bool = False,
) -> PagedPlan:
    """Shares a step's work out by its real lengths, once for all layers with these sizes.

    `tokens` is the length of q, with any padding. The rest is as for `paged_attention`.
    """
    sizes = kv_lens.numel(), tokens, heads, kv_heads, head_dim
    batch = _batch(sizes, max_q_len, max_kv_len, window, bool(fp8_cache))
    return _planned(batch, query_starts, kv_lens)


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
    k_scale: torch.Tensor | None = None,
    v_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """Causal attention of q[tokens, heads, head_dim] over caches[pages, page_size, kv_heads, same].

    Sequence s has the queries from query_starts[s] to before query_starts[s + 1]. They are the last
    of its kv_lens[s] keys, which lie in the pages block_table[s]. Other rows are not written.
    `max_q_len` and `max_kv_len` only steer the config. A query sees at most `window` keys, its own
    among them. A score s becomes soft_cap * tanh(s / soft_cap). `sinks` holds for each head one
    more score, which has no value. `plan` must be for these lengths and this window.

    The numbers of caches in FP8 are multiplied by `k_scale` and `v_scale`, one float32 each.
    """
    checks.check_paged_attention(
        q, k_cache, v_cache, block_table, query_starts, kv_lens, sinks, out
    )
    if k_cache.dtype is not q.dtype or k_scale is not None or v_scale is not None:
        checks.check_cache_scales(k_cache, k_scale=k_scale, v_scale=v_scale)
    if soft_cap is not None and not 0 <= soft_cap < math.inf:
        raise InputError(f"soft_cap must be above 0, or 0 or None for no cap, not {soft_cap}")
    tokens, heads, head_dim = q.shape
    sizes = block_table.shape[0], tokens, heads, k_cache.shape[2], head_dim
    batch = _batch(sizes, max_q_len, max_kv_len, window, k_cache.dtype is FP8)
    if plan is not None and (plan._batch[:5] != sizes or plan._batch[-2:] != batch[-2:]):
        raise InputError(f"the plan is for {plan._batch}, but the call is for {batch}")
    if out is None:
        out = q.new_empty(q.shape)
    arguments = (
        q, k_cache, v_cache, block_table, query_starts, kv_lens, scale, window, soft_cap, sinks,
        out, k_scale, v_scale,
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
    if torch.jit.is_tracing():
        raise _core.Error(
            "torch.jit.trace would fix the lengths of paged_attention; use torch.compile"
        )
    paged_plain.attend(*arguments)
    dispatch.warn_once("paged_attention", reason)


def _run(plan: PagedPlan, arguments: tuple[Any, ...]) -> None:
    q, k_cache, v_cache, block_table, _, _, scale, _, *rest = arguments
    try:
        plan._attend(q, k_cache, v_cache, block_table, scale, *rest)
    except InputError as refusal:
        _fall_back(str(refusal), arguments)


def _operator(*arguments: Any) -> None:
    q, k_cache, _, block_table, query_starts, kv_lens, _, window, *_, max_q_len, max_kv_len = (
        arguments
    )
    tokens, heads, head_dim = q.shape
    sizes = block_table.shape[0], tokens, heads, k_cache.shape[2], head_dim
    batch = _batch(sizes, max_q_len, max_kv_len, window, k_cache.dtype is FP8)
    _run(_planned(batch, query_starts, kv_lens), arguments[:-2])


torch.library.custom_op(
    "wavetune::paged_attention",
    _operator,
    mutates_args=("out",),
    schema="(Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor query_starts, "
    "Tensor kv_lens, float? scale, SymInt? window, float? soft_cap, Tensor? sinks, Tensor(a!) out, "
    "Tensor? k_scale, Tensor? v_scale, SymInt max_q_len, SymInt max_kv_len) -> ()",
).register_fake(lambda *_: None)
