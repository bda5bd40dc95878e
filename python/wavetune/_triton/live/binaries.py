"""Which of a kernel's binaries are on the GPU, and getting the others there."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from wavetune import _core
from wavetune._triton.live.background import Compile, background
from wavetune._triton.runs import Run, compile_of, load
from wavetune._triton.runtime import Runtime

# What CUDA reserves for each thread in any case.
_USUAL_STACK_BYTES = 1024


class Binaries:
    """Those of calls that Triton specialises alike. A key tells one config's from the others."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiles: dict[Hashable, Compile] = {}
        self._compiled: set[Hashable] = set()
        self._failed: set[Hashable] = set()
        # Triton's compiled kernels; None under the interpreter.
        self._loaded: dict[Hashable, Any] = {}

    def is_loaded(self, key: Hashable) -> bool:
        return key in self._loaded

    def failed(self) -> set[Hashable]:
        for key in [key for key, each in self._compiles.items() if each.done]:
            (self._failed if self._compiles.pop(key).failure else self._compiled).add(key)
        # One may have been needed, and loaded here, while a child failed on it.
        self._failed.difference_update(self._failed & self._loaded.keys())
        return self._failed

    def load_now(self, key: Hashable, run: Callable[[], Run]) -> bool:
        """Compiles if need be."""
        if key not in self._loaded and key not in self._failed:
            binary = load(lambda: run().compile(), self._runtime)
            if binary.failure:
                self._failed.add(key)
            else:
                self._loaded[key] = binary.compiled
        return key in self._loaded

    def load_to_try(self, key: Hashable, run: Callable[[], Run], in_use: Hashable) -> bool:
        """It fails if it spills far more than the one in use. The driver would wait for the GPU,
        and then keep so much stack for every thread that the GPU can hold."""
        if key not in self._loaded and self.load_now(key, run):
            most_bytes = max(_USUAL_STACK_BYTES, 2 * self._spilled_bytes(in_use))
            if self._spilled_bytes(key) > most_bytes:
                del self._loaded[key]
                self._failed.add(key)
        return key in self._loaded

    def _spilled_bytes(self, key: Hashable) -> int:
        return 4 * getattr(self._loaded[key], "n_spills", 0)

    def is_compiled(self, key: Hashable, run: Callable[[], Run]) -> bool:
        """If not, it will be in the background."""
        if key in self._loaded or key in self._compiled or key in self._failed:
            return True
        if key not in self._compiles:
            if (found := compile_of(run(), self._runtime)) is None:
                return True
            self._compiles[key] = background.submit(*found)
        return self._compiles[key].done

    def resident_blocks(self, key: Hashable) -> int:
        if (compiled := self._loaded[key]) is None:
            return 1
        needs = compiled.n_regs, compiled.metadata.shared, compiled.metadata.num_warps
        return _core.resident_blocks(self._runtime.device, *needs)
