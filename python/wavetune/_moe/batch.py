"""Random tokens, routed to experts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from wavetune._moe.job import Layer


class Assignment(NamedTuple):
    """Which slots and which expert each tile of rows has. A slot is one expert of one token."""

    # By expert, each padded to whole tiles with the number of slots. None: a tile for each slot.
    slots: torch.Tensor | None
    experts: torch.Tensor
    padded_rows: torch.Tensor


@dataclass
class Batch:
    layer: Layer
    # By token. This GPU has the first experts of the model.
    experts: torch.Tensor
    # What has been worked out for it, under any key.
    memo: dict[Any, Any] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return len(self.experts)

    def group_rows(self) -> list[int]:
        counts = torch.bincount(self.experts.flatten(), minlength=self.layer.all_experts)
        return list(counts[: self.layer.experts].tolist())


def uniform_batch(layer: Layer, tokens: int, device: torch.device) -> Batch:
    scores = torch.rand(tokens, layer.all_experts, device=device)
    scores[:, layer.all_experts - layer.shared :] = 1
    return Batch(layer, scores.topk(layer.top_k).indices.int())


def tokens_for(layer: Layer, rows: int) -> int:
    """About how many give this GPU's experts so many rows."""
    return -(-rows * layer.all_experts // (layer.experts * layer.top_k))


def batch_with(layer: Layer, group_rows: Sequence[int], tokens: int, device: torch.device) -> Batch:
    """The slots that are left over go to another GPU."""
    counts = torch.tensor([*group_rows, tokens * layer.top_k - sum(group_rows)], device=device)
    experts = torch.repeat_interleave(counts).int()
    return Batch(layer, experts[torch.randperm(len(experts), device=device)].view(tokens, -1))


def assign(
    experts: torch.Tensor, local: int, tile_rows: int, capacity: int, keep_remote: bool
) -> Assignment:
    """What the engines do in compiled code. Tiles for other GPUs come first, with the expert -1."""
    count, device = experts.numel(), experts.device
    experts = experts.flatten().long()
    groups, slots = torch.where(experts < local, experts + 1, 0).sort(stable=True)
    bounds = torch.searchsorted(groups, torch.arange(local + 2, device=device))
    padded = (bounds.diff() + tile_rows - 1) // tile_rows * tile_rows
    if not keep_remote:
        padded[:1] = 0
    ends = padded.cumsum(0)
    rows = torch.arange(count, device=device) + (ends - padded - bounds[:-1])[groups]
    if not keep_remote:
        rows = torch.where(groups == 0, capacity, rows)
    ordered = torch.full((capacity + 1,), count, dtype=torch.int32, device=device)
    ordered.scatter_(0, rows, slots.int())
    starts = torch.arange(0, capacity, tile_rows, device=device)
    owners = torch.searchsorted(ends, starts, right=True) - 1
    owners = torch.where(owners < local, owners, -1)
    return Assignment(ordered[:capacity], owners.int(), ends[-1:].int())
