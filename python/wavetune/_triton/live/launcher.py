"""Launches the calls of one of Triton's Autotuner objects, each once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from wavetune import _core
from wavetune._triton.configs import Configs
from wavetune._triton.kernel import Arguments, Kernel
from wavetune._triton.live.learner import Learner
from wavetune._triton.live.timer import DoBench
from wavetune._triton.runs import for_hook
from wavetune._triton.runtime import current_runtime, device_reader

_MOST_PICKS_KEPT = 1 << 14

# Gives the configs that a call may run, each with its time by another table.
Guide = Callable[[Arguments], Mapping[int, float]]


def triton_key(tuner: Any, args: tuple[Any, ...], kwargs: Arguments) -> tuple[Any, ...]:
    """Under which Triton's tuner would keep the call's config."""
    given = dict(zip(tuner.arg_names, args)) | kwargs  # noqa: B905
    dtypes = (
        str(v.dtype) for k, v in given.items() if k in tuner.arg_names and hasattr(v, "dtype")
    )
    return *(given[name] for name in tuner.keys if name in given), *dtypes


class Launcher:
    """Without a guide it stands in for Triton's tuner, whose pruning and resetting it keeps."""

    def __init__(
        self,
        tuner: Any,
        kernel: Kernel,
        configs: Configs,
        keep: bool,
        do_bench: DoBench | None,
        guide: Guide | None = None,
    ) -> None:
        self._tuner = tuner
        self._kernel = kernel
        self._configs = configs
        self._keep = keep
        self._do_bench = do_bench
        self._guide = guide
        self._device = device_reader(kernel.interpreted)
        self._resets = guide is None and bool(tuner.reset_to_zero or tuner.user_defined_pre_hook)
        self._reset_keys = set(tuner.cache)
        # A new key of Triton's must not find a settled pick, even if only a float is new.
        exact = frozenset(kernel.constexprs).union(tuner.keys if self._resets else ())
        self._key_of = _core.CallReader([name in exact for name in kernel.arguments], exact).read
        self._picks: dict[Hashable, int] = {}
        self._learners: dict[int, Learner] = {}
        self._lock = threading.RLock()

    def run(self, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        key = self._key_of(self._device(), args, kwargs)
        config = self._picks.get(key)
        if config is None:
            return self._choose_and_launch(key, args, kwargs)
        return self._launch(config, args, kwargs)

    def _launch(self, index: int, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        tuner, settings = self._tuner, self._configs.settings[index]
        tuner.best_config = config = self._configs.configs[index]
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(tuner.arg_names, args), **kwargs) | settings)  # noqa: B905
        return tuner.fn.run(*args, **kwargs, **settings)

    def _learner(self) -> Learner:
        with self._lock:
            if (device := self._device()) not in self._learners:
                runtime = current_runtime(self._kernel.interpreted)
                self._learners[device] = Learner(
                    self._kernel,
                    self._configs,
                    runtime,
                    self._keep,
                    self._do_bench,
                    self._picks.clear,
                )
            return self._learners[device]

    def _allowed(self, args: tuple[Any, ...], kwargs: Arguments) -> Mapping[int, float]:
        if self._guide is not None:
            return self._guide(self._kernel.named(args, kwargs))
        with self._lock:
            self._tuner.nargs = dict(zip(self._kernel.arguments, args))  # noqa: B905
            try:
                left = self._tuner.prune_configs(kwargs)
            finally:
                self._tuner.nargs = None
            if left is self._tuner.configs and not self._configs.prunes:
                return dict.fromkeys(range(len(self._configs.declared)), 0)
            return dict.fromkeys(map(self._configs.index_of, left), 0)

    def _choose_and_launch(self, key: Hashable, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        arguments, learner = self._kernel.named(args, kwargs), self._learner()
        if not learner.reader.is_whole(arguments, kwargs):
            return self._launch(0, args, kwargs)
        with learner.lock:
            choice = learner.choose(key, arguments, lambda: self._allowed(args, kwargs))
            if choice is None:
                # So that the caller gets the error of Triton, or of its own grid.
                return self._launch(next(iter(self._allowed(args, kwargs)), 0), args, kwargs)
            if choice.settled:
                if len(self._picks) >= _MOST_PICKS_KEPT:
                    self._picks.clear()
                self._picks[key] = choice.config
            if kwargs.get("warmup"):
                return self._launch(choice.config, args, kwargs)
            if self._resets:
                self._reset_at_new_key(choice.config, args, kwargs)
            return choice.start(lambda: self._launch(choice.config, args, kwargs))

    def _reset_at_new_key(self, index: int, args: tuple[Any, ...], kwargs: Arguments) -> None:
        """Triton does so once it has benchmarked, and a caller may count on it."""
        tuner = self._tuner
        if (key := triton_key(tuner, args, kwargs)) not in self._reset_keys:
            self._reset_keys.add(key)
            arguments = self._kernel.named(args, kwargs) | self._configs.settings[index]
            tuner.pre_hook(for_hook(tuner, arguments, tuner.user_defined_pre_hook), reset_only=True)

    def best_known(self, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        """The Config for a call that is only being traced. None if there is nothing to go by."""
        index = self._learner().best_known(
            self._kernel.named(args, kwargs), self._allowed(args, kwargs)
        )
        return None if index is None else self._configs.configs[index]
