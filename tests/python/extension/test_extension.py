"""The family and the op of tests/extension, in a command and a module that only add those files."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import wavetune

COMMAND = Path(os.environ["WAVETUNE_COMMAND"])
FAKE_GPU = {"LD_LIBRARY_PATH": str(COMMAND.parent.parent / "fake_driver")}
ATTENTION = "batch,heads,kv_heads,q_len,kv_len,head_dim,causal"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, **variables):
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    if "NVRTC" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(line, **variables):
    return run(COMMAND, *line.split(), **variables)


def select(table, shapes):
    Path("shapes.csv").write_text(shapes)
    return list(csv.DictReader(io.StringIO(command(f"select {table} --shapes shapes.csv"))))


def exported_picks(table, calls):
    command(f"export {table} --namespace t -o table.hpp")
    show = 'printf("%d %.3f %d\\n", p.config, p.predicted_us, p.in_range);'
    shown = "".join(f"{{ auto p = t::select({call}); {show} }}" for call in calls)
    Path("main.cpp").write_text(f'#include <cstdio>\n#include "table.hpp"\nint main() {{{shown}}}')
    run(os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Werror", "main.cpp", "-o", "main")
    return [line.split() for line in run("./main").splitlines()]


def expect_the_same_picks(table, columns, shapes):
    """From `select`, `export` and Python. Returns the picks."""
    selector = wavetune.Selector.load(table)
    picks = [selector.pick(*shape) for shape in shapes]
    texts = [",".join(map(str, shape)) for shape in shapes]
    rows = select(table, "\n".join([columns, *texts]))
    for pick, row, exported in zip(picks, rows, exported_picks(table, texts), strict=True):
        assert {name: int(row[name]) for name in pick.config} == pick.config
        assert selector.configs[int(exported[0])] == pick.config
        model = [f"{pick.predicted_us:.3f}", str(int(pick.in_range))]
        assert [row["predicted_us"], row["in_range"]] == exported[1:] == model
    return picks


def test_a_family_with_a_dimension_of_its_own():
    command("tune windowed_attention --device sim:h100 --budget 8s -o t.json --recording r.csv")
    command("fit r.csv --family windowed_attention --device h100 -o f.json")
    long = (4, 16, 4, 256, 16000, 128, 1)
    for table in ("t.json", "f.json"):
        shapes = [(*long, 512), (*long, 16384), (*long, 1 << 20)]
        narrow, wide, outside = expect_the_same_picks(table, ATTENTION + ",window", shapes)
        assert 5 * narrow.predicted_us < wide.predicted_us == outside.predicted_us
        assert narrow.in_range and not outside.in_range
    # A shape that leaves the window out has none.
    assert expect_the_same_picks("f.json", ATTENTION, [long]) == [outside]
    selector = wavetune.fit("r.csv", "windowed_attention", "h100")
    assert selector.pick(*long, window=512) == narrow
    assert wavetune.evaluate(selector, "r.csv").geomean < 1.1
    with pytest.raises(wavetune.InputError, match="window must be at least 1, not 0"):
        selector.select(*long, 0)


def test_a_table_that_is_older_than_a_dimension_opens(root):
    table = json.loads((root / "tables/attention-h100.json").read_text())
    before = wavetune.Selector.from_json(json.dumps(table))
    after = wavetune.Selector.from_json(json.dumps(table | {"family": "windowed_attention"}))
    shape = (2, 32, 8, 300, 4000, 128, 1)
    assert after.pick(*shape) == before.pick(*shape)
    assert not after.pick(*shape, 512).in_range


# The fake driver computes nothing, and its memory is the host's.
CALL = """
import pytest
from wavetune import InputError, _core
kernels = _core.Kernels(0, True)
scale = kernels.bind("scale", "x y count factor")
scale(0, 64, 128, 5000, 0.5)
with pytest.raises(InputError, match="count must be from 1"):
    scale(0, 64, 128, 0, 0.5)
with pytest.raises(InputError, match="scale has no field z"):
    kernels.bind("scale", "x z")
"""


def test_an_op():
    assert "scale" in command("tune --help")
    command("tune scale --budget 3s --pin steps=8 --recording r.csv", **FAKE_GPU)
    (table,) = wavetune._core.cache_folder().glob("tables/scale-*.json")
    assert json.loads(table.read_text())["op"] == {"name": "scale", "dtype": "fp32", "traits": {}}
    command("fit r.csv --family scale --device h100 -o f.json")
    for path in (table, "f.json"):
        picks = expect_the_same_picks(path, "count", [(5000,), (3_000_000,), (1 << 29,)])
        assert [pick.config["steps"] for pick in picks] == [8, 8, 8]
    # The default rule's config was never compiled, so only the table's picks need no new cubin.
    cubins = set(wavetune._core.cache_folder().glob("cubins/*"))
    run(sys.executable, "-c", CALL, **FAKE_GPU)
    assert set(wavetune._core.cache_folder().glob("cubins/*")) == cubins
    table.unlink()
    run(sys.executable, "-c", CALL, **FAKE_GPU)
    assert len(set(wavetune._core.cache_folder().glob("cubins/*")) - cubins) == 1


def test_another_gpus_table_is_warned_of_only_when_it_is_used():
    # The fake GPU has an H100's SMs, and so gets its tables.
    program = """
import os
from wavetune import _core
os.dup2(1, 2)
kernels = _core.Kernels(0, True)
kernels.bind("gemm", "a b c m n k")(0, 1024, 2048, 4096, 1, 64, 64)
"""
    (warning,) = run(sys.executable, "-c", program, **FAKE_GPU).splitlines()
    assert "gemm-h100.json was made for another GPU" in warning


def test_the_op_on_a_gpu():
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("no GPU")
    import torch

    command("tune scale --budget 3s")
    x = torch.randn(70001, device="cuda")
    y = torch.full_like(x, torch.nan)
    scale = wavetune._core.Kernels(0, True).bind("scale", "x y count factor")
    scale(0, x.data_ptr(), y.data_ptr(), len(x), 0.5)
    assert torch.equal(y.double(), x.double() / 2)
