"""Takes over `triton.autotune`. Nothing here imports Triton or PyTorch before the program does."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from wavetune._core import Error
from wavetune._patches import Patch, when_imported
from wavetune._serving import TuningWarning

# The releases of Triton whose tuner we stand in for. docs/support.md says which are tested.
_KNOWN_TRITONS = ("3.6", "3.7", "3.8", "3.9")
_TRACER = "torch._higher_order_ops.triton_kernel_wrap"

_installed = False
_decorated = False
# PyTorch's class, once its module has run.
_tracer: type | None = None


@functools.cache
def knows_triton(version: str) -> bool:
    """Warns once if not."""
    if known := ".".join(version.split(".")[:2]) in _KNOWN_TRITONS:
        return known
    warnings.warn(
        f"WaveTune learns from live calls on Triton {_KNOWN_TRITONS[0]} to {_KNOWN_TRITONS[-1]}, "
        f"and this is {version}, so Triton's own tuner stays in charge",
        TuningWarning,
        stacklevel=4,
    )
    return False


@functools.cache
def _adoption() -> Any:
    from wavetune._triton.live import adoption

    return adoption


def _learning_run(stock: Callable[..., Any]) -> Callable[..., Any]:
    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if _installed and (launcher := _adoption().launcher_for(tuner, args, kwargs)):
            return launcher.run(args, kwargs)
        return stock(tuner, *args, **kwargs)

    return run


def _picking_trace(stock: Callable[..., Any]) -> Callable[..., Any]:
    def call_triton_kernel(tracer: Any, variable: Any, args: Any, kwargs: Any, tx: Any) -> Any:
        tuner = variable.kernel
        pick = getattr(tuner, "best_known", None)
        if pick is None and _installed:
            pick = functools.partial(_adoption().LiveAutotuner.best_known, tuner)
        if pick and variable.grid is not None and len(getattr(tuner, "configs", ())) > 1:
            from wavetune._triton.tracing import with_one_config

            variable = with_one_config(tracer, variable, args, kwargs, tx, pick)
        return stock(tracer, variable, args, kwargs, tx)

    return call_triton_kernel


_run = Patch("run", _learning_run)
_trace = Patch("call_triton_kernel", _picking_trace)


def _patch_tracer() -> None:
    if _tracer is not None and (_installed or _decorated):
        _trace.apply(_tracer)


def _meet_tracer(module: Any) -> None:
    global _tracer
    _tracer = module.TritonHOPifier
    _patch_tracer()


@functools.cache
def _watch_torch() -> None:
    when_imported(_TRACER, _meet_tracer)
    # Outside a graph Dynamo would trace the choosing of a config, as it does any Python.
    when_imported("torch._dynamo", lambda dynamo: dynamo.trace_rules.add("wavetune._triton"))


def use_picks_when_compiling() -> None:
    """For kernels that `wavetune.autotune` has decorated."""
    global _decorated
    _decorated = True
    _watch_torch()
    _patch_tracer()


def _install_in(triton: Any) -> None:
    global _installed
    if knows_triton(triton.__version__):
        _installed = True
        _run.apply(triton.runtime.Autotuner)
        _watch_torch()
        _patch_tracer()


def install() -> None:
    """Every `triton.autotune` of this process, defined before or after, learns from its calls.

    WAVETUNE_INSTALL=1 in the environment does the same, with no change to the program.
    """
    try:
        import triton
    except ModuleNotFoundError as error:
        raise Error(f"wavetune.install needs PyTorch and Triton: {error}") from error
    _install_in(triton)


def uninstall() -> None:
    """Gives the kernels back to Triton's own tuner. What they have learned stays saved."""
    global _installed
    _cancel_waiting()
    _installed = False
    _run.undo()
    if not _decorated:
        _trace.undo()
    if "wavetune._triton.live.adoption" in sys.modules:
        _adoption().release_all()


_cancel_waiting: Callable[[], object] = bool
if os.environ.get("WAVETUNE_INSTALL", "") not in ("", "0"):
    # Now, since those modules import Triton themselves, and are then only half run.
    _watch_torch()
    _cancel_waiting = when_imported("triton", _install_in)
