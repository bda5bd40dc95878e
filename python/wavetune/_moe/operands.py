"""Random operands for a layer's two products, and their results in plain PyTorch."""

from __future__ import annotations

import torch

from wavetune._moe.job import Job

# The most rows in a tile for which there is room to keep activations in padded order.
MOST_TILE_ROWS = 256


def _spread(scales: torch.Tensor, block: tuple[int, int], like: torch.Tensor) -> torch.Tensor:
    rows, columns = like.shape
    return scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[:rows, :columns]


class Product:
    """c = a · b[expert]ᵀ, with room for the largest batch."""

    def __init__(self, job: Job, device: torch.device, down: bool) -> None:
        layer = job.layer
        n, k = (layer.hidden, layer.width) if down else (layer.up_width, layer.hidden)
        slots = job.max_tokens * layer.top_k + (layer.experts + 2) * MOST_TILE_ROWS
        self.down = down
        self.slots_per_row = 1 if down else layer.top_k
        self.block = job.precision.block
        self._scales_by_row = self.block is not None or job.precision.per_channel
        wide = torch.float16 if job.precision.dtype == "fp16" else torch.bfloat16
        narrow = torch.float8_e4m3fn if job.precision.dtype == "fp8" else wide

        self.a = torch.randn(slots if down else job.max_tokens, k, dtype=wide, device=device)
        self.a = self.a.to(narrow)
        self.b = torch.empty(layer.experts, n, k, dtype=narrow, device=device)
        for weight in self.b:
            weight.copy_(torch.randn(n, k, dtype=wide, device=device))
        self.c = torch.empty(slots, n, dtype=wide, device=device)

        def scales(*shape: int) -> torch.Tensor:
            return torch.rand(shape, device=device) + 0.5

        self.router_weights = scales(job.max_tokens, layer.top_k)
        self.a_scale = self.b_scale = None
        if self.block is not None:
            block_rows, block_columns = -(-n // self.block[0]), -(-k // self.block[1])
            self.a_scale = scales(len(self.a), block_columns)
            self.b_scale = scales(layer.experts, block_rows, block_columns)
        elif job.precision.per_channel:
            self.a_scale, self.b_scale = scales(len(self.a), 1), scales(layer.experts, n, 1)
        elif narrow != wide:
            self.a_scale, self.b_scale = scales(1), scales(layer.experts)

    def first_rows(self, rows: int) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Of `a`, with their scales."""
        if self.a_scale is not None and self._scales_by_row:
            return self.a[:rows], self.a_scale[:rows]
        return self.a[:rows], self.a_scale

    def expected(
        self, slots: torch.Tensor, rows: torch.Tensor, experts: torch.Tensor
    ) -> torch.Tensor:
        """For slots that are sorted by their experts, each with its row of `a`."""
        # Not every backend can index fp8.
        a = self.a.view(torch.uint8)[rows].view(self.a.dtype).float()
        if self.a_scale is not None:
            scale = self.a_scale[rows] if self._scales_by_row else self.a_scale
            a *= _spread(scale, (1, self.block[1]), a) if self.block else scale
        results = [a.new_empty(0, self.c.shape[1])]
        distinct, counts = experts.unique_consecutive(return_counts=True)
        for expert, part in zip(distinct.tolist(), a.split(counts.tolist()), strict=False):
            b = self.b[expert].float()
            if self.b_scale is not None:
                scale = self.b_scale[expert]
                b *= _spread(scale, self.block, b) if self.block else scale
            results.append(part @ b.T)
        c = torch.cat(results)
        return c * self.router_weights.flatten()[slots, None] if self.down else c
