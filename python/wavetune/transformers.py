"""Switches a loaded transformers model to the kernels of `wavetune.torch`."""

from wavetune._integrations.transformers.model import disable, enable

__all__ = ["disable", "enable"]
