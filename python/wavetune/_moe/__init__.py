"""The Python side of `wavetune moe`, which tunes the Triton MoE kernels of vLLM and SGLang."""

from __future__ import annotations

from wavetune._core import Error, InputError
from wavetune._moe.job import note, read_job


def main(text: str) -> int:
    """Takes what src/cli/moe.cpp passes on, and gives the exit status."""
    try:
        job = read_job(text)
        # Only now, so that bad input is refused at once and the budget covers PyTorch's import.
        from wavetune._moe.command import run

        run(job)
    except (Error, OSError) as error:
        note(f"wavetune: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        note("wavetune: interrupted")
        return 130
    return 0
