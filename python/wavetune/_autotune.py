"""The decorator. Triton and PyTorch are imported only once it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from wavetune._core import Error, InputError
from wavetune._family import Family, as_family
from wavetune._install import knows_triton, use_picks_when_compiling
from wavetune._options import TuneOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_BUDGET_S = 25


def autotune(
    configs: Sequence[Any],
    key: Sequence[str] = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = True,
    *,
    family: Family | str | None = None,
    inputs: Callable[..., Any] | None = None,
    names: Mapping[str, str | int | Callable[..., int]] | None = None,
    reference: Callable[..., Mapping[str, Any]] | None = None,
    outputs: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[TuneOptions],
) -> Callable[[Any], Any]:
    """In place of `triton.autotune`, whose arguments come first.

    With those alone, the kernel learns from its live calls. With `family` and `inputs` it is
    profiled once, for all shapes.

    family: "gemm", "grouped_gemm", "attention", or a Family with ranges or expressions of its own.
    inputs: takes the dimensions by name and makes new tensors. Then it either launches the kernel
        on them, or returns the kernel's arguments and "grid" in a dict.
    names: where each dimension and tile comes from, unless an argument or a parameter has its name.
    reference: takes arguments by name, and returns what each output must hold. Without it a config
        must agree with most others, on `outputs` or else on all tensors.
    rtol, atol: how far an element may be off in that check, as in `torch.isclose`.
    """
    try:
        import triton

        from wavetune._triton.autotuner import Autotuner
        from wavetune._triton.configs import Configs
        from wavetune._triton.description import Description
        from wavetune._triton.kernel import Kernel
        from wavetune._triton.live.adoption import LiveAutotuner
    except ModuleNotFoundError as error:
        raise Error(f"wavetune.autotune needs PyTorch and Triton: {error}") from error
    use_picks_when_compiling()
    # They are read for each table, and an iterator would last only for the first.
    if isinstance(options.get("shapes"), Iterator):
        options["shapes"] = list(options["shapes"])
    stock = {
        "reset_to_zero": reset_to_zero,
        "restore_value": restore_value,
        "pre_hook": pre_hook,
        "post_hook": post_hook,
        "warmup": warmup,
        "rep": rep,
        "use_cuda_graph": use_cuda_graph,
        "do_bench": do_bench,
    }
    checks: dict[str, Any] = {
        "reference": reference,
        "outputs": outputs,
        "rtol": rtol,
        "atol": atol,
    }

    def learn_live(jitted: Any) -> Any:
        for name, value in {"inputs": inputs, "names": names, **checks, **options}.items():
            if value is not None:
                raise InputError(f"{name} is for profiling, which needs a family")
        kernel = Kernel(jitted)
        kernel.require_arguments(key, "key")
        kind = LiveAutotuner if knows_triton(triton.__version__) else triton.runtime.Autotuner
        declared = Configs(configs, prunes=False).declared
        tuner = kind(
            jitted, kernel.arguments, declared, key, prune_configs_by=prune_configs_by, **stock
        )
        tuner.keep = cache_results
        return tuner

    def decorate(kernel: Any) -> Any:
        if family is None:
            return learn_live(kernel)
        if not callable(inputs):
            raise InputError(f"inputs must be a function of the shape, not {inputs!r}")
        description = Description(
            Kernel(kernel),
            configs,
            key=list(key),
            prune_by=prune_configs_by or {},
            family=as_family(family),
            names=names or {},
            inputs=inputs,
            options={"budget_s": DEFAULT_BUDGET_S, **options},
            keep_tables=cache_results,
            **checks,
        )
        return Autotuner(description, **stock)

    return decorate
