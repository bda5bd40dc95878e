"""The Python side of `wavetune moe`, which tunes the Triton MoE kernels of vLLM and SGLang."""

from __future__ import annotations

import functools

from wavetune._core import Error, InputError
from wavetune._measure.supervisor import start_worker
from wavetune._moe.job import Job, note, read_job


def _import_engine(job: Job) -> None:
    from wavetune._moe.command import nvidia_runtime, open_engine

    open_engine(job, nvidia_runtime())


def main(text: str) -> int:
    """Takes what src/cli/moe.cpp passes on, and gives the exit status."""
    try:
        job = read_job(text)
        # Both processes import PyTorch and the engine, which is slow, so they do it side by side.
        worker = start_worker(functools.partial(_import_engine, job))
        # Only now, so that bad input is refused at once and the budget covers PyTorch's import.
        from wavetune._moe.command import run

        run(job, worker)
    except (Error, OSError) as error:
        note(f"wavetune: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        note("wavetune: interrupted")
        return 130
    return 0
