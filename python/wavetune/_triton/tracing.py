"""Under `torch.compile`, hands PyTorch the table's pick, where it would tune all configs again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import triton
from torch.utils._python_dispatch import _disable_current_modes

from wavetune._triton.kernel import Arguments

# Gives a tuner's Config for a call's positional and named arguments, or None.
Picker = Callable[[tuple[Any, ...], Arguments], Any]


class _NoExample(Exception):
    """A traced value has nothing that could stand for it."""


class _Examples:
    """Turns traced values into the numbers and shapes of the call that is being traced."""

    dynamic = False

    def __call__(self, value: Any) -> Any:
        if hasattr(value, "is_python_constant"):
            value = self._unwrapped(value.realize())
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            self.dynamic = True
            if value.node.hint is None:
                raise _NoExample
            return value.node.hint
        if isinstance(value, torch.Tensor):
            shape, strides = self(tuple(value.shape)), self(value.stride())
            with _disable_current_modes():
                return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
        return tuple(map(self, value)) if isinstance(value, list | tuple) else value

    def _unwrapped(self, variable: Any) -> Any:
        if variable.is_python_constant():
            return variable.as_python_constant()
        if hasattr(variable, "proxy"):
            return variable.proxy.node.meta["example_value"]
        if isinstance(items := getattr(variable, "items", None), list):
            return items
        raise _NoExample


def with_one_config(
    tracer: Any, variable: Any, args: Any, kwargs: Arguments, translator: Any, pick: Picker
) -> Any:
    """PyTorch's variable for a kernel, narrowed to the pick if there is one."""
    tuner, example = variable.kernel, _Examples()
    traced = dict(zip(tuner.arg_names, args)) | kwargs  # noqa: B905

    def grid(known: Arguments) -> Any:
        if not tracer.is_callable(variable.grid):
            return example(variable.grid)
        chosen = {name: known[name] for name in tuner.arg_names if name not in traced}
        return example(tracer.call_grid(variable.grid, traced | chosen, translator))

    try:
        positional = example(tuple(args))
        named = {name: example(value) for name, value in kwargs.items()}
    except _NoExample:
        return variable
    # The graph serves other sizes too, for which the pick might be pruned.
    if example.dynamic and (tuner.early_config_prune or tuner.perf_model):
        return variable
    if (config := pick(positional, named | {"grid": grid, "warmup": False})) is None:
        return variable
    tuner.best_config = config
    narrowed = triton.runtime.Autotuner(
        tuner.fn, tuner.arg_names, [config], [], tuner.reset_to_zero, tuner.restore_value
    )
    return type(variable)(narrowed, None, variable.grid)
