"""Runs the packages' own tests of the benchmark's kernels under `wavetune.install()`.

Each file has a process of its own. This module is also the pytest plug-in of those processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# flash-linear-attention publishes none: name those of a checkout.
PUBLISHED = (
    "liger/test/transformers/test_dyt.py",
    "liger/test/transformers/test_fused_moe.py",
    "liger/test/transformers/test_mlp.py",
    "torchao/test/prototype/blockwise_fp8_training/test_blockwise_kernels.py",
)
NO_KERNEL_LEARNED = 10


def pytest_sessionfinish(session: Any) -> None:
    """Tests that were skipped, or that Triton's tuner served, show nothing."""
    from wavetune._triton.live.adoption import learning_kernels

    print(f"\nkernels under WaveTune: {' '.join(learning_kernels()) or 'none'}")
    if not learning_kernels():
        session.exitstatus = session.exitstatus or NO_KERNEL_LEARNED


def passes(path: Path, options: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]
        settings = {"WAVETUNE_INSTALL": "1", "WAVETUNE_CACHE_DIR": scratch}
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        # The packages' tests import their helpers from the top of their own tree.
        top = next((p.parent for p in path.parents if p.name in ("test", "tests")), path.parent)
        words = ["-q", "--tb=short", "-c", os.devnull, f"--rootdir={top}", "-p", "no:cacheprovider"]
        run = subprocess.run(
            [sys.executable, "-m", "pytest", *words, "-p", "live_tests", path, *options],
            cwd=top,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    print(f"{'FAILED' if run.returncode else 'passed'}: {path}\n{run.stdout[-4000:]}", flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("packages", type=Path, help="the folder of scripts/live_packages.sh")
    parser.add_argument("--files", nargs="+", type=Path, help="in place of the published ones")
    given, options = parser.parse_known_args()
    paths = given.files or [given.packages / "tests-of" / name for name in PUBLISHED]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return 0 if all([*threads.map(lambda path: passes(path.resolve(), options), paths)]) else 1


if __name__ == "__main__":
    sys.exit(main())
