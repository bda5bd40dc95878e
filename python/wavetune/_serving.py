"""Whether decorated kernels may profile."""

import os

_serving = os.environ.get("WAVETUNE_SERVING", "") not in ("", "0")


class TuningWarning(UserWarning):
    """A kernel runs, but not as fast as it might: it has no table, or lost some configs."""


def set_serving(serving: bool = True) -> None:
    """While serving, nothing is profiled: a kernel with no table warns and uses a default config.

    WAVETUNE_SERVING=1 in the environment starts a process in this mode.
    """
    global _serving
    _serving = serving


def is_serving() -> bool:
    return _serving
