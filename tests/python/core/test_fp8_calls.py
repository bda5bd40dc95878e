import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_host_code_gets_what_the_ops_were_given_and_finds_their_tables(root):
    driver = Path(os.environ["WAVETUNE_COMMAND"]).parent / "tests/fake_driver/libcuda.so.1"
    # A process keeps the first driver that it loads.
    script = root / "tests/python/fp8_on_fake_driver.py"
    done = subprocess.run([sys.executable, script, driver], capture_output=True, text=True)
    if "NVRTC" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
