"""A `vllm.LLM` in a process of its own."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
_llm: Any = None
# vLLM takes long to import, and opens no GPU while it does.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["vllm.entrypoints.llm"])


def _start(environment: dict[str, str], options: dict[str, Any]) -> None:
    global _llm
    # Standard output is for the results.
    os.dup2(2, 1)
    os.environ.update({"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "WAVETUNE_STRICT": "1"} | environment)
    import vllm

    _llm = vllm.LLM(skip_tokenizer_init=True, **options)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_llm, *arguments)


class Engine(contextlib.AbstractContextManager["Engine"]):
    """Starts in the background."""

    def __init__(self, environment: dict[str, str], options: dict[str, Any]) -> None:
        self._process = ProcessPoolExecutor(1, FORKS)
        self.started = self._process.submit(_start, environment, options)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Calls function(llm, *arguments) there."""
        return self._process.submit(_call, function, *arguments)

    def __exit__(self, *_: object) -> None:
        # vLLM's own shutdown takes seconds, and may wait for its process group.
        with contextlib.suppress(BrokenExecutor):
            self._process.submit(os._exit, 0)
        self._process.shutdown()
