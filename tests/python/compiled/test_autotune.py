import threading
import warnings
import weakref

import pytest
import torch
import triton
from toy_kernel import CONFIGS, best_height, decorate, latency_us, launch, stand_in

import wavetune

pytestmark = pytest.mark.filterwarnings("error::wavetune.TuningWarning")


@pytest.fixture(autouse=True)
def gpu(use_gpu):
    gpu = use_gpu("sm_90", stand_in)
    gpu.sms = 4
    return gpu


def launches(gpu, action):
    gpu.launches.clear()
    action()
    return list(gpu.launches)


def config(**changes):
    return triton.Config(CONFIGS[0].kwargs | changes)


@pytest.mark.parametrize("model", ["sm_90", "gfx942"])
def test_profiles_once_and_then_picks_well_on_new_shapes(use_gpu, model):
    gpu = use_gpu(model, stand_in)
    gpu.sms = 4
    kernel = decorate(budget_s=1)
    assert len(launches(gpu, lambda: launch(kernel, torch.randn(100, 128), 128))) > 100
    for m, n, k in [(1, 64, 64), (7, 192, 256), (60, 128, 128), (1999, 256, 192), (4096, 64, 64)]:
        a = torch.randn(m, k)
        gpu.launches.clear()
        assert launch(kernel, a, n)[:, 0].equal(a[:, 0])
        (ran,) = gpu.launches
        assert ran["BLOCK_M"] == kernel.best_config.kwargs["BLOCK_M"]
        assert latency_us(m, n, k, ran["BLOCK_M"]) <= 1.05 * latency_us(
            m, n, k, best_height(m, n, k)
        )


def test_a_later_process_measures_nothing(gpu, cache):
    assert decorate().tune().new_shapes > 0
    again = decorate(inputs=lambda m, n, k: pytest.fail("made inputs"))
    assert len(launches(gpu, lambda: launch(again, torch.randn(900, 64), 256))) == 1
    assert again.best_config.kwargs["BLOCK_M"] == best_height(900, 256, 64)
    assert launches(gpu, decorate().tune) == []
    assert decorate().tune(refine=True).reused_shapes > 0
    assert len(list(cache.glob("triton/toy-*.json"))) == 1


def test_a_table_is_not_used_for_another_kernel_or_gpu(gpu):
    decorate().tune()
    wavetune.set_serving()
    a = torch.randn(50, 64)

    def other_gpu():
        gpu.name = "another"
        launch(decorate(), a, 64)

    for differently in [
        lambda: launch(decorate(CONFIGS[:2]), a, 64),
        lambda: launch(decorate(cache_results=False), a, 64),
        lambda: launch(decorate(wrap=triton.heuristics({"EVEN_K": lambda args: True})), a, 64),
        other_gpu,
    ]:
        with pytest.warns(wavetune.TuningWarning, match="no table"):
            differently()


@pytest.mark.parametrize("keep", [True, False])
def test_another_kind_of_call_starts_from_the_table_and_never_profiles(gpu, keep):
    kernel, a = decorate(cache_results=keep), torch.randn(2000, 64)
    kernel.tune()
    for differently in [
        lambda: launch(kernel, a.half(), 256),
        lambda: launch(kernel, a, 256, FACTOR=2),
        lambda: launch(kernel, a, 255),
        lambda: launch(kernel, a.T.contiguous().T, 256),
        lambda: launch(kernel, torch.randn(2000 * 64 + 1)[1:].view(2000, 64), 256),
    ]:
        assert [ran["BLOCK_M"] for ran in launches(gpu, differently)] == [256]
    assert kernel.tune(FACTOR=2).new_shapes > 0


def test_a_damaged_table_is_made_again(gpu, cache):
    decorate().tune()
    (path,) = cache.glob("triton/*.json")
    path.write_text(path.read_text()[:200])
    with pytest.warns(wavetune.TuningWarning, match="ignoring a cached table"):
        decorate().tune()
    assert wavetune.Selector.load(path).device.name == gpu.name


def test_the_callers_tensors_and_random_numbers_are_left_alone(gpu):
    a, seen = torch.randn(30, 64), []
    gpu.stand_in = lambda call: seen.append(call.a is a) or stand_in(call)
    state = torch.get_rng_state()
    launch(decorate(), a, 64)
    assert sum(seen) == 1
    assert seen[-1]
    assert torch.get_rng_state().equal(state)


def test_profiling_keeps_to_the_calls_alignment_with_one_binary_for_each_config(gpu):
    kernel = decorate()
    *profiled, _ = launches(gpu, lambda: launch(kernel, torch.randn(32, 100), 128))
    assert all(ran["K"] % 16 and ran["N"] % 16 == 0 for ran in profiled)
    assert {(ran["M"] == 1, ran["M"] % 16 == 0) for ran in profiled} == {
        (True, False),
        (False, True),
        (False, False),
    }
    assert gpu.loads == len(CONFIGS) + 1


def test_where_m_is_a_stride_its_alignment_counts_too(gpu):
    def inputs(m, n, k):
        launch(kernel, torch.randn(k, m).T, n)

    kernel = decorate(inputs=inputs)
    profiled = launches(gpu, lambda: launch(kernel, torch.randn(64, 48).T, 64))
    assert len({ran["M"] for ran in profiled}) > 10
    assert all(ran["M"] % 16 == 0 for ran in profiled)


def test_a_layout_that_inputs_does_not_make_is_warned_of(gpu):
    kernel = decorate()
    with pytest.warns(wavetune.TuningWarning, match="argument stride_m of toy is 1 in this call"):
        launch(kernel, torch.randn(64, 48).T, 64)
    assert launches(gpu, kernel.tune) == []


def test_nothing_is_compiled_after_warmup(gpu):
    kernel = decorate(wrap=triton.heuristics({"EVEN_K": lambda a: a["K"] % 128 == 0}))
    assert len(kernel.warmup()) >= 6
    loads = gpu.loads
    for m in (1, 2, 16, 100, 1024, 1999):
        for k in (64, 128, 192):
            (ran,) = launches(gpu, lambda m=m, k=k: launch(kernel, torch.randn(m, k), 64))
            assert ran["EVEN_K"] == (k == 128)
    assert gpu.loads == loads


def test_a_constexpr_that_the_caller_derives_from_a_size_narrows_the_shapes(gpu):
    def wrapper(m, n, k):
        launch(kernel, torch.randn(m, k), n, FACTOR=triton.next_power_of_2(k))

    kernel = decorate(inputs=wrapper)
    profiled = launches(gpu, lambda: wrapper(50, 64, 256))
    assert {ran["K"] for ran in profiled} == {192, 256}
    kernel.warmup()
    loads = gpu.loads
    for m in (1, 16, 2001):
        assert len(launches(gpu, lambda m=m: wrapper(m, 128, 192))) == 1
    assert gpu.loads == loads


def test_warmup_also_takes_a_call(gpu):
    kernel = decorate()
    kernel.warmup(torch.float32, torch.float32, 5, 64, 64, 64, 1, FACTOR=3, grid=(1,))
    loads = gpu.loads
    assert len(launches(gpu, lambda: launch(kernel, torch.randn(1, 64), 64, FACTOR=3))) == 1
    assert gpu.loads == loads


def test_capture_uses_a_default_and_the_next_plain_call_profiles(gpu):
    kernel, a = decorate(), torch.randn(5, 64)
    gpu.capturing = True
    with pytest.warns(wavetune.TuningWarning, match="a graph is being captured"):
        assert len(launches(gpu, lambda: launch(kernel, a, 64))) == 1
    with pytest.raises(wavetune.Error, match="captured"):
        kernel.tune()
    gpu.capturing = False
    assert len(launches(gpu, lambda: launch(kernel, a, 64))) > 100
    assert kernel.best_config.kwargs["BLOCK_M"] == 16


def test_serving_warns_once_and_skips_a_default_that_does_not_work(gpu):
    wavetune.set_serving()
    kernel = decorate([config(BLOCK_M=4096, BLOCK_N=2), config(BLOCK_M=64)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ran = launches(gpu, lambda: [launch(kernel, torch.randn(m, 64), 64) for m in (1, 9, 99)])
    assert ["serving" in str(warning.message) for warning in caught] == [True]
    assert [each["BLOCK_M"] for each in ran] == [64, 64, 64]
    with pytest.raises(wavetune.Error, match="serving"):
        kernel.tune()


def test_bad_configs_are_dropped_and_reported(gpu):
    def half_done(call):
        if call.BLOCK_K == 8:
            call.c[:-1].copy_(call.a[:-1, :1].expand_as(call.c[:-1]))
            return 0.1
        return stand_in(call)

    gpu.stand_in = half_done
    too_many_warps = triton.Config(CONFIGS[0].kwargs, num_warps=32)
    gpu.most_threads = 512
    kernel = decorate([config(BLOCK_K=8), config(BLOCK_N=2), too_many_warps, *CONFIGS])
    with pytest.warns(wavetune.TuningWarning, match="while tuning toy"):
        result = kernel.tune()
    wrong, broken, large = (entry.reason for entry in result.dropped)
    assert wrong.startswith("wrong result: c[")
    assert "is nan" in wrong
    assert broken.startswith("does not compile")
    assert "too narrow" in broken
    assert large.startswith("does not fit")
    assert all(c["block_k"] == c["block_n"] == 32 for c in result.selector.configs)


def test_a_reference_outvotes_the_majority(gpu):
    def mostly_wrong(call):
        latency = stand_in(call)
        call.c.add_(call.BLOCK_M != 64)
        return latency

    gpu.stand_in = mostly_wrong
    with pytest.warns(wavetune.TuningWarning, match="wrong result"):
        result = decorate(reference=lambda a, N: {"c": a[:, :1].expand(-1, N)}).tune()
    assert [c["block_m"] for c in result.selector.configs] == [64]


def test_a_wrong_result_is_found_among_huge_values(gpu):
    gpu.stand_in = lambda call: call.c.fill_(2e30 if call.BLOCK_M == 64 else 1e30) is None or 1.0
    with pytest.warns(wavetune.TuningWarning, match="wrong result"):
        result = decorate(budget_s=0.02).tune()
    assert [entry.config["block_m"] for entry in result.dropped] == [64]


def test_without_a_majority_the_user_must_say(gpu):
    gpu.stand_in = lambda call: call.a.fill_(call.BLOCK_M) is None or 1.0
    with pytest.raises(wavetune.InputError, match=r"disagree.* a\[0, 0\] is"):
        decorate().tune()
    assert decorate(outputs=["c"]).tune().dropped == []


def test_a_pruned_config_never_runs_on_its_shape(gpu):
    def prune(configs, named_args, **kwargs):
        assert named_args["N"] == kwargs["N"]
        return [c for c in configs if c.kwargs["BLOCK_M"] != 256 or named_args["N"] > 128]

    kernel = decorate(prune_configs_by={"early_config_prune": prune})
    ran = launches(gpu, lambda: [launch(kernel, torch.randn(2048, 256), n) for n in (256, 128)])
    assert all(each["N"] > 128 for each in ran if each["BLOCK_M"] == 256)
    assert [each["BLOCK_M"] for each in ran[-2:]] == [256, 64]


def test_a_perf_model_keeps_its_top_k(gpu):
    kernel = decorate(prune_configs_by={"perf_model": lambda BLOCK_M, **_: BLOCK_M, "top_k": 2})
    ran = launches(gpu, lambda: launch(kernel, torch.randn(2048, 256), 256))
    assert {each["BLOCK_M"] for each in ran} == {16, 64}


def test_a_fraction_for_top_k_is_of_all_configs_as_in_triton(gpu):
    prune_by = {
        "early_config_prune": lambda configs, *_, **__: configs[1:],
        "perf_model": lambda BLOCK_M, **_: BLOCK_M,
        "top_k": 0.7,
    }
    kernel = decorate(prune_configs_by=prune_by)
    ran = launches(gpu, lambda: launch(kernel, torch.randn(2048, 256), 256))
    assert {each["BLOCK_M"] for each in ran} == {64, 256}


def test_shapes_may_come_from_a_generator(gpu):
    kernel = decorate(shapes=({"m": m, "n": 96, "k": 80} for m in [1237]))
    ran = launches(gpu, kernel.tune)
    assert any((each["M"], each["N"], each["K"]) == (1237, 96, 80) for each in ran)


def test_hooks_run_as_tritons_do(gpu):
    log = []
    configs = [triton.Config(c.kwargs, pre_hook=lambda args: log.append("config")) for c in CONFIGS]
    gpu.stand_in = lambda call: log.append("launch") or stand_in(call)
    kernel = decorate(
        configs,
        pre_hook=lambda args, reset_only=False: log.append("before"),
        post_hook=lambda args, exception: log.append("after"),
    )
    kernel.tune()
    assert log[-4:] == ["before", "config", "launch", "after"]
    log.clear()
    launch(kernel, torch.randn(3, 64), 64)
    assert log == ["config", "launch"]


def test_threads_that_arrive_together_share_one_table(gpu, cache):
    kernel, heights = decorate(), []

    def work():
        heights.append(launch(kernel, torch.randn(3, 64), 64).shape[0])

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert heights == [3, 3, 3]
    assert sum(ran["M"] == 3 and ran["N"] == ran["K"] == 64 for ran in gpu.launches[-3:]) == 3


def test_ranks_that_start_together_measure_once(gpu):
    results = []
    ranks = [
        threading.Thread(target=lambda kernel=kernel: results.append(kernel.tune()))
        for kernel in [decorate() for _ in range(8)]
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert sorted(result.new_shapes > 0 for result in results) == [False] * 7 + [True]
    assert len({result.selector.to_json() for result in results}) == 1


def test_a_cache_folder_that_cannot_be_written_is_told_and_costs_only_the_saving(gpu, cache):
    cache.write_text("a file in the way")
    kernel = decorate()
    with pytest.warns(wavetune.TuningWarning, match="table could not be saved"):
        kernel.tune()
    assert len(launches(gpu, lambda: launch(kernel, torch.randn(3, 64), 64))) == 1


def test_a_custom_family_may_use_constexprs_and_names_that_differ_only_in_case(gpu):
    kernel = decorate(
        family=wavetune.Family.custom(
            {"block_m": (1, 2048), "N": (64, 256, 64), "K": 64},
            blocks="cdiv(block_m, BLOCK_M) * cdiv(N, BLOCK_N)",
            loops="K / BLOCK_K * FACTOR",
        ),
        names={"block_m": "M"},
        inputs=lambda block_m, N, K: launch(kernel, torch.randn(block_m, K), N),
    )
    first = kernel.tune()
    assert kernel.tune(refine=True).reused_shapes == first.new_shapes
    for m in (3, 2000):
        launch(kernel, torch.randn(m, 64), 256)
        assert kernel.best_config.kwargs["BLOCK_M"] == best_height(m, 256, 64)


def test_one_config_needs_no_table(gpu, cache):
    assert len(launches(gpu, lambda: launch(decorate(CONFIGS[:1]), torch.randn(3, 64), 64))) == 1
    assert not cache.exists()


def test_no_table_is_made_until_a_call_leaves_a_choice(gpu):
    def prune(configs, named_args, **kwargs):
        return configs[1:2] if named_args["M"] < 10 else configs

    kernel = decorate(prune_configs_by={"early_config_prune": prune})
    (ran,) = launches(gpu, lambda: launch(kernel, torch.randn(3, 64), 64))
    assert ran["BLOCK_M"] == 64
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert len(launches(gpu, lambda: launch(kernel, torch.randn(30, 64), 64))) > 100


def test_the_configs_that_pruning_makes_are_profiled_and_found_again(gpu):
    def prune(configs, named_args, **kwargs):
        depth = 64 if named_args["K"] > 128 else 16
        return [triton.Config(c.kwargs | {"BLOCK_K": depth}) for c in configs]

    decorate(prune_configs_by={"early_config_prune": prune}, budget_s=1).tune()
    later = decorate(prune_configs_by={"early_config_prune": prune})
    for m, k, wanted in (3, 64, (16, 16)), (2000, 256, (256, 64)), (2000, 64, (256, 16)):
        (ran,) = launches(gpu, lambda m=m, k=k: launch(later, torch.randn(m, k), 256))
        assert (ran["BLOCK_M"], ran["BLOCK_K"]) == wanted


def test_a_pick_whose_grid_is_too_large_gives_way(gpu):
    kernel, a = decorate(), torch.ones(5, 64)
    launch(kernel, a, 64)
    assert kernel.best_config.kwargs["BLOCK_M"] == 16
    kernel[lambda meta: (1, (1 << 21) // meta["BLOCK_M"])](a, a, 5, 64, 64, 64, 1)
    assert gpu.launches[-1]["BLOCK_M"] == 64


def test_timings_outlast_a_change_of_the_list_of_configs():
    first = decorate(CONFIGS[:2]).tune()
    assert decorate().tune().reused_shapes == first.new_shapes


def test_a_new_config_gets_its_turn_where_all_shapes_were_measured(gpu):
    family = wavetune.Family.gemm(m=2048, n=256, k=(64, 256))
    decorate(CONFIGS[:2], family=family).tune()
    launch(kernel := decorate(family=family), torch.randn(2048, 128), 256)
    assert kernel.best_config.kwargs["BLOCK_M"] == 256


def test_a_table_that_had_too_little_time_is_warned_of_or_mended(gpu):
    with pytest.warns(wavetune.TuningWarning, match="compile only"):
        decorate(budget_s=1e-9, progress=lambda *_: gpu.clear_cache(None)).tune()
    a = torch.randn(3, 64)
    with pytest.warns(wavetune.TuningWarning, match="made in 1e-09 s, too little to compile"):
        assert len(launches(gpu, lambda: launch(decorate(budget_s=1e-9), a, 64))) == 1
    assert len(launches(gpu, lambda: launch(decorate(), a, 64))) > 100
    assert len(launches(gpu, lambda: launch(decorate(budget_s=9), a, 64))) == 1


def test_what_a_wrapper_holds_lasts_while_its_launch_is_profiled(gpu):
    class Held:
        pass

    held = weakref.WeakValueDictionary()

    def inputs(m, n, k):
        held[m, n, k] = local = Held()  # noqa: F841
        launch(kernel, torch.randn(m, k), n)

    gpu.stand_in = lambda call: held[call.M, call.N, call.K] and stand_in(call)
    kernel = decorate(inputs=inputs)
    assert kernel.tune().dropped == []
    assert len(held) < 3
