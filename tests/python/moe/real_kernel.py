"""Checks a real engine's kernel against PyTorch, on whatever Triton runs on."""

import sys
from pathlib import Path

import triton

from wavetune._core import SKIPPED
from wavetune._device import Device
from wavetune._moe.candidates import LayerCandidates
from wavetune._moe.command import nvidia_runtime, open_engine
from wavetune._moe.engine import LayerConfig
from wavetune._moe.job import Job, Layer, Precision, find_package
from wavetune._triton.runtime import Runtime

TILE = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 16}
PRECISIONS = {
    "bf16": Precision("bf16"),
    "fp8": Precision("fp8"),
    "fp8_channels": Precision("fp8", per_channel=True),
    "fp8_blocks": Precision("fp8", (64, 64)),
}


def check(folder, runtime, precision, experts):
    """Gives the number of runs that were right."""
    job = Job(find_package(None, Path(folder)), Layer(experts, 8, 2, 128, 128, 64), precision, 70)
    engine = open_engine(job, runtime)
    configs = [
        LayerConfig.of(TILE),
        engine.default(9),
        LayerConfig.of(TILE, TILE | {"USE_TMA": True}),
    ]
    candidates = LayerCandidates(engine, runtime, configs)
    cases = [(0, [1]), (0, [70]), (0, []), (1, [9])]
    # Earlier releases load by TMA only in fp8.
    if job.package.name == "sglang" and (precision.block or (job.package / "kernels").exists()):
        cases.append((2, [70]))
    for config, shape in cases:
        candidates.compile([(config, shape)], lambda *news: True)
        failures = candidates.failures() if shape else candidates.check([config])
        times_us = candidates.measure(shape, [config], 1)
        assert times_us[0] < SKIPPED and not failures, [f.reason for f in failures.values()]
    return len(cases)


if __name__ == "__main__":
    if triton.knobs.runtime.interpret:
        runtime, precisions = Runtime(), [Precision("fp16")]
        runtime.device = Device("interpreter", sms=1)
    else:
        runtime, precisions = nvidia_runtime(), PRECISIONS.values()
    print(sum(check(sys.argv[1], runtime, each, int(sys.argv[2])) for each in precisions))
