"""These need a process of their own: Triton reads the variable as it is imported."""

import os
import sys
from importlib.metadata import version

from packaging.version import Version

if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
    raise RuntimeError("run each folder of tests/python in a process of its own")
os.environ["TRITON_INTERPRET"] = "1"

# Triton 3.6's interpreter fails on numpy 2.4. With nothing collected, CTest reports a skip.
if Version(version("triton")) < Version("3.7") and Version(version("numpy")) >= Version("2.4"):
    collect_ignore_glob = ["*.py"]
