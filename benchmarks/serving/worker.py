"""vLLM's worker, with random weights that are the same in each process."""

import math
import os
import warnings
from collections import deque
from typing import Any
from unittest import mock

import torch
from vllm.model_executor.layers.fused_moe import UnquantizedFusedMoEMethod
from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
from vllm.v1.worker.gpu_worker import Worker

from wavetune import torch as ops
from wavetune._integrations.layers import has_fp8_table

# So that three engines fit on one GPU and can take turns, layers this far apart have the same
# experts. One layer's experts are over 10 times the size of L2, so no cache gains from that.
DISTINCT_EXPERT_LAYERS = 8
FP8_SPREAD = 96


class RandomWorker(Worker):
    def load_model(self, **options: Any) -> None:
        # A call that fell back to PyTorch would be timed as ours.
        warnings.filterwarnings("error", ".*falls back to PyTorch")
        ops.set_tuned("UNTUNED" not in os.environ)
        if self.model_config.quantization and os.environ.get("WAVETUNE_OPS"):
            # Or vLLM's own kernels would be.
            for op in "gemm", "grouped_gemm":
                if not has_fp8_table(op, self.device):
                    raise RuntimeError(f"first run `wavetune tune {op} --dtype fp8`")
        experts = Fp8MoEMethod if self.model_config.quantization else UnquantizedFusedMoEMethod
        create_weights = experts.create_weights
        recent: deque[Any] = deque(maxlen=DISTINCT_EXPERT_LAYERS)

        def create_and_share(method: Any, layer: Any, **sizes: Any) -> None:
            create_weights(method, layer, **sizes)
            if len(recent) == DISTINCT_EXPERT_LAYERS:
                layer.w13_weight.data = recent[0].w13_weight.data
                layer.w2_weight.data = recent[0].w2_weight.data
            recent.append(layer)

        with mock.patch.object(experts, "create_weights", create_and_share):
            super().load_model(**options)
        self._randomize()

    def _randomize(self) -> None:
        """vLLM's own dummy weights are so small that every token would take the same route."""
        embedding_std = getattr(self.model_config.hf_config, "embedding_std", None)
        generator = torch.Generator(self.device).manual_seed(0)
        for name, parameter in self.get_model().named_parameters():
            if "norm" in name or "input_scale" in name:
                parameter.data.fill_(1 if "norm" in name else 1 / 32)
                continue
            if "scale" in name:
                # Powers of two, as vLLM has made them for DeepGEMM by now.
                most = round(math.log2(self.model_config.get_hidden_size() ** -0.5 / FP8_SPREAD))
                parameter.data.uniform_(most - 1, most + 1, generator=generator).floor_().exp2_()
                continue
            if parameter.element_size() == 1:
                wide = torch.empty_like(parameter.data, dtype=torch.bfloat16)
                wide.normal_(0, FP8_SPREAD, generator=generator)
                parameter.data.copy_(wide.clamp_(-448, 448))
                continue
            std = parameter.shape[-1] ** -0.5
            if "sinks" in name:
                std = 2.0
            elif "embed" in name:
                std = embedding_std or std
            # So that a run in fp16 has the same weights.
            drawn = torch.empty_like(parameter.data, dtype=torch.bfloat16)
            parameter.data.copy_(drawn.normal_(0, std, generator=generator))
