"""These need a process of their own: Triton reads the variable as it is imported."""

import os
import sys

if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
    raise RuntimeError("run each folder of tests/python in a process of its own")
os.environ["TRITON_INTERPRET"] = "1"
