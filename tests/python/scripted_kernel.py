"""Candidates for a worker, which then need not load PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path

import wavetune
from wavetune._core import Fault
from wavetune._measure.candidates import Candidates, Provenance


@dataclass
class Scripted(Candidates):
    """Each config does as its word in the script says."""

    log: Path
    script: list

    device = wavetune.Device("none", sms=1)
    provenance = Provenance("scripted")

    def start(self):
        with self.log.open("a") as file:
            print(os.getpid(), file=file)
        return self

    def measure(self, shape, configs, repeats):
        for config in configs:
            if self.script[config] in ("faults", "hangs"):
                raise Fault("as scripted", config, self.script[config] == "hangs")
            if self.script[config] == "exits":
                os._exit(3)
            if self.script[config] == "refuses":
                raise wavetune.InputError("bad inputs")
            if self.script[config] == "slips":
                raise TypeError("a slip")
        return [config + 1.0 for config in configs]
