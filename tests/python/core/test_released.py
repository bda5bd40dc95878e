"""Holds the commands and the Python package to what tests/released/surface.json lists."""

import importlib.util
import itertools
import json
import os
import subprocess
import sys

import pytest


def still_takes(old, new):
    """Whether every call with the old parameters means the same with the new ones."""
    # One that was required may gain a default.
    new = [name if (name := each.partition("=")[0]) in old else each for each in new]
    by_position = list(itertools.takewhile(lambda each: not each.startswith("*"), old))
    added_optional = all("=" in each or each.startswith("*") for each in new if each not in old)
    return set(old) <= set(new) and new[: len(by_position)] == by_position and added_optional


def test_what_counts_as_a_break():
    assert still_takes(["x", "y=1"], ["x", "y=1", "z=2", "*", "w=3"])
    assert still_takes(["x", "y=1"], ["x=0", "y=1"])
    for new in (
        ["x"],
        ["x", "y=2"],
        ["x", "z=2", "y=1"],
        ["x", "y=1", "*", "w"],
        ["x", "*", "y=1"],
    ):
        assert not still_takes(["x", "y=1"], new)


def test_nothing_released_is_gone_or_changed(root):
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "ray"))):
        pytest.skip("needs PyTorch, transformers and Ray")
    folder = root / "tests/released"
    listing = [sys.executable, folder / "surface.py", os.environ["WAVETUNE_COMMAND"]]
    now = json.loads(subprocess.check_output(listing))
    for name, old in json.loads((folder / "surface.json").read_text()).items():
        is_command = "." not in name
        assert set(old) <= set(now[name]) if is_command else still_takes(old, now[name]), name
