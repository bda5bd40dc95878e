"""A fake GPU for the engines' MoE kernels: PyTorch does a launch's work, and a formula times it."""

import math
import random

import torch
from fake_gpu import FakeGpu

from wavetune._moe.job import Job
from wavetune._triton import timers
from wavetune._triton.candidates import TritonCandidates

MODEL = {
    "hidden_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 64,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "gated_mlp": 1,
}


def compute(call):
    """Tile by tile from the launch's own arguments, so that a wrong assignment shows."""
    tile, valid = call.BLOCK_SIZE_M, call.num_valid_tokens
    rows = torch.arange(int(call.num_tokens_post_padded_ptr[0]))
    if call.sorted_token_ids_ptr is None:
        slots = torch.where(rows % tile == 0, rows // tile, valid)
    else:
        slots = call.sorted_token_ids_ptr[rows].long()
    experts = call.expert_ids_ptr[rows // tile]
    used = (
        (slots < valid)
        & (experts >= 0)
        & (rows // tile < call.blocks // -(-call.N // call.BLOCK_SIZE_N))
    )
    c = call.c_ptr.view(-1, call.N)
    for expert in experts[used].unique().tolist():
        own = used & (experts == expert)
        sources = slots[own] // call.top_k if getattr(call, "a_desc", None) is None else rows[own]
        a, b = call.a_ptr.float()[sources], call.b_ptr[expert].float()
        if call.b_scale_ptr is not None and call.group_k:
            steps = torch.arange(call.K) // call.group_k
            a = a * call.a_scale_ptr[sources][:, steps]
            b = b * call.b_scale_ptr[expert][torch.arange(call.N) // call.group_n][:, steps]
        elif call.b_scale_ptr is not None:
            by_token = call.a_scale_ptr.dim() == 2
            a, b = a * call.a_scale_ptr[sources if by_token else 0], b * call.b_scale_ptr[expert]
        result = a @ b.T
        if call.MUL_ROUTED_WEIGHT:
            result *= call.topk_weights_ptr.flatten()[slots[own], None]
        c[rows[own] if getattr(call, "c_sorted", False) else slots[own]] = result.to(c.dtype)


def waves_us(call):
    """Small tiles waste less on few rows, and large ones are faster on many."""
    m, n = call.BLOCK_SIZE_M, call.BLOCK_SIZE_N
    blocks = int(call.num_tokens_post_padded_ptr[0]) // m * math.ceil(call.N / n)
    return blocks * (m + 48) * (n + 64) / 8000 + 1


class MoeGpu(FakeGpu):
    def __init__(self, time_us=waves_us, noise=0.003):
        super().__init__("sm_90", self._launch)
        self.name = "Fake H100"
        self.time_us = time_us
        self.noise = noise
        self.is_wrong = lambda call: False
        self.tokens_seen = set()
        self.wants_worker = False
        self._random = random.Random(0)

    def _launch(self, call):
        self.launches.clear()
        # Only a check fills rows with NaN and reads them afterwards.
        if call.c_ptr.view(-1, call.N)[:, 0].isnan().any():
            compute(call)
            call.c_ptr.nan_to_num_(0, 0, 0)
            if self.is_wrong(call):
                call.c_ptr.view(-1, call.N)[:, -1] = 0
        if not call.MUL_ROUTED_WEIGHT:
            self.tokens_seen.add(call.num_valid_tokens // call.top_k)
        return self.time_us(call) * self._random.gauss(1, self.noise)

    def keep_time(self, patch):
        """Budgets run on this GPU's time, so that the host's speed decides nothing."""

        def clock_s(job):
            return (self.now_us - vars(job).setdefault("start_us", self.now_us)) / 1e6

        patch(Job, "clock_s", clock_s)
        patch(TritonCandidates, "launch_s", lambda candidates: 80e-6)
        patch(timers.EventTimer, "_SHORT_US", math.inf)
