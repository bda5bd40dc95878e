"""The benchmark of live learning, on toy workloads."""

import csv
import os
import statistics

import pytest
import torch
import triton
from toy_kernel import CONFIGS, latency_us, launch, stand_in, toy

from wavetune import _install

pytestmark = pytest.mark.skipif(
    triton.__version__[:3] not in _install._KNOWN_TRITONS, reason="too new"
)


def fatal(a, BLOCK_M: triton.language.constexpr):
    pass


def test_a_failure_loses_nothing_else_and_a_rerun_does_only_what_is_missing(
    use_gpu, root, tmp_path, monkeypatch, capsys
):
    monkeypatch.syspath_prepend(root / "benchmarks")
    import live_bench

    gpu = use_gpu("sm_90", lambda call: stand_in(call) if "c" in vars(call) else os._exit(9))
    gpu.sms = 4

    def do_bench(call, quantiles):
        start_us = gpu.now_us
        call()
        return [gpu.now_us - start_us] * 3

    def two_kernels(device):
        good = triton.autotune(CONFIGS, ["N"], do_bench=do_bench)(triton.jit(toy))
        heights = [triton.Config({"BLOCK_M": height}) for height in (1, 2)]
        bad = triton.autotune(heights, [])(triton.jit(fatal))
        return lambda m: (bad[(1,)](torch.ones(1)), launch(good, torch.ones(m, 16), 32))

    monkeypatch.setattr(live_bench, "WORKLOADS", {"toy": two_kernels, "broken": lambda _: 1 / 0})
    monkeypatch.setattr("live_worker.WORKLOADS", live_bench.WORKLOADS)
    output = tmp_path / "live.csv"
    words = f"--calls 20 --step-ms 1 --resume {tmp_path} --output {output} --workloads toy".split()
    assert live_bench.main([*words, "broken"]) == 1
    assert "the results lack broken, fatal" in capsys.readouterr().err

    (row,) = csv.DictReader(output.read_text().splitlines())
    best_us = [min(latency_us(m, 32, 16, h) for h in (16, 64, 256)) for m in live_bench.UNSEEN]
    assert (row["package"], row["kernel"], row["configs"]) == ("toy_kernel", "toy", "3")
    for column in "oracle_us", "warm_oracle_us":
        assert float(row[column]) == pytest.approx(statistics.geometric_mean(best_us), 1e-3)

    written = output.read_text()
    output.unlink()
    live_bench.main(words)
    assert "done" not in capsys.readouterr().err
    assert output.read_text() == written
