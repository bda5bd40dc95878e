"""The tensors among a kernel's arguments, which may sit in tuples, descriptors and wrappers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

# What `triton.reinterpret` can make of bytes.
_FLOAT8 = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5": torch.float8_e5m2,
    "fp8e5b16": torch.float8_e5m2fnuz,
}


def _wraps_tensor(value: Any) -> bool:
    return isinstance(getattr(value, "base", None), torch.Tensor)


def tensors_of(arguments: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, tuple):
            yield from tensors_of({f"{name}[{i}]": part for i, part in enumerate(value)})
        elif _wraps_tensor(value):
            seen_as = _FLOAT8.get(str(getattr(value, "dtype", "")))
            yield name, value.base.view(seen_as) if seen_as else value.base


def without_data(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(without_data, value))
    if not _wraps_tensor(value):
        return value
    wrapper = copy.copy(value)
    wrapper.base = without_data(value.base)
    if "data" in vars(wrapper):
        wrapper.data = wrapper.base
    return wrapper


def shaped_by(hook: Callable[..., object], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies of the descriptors, with the block shapes that a config's hook gives them.

    Those are compiled in. The hook may also clear a tensor, so it gets no data.
    """
    names = [name for name, value in arguments.items() if hasattr(value, "block_shape")]
    if not names:
        return {}
    hollow = {name: without_data(value) for name, value in arguments.items()}
    hook(hollow)
    for name in names:
        hollow[name].base = arguments[name].base
    return {name: hollow[name] for name in names}
