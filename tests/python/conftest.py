import os
import sys
from pathlib import Path

import pytest

import wavetune

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(Path(__file__).parent), str(ROOT / "examples")]
# Some of transformers' default configs and kernels would be downloaded.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVETUNE_CACHE_DIR", str(tmp_path / "cache"))
    if cubins := os.environ.get("WAVETUNE_TEST_CUBINS"):
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache/cubins").symlink_to(cubins)
    yield tmp_path / "cache"
    wavetune.set_serving(False)


@pytest.fixture(autouse=True)
def same_random_data():
    """Rounding has a tail, which fresh data would reach now and then."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    return ROOT
