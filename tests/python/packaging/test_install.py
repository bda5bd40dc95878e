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
    # Where pip puts patchelf.
    environment["PATH"] += f":{Path(sys.executable).parent}"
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


def check_portable(run, tmp_path):
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (module,) = site.glob("wavetune/_core*.so")
    outside = {
        line.split(".so")[0].strip()
        for line in run("ldd", module, *site.glob("wavetune.scripts/*")).splitlines()
        if "=>" in line and str(tmp_path) not in line
    }
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++", "libz", "libdl", "libpthread"}
    # The command still finds its environment's Python, which has no transformers.
    config = {"model_type": "gpt2", "n_embd": 64, "n_head": 1, "n_layer": 1, "vocab_size": 8}
    (tmp_path / "config.json").write_text(json.dumps(config))
    said = run("sh", "-c", "PATH= env/bin/wavetune shapes config.json 2>&1")
    assert f"{tmp_path}/env/bin/python3 has no package transformers" in said


def install_and_use(run, tmp_path, source, portable=False):
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-build-isolation", "--no-deps", source)
    (wheel,) = tmp_path.glob("*.whl")
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    if portable:
        run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", "dist", wheel)
        (wheel,) = tmp_path.glob("dist/*manylinux*.whl")
    run(*pip, "--python", "env/bin/python", "install", "--no-index", wheel)
    if portable:
        check_portable(run, tmp_path)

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
    started = ["env/bin/python", "-c", "import sys; print('wavetune' in sys.modules)"]
    assert [run("env", f"WAVETUNE_INSTALL={on}", *started) for on in "01"] == ["False\n", "True\n"]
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


def test_from_an_sdist_by_way_of_a_manylinux_wheel(run, root, tmp_path):
    pytest.importorskip("auditwheel")
    run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir", ".", root)
    (sdist,) = tmp_path.glob("*.tar.gz")
    install_and_use(run, tmp_path, sdist, portable=True)


def test_from_a_git_url(run, root, tmp_path):
    if not (root / ".git").exists():
        pytest.skip("not a git checkout")
    install_and_use(run, tmp_path, f"git+file://{root}")
