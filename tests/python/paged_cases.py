"""Batches for paged attention, and their check against double precision."""

import itertools

import torch

from wavetune import torch as ops
from wavetune._torch import paged_plain

# (queries, keys) of each sequence: a prompt, chunks, decodes, padding, and queries that see no key.
MIXED = [
    (150, 150),
    (1, 700),
    (0, 0),
    (37, 411),
    (1, 1),
    (0, 1),
    (3, 129),
    (1, 128),
    (5, 2),
    (2, 0),
]


class Case:
    """Every slot of the cache that no query sees holds NaN, and pages that none sees are absent."""

    def __init__(
        self, lengths, heads=8, kv_heads=2, head_dim=128, page_size=16, dtype=torch.bfloat16,
        device="cuda", heads_first=False, padding=3, sinks=None, fp8=False, **options,
    ):  # fmt: skip
        torch.manual_seed(len(lengths))
        self.options = options
        starts = [0, *itertools.accumulate(queries for queries, _ in lengths)]
        self.used = starts[-1]
        like = {"dtype": dtype, "device": device}
        self.q = (2 * torch.randn(self.used + padding, heads + 2, head_dim, **like))[:, 1:-1]
        if sinks is not None:
            options["sinks"] = (3 * torch.randn(heads, device=device) + 2).to(sinks)

        counts = [-(-keys // page_size) for _, keys in lengths]
        order = torch.randperm(sum(counts) + 1)
        table = torch.full((len(lengths), max(counts)), -1)
        seen = torch.zeros(len(order), page_size, dtype=torch.bool)
        for row, pages, (queries, keys) in zip(
            table, order[1:].split(counts), lengths, strict=True
        ):
            oldest = max(keys - queries - (options.get("window") or keys) + 1, 0)
            positions = torch.arange(min(oldest, keys), keys)
            row[positions // page_size] = pages[positions // page_size]
            seen[pages[positions // page_size], positions % page_size] = True
        cache = torch.randn(len(order), page_size, kv_heads, 2 * head_dim, **like)
        cache[~seen.to(device)] = torch.nan
        if fp8:
            cache = (40 * cache).to(torch.float8_e4m3fn)
            options["k_scale"], options["v_scale"] = torch.tensor([0.02, 0.03], device=device)
        if heads_first:
            cache = cache.transpose(1, 2).contiguous().transpose(1, 2)
        self.k, self.v = cache.split(head_dim, -1)
        self.table, self.starts, self.kv_lens = (
            torch.as_tensor(values).to(device, torch.int32)
            for values in (table, starts, [keys for _, keys in lengths])
        )
        self.limits = {
            "max_q_len": max(queries for queries, _ in lengths),
            "max_kv_len": max(keys for _, keys in lengths),
        }
        self.sizes = {"tokens": len(self.q), "heads": heads, "kv_heads": kv_heads}
        self.sizes |= {"head_dim": head_dim, "window": options.get("window"), **self.limits}
        self.sizes["fp8_cache"] = fp8

    def plan(self):
        return ops.paged_attention_plan(self.starts, self.kv_lens, **self.sizes)

    def poisoned(self):
        return torch.full(self.q.shape, torch.nan, dtype=self.q.dtype, device=self.q.device)

    def run(self, function=ops.paged_attention, **more):
        return function(
            self.q, self.k, self.v, self.table, self.starts, self.kv_lens,
            **{"out": self.poisoned(), **self.limits, **self.options, **more},
        )  # fmt: skip

    def _exact(self, values):
        out = torch.zeros_like(self.q, dtype=torch.float64)
        options = map(self.options.get, ("scale", "window", "soft_cap", "sinks"))
        keys = self.k.double() * self.options.get("k_scale", 1)
        values = values * self.options.get("v_scale", 1)
        paged_plain.attend(
            self.q.double(), keys, values, self.table, self.starts, self.kv_lens, *options, out
        )
        return out

    def checker(self):
        """Allows each element what the rounding of the weights and of the output explains."""
        used = int(self.starts[-1])
        values = self.v.double()
        wanted, size = self._exact(values)[:used], self._exact(values.abs())[:used]
        # The hardware's tanh is right to 11 bits.
        unit = torch.finfo(self.q.dtype).eps / 2 + (2**-9 if self.options.get("soft_cap") else 0)
        room = unit * (size + 2 * wanted.abs()) + 1e-5

        def check(out):
            wrong = ~((out[:used] - wanted).abs() <= room)
            assert not wrong.any(), f"{int(wrong.sum())} wrong, from {wrong.nonzero()[0].tolist()}"
            assert out[used:].isnan().all()

        return check

    def check(self, out):
        self.checker()(out)
