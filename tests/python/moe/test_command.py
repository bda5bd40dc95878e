"""`wavetune moe` from its options to its files."""

import csv
import importlib
import json
import multiprocessing
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

from fake_moe import MODEL, waves_us

from wavetune import Error, _core
from wavetune._moe import files, space
from wavetune._moe.batch import batch_with
from wavetune._moe.candidates import LayerCandidates
from wavetune._moe.command import nvidia_runtime, open_engine
from wavetune._moe.engine import LayerConfig
from wavetune._moe.job import Job, Layer, Precision

QUICK = ("--max-tokens", "256", "--budget", "0.1s", "-o", "out")


def config(m, n, k=64, **more):
    tile = {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k}
    return tile | {"GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3} | more


def engine_of(package):
    job = Job(package, Layer(8, 8, 2, 128, 256, 128), Precision(), 256)
    return open_engine(job, nvidia_runtime())


def loaded(engine, tokens):
    """By the engine's own loader."""
    with engine.looking_in(Path("out").absolute()) as look_up:
        return tuple(map(dict, look_up(tokens)))


def existing(engine, *bodies):
    paths = engine.paths(Path("out"))
    paths[0].parent.mkdir(parents=True)
    for path, body in zip(paths, bodies, strict=False):
        path.write_text(body if isinstance(body, str) else json.dumps(body))
    return paths[0]


def test_the_engine_loads_the_best_config_for_each_size(gpu, moe, any_package):
    done = moe("--package", any_package, *QUICK, "--hold-out", "5,180")
    assert done.status == 0, done.err
    engine = engine_of(any_package)
    assert "backend triton" in done.out.splitlines()[-2]
    assert f"export {engine.variable}={Path('out').absolute()}\n" in done.out
    for tokens, tile_rows in (5, 16), (180, 64), (5000, 64):
        up, down = loaded(engine, tokens)
        assert up == down
        assert up["BLOCK_SIZE_M"] == tile_rows
        assert up["BLOCK_SIZE_N"] >= 64
    assert gpu.tokens_seen.isdisjoint([5, 180])


def test_a_file_is_kept_where_it_is_best_and_mended_where_it_is_broken(gpu, moe, stand_in):
    package = stand_in("vllm")
    engine = engine_of(package)
    body = {"1": config(16, 256), "21": config(16, 64, 8), "101": config(16, 32)}
    path = existing(engine, body | {"901": config(128, 32)})
    before = path.read_bytes()
    gpu.time_us = lambda call: (
        waves_us(call) * (9 if call.BLOCK_SIZE_N == 256 and call.num_valid_tokens > 22 else 1)
    )
    done = moe("--package", package, *QUICK)
    assert done.status == 0, done.err
    assert "16x64x8 group=1 stages=3 warps=4, of the file in" in done.err
    assert done.out.splitlines()[2].split()[:2] == ["1-11", "kept"]
    assert "mended" in done.out
    picks = [loaded(engine, tokens)[0] for tokens in (11, 12, 501, 502)]
    assert picks == [config(16, 256), config(16, 64), config(64, 64), config(128, 32)]
    assert path.with_name(f"{path.name}.old").read_bytes() == before


def test_an_unbeaten_pair_of_files_is_left_alone(gpu, moe, stand_in):
    package = stand_in("sglang")
    path = existing(engine_of(package), {"7": config(16, 64)}, {"7": config(16, 32, USE_TMA=True)})
    gpu.time_us = lambda call: 10 if call.c_sorted or call.a_desc is not None else 20
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    done = moe("--package", package, *QUICK)
    assert (done.status, "warning" in done.err) == (0, False), done.err
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


def test_a_fast_but_wrong_config_is_dropped_with_fp8_over_several_gpus(gpu, moe, stand_in):
    gpu.is_wrong = lambda call: (call.BLOCK_SIZE_M, call.BLOCK_SIZE_N) == (64, 64)
    scheme = {"quant_method": "fp8", "weight_block_size": [64, 64]}
    split = ("--tp", "4", "--ep", "2")
    done = moe("--package", stand_in("vllm"), *QUICK, *split, quantization_config=scheme)
    assert done.status == 0, done.err
    assert "dropped 1 configs; for one, 64x64x64 group=1 stages=3 warps=4 is wrong" in done.err
    body = json.loads(Path("out/E=4,N=64,dtype=fp8_w8a8.json").read_text())
    assert config(16, 64) in body.values()
    assert config(64, 64) not in body.values()


def test_scales_for_each_channel_pass_the_check(gpu, moe, stand_in):
    options = ("--dtype", "fp8", "--per-channel", "--max-tokens", "4", *QUICK[2:])
    done = moe("--package", stand_in("sglang"), *options)
    assert (done.status, "dropped" in done.err) == (0, False), done.err
    assert "--quantization w8a8_fp8" in done.out


def test_the_narrowest_block_of_scales_has_configs_to_try(gpu, moe, stand_in):
    options = ("--dtype", "fp8", "--block-shape", "64,32", "--max-tokens", "4", *QUICK[2:])
    done = moe("--package", stand_in("vllm"), *options)
    assert done.status == 0, done.err
    assert "16x64x32" in done.out


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"1": {', "cannot load the file in"),
        ('{"many": {}}', "cannot load the file in"),
        (json.dumps({"1": config(0, 64)}), "needs a BLOCK_SIZE_M from 1 to 4096"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_untouched(gpu, moe, stand_in, text, complaint):
    package = stand_in("vllm")
    path = existing(engine_of(package), text)
    done = moe("--package", package, *QUICK)
    assert (done.status, gpu.loads, path.read_text()) == (2, 0, text)
    assert complaint in done.err


@pytest.mark.parametrize(
    ("options", "fields", "complaint"),
    [
        ("", {"num_experts": 0, "intermediate_size": 64}, "no layers of experts"),
        ("--ep 3 --tp 1", {}, "--ep 3"),
        ("--engine trt", {}, "trt not in {vllm,sglang}"),
        ("--engine SGLang", {}, "no package sglang in"),
        ("--hold-out 1.5", {}, "--hold-out takes integers"),
        ("--block-shape 128,128", {}, "is for fp8, not bf16"),
        ("--dtype fp8 --block-shape 100", {}, "two powers of 2"),
        ("", {"quantization_config": {"quant_method": "awq"}}, "quantised by 'awq'"),
        ("--against absent.json", {}, "cannot read absent.json"),
        ("-o config.json", {}, "cannot make the folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(gpu, moe, stand_in, options, fields, complaint):
    done = moe("--package", stand_in("vllm"), "--max-tokens", "8", *options.split(), **fields)
    assert (done.status, gpu.loads) == (2, 0)
    assert complaint in done.err


def test_an_engine_that_would_not_use_the_file_is_found_out_first(gpu, moe, stand_in, monkeypatch):
    package = stand_in("vllm")
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    assert "does not run what its files say" in moe("--package", package, *QUICK).err
    next(package.rglob("fused_moe.py")).write_text("")
    done = moe("--package", package, *QUICK)
    assert (done.status, gpu.loads) == (1, 0)
    assert "cannot run the MoE code of vLLM" in done.err


def test_the_command_starts_python_which_finds_the_installed_engine(moe, stand_in, monkeypatch):
    stand_in("sglang")
    monkeypatch.setenv("PYTHONPATH", str(stand_in("vllm").parent), prepend=":")
    done = moe(python=sys.executable)
    assert (done.status, "both vllm and sglang for" in done.err) == (2, True), done.err
    assert "name the engine's Python" in moe(python="./absent").err


def test_an_installed_engine_is_imported(gpu, moe, stand_in, monkeypatch):
    site = stand_in("vllm").parent
    monkeypatch.syspath_prepend(site)
    done = moe(*QUICK)
    assert done.status == 1
    assert "No module named 'compiled_extension'" in done.err
    assert f"--package {site / 'vllm'} reads it without importing it" in done.err

    (site / "compiled_extension.py").write_text("print('a banner')")
    importlib.invalidate_caches()
    try:
        done = moe(*QUICK)
    finally:
        for name in [n for n in sys.modules if n.startswith(("vllm", "compiled_extension"))]:
            del sys.modules[name]
    assert done.status == 0, done.err
    assert ("a banner" in done.err, "a banner" in done.out) == (True, False)
    assert loaded(engine_of(site / "vllm"), 5)[0] == config(16, 64)


def test_a_batch_with_no_row_for_this_gpu_is_checked(gpu, any_package, monkeypatch):
    job = Job(any_package, Layer(4, 8, 2, 128, 256, 128), Precision(), 256)
    engine = open_engine(job, nvidia_runtime())
    candidates = LayerCandidates(engine, nvidia_runtime(), [LayerConfig.of(config(16, 64))])
    monkeypatch.setattr(
        candidates, "_batch", lambda shape: batch_with(job.layer, [0] * 4, 1, "cpu")
    )
    candidates.compile([(0, [1])], lambda *news: True)
    assert candidates.measure([1], [0], 1)[0] < _core.SKIPPED


@pytest.mark.parametrize("from_launch", [0, 60], ids=["checking", "screening"])
def test_after_a_fault_a_new_worker_goes_on_without_that_tile(gpu, moe, stand_in, from_launch):
    launches = multiprocessing.RawValue("i")

    def time_us(call):
        launches.value += 1
        tile = (call.BLOCK_SIZE_M, call.BLOCK_SIZE_N, call.GROUP_SIZE_M)
        if tile == (16, 64, 1) and launches.value > from_launch:
            gpu.ruined = True
        return waves_us(call)

    gpu.time_us, gpu.wants_worker = time_us, True
    space.VALUES["GROUP_SIZE_M"] = (1, 16)
    done = moe("--package", stand_in("vllm"), "--max-tokens", "4", *QUICK[2:])
    assert (done.status, gpu.loads) == (0, 0), done.err
    assert "dropped 2 configs; for one, 16x64x64 group=1 stages=3 warps=4 faults " in done.err
    assert "16x64x64" not in done.out


def test_a_failed_write_leaves_both_old_files(gpu, moe, stand_in, monkeypatch):
    engine = engine_of(stand_in("sglang"))
    existing(engine, "up", "down")
    write = _core.write_file

    def fail_on_second(path, text):
        if path.name.endswith("_down.json"):
            raise Error("the disk is full")
        write(path, text)

    monkeypatch.setattr(_core, "write_file", fail_on_second)
    with pytest.raises(Error, match="the disk is full"):
        files.save(engine, Path("out"), {1: engine.default(1)})
    assert [path.read_text() for path in engine.paths(Path("out"))] == ["up", "down"]


def test_the_benchmark_scores_a_file_beside_a_search(
    gpu, moe, command, stand_in, root, monkeypatch
):
    monkeypatch.syspath_prepend(root / "benchmarks")
    import engine_bench

    def tune(options, job, output):
        held_out = ",".join(map(str, job.held_out))
        done = moe("--package", job.package, *QUICK[:-1], output, "--hold-out", held_out)
        assert done.status == 0, done.err
        return 1

    package = stand_in("vllm")
    Path("config.json").write_text(json.dumps(MODEL))
    monkeypatch.setattr(engine_bench, "tune", tune)
    monkeypatch.setattr(engine_bench, "FULL_SPACE", space.VALUES | {"BLOCK_SIZE_N": (64, 256)})
    monkeypatch.setattr(engine_bench, "ROUNDS", [(2, 2)])
    monkeypatch.setattr(engine_bench, "SCORED_ROUTINGS", 4)
    monkeypatch.setattr(engine_bench.os, "environ", dict(engine_bench.os.environ))
    Path("published.json").write_text(json.dumps({"1": config(16, 32)}))
    words = "config.json --searched 3 --compared 200 --max-tokens 256 --published published.json"
    engine_bench.main(
        [*words.split(), "--package", str(package), "--command", command, "--output", "."]
    )
    small, large = csv.DictReader(Path("sizes.csv").read_text().splitlines())
    assert small["oracle_config"].startswith("16x256x64")
    assert float(small["oracle_us"]) < float(small["wavetune_us"]) < float(small["default_us"])
    assert float(large["wavetune_us"]) < float(large["default_us"]) < float(large["published_us"])
    assert (small["working_configs"], small["on_own_binaries"], large["oracle_us"]) == (
        "4",
        "4",
        "",
    )
