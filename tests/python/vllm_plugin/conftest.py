"""Tests of the plug-in against the vLLM that is on the path. See scripts/test_engines.sh."""

import os

import engine_cases
import pytest

os.environ.update(
    VLLM_DISABLE_SHARED_EXPERTS_STREAM="1",
    HF_HUB_OFFLINE="1",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)


@pytest.fixture(autouse=True)
def log(monkeypatch, tmp_path):
    """Each test starts with a vLLM that has loaded no plug-in."""
    import cpu_engine

    cpu_engine.forget_plugins(monkeypatch)
    engine_cases.pretend_hopper(monkeypatch)
    monkeypatch.setenv("WAVETUNE_OPS", "all")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "vllm"))
    yield engine_cases.listen(monkeypatch, "vllm.wavetune")
    cpu_engine.leave_process_group()
