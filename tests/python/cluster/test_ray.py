"""On a real local Ray, whose three GPUs exist only as numbers."""

import os
import sys
from pathlib import Path

import pytest

import wavetune

ray = pytest.importorskip("ray")

import wavetune.ray  # noqa: E402


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAVETUNE_CACHE_DIR", str(tmp_path_factory.mktemp("actors")))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("PYTHONPATH", os.pathsep.join(str(Path(p).resolve()) for p in sys.path))
        ray.init("local", num_cpus=2, num_gpus=3, include_dashboard=False, log_to_driver=False)
    yield
    ray.shutdown()


def simulate(**options):
    model = "mi308x" if int(ray.get_gpu_ids()[0]) == 2 else "a100"
    family = wavetune.Family.gemm(m=(1, 512), n=(512, 2048), k=(512, 2048))
    return wavetune.tune_simulated(family, model, **options)


def test_each_gpu_model_gets_a_table_from_all_its_gpus(tmp_path):
    def job(**options):
        result = simulate(**options)
        (tmp_path / f"{result.selector.device.name}-{os.getpid()}").write_text(
            str(result.new_shapes)
        )
        return result

    results = wavetune.ray.tune(job, budget_s=5, max_configs=6)
    assert list(results) == ["sim:a100", "sim:mi308x"]
    shares = [int(path.read_text()) for path in tmp_path.glob("sim:a100-*")]
    assert len(shares) == 2
    assert results["sim:a100"].new_shapes == sum(shares)
    merged = results["sim:a100"].selector
    assert merged.held_out_score.shapes + merged.held_out_score.unmeasured > max(shares)
    assert merged.held_out_score.geomean < 1.1
    assert len(merged.configs) <= 6
    assert results["sim:mi308x"].selector.device.sms == 80


def test_a_lost_actors_work_is_done_again(tmp_path):
    def job(**options):
        with (tmp_path / f"seed-{options['seed']}").open("a") as file:
            if options["seed"] == 1 and file.tell() == 0:
                print("lost", file=file, flush=True)
                os._exit(1)
            print("done", file=file)
        return simulate(**options)

    results = wavetune.ray.tune(job, budget_s=2)
    logs = [(tmp_path / f"seed-{seed}").read_text().split() for seed in range(3)]
    assert logs == [["done"], ["lost", "done"], ["done"]]
    assert any("actor was lost" in note for note in results["sim:a100"].warnings)


def another_job(gpus):
    @ray.remote(num_gpus=gpus, num_cpus=0)
    class Neighbour:
        def ready(self):
            pass

    neighbour = Neighbour.remote()
    ray.get(neighbour.ready.remote())
    return neighbour


def test_the_wait_for_a_gpu_ends(monkeypatch):
    monkeypatch.setattr(wavetune.ray, "_START_TIMEOUT_S", 1)
    neighbour = another_job(gpus=3)
    with pytest.raises(wavetune.Error, match="no GPU of the cluster came free in 1 s"):
        wavetune.ray.tune(simulate, gpus=1)
    ray.kill(neighbour)


def test_shares_queue_when_another_job_holds_a_gpu():
    neighbour = another_job(gpus=2)
    (result,) = wavetune.ray.tune(simulate, gpus=2, budget_s=2).values()
    ray.kill(neighbour)
    assert result.selector.held_out_score.shapes > 0


def test_faults_end_the_job_with_their_cause():
    with pytest.raises(wavetune.Error, match="lost 3 times"):
        wavetune.ray.tune(lambda **options: os._exit(1), gpus=1)
    with pytest.raises(wavetune.InputError, match="unknown option 'budget'"):
        wavetune.ray.tune(simulate, gpus=1, budget=1)
    with pytest.raises(wavetune.InputError, match="from 1 to the cluster's 3"):
        wavetune.ray.tune(simulate, gpus=4)


def test_a_triton_kernels_table_reaches_the_drivers_cache():
    triton = pytest.importorskip("triton")
    import fake_gpu
    import torch
    import toy_kernel

    def job(**options):
        triton.runtime.driver.set_active(fake_gpu.FakeGpu("sm_80", toy_kernel.stand_in))
        return toy_kernel.decorate().tune(**options)

    assert list(wavetune.ray.tune(job, gpus=2, budget_s=8)) == ["fake sm_80"]
    gpu = fake_gpu.FakeGpu("sm_80", toy_kernel.stand_in)
    triton.runtime.driver.set_active(gpu)
    toy_kernel.launch(toy_kernel.decorate(), torch.randn(5, 64), 64)
    assert len(gpu.launches) == 1


def test_a_decorated_kernel_travels_by_name():
    pytest.importorskip("triton")
    from wavetune import kernels

    name_of = ray.remote(lambda job: job.__self__.base_fn.__name__)
    assert ray.get(name_of.remote(kernels.gemm_kernel.tune)) == "gemm_kernel"
