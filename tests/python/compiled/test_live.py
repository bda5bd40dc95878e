"""`install`, and the decorator without a family."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
import warnings

import pytest
import torch
import triton
from toy_kernel import CONFIGS, best_height, decorate, latency_us, launch, stand_in, toy

import wavetune
from wavetune import _install
from wavetune._triton.live import learner
from wavetune._triton.live.background import background

pytestmark = [
    pytest.mark.filterwarnings("error::wavetune.TuningWarning"),
    pytest.mark.skipif(triton.__version__[:3] not in _install._KNOWN_TRITONS, reason="too new"),
]
SEEN = [int(1.07**i) * 2 + 3 for i in range(115)]
UNSEEN = [4, 22, 150, 700, 3002]


@pytest.fixture(autouse=True)
def gpu(use_gpu):
    gpu = use_gpu("sm_90", stand_in)
    gpu.sms = 4
    wavetune.install()
    yield gpu
    wavetune.uninstall()
    wait_for_compiles()


def stock(configs=CONFIGS, wrap=lambda kernel: kernel, key=("N", "K"), **options):
    return triton.autotune(configs, list(key), **options)(wrap(triton.jit(toy)))


def wait_for_compiles():
    while background.busy:
        background.poll()
        time.sleep(0.01)


def height(kernel, m, **constants):
    launch(kernel, torch.ones(m, 128), 128, **constants)
    return kernel.best_config.kwargs["BLOCK_M"]


def serve(kernel, sizes=SEEN, calls=500, **constants):
    heights = []
    for call in range(calls):
        heights.append(height(kernel, sizes[call * 37 % len(sizes)], **constants))
        wait_for_compiles()
    return heights


def assert_picks_well(kernel, **constants):
    for m in UNSEEN:
        best_us = latency_us(m, 128, 128, best_height(m, 128, 128))
        assert latency_us(m, 128, 128, height(kernel, m, **constants)) <= 1.05 * best_us, m


def command(*words):
    return subprocess.run([os.environ["WAVETUNE_COMMAND"], *words], capture_output=True, text=True)


@pytest.mark.parametrize("model", ["sm_90", "gfx942"])
def test_each_call_is_launched_once_and_new_sizes_get_good_picks(use_gpu, model):
    gpu = use_gpu(model, stand_in)
    gpu.sms = 4
    kernel = stock(do_bench=lambda *_, **__: pytest.fail("replayed"), restore_value=["a"])
    heights = serve(kernel)
    assert [ran["BLOCK_M"] for ran in gpu.launches] == heights
    assert launch(kernel, torch.ones(5, 128), 128).eq(1).all()
    wavetune.set_serving()
    assert_picks_well(kernel)


def test_the_decorator_learns_without_install(gpu):
    wavetune.uninstall()
    kernel = wavetune.autotune(CONFIGS, ["N"])(triton.jit(toy))
    serve(kernel)
    assert len(gpu.launches) == 500
    wavetune.set_serving()
    assert_picks_well(kernel)


@pytest.mark.parametrize("own_hook", [False, True])
def test_tensors_are_reset_in_the_same_calls_as_under_triton(gpu, own_hook):
    def hook(arguments, reset_only=False):
        arguments["c"].zero_()

    def add(call):
        call.c.add_(1)
        return 1.0

    def sums():
        options = {"pre_hook": hook} if own_hook else {"reset_to_zero": ["c"]}
        kernel = stock(key=["N", "stride_k"], do_bench=lambda call, **_: call() or [1], **options)
        found = []
        for m, n, k in [(5, 16, 1), (5, 16, 1), (7, 16, 1), (5, 32, 1), (5, 16, 2), (5, 32, 1)] * 2:
            kernel[(1,)](torch.ones(1), c := torch.full((1,), 10.0), m, n, 128, 1, k)
            found.append(c.item())
        return found

    gpu.stand_in = add
    ours = sums()
    wavetune.uninstall()
    assert ours == sums() == [1, 11, 11, 1, 1, 11] + [11] * 6


def test_a_do_bench_that_launches_once_decides_what_is_best(gpu):
    def tallest_wins(call, quantiles):
        call()
        return [1 / gpu.launches[-1]["BLOCK_M"]] * 3

    kernel = wavetune.autotune(CONFIGS, ["N"], do_bench=tallest_wins)(triton.jit(toy))
    assert serve(kernel, sizes=[5], calls=40)[-1] == 256
    assert len(gpu.launches) == 40
    learner.save_all()
    assert serve(stock(), sizes=[5], calls=40)[-1] == 16


def test_a_do_bench_that_replays_is_given_up_with_one_warning(gpu):
    replays = lambda call, quantiles: [call() or 1.0 for _ in quantiles]  # noqa: E731
    kernel = wavetune.autotune(CONFIGS, ["N"], do_bench=replays)(triton.jit(toy))
    with pytest.warns(wavetune.TuningWarning, match="do_bench of toy replays") as caught:
        assert serve(kernel, sizes=[5], calls=40)[-1] == 16
    assert (len(caught), len(gpu.launches)) == (1, 40)


@pytest.mark.parametrize(("first", "others", "run"), [(0, 256, 3), (0, 257, 1), (400, 800, 3)])
def test_a_config_that_would_grow_the_stack_is_not_tried(gpu, first, others, run):
    gpu.spills = lambda: first if gpu.loads == 1 else others
    assert len({*serve(stock(), calls=30)}) == run


def test_the_decorator_refuses_what_only_profiling_heeds():
    with pytest.raises(wavetune.InputError, match="budget_s is for profiling"):
        wavetune.autotune(CONFIGS, ["N"], budget_s=3)(triton.jit(toy))


def test_uninstall_gives_kernels_of_before_and_after_back(gpu):
    def do_bench(call, quantiles):
        call()
        return [1.0] * 3

    wavetune.uninstall()
    run, before = triton.runtime.Autotuner.run, stock(do_bench=do_bench)
    height(before, 5)
    wavetune.install()
    wavetune.install()
    after = stock(do_bench=do_bench)
    assert len({*serve(before, calls=30)}) == len({*serve(after, calls=30)}) == 3
    wavetune.uninstall()
    assert triton.runtime.Autotuner.run is run
    gpu.launches.clear()
    height(after, 5)
    assert len(gpu.launches) == len(CONFIGS) + 1


def test_a_package_that_wraps_tritons_run_keeps_its_wrapper(gpu, monkeypatch):
    ours, seen = triton.runtime.Autotuner.run, []
    wrapper = lambda *args, **named: seen.append(1) or ours(*args, **named)  # noqa: E731
    with monkeypatch.context() as patch:
        patch.setattr(triton.runtime.Autotuner, "run", wrapper)
        wavetune.uninstall()
        height(stock(do_bench=lambda call, quantiles: call() or [1.0]), 5)
        assert (len(seen), len(gpu.launches)) == (1, len(CONFIGS) + 1)


def test_a_config_that_the_package_put_in_the_cache_stands(gpu):
    kernel = stock()
    kernel.cache[128, 128, "torch.float32", "torch.float32"] = CONFIGS[2]
    assert set(serve(kernel, calls=20)) == {256}


def test_configs_may_be_replaced():
    kernel = stock()
    serve(kernel, calls=10)
    for configs in CONFIGS[2:], CONFIGS[:2]:
        kernel.configs = configs
        assert set(serve(kernel, calls=20)) == {config.kwargs["BLOCK_M"] for config in configs}


def test_an_unknown_triton_stays_in_charge_with_one_warning(gpu, monkeypatch):
    wavetune.uninstall()
    run = triton.runtime.Autotuner.run
    monkeypatch.setattr(triton, "__version__", "3.60.0")
    with pytest.warns(wavetune.TuningWarning, match="this is 3.60.0") as caught:
        wavetune.install()
        kernel = wavetune.autotune(CONFIGS, ["N"])(triton.jit(toy))
    assert len(caught) == 1
    assert type(kernel).run is run


def test_a_call_waits_for_one_compile_at_most(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    compiled = []

    def listen(cache_hit, **_):
        compiled.append(not cache_hit)

    monkeypatch.setattr(triton.knobs.compilation, "listener", listen)
    assert set(serve(stock(), sizes=[5, 700], calls=40)) == {16, 64, 256}
    assert sum(compiled) == 1


def test_the_programs_connections_close_while_configs_compile():
    ours, theirs = socket.socketpair()
    compile_ = background.submit("slow", lambda: time.sleep(2))
    background.poll()
    ours.close()
    theirs.settimeout(1)
    assert theirs.recv(1) == b""
    assert not compile_.done


def test_compiling_outlives_the_thread_that_started_it():
    compile_ = background.submit("orphan", lambda: time.sleep(0.2))
    thread = threading.Thread(target=lambda: background.poll() or time.sleep(0.05))
    thread.start()
    thread.join()
    wait_for_compiles()
    assert compile_.done
    assert not compile_.failure


def test_configs_that_do_not_compile_or_fit_are_skipped(gpu):
    gpu.most_threads = 512
    broken = triton.Config({"BLOCK_M": 64, "BLOCK_N": 2, "BLOCK_K": 32})
    serve(stock([broken, triton.Config(CONFIGS[1].kwargs, num_warps=32), *CONFIGS]), calls=60)
    assert {(ran["BLOCK_N"], ran["num_warps"]) for ran in gpu.launches} == {(32, 4)}
    with pytest.raises(triton.CompilationError, match="too narrow"):
        height(stock([broken, triton.Config(broken.kwargs, num_warps=2)]), 5)


def test_a_pruned_config_never_runs_and_pruning_may_change_configs(gpu):
    def prune(configs, named_args, **kwargs):
        for config in configs:
            config.kwargs["BLOCK_K"] = 64 if named_args["M"] > 100 else 32
        return [c for c in configs if c.kwargs["BLOCK_M"] != 256 or named_args["M"] < 1000]

    configs = [triton.Config(dict(config.kwargs)) for config in CONFIGS]
    serve(stock(configs, prune_configs_by={"early_config_prune": prune}), calls=200)
    assert all(ran["BLOCK_K"] == (64 if ran["M"] > 100 else 32) for ran in gpu.launches)
    assert {ran["BLOCK_M"] for ran in gpu.launches if ran["M"] >= 1000} <= {16, 64}
    assert any(ran["BLOCK_M"] == 256 for ran in gpu.launches)


def test_a_configs_hook_runs_once_before_its_own_launch_and_heuristics_hold(gpu):
    hooked = []
    hook = lambda args: hooked.append(args["BLOCK_M"])  # noqa: E731
    kernel = stock(
        [triton.Config(config.kwargs, pre_hook=hook) for config in CONFIGS],
        triton.heuristics({"EVEN_K": lambda args: args["M"] > args["BLOCK_M"]}),
    )
    assert serve(kernel, calls=100) == hooked
    assert all(ran["EVEN_K"] == (ran["M"] > ran["BLOCK_M"]) for ran in gpu.launches)


@pytest.mark.parametrize(
    ("least", "settings"),
    [
        (lambda args: 0, 3),
        (lambda args: args["num_warps"], 6),
        (lambda args: args.get("num_warps", 0), 6),
    ],
)
def test_a_new_size_asks_the_heuristics_once_for_each_setting_that_they_read(gpu, least, settings):
    asked = []

    def even(args):
        asked.append(args["M"])
        return args["M"] > least(args)

    configs = [triton.Config(c.kwargs, num_warps=warps) for c in CONFIGS for warps in (2, 8)]
    kernel = stock(configs, triton.heuristics({"EVEN_K": even}))
    serve(kernel, calls=200)
    assert_picks_well(kernel)
    assert {ran["num_warps"] for ran in gpu.launches} == {2, 8}
    height(kernel, 2222)
    # The launch itself asks once more.
    assert asked.count(2222) == settings + 1


def test_a_grid_that_no_gpu_takes_is_never_launched(gpu):
    kernel, a = stock(), torch.ones(1, 1)
    for _ in range(30):
        kernel[lambda meta: (1, (1 << 21) // meta["BLOCK_M"])](a, a, 5, 128, 128, 1, 1)
        wait_for_compiles()
    assert {ran["BLOCK_M"] for ran in gpu.launches} == {64, 256}


def test_the_wait_for_a_slow_host_is_never_timed(gpu, cache):
    gpu.host_us = 300
    hook = lambda args: time.sleep(gpu.host_us / 1e6)  # noqa: E731
    serve(stock([triton.Config(c.kwargs, pre_hook=hook) for c in CONFIGS]), sizes=[5], calls=50)
    wavetune.uninstall()
    (journal,) = cache.glob("live/*.jsonl")
    batches = [json.loads(line)["batch"] for line in journal.read_text().splitlines() if line]
    times_us = {round(timing["us"], 3) for batch in batches for timing in batch["timings"]}
    assert times_us == {latency_us(5, 128, 128, height) for height in (16, 64, 256)}


def test_exploring_ends(gpu, monkeypatch):
    noise = torch.Generator().manual_seed(0)
    gpu.stand_in = lambda call: 10 + 10 * torch.rand(1, generator=noise).item()
    kernel = stock()
    serve(kernel, calls=2500)
    monkeypatch.setattr(learner.Learner, "_time", lambda *_: pytest.fail("timed"))
    assert serve(kernel, calls=115) == serve(kernel, calls=115)
    learner.save_all()
    _, _, state, _, timings, *_ = command("live").stdout.splitlines()[1].split()
    assert state == "learned"
    assert 1000 <= int(timings) <= 1000 + len(CONFIGS)


def test_a_capture_takes_the_best_so_far_and_compiles_nothing(gpu):
    kernel = stock()
    serve(kernel, calls=200)
    loads, gpu.capturing = gpu.loads, True
    assert [height(kernel, m) for m in (5, 3001)] == [16, 256]
    assert gpu.loads == loads


def test_a_new_constexpr_starts_from_the_nearest_and_tries_no_hopeless_config(gpu):
    kernel = stock()
    serve(kernel)
    assert height(kernel, 3001, FACTOR=2) == 256
    assert 256 not in serve(kernel, sizes=[3, 5, 7], calls=50, FACTOR=3)


def test_later_runs_and_other_ranks_build_on_what_was_saved(cache, monkeypatch):
    monkeypatch.setattr(learner, "_SYNC_S", 0)
    rank = stock()
    height(rank, 5)
    serve(stock())
    learner.save_all()
    (journal,) = cache.glob("live/toy-*.jsonl")
    journal.write_bytes(b"\xff{\n" + journal.read_bytes() + b'{"format": 1, "wri')
    wavetune.set_serving()
    assert_picks_well(rank)
    assert_picks_well(stock([*CONFIGS, triton.Config(CONFIGS[0].kwargs, num_warps=8)]))


def test_a_cache_that_cannot_be_written_is_told_once(cache):
    cache.write_text("a file in the way")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        serve(kernel := stock(), calls=100)
        learner.save_all()
    assert ["cannot be saved" in str(warning.message) for warning in caught] == [True]
    assert height(kernel, 3001) == 256


def test_a_frozen_table_ships_in_a_package_and_never_explores(gpu, cache, tmp_path, monkeypatch):
    for gpu.name in "one GPU", "another":
        serve(stock())
        wavetune.uninstall()
        wavetune.install()
    shown = command("live", "toy", "--freeze", tmp_path / "package/wavetune_tables")
    for row in shown.stdout.splitlines()[1:]:
        _, _, _, model, _, configs, picked, over_first, _ = row.split()
        assert (model, configs, picked) == ("waves", "3/3", "3")
        assert 1.1 < float(over_first.removesuffix("x")) < 1.3
    tables = list(tmp_path.glob("package/wavetune_tables/*.json"))
    assert len(tables) == 2

    monkeypatch.setenv("WAVETUNE_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr("toy_kernel.__path__", [str(tmp_path / "package")], raising=False)
    gpu.stand_in = lambda call: 1000 / call.BLOCK_M
    assert_picks_well(stock())
    assert serve(stock(), calls=115) == serve(stock(), calls=115)
    assert_picks_well(stock(), FACTOR=2)
    learner.save_all()
    assert not (tmp_path / "empty").exists()

    for table in tables:
        table.write_text(table.read_text()[:100])
    with pytest.warns(wavetune.TuningWarning, match="is not a frozen table: .*cut short"):
        height(stock(), 5)


def test_the_command_names_what_it_lacks():
    assert (command("live").returncode, command("live", "--freeze", "x").returncode) == (0, 2)
    assert "'toy' has no timings" in command("live", "toy").stderr.replace('"', "'")


def test_a_profiled_kernel_learns_another_kind_of_call_live(gpu):
    decorate(budget_s=1).tune()
    kernel = decorate(inputs=lambda m, n, k: pytest.fail("profiled"))
    gpu.launches.clear()
    assert height(kernel, 2000, FACTOR=2) == 256
    gpu.stand_in = lambda call: stand_in(call) * (1 if call.BLOCK_M == 64 else 3)
    assert serve(kernel, sizes=[2000], calls=60, FACTOR=2)[-1] == 64
    assert len(gpu.launches) == 61


@pytest.mark.parametrize("make", [stock, decorate])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_caller_gets_the_pick(gpu, make, dynamic, monkeypatch):
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)
    torch.compiler.reset()
    kernel = make(wrap=triton.heuristics({"EVEN_K": lambda args: True}))
    serve(kernel, calls=200)
    for m, wanted in (5, 16), (2001, 256):
        torch.compiler.reset()
        gpu.launches.clear()
        compiled = torch.compile(launch, backend="eager", fullgraph=True, dynamic=dynamic)
        compiled(kernel, torch.ones(m, 128), 128)
        assert [ran["BLOCK_M"] for ran in gpu.launches] == [wanted]


PROGRAM = """
import sys
assert "triton" not in sys.modules and "torch" not in sys.modules
import triton
print("wavetune" in triton.runtime.Autotuner.run.__code__.co_filename, "wavetune" in sys.modules)
"""


@pytest.mark.parametrize("value", ["1", "0"])
def test_the_environment_installs_it_with_no_change_to_the_program(value, monkeypatch):
    monkeypatch.setenv("WAVETUNE_INSTALL", value)
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert said.split() == [str(value == "1")] * 2


def test_the_environment_installs_it_when_pytorch_is_the_one_to_import_triton(monkeypatch):
    monkeypatch.setenv("WAVETUNE_INSTALL", "1")
    program = """
from torch._dynamo.variables.functions import DynamoTritonHOPifier as tracer
import triton
for method in triton.runtime.Autotuner.run, tracer.call_triton_kernel:
    print("wavetune" in method.__code__.co_filename)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True"] * 2
    )
