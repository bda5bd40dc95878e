"""Installs the package as users do, and runs the main job far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(root, tmp_path):
    # One config stands for the shipped tables, whose kernels take minutes to compile.
    table = json.loads((root / "tables/gemm-h100.json").read_text())
    del table["configs"][1:], table["model"]["curves"][1:]
    table["model"]["bands"] = [[0]]
    (tmp_path / "prebuilt.json").write_text(json.dumps(table))
    defines = (
        f"WAVETUNE_WERROR={os.environ.get('WAVETUNE_WERROR', 'OFF')}",
        f"WAVETUNE_PREBUILT_TABLES={tmp_path}/prebuilt.json",
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    # The same layout and flags as the main build, so that ccache has the objects.
    environment |= {
        "SKBUILD_BUILD_DIR": "build",
        "SKBUILD_CMAKE_DEFINE": ";".join(defines),
        "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache") or "",
    }

    def run(*command):
        done = subprocess.run(
            [*map(str, command)], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run


JOB = """
import importlib.metadata, json, pathlib, wavetune
# Until they are turned on, the plug-ins need neither their engine nor PyTorch.
for group in "vllm.general_plugins", "sglang.srt.plugins":
    (plugin,) = importlib.metadata.entry_points(group=group)
    plugin.load()()
selector = wavetune.Selector.load("table.json")
folder = pathlib.Path(wavetune.__file__).parent
typed = all((folder / name).exists() for name in ("py.typed", "_core.pyi", "kernels/_gemm.py"))
print(json.dumps([wavetune.__version__, str(folder), typed, dict(selector.select(3, 4096, 4096))]))
"""


def install_and_use(run, tmp_path, source):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    if not str(source).endswith(".whl"):
        run(*pip, "wheel", "--no-build-isolation", "--no-deps", source)
        (source,) = tmp_path.glob("*.whl")
    run(*pip, "--python", "env/bin/python", "install", "--no-index", source)

    run(
        "env/bin/wavetune",
        "tune",
        "gemm",
        "--device",
        "sim:a100",
        "--budget",
        "3s",
        "-o",
        "table.json",
    )
    version, folder, typed, config = json.loads(run("env/bin/python", "-c", JOB))
    assert version in run("env/bin/wavetune", "--version")
    assert folder.startswith(str(tmp_path / "env"))
    assert typed
    # The wheel has what this machine compiles, which without NVRTC is nothing.
    subprocess.run(
        ["env/bin/wavetune", "configs", "prebuilt.json", "--compile"],
        cwd=tmp_path,
        env=os.environ | {"WAVETUNE_CACHE_DIR": "compiled"},
    )
    carried = Path(folder, "prebuilt").glob("*/*")
    assert {path.name for path in carried} == {path.name for path in tmp_path.glob("compiled/*/*")}
    (tmp_path / "shapes.csv").write_text("m,n,k\n3,4096,4096\n")
    header, row = run("env/bin/wavetune", "select", "table.json", "--shapes", "shapes.csv").split()
    picked = dict(zip(header.split(","), row.split(","), strict=True))
    assert {name: int(picked[name]) for name in config} == config


def test_from_an_sdist_by_way_of_its_wheel(run, root, tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir", ".", root)
    (sdist,) = tmp_path.glob("*.tar.gz")
    install_and_use(run, tmp_path, sdist)


def test_from_a_git_url(run, root, tmp_path):
    if not (root / ".git").exists():
        pytest.skip("not a git checkout")
    install_and_use(run, tmp_path, f"git+file://{root}")
