"""Profile a GPU kernel once, then pick a near-best config for any shape in nanoseconds."""

from wavetune import _core
from wavetune._autotune import autotune
from wavetune._core import Error, InputError
from wavetune._device import Device
from wavetune._family import Dimension, Family
from wavetune._fit import evaluate, fit
from wavetune._install import install, uninstall
from wavetune._selector import Pick, Score, Selector
from wavetune._serving import TuningWarning, set_serving
from wavetune._tune import DroppedConfig, TuneResult, tune, tune_simulated

__version__ = _core.version

__all__ = [
    "Device",
    "Dimension",
    "DroppedConfig",
    "Error",
    "Family",
    "InputError",
    "Pick",
    "Score",
    "Selector",
    "TuneResult",
    "TuningWarning",
    "autotune",
    "evaluate",
    "fit",
    "install",
    "set_serving",
    "tune",
    "tune_simulated",
    "uninstall",
]
