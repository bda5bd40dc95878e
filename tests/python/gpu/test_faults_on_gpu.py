import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("no GPU", allow_module_level=True)

import triton_rms_norm  # noqa: E402

import wavetune  # noqa: E402


@pytest.mark.parametrize(
    ("flaw", "words"), [(1, "faults "), (2, "hangs ")], ids=["strays", "spins"]
)
def test_a_bad_config_is_named_and_the_same_command_then_goes_on(flaw, words, root, monkeypatch):
    monkeypatch.setenv("FLAWS", str(flaw))
    command = [sys.executable, root / "tests/python/faulty_kernel.py"]
    first = subprocess.run(command, capture_output=True, text=True, check=False)
    assert first.returncode != 0
    assert f"BLOCK=512 FLAW={flaw} " in first.stderr
    assert f"of doubled {words}" in first.stderr
    second = subprocess.run(command, capture_output=True, text=True, check=False)
    assert second.returncode == 0, second.stderr
    (line,) = second.stdout.splitlines()
    assert line.startswith(f"{flaw} {words}")


def test_an_isolated_run_survives_both_and_this_process_keeps_its_gpu(monkeypatch):
    monkeypatch.setenv("FLAWS", "1 2")
    from faulty_kernel import doubled, inputs

    arguments = inputs(1 << 19, "cuda")
    with pytest.warns(wavetune.TuningWarning, match="dropped"):
        result = doubled.tune(isolate=True, budget_s=6)
    verbs = {entry.config["FLAW"]: entry.reason.split()[0] for entry in result.dropped}
    assert verbs == {1: "faults", 2: "hangs"}
    doubled[arguments.pop("grid")](count=1 << 19, **arguments)
    assert arguments["y"].equal(2 * arguments["x"])


def test_memory_stays_within_the_limit_and_is_given_back():
    limit, held = 64 << 20, []
    before = torch.cuda.memory_allocated()

    def progress(stage, done, seconds_left):
        if stage == "measuring":
            held.append(torch.cuda.memory_allocated() - before)

    triton_rms_norm.rms_norm_kernel.tune(
        dtype=torch.float16, budget_s=6, memory_limit_bytes=limit, progress=progress
    )
    assert len(held) > 100
    # Triton flushes the cache with 256 MiB of its own.
    assert max(held) <= limit + (264 << 20)
    assert torch.cuda.memory_allocated() - before < 1 << 20
