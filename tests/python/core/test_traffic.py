import json
import logging
import os
import subprocess
import time

import pytest
from engine_cases import recorded

from wavetune import InputError
from wavetune._integrations import traffic
from wavetune._integrations.traffic import AttentionSizes, ExpertSizes, LinearSizes, Step, Traffic

LOG = logging.getLogger(__name__)
LAYERS = [LinearSizes(4096, 1024)] * 3 + [ExpertSizes(16, 1024, 256, all_experts=64, top_k=4)]
LAYERS += [AttentionSizes(32, 4, 64, window) for window in (0, 128)]


def serve(folder, *steps):
    record = Traffic(folder, LAYERS, LOG)
    for tokens in steps:
        record.count(Step(tokens, 1, tokens, tokens + 100))
    record.close()


def test_a_second_server_adds_to_the_first(tmp_path):
    serve(tmp_path, 5, 5, 0, 2049)
    serve(tmp_path, 5, 2112)
    weights = {("5", "4096", "1024"): 9, ("2112", "4096", "1024"): 6}
    assert recorded(tmp_path / "gemm.csv") == weights


def test_each_call_is_filed_under_the_kernel_that_runs_it(tmp_path):
    layers = [traffic.SwigluSizes(64, 32, range(257, 1025)), LinearSizes(48, 32, is_fp8=True)]
    record = Traffic(tmp_path, [*layers, ExpertSizes(2, 32, 16, 2, 2, is_fp8=True)], LOG)
    for tokens in 256, 257, 1025:
        record.count(Step(tokens, 1, tokens, tokens))
    record.close()
    assert {file.stem: {shape[0] for shape in recorded(file)} for file in tmp_path.iterdir()} == {
        "gemm": {"257"},
        "grouped_gemm": {"256", "1088"},
        "gemm_fp8": {"256", "257", "1088"},
        "grouped_gemm_fp8": {"256 256", "257 257", "1088 1088"},
    }


def test_a_gpu_gets_its_share_of_the_experts_rows(tmp_path):
    serve(tmp_path, 4096)
    (rows, *up), (same, *down) = recorded(tmp_path / "grouped_gemm.csv")
    assert (rows, up, down) == (same, ["512", "1024"], ["1024", "256"])
    assert len(rows.split()) == 16
    assert sum(map(int, rows.split())) == pytest.approx(4096, rel=0.25)


def test_a_server_that_is_killed_has_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "_SAVE_EVERY_S", 0.01)
    record = Traffic(tmp_path, LAYERS, LOG)
    record.count(Step(7, 1, 7, 7))
    end_s = time.monotonic() + 30
    while not (tmp_path / "gemm.csv").exists() and time.monotonic() < end_s:
        time.sleep(0.01)
    assert recorded(tmp_path / "gemm.csv") == {("7", "4096", "1024"): 3}
    record.close()


@pytest.mark.parametrize("text", [b"", b"m,n,k\n1,2,3\n", b"m,n,k,weight\n1,2,3,x\n", b"\xff\n"])
def test_another_file_is_refused_and_kept(tmp_path, text):
    (tmp_path / "gemm.csv").write_bytes(text)
    with pytest.raises(InputError, match=r"cannot add to .*gemm.csv"):
        serve(tmp_path, 1)
    assert (tmp_path / "gemm.csv").read_bytes() == text


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="must name a writable folder"):
        serve(tmp_path / "file", 1)


@pytest.mark.parametrize("family", ["gemm", "grouped_gemm"])
def test_tune_takes_the_files(tmp_path, family):
    command = os.environ.get("WAVETUNE_COMMAND") or pytest.skip("WAVETUNE_COMMAND is not set")
    serve(tmp_path, 1, 24, 24, 3000)
    shapes, table, timings = (tmp_path / name for name in (f"{family}.csv", "t.json", "t.csv"))
    options = ["--device", "sim:h100", "--budget", "5s", "--shapes", shapes, "--recording", timings]
    subprocess.run([command, "tune", family, *options, "-o", table], check=True)
    measured = timings.read_text()
    assert all(f"\n{','.join(shape)}," in measured for shape in recorded(shapes))


def test_the_attention_file_has_the_shapes_of_its_family(tmp_path):
    """The simulator has no paged kernel, so this fits made-up timings for them."""
    command = os.environ.get("WAVETUNE_COMMAND") or pytest.skip("WAVETUNE_COMMAND is not set")
    serve(tmp_path, 1, 24, 24, 3000, 100_000)
    shapes, table, timings = (tmp_path / n for n in ("paged_attention.csv", "t.json", "t.csv"))
    rows = [f"{','.join(shape)},64,64,{9 + int(shape[1])}" for shape in recorded(shapes)]
    columns = shapes.read_text().partition(",weight")[0]
    timings.write_text("\n".join([f"{columns},block_m,block_n,latency_us", *rows]))
    options = ["--family", "paged_attention", "--device", "h100", "--shapes", shapes]
    subprocess.run([command, "fit", timings, *options, "-o", table], check=True)
    most = {side["name"]: side["max"] for side in json.loads(table.read_text())["profiled_range"]}
    assert [most[name] for name in ("sequences", "tokens", "heads", "window")] == [
        1,
        2**17,
        32,
        128,
    ]
