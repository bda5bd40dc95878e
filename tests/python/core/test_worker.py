from pathlib import Path

import pytest
from scripted_kernel import Scripted

import wavetune
from wavetune._triton.worker import tune_in_worker


def test_a_worker_is_restarted_after_each_culprit_and_none_is_left(tmp_path):
    kernel, states = Scripted(tmp_path / "log"), []
    given = {"culprits": 2, "progress": lambda *state: states.append(state)}
    with pytest.warns(wavetune.TuningWarning, match="dropped one"):
        assert tune_in_worker(kernel, None, given) == "the result"
    assert states == [("measuring", 0.5, 1)]
    workers = set(kernel.log.read_text().split())
    assert len(workers) == 3
    assert not any(Path("/proc", worker).exists() for worker in workers)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"status": 3}, "was lost: its process exited with status 3"),
        ({"unknown": 1}, "failed: TypeError"),
        ({"status": lambda: 1}, "must be picklable"),
    ],
)
def test_any_other_failure_is_raised_with_its_cause(tmp_path, given, words):
    with pytest.raises(wavetune.Error, match=words):
        tune_in_worker(Scripted(tmp_path / "log"), None, given)
