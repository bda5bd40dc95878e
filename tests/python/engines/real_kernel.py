"""Checks a real engine's kernel against PyTorch, on whatever Triton runs on."""

import sys
from pathlib import Path

import triton

from wavetune._device import Device
from wavetune._engines.bench import Bench
from wavetune._engines.command import nvidia_runtime, open_engine
from wavetune._engines.engine import Setting
from wavetune._engines.job import Job, Layer, Precision, find_package
from wavetune._triton.runtime import Runtime

TILE = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 16}
PRECISIONS = {
    "bf16": Precision("bf16"),
    "fp8": Precision("fp8"),
    "fp8_blocks": Precision("fp8", (64, 64)),
}


def check(folder, runtime, precision, experts):
    """Gives the number of runs that were right."""
    job = Job(find_package(None, Path(folder)), Layer(experts, 8, 2, 128, 128, 64), precision, 70)
    engine = open_engine(job, runtime)
    bench = Bench(engine, runtime)
    cases = [(Setting.of(TILE), tokens, True) for tokens in (1, 70)]
    cases += [(Setting.of(TILE), 70, False), (engine.default(9), 9, True)]
    # Earlier releases load by TMA only in fp8.
    if job.package.name == "sglang" and (precision.block or (job.package / "kernels").exists()):
        cases.append((Setting.of(TILE, TILE | {"USE_TMA": True}), 70, True))
    for setting, tokens, exact in cases:
        run = bench.run(setting, bench.batch(tokens), exact)
        if runtime.device.name != "interpreter":
            bench.compile([run])
            assert bench.ready(run), bench.failures
        assert run.runs, bench.failures
        assert bench.check(run), bench.failures
    return len(cases)


if __name__ == "__main__":
    if triton.knobs.runtime.interpret:
        runtime, precisions = Runtime(), [Precision("fp16")]
        runtime.device = Device("interpreter", sms=1)
    else:
        runtime, precisions = nvidia_runtime(), PRECISIONS.values()
    print(sum(check(sys.argv[1], runtime, each, int(sys.argv[2])) for each in precisions))
