"""These need a process of their own: Triton reads the variable as it is imported."""

import os
import sys

import pytest
from packaging.version import Version

if "triton" in sys.modules and os.environ.get("TRITON_INTERPRET") != "1":
    raise RuntimeError("run each folder of tests/python in a process of its own")
os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def working_interpreter():
    import numpy as np
    import triton

    if Version(triton.__version__) < Version("3.7") and Version(np.__version__) >= Version("2.4"):
        pytest.skip("this Triton's interpreter needs numpy<2.4")
