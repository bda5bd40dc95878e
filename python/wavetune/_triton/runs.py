"""One config on one set of arguments: compiling it, and launching it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import torch
from triton.runtime import _async_compile
from triton.runtime.errors import OutOfResources

from wavetune import _core
from wavetune._core import Failure, FailureKind
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.runtime import Runtime
from wavetune._triton.tensors import shaped_by

_Key = TypeVar("_Key")
Job = Callable[[], object]


def for_hook(tuner: Any, arguments: Arguments, by_user: bool) -> Arguments:
    """Triton's own hooks fail on an optional tensor that is None."""
    names = () if by_user else (*tuner.reset_to_zero, *tuner.restore_value)
    return arguments | {name: torch.empty(0) for name in names if arguments[name] is None}


class Run:
    """A `tuner`'s hooks, which heed `reset_to_zero` and `restore_value`, run before and after."""

    def __init__(self, kernel: Any, config: Any, arguments: Arguments, tuner: Any = None) -> None:
        self._kernel = kernel
        self._config_hook = config.pre_hook
        self._tuner = tuner
        self._owner = arguments  # It may keep more than the arguments alive.
        self.arguments = {**arguments, **config.all_kwargs(), "warmup": False}
        if self._config_hook is not None:
            self.arguments |= shaped_by(self._config_hook, self.arguments)

    def blocks(self, kernel: Kernel) -> int:
        return kernel.blocks(kernel.with_derived(self.arguments))

    def compile(self) -> Any:
        """From any thread. None under the interpreter."""
        return self._kernel.run(**{**self.arguments, "warmup": True})

    def before(self) -> None:
        if tuner := self._tuner:
            tuner.pre_hook(for_hook(tuner, self.arguments, tuner.user_defined_pre_hook))

    def launch(self) -> None:
        try:
            if self._config_hook is not None:
                self._config_hook(self.arguments)
            self._kernel.run(**self.arguments)
        except Exception as error:
            self.after(error)
            raise

    def after(self, error: Exception | None = None) -> None:
        if tuner := self._tuner:
            arguments = for_hook(tuner, self.arguments, tuner.user_defined_post_hook)
            tuner.post_hook(arguments, exception=error)


class Binary(NamedTuple):
    compiled: Any = None
    failure: Failure = Failure()


def does_not_fit(error: OutOfResources) -> Failure:
    reason = f"does not fit: {error.required} of {error.name}, over {error.limit}"
    return Failure(FailureKind.does_not_fit, reason)


def _message_of(error: BaseException) -> str:
    """Triton puts a listing of the source before its message."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = str(getattr(error, "error_message", None) or error).strip().splitlines()
    return f"{type(error).__name__}: {lines[-1][:300]}" if lines else type(error).__name__


def load(compile_it: Callable[[], Any], runtime: Runtime) -> Binary:
    """Puts the compiled kernel on the GPU, or says why there is none."""
    try:
        compiled = compile_it()
        if compiled is None:
            return Binary()
        limit = runtime.device.shared_bytes_per_block
        if compiled.metadata.shared > limit:
            raise OutOfResources(compiled.metadata.shared, limit, "shared memory")
        # Asking for its launcher puts it on the GPU.
        compiled[1, 1, 1]
    except OutOfResources as error:
        return Binary(failure=does_not_fit(error))
    except Exception as error:
        reason = f"does not compile: {_message_of(error)}"
        return Binary(failure=Failure(FailureKind.compile_error, reason))
    return Binary(compiled)


class _Intercepted(BaseException):
    """Carries a compile out of Triton: its cache key, and the function that would do it."""


class _Interceptor:
    """Passes for Triton's AsyncCompileMode, which is handed each compile that memory lacks."""

    def submit(self, key: str, job: Job, *callbacks: object) -> None:
        raise _Intercepted(key, job)


def compile_of(run: Run, runtime: Runtime) -> tuple[str, Job] | None:
    """The part of compiling that a forked child can do; None if there is none to do."""
    token = _async_compile.active_mode.set(_Interceptor())
    try:
        run.compile()
    except _Intercepted as intercepted:
        return intercepted.args[0], functools.partial(runtime.in_child, intercepted.args[1])
    except Exception:
        pass  # It is raised again when the run is loaded.
    finally:
        _async_compile.active_mode.reset(token)
    return None


def _in_thread(run: Run) -> Any:
    try:
        return run.compile()
    except SystemError:
        # Some releases of Python 3.11 and 3.12 raise it if two threads parse source at once.
        return run.compile()


def build_all(
    runs: Mapping[_Key, Run],
    runtime: Runtime,
    timeout_s: float,
    done: Callable[[_Key, Binary], bool],
) -> None:
    """Compiles in parallel, and tells `done` of each run until that returns False.

    Children fill Triton's cache on disk, from which this process then loads.
    """
    jobs: dict[str, Job] = {}
    users: dict[str, list[_Key]] = {}
    for key, run in runs.items():
        if found := compile_of(run, runtime):
            name, jobs[name] = found
            users.setdefault(name, []).append(key)
        elif not done(key, load(run.compile, runtime)):
            return

    keys_of_job = list(users.values())
    raised: list[_Key] = []

    def finished(job: int, failure: Failure) -> bool:
        if failure.kind is FailureKind.compile_error:
            raised.extend(keys_of_job[job])
            return True
        return all(
            done(key, Binary(failure=failure) if failure else load(runs[key].compile, runtime))
            for key in keys_of_job[job]
        )

    if not _core.compile_in_processes(list(jobs.values()), timeout_s, finished):
        return
    # An exception does no harm here, and may have come only of being in a child.
    threads = ThreadPoolExecutor(None, "wavetune", runtime.set_up_thread)
    try:
        for key, future in [(key, threads.submit(_in_thread, runs[key])) for key in raised]:
            if not done(key, load(future.result, runtime)):
                return
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
