"""Which of Triton's own Autotuner objects learn from live calls, and on which calls."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

import triton

from wavetune._core import InputError
from wavetune._serving import TuningWarning
from wavetune._triton.configs import Configs
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.live.launcher import Launcher, triton_key
from wavetune._triton.live.learner import save_all

_ATTRIBUTE = "_wavetune"
_adopted: weakref.WeakSet[Any] = weakref.WeakSet()


class _Adoption:
    def __init__(self, tuner: Any) -> None:
        decorated = isinstance(tuner, LiveAutotuner)
        self.configs = list(tuner.configs)
        # Whatever else is in the cache, the kernel's package has put there.
        self.tuned_by_triton = set(tuner.cache) if hasattr(tuner, "configs_timings") else set()
        self.launcher = None
        try:
            configs = Configs(tuner.configs, bool(tuner.early_config_prune or tuner.perf_model))
            self.launcher = Launcher(
                tuner,
                Kernel(tuner.fn),
                configs,
                keep=not decorated or tuner.keep,
                # One that was written for Triton's tuner replays, and trying it would synchronise.
                do_bench=tuner._do_bench if decorated else None,
            )
        except InputError:
            warnings.warn(
                f"Triton's own tuner keeps {tuner.base_fn.__name__}, as its configs, or the "
                "decorators between its autotune and its jit, are not Triton's",
                TuningWarning,
                stacklevel=2,
            )


def launcher_for(tuner: Any, args: tuple[Any, ...], kwargs: Arguments) -> Launcher | None:
    """None if the call is Triton's: there is no choice, or its package has made it."""
    adoption: _Adoption | None = tuner.__dict__.get(_ATTRIBUTE)
    if adoption is None or adoption.configs != tuner.configs:
        if len(tuner.configs) < 2:
            return None
        if adoption is None or adoption.configs != list(tuner.configs):
            adoption = tuner.__dict__[_ATTRIBUTE] = _Adoption(tuner)
            _adopted.add(tuner)
    if len(tuner.cache) > len(adoption.tuned_by_triton):
        key = triton_key(tuner, args, kwargs)
        if key in tuner.cache and key not in adoption.tuned_by_triton:
            return None
    return adoption.launcher


def learning_kernels() -> list[str]:
    """The names of those that have been called."""
    return sorted({t.base_fn.__name__ for t in _adopted if t.__dict__[_ATTRIBUTE].launcher})


def release_all() -> None:
    save_all()
    for tuner in [tuner for tuner in _adopted if not isinstance(tuner, LiveAutotuner)]:
        del tuner.__dict__[_ATTRIBUTE]
        _adopted.discard(tuner)


class LiveAutotuner(triton.runtime.Autotuner):
    """What `wavetune.autotune` returns without a family."""

    keep = True

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if launcher := launcher_for(self, args, kwargs):
            return launcher.run(args, kwargs)
        return super().run(*args, **kwargs)

    def best_known(self, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        launcher = launcher_for(self, args, kwargs)
        return launcher and launcher.best_known(args, kwargs)
