"""Lets an enabled model take its kernels' path on a CPU, in any dtype."""

import warnings
from functools import partial

import pytest

from wavetune import torch as ops
from wavetune._integrations.transformers import calls, model
from wavetune._torch import dispatch


@pytest.fixture
def kernel_calls(monkeypatch):
    """The names of the ops that were called. They run their plain PyTorch forms."""
    names = []

    def run(name, op, *positional, **named):
        names.append(name)
        return op(*positional, **named)

    for name in ("linear", "attention", "paged_attention", "moe"):
        monkeypatch.setattr(ops, name, partial(run, name, getattr(ops, name)))
    monkeypatch.setattr(calls, "limit", lambda tensor: None)
    monkeypatch.setattr(calls, "hopper_limit", lambda device: None)
    monkeypatch.setattr(model, "_warm_up", lambda *_: None)
    monkeypatch.setattr(dispatch, "_warned", set())
    warnings.filterwarnings("ignore", ".*not on a (Hopper )?GPU")
    return names
