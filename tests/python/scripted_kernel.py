"""Passes for a decorated kernel in a tuning worker, which then need not load PyTorch."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import wavetune
from wavetune._triton.worker import CulpritFound


@dataclass
class Scripted:
    log: Path

    def tune(self, culprits=0, status=0, progress=None):
        with self.log.open("a") as file:
            print(os.getpid(), file=file)
        if len(self.log.read_text().split()) <= culprits:
            raise CulpritFound("the config faults")
        if status:
            os._exit(status)
        progress("measuring", 0.5, 1)
        warnings.warn("dropped one", wavetune.TuningWarning, stacklevel=1)
        return "the result"
