"""Compiles that crash or hang, launches that fault or hang, and a GPU that is full or slowed."""

import gc
import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest
import torch
import toy_kernel
import triton
from fake_gpu import fork_workers
from toy_kernel import CONFIGS, decorate, launch, stand_in
from triton.compiler.compiler import ASTSource

import wavetune
from wavetune import _core
from wavetune._measure.supervisor import start_worker
from wavetune._triton import table

BAD = triton.Config(CONFIGS[0].kwargs | {"BLOCK_K": 8})


@pytest.fixture(autouse=True)
def gpu(use_gpu, monkeypatch):
    gpu = use_gpu("sm_90", stand_in)
    gpu.stop_marking_at_a_fault(monkeypatch.setattr)
    return gpu


def reasons(kernel, **options):
    with pytest.warns(wavetune.TuningWarning, match="dropped"):
        result = kernel.tune(**options)
    return {entry.config["block_k"]: entry.reason for entry in result.dropped}


def test_a_compile_that_crashes_or_hangs_costs_only_its_config(monkeypatch):
    decorate().tune(budget_s=0.02)
    make_ir, tuner = ASTSource.make_ir, os.getpid()

    def treacherous(source, *arguments):
        depth = source.constants[(source.fn.arg_names.index("BLOCK_K"),)]
        if depth == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        if depth == 5:
            time.sleep(60)
        if depth == 7:
            assert os.getpid() == tuner, "as a call to the GPU's driver fails in a child"
        return make_ir(source, *arguments)

    monkeypatch.setattr(ASTSource, "make_ir", treacherous)
    configs = [triton.Config(CONFIGS[0].kwargs | {"BLOCK_K": k}) for k in (3, 5, 7)] + CONFIGS
    kernel = decorate(configs, compile_timeout_s=1, budget_s=0.02)
    assert reasons(kernel) == {
        3: "does not compile: its process died (Killed)",
        5: "does not compile: stopped after 1 s",
    }
    assert "in an earlier run" in reasons(kernel, refine=True)[5]


def test_without_children_the_compiling_is_done_here(monkeypatch):
    def refuse(jobs, timeout_s, finished):
        failure = _core.Failure(_core.FailureKind.compile_error, "cannot start a worker process")
        return all(finished(job, failure) for job in range(len(jobs)))

    monkeypatch.setattr(_core, "compile_in_processes", refuse)
    assert decorate().tune(budget_s=0.02).dropped == []


def test_no_compiling_child_outlives_a_killed_tuner():
    script = (
        "import os, time, wavetune\n"
        "job = lambda: (print(os.getpid(), flush=True), time.sleep(60))\n"
        "wavetune._core.compile_in_processes([job], 60, print)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as tuner:
        assert Path("/proc", tuner.stdout.readline().decode().strip()).exists()
        tuner.kill()
        # The pipe ends once the child is gone too.
        tuner.communicate(timeout=20)


@pytest.mark.parametrize(
    ("trouble", "after_launches", "words"),
    [
        ("ruined", 0, "faults when it is checked: .*illegal memory access"),
        ("ruined", 40, "faults on m=.*illegal memory access"),
        ("spinning", 40, "hangs on m=.* after 0.05 s"),
    ],
)
def test_a_fault_or_a_hang_names_its_config_and_the_next_run_goes_on_without_it(
    gpu, trouble, words, after_launches
):
    def wayward(call):
        if call.BLOCK_K == 8 and len(gpu.launches) >= after_launches:
            setattr(gpu, trouble, True)
        return stand_in(call)

    def kernel():
        return decorate([*CONFIGS, BAD], kernel_timeout_s=0.05, budget_s=0.05)

    gpu.stand_in = wayward
    with pytest.raises(wavetune.Error, match=f"block_k=8 .* of toy {words}.*run it again.*isolate"):
        launch(kernel(), torch.randn(5, 64), 64)
    setattr(gpu, trouble, False)
    with pytest.warns(wavetune.TuningWarning, match=words):
        result = kernel().tune()
    assert [entry.config["block_k"] for entry in result.dropped] == [8]
    assert (result.reused_shapes > 0) == (after_launches > 0)


def test_isolate_needs_an_importable_kernel():
    with pytest.raises(wavetune.InputError, match="toy must be importable"):
        decorate().tune(isolate=True)


def test_with_isolate_the_run_goes_on_and_this_process_launches_nothing(gpu, monkeypatch):
    def wayward(call):
        gpu.ruined |= call.BLOCK_K == 8 and gpu.now_us > 4000
        return stand_in(call)

    gpu.stand_in = wayward
    fork_workers(monkeypatch.setattr)
    kernel, stages = decorate([*CONFIGS, BAD], cache_results=False, budget_s=0.05), set()
    monkeypatch.setattr(toy_kernel, "toy", kernel)
    dropped = reasons(kernel, isolate=True, progress=lambda stage, *rest: stages.add(stage))
    assert (list(dropped), gpu.launches, gpu.ruined) == ([8], [], False)
    assert dropped[8].startswith("faults on m=")
    assert "measuring" in stages
    launch(kernel, torch.randn(5, 64), 64)
    assert len(gpu.launches) == 1


def test_a_workers_start_is_not_taken_from_the_budget(gpu, monkeypatch):
    def slow_start():
        gpu.now_us += 5e6
        return start_worker()

    fork_workers(monkeypatch.setattr)
    monkeypatch.setattr(table, "start_worker", slow_start)
    kernel = decorate(cache_results=False, budget_s=0.05)
    monkeypatch.setattr(toy_kernel, "toy", kernel)
    result = kernel.tune(isolate=True)
    assert not [text for text in result.warnings if "compile only" in text]
    assert result.new_shapes > 1


def test_out_of_memory_is_tried_once_more_and_then_the_shape_is_skipped(gpu, monkeypatch):
    freed = []
    monkeypatch.setattr(gc, "collect", lambda: freed.append(True))

    def inputs(m, n, k):
        if m > 1500 or (m > 1000 and not freed):
            raise torch.OutOfMemoryError
        freed.clear()
        launch(kernel, torch.randn(m, k), n)

    def before(arguments, reset_only=False):
        if 500 < arguments["M"] <= 1000:
            raise torch.OutOfMemoryError

    kernel = decorate(inputs=inputs, pre_hook=before)
    with pytest.warns(wavetune.TuningWarning, match=r"skipped \d+ shapes .* no memory left"):
        assert kernel.tune().dropped == []
    ran = {each["M"] for each in gpu.launches}
    assert 1000 < max(ran) <= 1500
    assert not any(500 < m <= 1000 for m in ran)


def test_only_one_shapes_tensors_are_alive_however_long_the_run(gpu):
    alive, most = weakref.WeakValueDictionary(), []

    def counting(call):
        alive[id(call.a)] = call.a
        most.append(len(alive))
        return stand_in(call)

    gpu.stand_in = counting
    gc.disable()
    try:
        assert decorate().tune(budget_s=0.2).new_shapes > 100
        assert not alive
    finally:
        gc.enable()
    assert max(most[len(most) // 10 :]) == 1


def test_a_slow_stretch_is_measured_again_and_told(gpu):
    # Longer than the gap between two readings of the control.
    gpu.stand_in = lambda call: stand_in(call) * (2 if 150e3 < gpu.now_us < 250e3 else 1)
    with pytest.warns(wavetune.TuningWarning, match=r"100% slower.* [1-9]\d* shapes were measured"):
        decorate().tune(budget_s=0.8)
