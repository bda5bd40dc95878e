"""How vLLM runs a layer of experts, and where it looks for its file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton

from wavetune._moe.batch import Assignment, Batch, assign
from wavetune._moe.engine import Config, Engine, Launch, LayerConfig, with_keywords
from wavetune._moe.operands import Product

_MODULE = "vllm.model_executor.layers.fused_moe.fused_moe"


class Vllm(Engine):
    title = "vLLM"
    variable = "VLLM_TUNED_CONFIG_FOLDER"
    kernel_modules = loader_modules = (_MODULE,)
    launchers = ("invoke_fused_moe_triton_kernel", "invoke_fused_moe_kernel")

    def replacements(self) -> dict[str, Any]:
        return {"moe_align_block_size": self._sort}

    def platform(self) -> dict[str, Any]:
        def number(capability: Any) -> int:
            return capability if isinstance(capability, int) else 10 * capability[0] + capability[1]

        platform = SimpleNamespace(
            is_cuda=lambda: True,
            is_cuda_alike=lambda: True,
            is_rocm=lambda: False,
            is_xpu=lambda: False,
            is_cpu=lambda: False,
            is_integrated_gpu=self._is_integrated,
            get_device_name=lambda index=0: self.device.name,
            is_device_capability=lambda wanted: self.capability == number(wanted),
            is_device_capability_family=lambda wanted: self.capability // 10 == wanted // 10,
            has_device_capability=lambda wanted: self.capability >= number(wanted),
        )
        # Its `re` is the package regex, which need not be installed.
        return {"current_platform": platform, "re": re}

    @staticmethod
    def _is_integrated(index: int = 0) -> bool:
        properties = torch.cuda.get_device_properties(index) if torch.cuda.is_available() else None
        return bool(getattr(properties, "is_integrated", False))

    def paths(self, folder: Path) -> list[Path]:
        return [folder / self.file_name]

    def contents(self, keys: Mapping[int, LayerConfig]) -> list[dict[str, Any]]:
        body = {str(tokens): dict(config.up) for tokens, config in keys.items()}
        return [{"triton_version": triton.__version__, **body}]

    def _sort(self, experts: torch.Tensor, tile_rows: int, *more: Any, **named: Any) -> Assignment:
        layer, slots = self.job.layer, experts.numel()
        # The grid follows from this length, so it must be the engine's.
        capacity = slots + min(slots, layer.all_experts) * (tile_rows - 1)
        return assign(experts, layer.experts, tile_rows, capacity, keep_remote=False)

    def _assignment(self, batch: Batch, config: Config, exact: bool) -> Assignment:
        if not exact or not self.defines("_prepare_expert_assignment"):
            return self._sort(batch.experts, config["BLOCK_SIZE_M"])
        layer = self.job.layer
        ids = torch.arange(layer.all_experts, dtype=torch.int32, device=batch.experts.device)
        shared_out = layer.experts < layer.all_experts
        parts = with_keywords(self.kernel_file["_prepare_expert_assignment"])(
            topk_ids=batch.experts,
            config=config,
            num_tokens=batch.tokens,
            top_k_num=layer.top_k,
            global_num_experts=layer.all_experts,
            expert_map=torch.where(ids < layer.experts, ids, -1) if shared_out else None,
        )
        return Assignment(*parts)

    def launches(
        self, layer_config: LayerConfig, batch: Batch, products: Sequence[Product], exact: bool
    ) -> list[Launch]:
        config = dict(layer_config.up)
        key = (config["BLOCK_SIZE_M"], exact)
        if key not in batch.memo:
            batch.memo[key] = self._assignment(batch, config, exact)
        assignment = batch.memo[key]
        slots = batch.experts.numel()
        launches = []
        for product in products:
            a, a_scale = product.first_rows(slots // product.slots_per_row)
            arguments = self.record(
                product,
                assignment,
                A=a,
                A_scale=a_scale,
                C=product.c[:slots].view(*batch.experts.shape, -1),
                topk_weights=product.router_weights[: batch.tokens] if product.down else None,
                config=config,
            )
            launches.append(Launch(product, arguments))
        return launches
