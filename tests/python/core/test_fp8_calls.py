import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_ops_are_right_on_the_emulator_and_find_their_tables(root):
    libraries = Path(os.environ["WAVETUNE_COMMAND"]).parent / "tests/emulated_gpu"
    if not libraries.exists():
        pytest.skip("the emulator needs NVRTC 13")
    # A process keeps the first driver that it loads.
    script = root / "tests/python/fp8_on_emulator.py"
    done = subprocess.run([sys.executable, script, libraries], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
