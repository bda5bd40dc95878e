"""Tests on Triton's real compiler and launch path, with a fake GPU under it."""

import pytest


@pytest.fixture
def use_gpu(monkeypatch):
    triton = pytest.importorskip("triton")
    from fake_gpu import FakeGpu
    from triton.compiler import compiler

    from wavetune._triton import table
    from wavetune._triton.candidates import TritonCandidates

    def use(*arguments):
        gpu = FakeGpu(*arguments)
        # It stays, as compiled kernels unload themselves through it.
        triton.runtime.driver.set_active(gpu)
        compiler.max_shared_mem.cache_clear()

        def stopwatch():
            """Budgets run on the fake GPU's time, so that the host's speed decides nothing."""
            start_us = gpu.now_us
            return lambda: (gpu.now_us - start_us) / 1e6

        monkeypatch.setattr(table, "stopwatch", stopwatch)
        monkeypatch.setattr(TritonCandidates, "launch_s", lambda candidates: 80e-6)
        return gpu

    return use
