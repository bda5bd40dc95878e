"""Which of a kernel's binaries are on the GPU, and getting the others there."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from wavetune import _core
from wavetune._triton.live.background import Compile, background
from wavetune._triton.runs import Binary, Run, compile_of, load
from wavetune._triton.runtime import Runtime


class Binaries:
    """Those of calls that Triton specialises alike. A key tells one config's from the others."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiles: dict[Hashable, Compile] = {}
        self._binaries: dict[Hashable, Binary] = {}

    def is_loaded(self, key: Hashable) -> bool:
        return key in self._binaries and not self._binaries[key].failure

    def failure(self, key: Hashable) -> _core.Failure | None:
        known = self._binaries.get(key) or self._compiles.get(key)
        return known.failure if known is not None else None

    def load_now(self, key: Hashable, run: Callable[[], Run]) -> bool:
        """Compiles if need be."""
        if key not in self._binaries:
            self._binaries[key] = load(lambda: run().compile(), self._runtime)
        return self.is_loaded(key)

    def is_compiled(self, key: Hashable, run: Callable[[], Run]) -> bool:
        """If not, it will be in the background."""
        if key in self._binaries:
            return True
        if key not in self._compiles:
            if (found := compile_of(run(), self._runtime)) is None:
                return True
            self._compiles[key] = background.submit(*found)
        return self._compiles[key].done

    def resident_blocks(self, key: Hashable) -> int:
        if (compiled := self._binaries[key].compiled) is None:
            return 1
        needs = compiled.n_regs, compiled.metadata.shared, compiled.metadata.num_warps
        return _core.resident_blocks(self._runtime.device, *needs)
