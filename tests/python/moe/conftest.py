"""Tests of `wavetune moe`, on a fake GPU under Triton's real compiler.

They run on a stand-in for each engine. WAVETUNE_ENGINES names folders, with colons between, that
each hold a real one's unpacked wheel; without it, the tests on real engines are skipped.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent
REAL = [folder for folder in os.environ.get("WAVETUNE_ENGINES", "").split(":") if folder]
ABSENT = pytest.param("", marks=pytest.mark.skip("WAVETUNE_ENGINES names no engine"), id="real")


def pytest_generate_tests(metafunc):
    real = [pytest.param(folder, id=Path(folder).name) for folder in REAL] or [ABSENT]
    if "any_package" in metafunc.fixturenames:
        metafunc.parametrize("any_package", ["vllm", "sglang", *real], indirect=True)
    if "real_package" in metafunc.fixturenames:
        metafunc.parametrize("real_package", real)


@pytest.fixture
def stand_in(tmp_path):
    def make(name):
        from wavetune._moe.sglang import Sglang
        from wavetune._moe.vllm import Vllm

        engine = {"vllm": Vllm, "sglang": Sglang}[name]
        for modules, part in (engine.kernel_modules, "launcher"), (engine.loader_modules, "loader"):
            path = tmp_path / "site" / f"{modules[0].replace('.', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write((HERE / f"stand_in/{part}.py").read_text())
        (tmp_path / "site" / name / "__init__.py").write_text("import compiled_extension")
        return tmp_path / "site" / name

    return make


@pytest.fixture
def any_package(request, stand_in):
    from wavetune._moe.job import find_package

    name = request.param
    return stand_in(name) if name in ("vllm", "sglang") else find_package(None, Path(name))


@pytest.fixture
def gpu(monkeypatch):
    triton = pytest.importorskip("triton")
    from fake_gpu import fork_workers
    from fake_moe import MoeGpu
    from triton.compiler import compiler

    from wavetune._measure.supervisor import supervised
    from wavetune._moe import command, space

    # On tensors this small, threads only wait for each other.
    pytest.importorskip("torch").set_num_threads(1)
    gpu = MoeGpu()
    triton.runtime.driver.set_active(gpu)
    compiler.max_shared_mem.cache_clear()
    gpu.keep_time(monkeypatch.setattr)
    gpu.stop_marking_at_a_fault(monkeypatch.setattr)

    def in_this_process(*arguments, worker, **more):
        """Unless a test wants a worker, so that it can see what the fake GPU saw."""
        return supervised(*arguments, worker=worker if gpu.wants_worker else None, **more)

    fork_workers(monkeypatch.setattr)
    monkeypatch.setattr(command, "supervised", in_this_process)
    for name, values in zip(space.VALUES, [(16, 64), (64,), (64,), (1,), (4,), (3,)], strict=True):
        monkeypatch.setitem(space.VALUES, name, values)
    for name in ("VLLM_TUNED_CONFIG_FOLDER", "SGLANG_MOE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return gpu


@pytest.fixture
def command():
    return os.environ.get("WAVETUNE_COMMAND") or pytest.skip("WAVETUNE_COMMAND is not set")


@pytest.fixture
def moe(command, tmp_path, monkeypatch, capsys):
    """Runs the command, with its Python side in this process, where the fake GPU is."""
    from fake_moe import MODEL

    from wavetune._moe import main

    monkeypatch.chdir(tmp_path)
    echo = tmp_path / "echo"
    echo.write_text('#!/bin/sh\nshift 3\nprintf "%s\\n" "$@"\n')
    echo.chmod(0o755)

    def run(*options, python=echo, **fields):
        Path("config.json").write_text(json.dumps(MODEL | fields))
        words = [command, "moe", "config.json", "--python", python or sys.executable, *options]
        done = subprocess.run([*map(str, words)], capture_output=True, text=True)
        if done.returncode != 0 or python != echo:
            return SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr)
        status = main(done.stdout)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
