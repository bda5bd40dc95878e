"""The paged kernel in place of FlashAttention-3, inside SGLang's backend for it.

The cache, the writes to it and the batch's metadata stay SGLang's own. One backend serves all
layers, so they switch together or not at all.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.runtime_context import get_parallel, get_spec

from wavetune._integrations import layers
from wavetune._integrations.sglang.config import why_not_any_layer
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import AttentionSizes
from wavetune._torch.scales import FP8

# Importing it needs SGLang's compiled kernels, which another backend may not.
_BACKEND = "sglang.srt.layers.attention.flashattention_backend.FlashAttentionBackend"
_READ = {"q", "k_cache", "v_cache", "page_table", "cache_seqlens", "cu_seqlens_q", "max_seqlen_q"}
_READ |= {"softmax_scale", "causal", "window_size", "softcap", "sinks", "out", "return_softmax_lse"}
# These only steer FlashAttention, or matter only with arguments that are not read here.
_IGNORED = {"ver", "num_splits", "pack_gqa", "scheduler_metadata", "cu_seqlens_k_new"}
_KNOWN = _READ | _IGNORED
_SCALES = {"k_descale": "k_scale", "v_descale": "v_scale"}
_KNOWN_IN_FP8 = _KNOWN | _SCALES.keys()


def _attend(backend: Any, **call: Any) -> Any:
    is_fp8 = backend.kv_cache_dtype is FP8
    known = _KNOWN_IN_FP8 if is_fp8 else _KNOWN
    # A model may ask one call for more than its layers tell, as for its softmax's sums.
    if not (call.keys() <= known and call["causal"]) or call.get("return_softmax_lse"):
        if is_fp8:
            call["q"] = call["q"].to(FP8)
        return type(backend).flash_attn_with_kvcache(backend, **call)
    # Each holds one number, repeated for all sequences and heads.
    factors = {ours: call[name][:1, :1] for name, ours in _SCALES.items() if name in call}
    batch, k_cache = backend.forward_metadata, call["k_cache"]
    return layers.attention(
        batch, k_cache.data_ptr(), call["q"], k_cache, call["v_cache"], call["page_table"],
        call["cu_seqlens_q"], call["cache_seqlens"], max_q_len=call["max_seqlen_q"],
        max_kv_len=batch.max_seq_len_k or backend.max_kv_len, scale=call["softmax_scale"],
        keys_before=call["window_size"][0], soft_cap=call["softcap"], sinks=call.get("sinks"),
        out=call.get("out"), **factors,
    )  # fmt: skip


def _keep_query(backend: Any, q: torch.Tensor, *positional: Any, **named: Any) -> tuple[Any, ...]:
    """SGLang would round it to FP8, which only FlashAttention needs."""
    _, *rest = type(backend).prepare_paged_mha_query(backend, q[:0], *positional, **named)
    return q, *rest


def _switch(backend: Any) -> None:
    backend.flash_attn_with_kvcache = partial(_attend, backend)
    if backend.kv_cache_dtype is FP8:
        backend.prepare_paged_mha_query = partial(_keep_query, backend)


def _why_not_backend(runner: Any) -> str | None:
    backend = runner.attn_backend
    if f"{type(backend).__module__}.{type(backend).__name__}" != _BACKEND:
        return f"it runs {type(backend).__name__}"
    if backend.use_mla:
        return "it is latent attention"
    if backend.fa_impl_ver != 3:
        return f"it runs FlashAttention-{backend.fa_impl_ver}"
    if backend.kv_cache_is_mxfp8:
        return "its cache is in mxfp8"
    if backend.kv_cache_dtype not in (runner.dtype, FP8):
        return f"its cache is in {backend.kv_cache_dtype}"
    if backend.has_local_attention or backend.is_prefill_aware_swa:
        return "its window is chunked, or keeps the prompt in sight"
    if backend.fa_skip_kv_cache:
        return "it has no cache"
    if backend.attn_cp_size > 1 or get_parallel().dcp_enabled:
        return "its keys are shared out among GPUs, under context parallelism"
    if get_spec().speculative_algorithm is not None:
        return "speculative decoding is enabled"
    if backend.page_size == 1:
        return "its pages hold one token; start SGLang with --page-size 16"
    return why_not_any_layer()


def _why_not_layer(layer: Any, runner: Any) -> str | None:
    if layer.is_cross_attention or layer.attn_type != AttentionType.DECODER:
        return "some layers are not causal"
    if layer.v_head_dim != layer.head_dim:
        return "keys and values differ in size"
    if layer.out_dtype is not None or layer.window_anchor_at_start:
        return "some layers need FlashAttention-4"
    is_fp8 = runner.attn_backend.kv_cache_dtype is FP8
    if is_fp8 and (reason := layers.why_not_cache_scales(layer.k_scale, layer.v_scale)):
        return reason
    device, page_size = torch.device(runner.device), runner.attn_backend.page_size
    sequences = len(runner.req_to_token_pool.req_to_token)
    return layers.why_not_attention(
        layer.head_dim, page_size, sequences, device, runner.dtype, is_fp8
    )


def find(runner: Any) -> Iterator[Taken | Left]:
    found = {n: m for n, m in runner.model.named_modules() if isinstance(m, RadixAttention)}
    reasons = (_why_not_layer(layer, runner) for layer in found.values())
    reason = _why_not_backend(runner) or next(filter(None, reasons), None)
    backend = runner.attn_backend
    is_fp8 = not reason and backend.kv_cache_dtype is FP8
    for name, layer in found.items():
        window = layer.sliding_window_size + 1
        heads = layer.tp_q_head_num, layer.tp_k_head_num, layer.head_dim
        sizes = AttentionSizes(*heads, window, is_fp8)
        yield Left(name, reason) if reason else Taken(name, partial(_switch, backend), sizes)
