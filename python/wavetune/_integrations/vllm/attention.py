"""vLLM's FlashAttention backend, in which a layer can be switched to the paged kernel.

The cache's layout, the writes to it and the batch's metadata stay vLLM's own.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionImpl,
    FlashAttentionMetadataBuilder,
)

from wavetune._integrations import layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import AttentionSizes
from wavetune._integrations.vllm.config import why_not_any_layer
from wavetune._torch.scales import FP8

# FlashAttention takes no other pages than multiples of this.
_LEAST_PAGE = 16
_E4M3 = "fp8", "fp8_e4m3"


class Impl(FlashAttentionImpl):
    is_taken_over = False
    #: With an FP8 cache: the layer's own quantiser, as FlashAttention needs an FP8 query too.
    query_quant: Any = None

    def forward(
        self,
        layer: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Any,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        batch = attn_metadata
        # There is no batch while vLLM measures its memory. It refuses the scales itself.
        if (
            not self.is_taken_over
            or batch is None
            or batch.causal is not True
            or output_scale is not None
            or output_block_scale is not None
            or query.dtype is FP8
        ):
            if self.query_quant is not None and query.dtype is not FP8 and batch is not None:
                query = self.query_quant(query.flatten(1), layer._q_scale)[0].view(query.shape)
            return super().forward(
                layer, query, key, value, kv_cache, batch, output, output_scale, output_block_scale
            )
        factors = {}
        if self.query_quant is not None:
            kv_cache = kv_cache.view(FP8)
            factors = {"k_scale": layer._k_scale, "v_scale": layer._v_scale}
        keys, values = kv_cache.transpose(1, 2).split(self.head_size, dim=-1)
        return layers.attention(
            batch, self, query, keys, values, batch.block_table, batch.query_start_loc,
            batch.seq_lens, max_q_len=batch.max_query_len, max_kv_len=batch.max_seq_len,
            scale=self.scale, keys_before=self.sliding_window[0], soft_cap=self.logits_soft_cap,
            sinks=self.sinks, out=output, **factors,
        )  # fmt: skip


class Builder(FlashAttentionMetadataBuilder):
    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, *rest: Any, **named: Any
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, *rest, **named)
        by_name = vllm_config.compilation_config.static_forward_context
        self._switched = [getattr(by_name[n].impl, "is_taken_over", False) for n in layer_names]
        if all(self._switched):
            # FlashAttention's schedule costs a kernel at each step.
            self.aot_schedule = False

    def use_cascade_attention(self, *positional: Any, **named: Any) -> bool:
        return not any(self._switched) and super().use_cascade_attention(*positional, **named)


class Backend(FlashAttentionBackend):
    @staticmethod
    def get_impl_cls() -> type:
        return Impl

    @staticmethod
    def get_builder_cls() -> type:
        return Builder


def _why_not_any(config: Any) -> str | None:
    model, parallel = config.model_config, config.parallel_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        return "its keys are shared out among GPUs, under context parallelism"
    if model.is_mm_prefix_lm or model.is_diffusion or config.attention_config.use_non_causal:
        return "some of its tokens see later ones"
    if model.rswa_window is not None:
        return "its window keeps the prompt in sight"
    if (backend := config.attention_config.backend) is not None:
        return f"--attention-backend asks for {backend.name}"
    return why_not_any_layer()


def _why_not(layer: Any, config: Any) -> str | None:
    if isinstance(layer, MLAAttention):
        return "it is latent attention"
    if layer.attn_type != AttentionType.DECODER:
        return "it is not causal"
    # Subclasses and wrapped backends rewrite the batch, as chunked local attention does.
    if type(layer) is not Attention:
        return f"it is a {type(layer).__name__}"
    is_fp8 = layer.kv_cache_dtype in _E4M3
    if layer.kv_cache_torch_dtype != layer.dtype and not is_fp8:
        return f"its cache is in {layer.kv_cache_dtype}"
    if layer.attn_backend is not Backend:
        return f"it runs {layer.attn_backend.__name__}"
    if layer.impl.alibi_slopes is not None:
        return "it has ALiBi biases"
    if layer.head_size_v != layer.head_size:
        return "its keys and values differ in size"
    if is_fp8 and layer.query_quant is None:
        return "the model quantises its queries itself"
    if is_fp8 and (reason := layers.why_not_cache_scales(layer._k_scale, layer._v_scale)):
        return reason
    sequences, device = config.scheduler_config.max_num_seqs, config.device_config.device
    return layers.why_not_attention(
        layer.head_size, _LEAST_PAGE, sequences, device, layer.dtype, is_fp8
    )


def _switch(layer: Any) -> None:
    layer.impl.is_taken_over = True
    layer.impl.query_quant, layer.query_quant = layer.query_quant, None


def find(model: torch.nn.Module, config: Any) -> Iterator[Taken | Left]:
    for name, layer in model.named_modules():
        if not isinstance(layer, Attention | MLAAttention):
            continue
        if reason := _why_not_any(config) or _why_not(layer, config):
            yield Left(name, reason)
            continue
        window = layer.impl.sliding_window[0] + 1
        heads = layer.num_heads, layer.num_kv_heads, layer.head_size
        sizes = AttentionSizes(*heads, window, layer.kv_cache_dtype in _E4M3)
        yield Taken(name, partial(_switch, layer), sizes)
