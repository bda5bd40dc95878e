"""How SGLang runs a layer of experts, and where it looks for its files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import triton

from wavetune._moe.batch import Assignment, Batch, assign
from wavetune._moe.engine import Engine, Launch, LayerConfig
from wavetune._moe.operands import MOST_TILE_ROWS, Product

_LAYERS = "sglang.srt.layers.moe"


class Sglang(Engine):
    title = "SGLang"
    variable = "SGLANG_MOE_CONFIG_DIR"
    kernel_modules = (
        "sglang.kernels.ops.moe.fused_moe_triton_kernels",
        f"{_LAYERS}.moe_runner.triton_utils.fused_moe_triton_kernels",
        f"{_LAYERS}.fused_moe_triton.fused_moe_triton_kernels",
    )
    loader_modules = (
        f"{_LAYERS}.moe_runner.triton_utils.fused_moe_triton_config",
        f"{_LAYERS}.fused_moe_triton.fused_moe_triton_config",
    )
    launchers = ("invoke_fused_moe_kernel",)
    # Those of the activations that the launcher is being given.
    _scales: torch.Tensor | None = None

    def replacements(self) -> dict[str, Any]:
        def quantised(a: torch.Tensor, *more: Any, **named: Any) -> tuple[Any, Any]:
            return a, self._scales

        options = SimpleNamespace(enable_deterministic_inference=False)
        return {
            "get_exec": lambda: SimpleNamespace(deterministic=options),
            "get_global_server_args": lambda: options,
            "scaled_fp8_quant": quantised,
            "sglang_per_token_group_quant_fp8": quantised,
        }

    def platform(self) -> dict[str, Any]:
        return {
            "is_cuda": lambda: True,
            "is_hip": lambda: False,
            "is_xpu": lambda: False,
            "is_sm90_supported": lambda: self.capability // 10 == 9,
            "is_arch_support_pdl": lambda: self.capability >= 90,
            "get_device_name": lambda index=0: self.device.name,
            "is_batch_invariant_mode_enabled": lambda: False,
        }

    def paths(self, folder: Path) -> list[Path]:
        path = (
            folder / "configs" / f"triton_{triton.__version__.replace('.', '_')}" / self.file_name
        )
        # Without a second file, the engine would take one that was tuned for another Triton.
        return [path, path.with_name(f"{path.stem}_down.json")]

    def has_files(self, folder: Path) -> bool:
        names = [path.name for path in self.paths(folder)]
        return any((each / n).exists() for each in folder.glob("configs/triton_*") for n in names)

    def contents(self, keys: Mapping[int, LayerConfig]) -> list[dict[str, Any]]:
        return [{str(t): dict(config[part]) for t, config in keys.items()} for part in (0, 1)]

    def config_of(self, answer: Any) -> LayerConfig:
        up, (down, _) = answer
        return LayerConfig.of(up, down or {name: up[name] for name in up if name != "USE_TMA"})

    def _sort(self, batch: Batch, tile_rows: int) -> Assignment:
        local, slots = self.job.layer.experts, batch.experts.numel()
        # The grid follows from this length, so it must be the engine's.
        capacity = (slots + min(slots, local + 1) * (tile_rows - 1) + 3) // 4 * 4
        return assign(batch.experts, local, tile_rows, capacity, keep_remote=True)

    def launches(
        self, layer_config: LayerConfig, batch: Batch, products: Sequence[Product], exact: bool
    ) -> list[Launch]:
        configs = [dict(layer_config.up), dict(layer_config.down)]
        by_tma = [bool(config.pop("USE_TMA", False)) for config in configs]
        tile_rows = configs[0]["BLOCK_SIZE_M"]
        if tile_rows not in batch.memo:
            batch.memo[tile_rows] = self._sort(batch, tile_rows)
        assignment = batch.memo[tile_rows]
        # For TMA to load the second product's activations, the first stores them in padded order.
        order = assignment.slots if by_tma[1] else None
        if order is not None and tile_rows > MOST_TILE_ROWS:
            raise ValueError(f"tiles of over {MOST_TILE_ROWS} rows cannot be loaded by TMA")
        slots = batch.experts.numel()
        middle_rows = slots if order is None else len(order)

        launches = []
        for product, config, tma in zip(products, configs, by_tma, strict=True):
            a, self._scales = product.first_rows(middle_rows if product.down else batch.tokens)
            arguments = self.record(
                product,
                assignment,
                A=a,
                A_scale=self._scales,
                C=product.c[: slots if product.down else middle_rows],
                topk_weights=product.router_weights[: batch.tokens],
                topk_ids=batch.experts,
                config=config,
                a_use_tma=tma and product.down,
                b_use_tma=tma,
                c_sorted=order is not None and not product.down,
                filter_expert=self.job.layer.experts < self.job.layer.all_experts,
                router_topk=self.job.layer.top_k if product.down else 1,
            )
            if not exact and "GDC_EARLY" in arguments:
                arguments["GDC_EARLY"] = False
            orders = (order, None) if product.down else (None, order)
            launches.append(Launch(product, arguments, *orders))
        return launches
