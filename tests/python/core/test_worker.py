"""Python's candidates in real worker processes, under the core's Supervisor."""

import math
import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from scripted_kernel import Scripted

import wavetune
from wavetune._core import FailureKind
from wavetune._measure.supervisor import start_worker, stopwatch, supervised
from wavetune._options import Options

FAMILY = wavetune.Family.custom({"count": (1, 9)}, "count", "1")


def in_worker(make, count=1):
    configs = [{"number": number} for number in range(count)]
    return supervised(make, FAMILY, configs, Options(), stopwatch(), worker=start_worker())


def test_each_bad_config_costs_only_itself_and_no_worker_is_left(tmp_path):
    script = ["runs", "faults", "hangs", "exits", "runs"]
    with in_worker(Scripted(tmp_path / "log", script).start, 5) as supervisor:
        assert supervisor.measure([7], range(5), 1) == [1, math.inf, math.inf, math.inf, 5]
        failures = {c: (f.kind, f.reason) for c, f in supervisor.failures().items()}
    assert failures == {
        1: (FailureKind.fault, "faults on count=7: as scripted"),
        2: (FailureKind.hang, "hangs on count=7: as scripted"),
        3: (FailureKind.fault, "faults on count=7: its process exited with status 3"),
    }
    workers = (tmp_path / "log").read_text().split()
    assert len(workers) > 3
    assert not any(Path("/proc", worker).exists() for worker in workers)


@pytest.mark.parametrize(
    ("word", "kind", "words"),
    [
        ("refuses", wavetune.InputError, "^bad inputs$"),
        ("slips", wavetune.Error, "TypeError: a slip"),
    ],
)
def test_any_other_error_is_raised_with_its_cause(tmp_path, word, kind, words):
    make = Scripted(tmp_path / "log", [word]).start
    with in_worker(make) as supervisor, pytest.raises(kind, match=words):
        supervisor.measure([7], [0], 1)


def test_a_worker_that_cannot_start_says_why():
    with pytest.raises(wavetune.InputError, match="must be picklable"):
        in_worker(lambda: None)
    with pytest.raises(wavetune.Error, match="was lost: its process exited with status 3"):
        in_worker(partial(os._exit, 3))


def test_a_worker_warms_up_before_it_is_needed_and_ends_if_it_never_is(tmp_path):
    os.mkfifo(log := tmp_path / "log")
    worker = start_worker(Scripted(log, []).start)
    process = Path("/proc", log.read_text().strip())
    assert process.exists()
    del worker
    assert not process.exists()


def test_ctrl_c_ends_the_wait_for_a_worker():
    main = threading.get_ident()
    threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGINT)).start()
    start_s = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        in_worker(partial(time.sleep, 600))
    assert time.monotonic() - start_s < 300
