"""Running single definitions of a package that cannot be imported."""

import sys

import pytest

from wavetune._moe.source import Package

FILES = {
    "__init__.py": "import missing_extension",
    "settings.py": """
if False:
    LEVEL: int = 0
def __getattr__(name):
    return name.lower()
""",
    "tools/__init__.py": "from .numbers import Limits, power",
    "tools/numbers.py": """
import functools, missing_extension, math
BASE = 2
BASE += 1
class Limits:
    most = math.floor(BASE * 1.5)
    @functools.cache
    def unused(self):
        return missing_extension
def power(exponent: missing_extension.Integer):
    return BASE ** exponent
""",
    "main.py": """
import toy.settings as settings
from toy.tools import Limits, power, absent
from toy.platform import probe
try:
    import missing_extension
    FAST = True
except ImportError:
    FAST = False
raise SystemExit("the whole file ran")
def answer():
    from .tools.numbers import BASE
    return power(2), BASE, Limits.most, settings.LEVEL, FAST, probe(), len("ab")
def broken():
    return absent
""",
}


@pytest.fixture
def main(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    return Package(tmp_path / "toy", {"probe": lambda: "supplied"}).globals_of("toy.main")


def test_only_what_a_function_uses_is_run(main):
    assert main["answer"]() == (9, 3, 4, "level", False, "supplied", 2)
    assert "toy" not in sys.modules


def test_a_name_that_is_nowhere_is_named(main):
    with pytest.raises(ImportError, match="absent"):
        main["broken"]()
