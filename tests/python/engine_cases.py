"""What the tests of the vLLM and SGLang plug-ins share."""

import csv
import logging


def pretend_hopper(monkeypatch, fp8_tables=True):
    """The layers then switch on the CPU, where the ops run in their PyTorch form.

    Returns the list of the kernels that would have been loaded.
    """
    from wavetune._integrations import layers

    monkeypatch.setattr(layers, "why_not_gpu", lambda device: None)
    monkeypatch.setattr(layers, "has_fp8_table", lambda *_, **traits: fp8_tables)
    loaded = []
    monkeypatch.setattr(
        layers, "load_kernels", lambda op, *_, **traits: loaded.append((op, traits))
    )
    layers._why_not_ready.cache_clear()
    return loaded


def spy(monkeypatch, name, module=None):
    """The arguments of each call of a public op, or of another module's function."""
    from wavetune import torch as ops

    module = module or ops
    calls, op = [], getattr(module, name)

    def note_and_call(*positional, **named):
        calls.append((positional, named))
        return op(*positional, **named)

    monkeypatch.setattr(module, name, note_and_call)
    return calls


def listen(monkeypatch, logger_name):
    messages = []
    for level in "info", "warning":
        monkeypatch.setattr(logging.getLogger(logger_name), level, messages.append)
    return messages


def recorded(path):
    """Each shape's weight."""
    with path.open() as file:
        return {tuple(row[:-1]): int(row[-1]) for row in list(csv.reader(file))[1:]}
