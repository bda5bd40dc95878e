"""SGLang's linear layers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.parameter import ModelWeightParameter
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod

from wavetune._integrations import layers
from wavetune._integrations.sglang import fp8_linear
from wavetune._integrations.sglang.config import owner_of, why_not_weighted_layers
from wavetune._integrations.takeover import Left, Taken
from wavetune._integrations.traffic import LinearSizes


class LinearMethod(layers.Linear, UnquantizedLinearMethod):
    pass


def _why_not(layer: Any) -> str | None:
    is_fp8 = fp8_linear.is_fp8(layer)
    if not is_fp8 and type(layer.quant_method) is not UnquantizedLinearMethod:
        return f"it runs {type(owner_of(layer)).__name__}"
    if type(layer.weight) not in (torch.nn.Parameter, *[ModelWeightParameter] * is_fp8):
        return f"its weight is a {type(layer.weight).__name__}"
    if type(layer).forward.__module__ != LinearBase.__module__:
        return f"{type(layer).__name__} chooses its own kernels"
    if is_fp8:
        return fp8_linear.why_not(layer)
    return layers.why_not_linear(layer.weight, getattr(layer, "bias", None))


def find(runner: Any) -> Iterator[Taken | Left]:
    for name, layer in runner.model.named_modules():
        if not isinstance(layer, LinearBase):
            continue
        if reason := why_not_weighted_layers(runner) or _why_not(layer):
            yield Left(name, reason)
        elif fp8_linear.is_fp8(layer):
            n, k = fp8_linear.weight_of(layer).shape
            yield Taken(name, partial(fp8_linear.switch, layer), LinearSizes(n, k, is_fp8=True))
        else:
            switch = partial(layers.switch_method, layer, LinearMethod)
            yield Taken(name, switch, LinearSizes(*layer.weight.shape))
