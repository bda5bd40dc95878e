"""Tests on Triton's real compiler and launch path, with a fake GPU under it."""

import pytest


@pytest.fixture
def use_gpu(monkeypatch):
    triton = pytest.importorskip("triton")
    from fake_gpu import FakeGpu
    from triton.compiler import compiler

    from wavetune._triton.measurer import TritonMeasurer

    def use(*arguments):
        gpu = FakeGpu(*arguments)
        # It stays, as compiled kernels unload themselves through it.
        triton.runtime.driver.set_active(gpu)
        compiler.max_shared_mem.cache_clear()

        def clock_s(measurer):
            """Budgets run on the fake GPU's time, so that the host's speed decides nothing."""
            return (gpu.now_us - vars(measurer).setdefault("start_us", gpu.now_us)) / 1e6

        monkeypatch.setattr(TritonMeasurer, "clock_s", clock_s)
        monkeypatch.setattr(TritonMeasurer, "launch_s", lambda measurer: 80e-6)
        return gpu

    return use
