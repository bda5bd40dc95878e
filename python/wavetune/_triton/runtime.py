"""The device that Triton runs on, as far as every backend tells of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
import triton
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler.compiler import make_backend
from triton.runtime import driver
from triton.runtime.cache import triton_key

from wavetune._core import Error
from wavetune._device import Device
from wavetune._triton.live.timer import LiveEventTimer, LiveTimer
from wavetune._triton.timers import EventTimer, Timer
from wavetune._triton.watch import GpuWatch, Watch


class Runtime:
    """Triton's interpreter, which runs one block after another on the CPU."""

    index = 0
    torch_device = torch.device("cpu")
    device = Device("interpreter", sms=1)

    def toolchain(self) -> list[str]:
        return [triton.__version__]

    def capturing(self) -> bool:
        return False

    def set_up_thread(self) -> None:
        """Makes this the calling thread's device."""

    def in_child(self, job: Callable[[], object]) -> None:
        """Compiles for this device in a forked child, which cannot ask the driver."""
        job()

    def watch(self, timeout_s: float) -> Watch:
        return Watch()

    def timer(self, watch: Watch | None = None) -> Timer:
        return Timer()

    def live_timer(self) -> LiveTimer:
        return LiveTimer()

    @contextlib.contextmanager
    def own_randomness(self) -> Iterator[None]:
        """Whatever is drawn inside leaves the program's random numbers as they were."""
        if self.torch_device.type == "cpu":
            fork = torch.random.fork_rng([])
        else:
            fork = torch.random.fork_rng([self.index], device_type=self.torch_device.type)
        with contextlib.ExitStack() as stack:
            stack.enter_context(fork)
            try:
                yield
            except Error:
                # After a fault the state may be out of reach, which must not hide the fault.
                with contextlib.suppress(RuntimeError):
                    stack.close()
                raise


class GpuRuntime(Runtime):
    """The GPU that is current when it is made."""

    def __init__(self) -> None:
        self._driver = driver.active
        self._api = self._driver.get_device_interface()
        self._target = self._driver.get_current_target()
        self.index = self._driver.get_current_device()
        self.torch_device = self._driver.get_active_torch_device()

        limits = self._driver.utils.get_device_properties(self.index)
        more = self._api.get_device_properties(self.index)
        architecture = self._target.arch
        self.device = Device(
            more.name,
            limits["multiprocessor_count"],
            f"sm_{architecture}" if isinstance(architecture, int) else str(architecture),
            warp_threads=self._target.warp_size,
            threads_per_sm=getattr(more, "max_threads_per_multi_processor", 2048),
            registers_per_sm=getattr(more, "regs_per_multiprocessor", 0) or 65536,
            shared_bytes_per_sm=max(
                getattr(more, "shared_memory_per_multiprocessor", 0), limits["max_shared_mem"]
            ),
            shared_bytes_per_block=limits["max_shared_mem"],
            l2_bytes=getattr(more, "L2_cache_size", 0),
        )

    def toolchain(self) -> list[str]:
        flags = sorted(get_cache_invalidating_env_vars().items())
        return [triton.__version__, triton_key(), make_backend(self._target).hash(), str(flags)]

    def capturing(self) -> bool:
        return bool(getattr(self._api, "is_current_stream_capturing", bool)())

    def set_up_thread(self) -> None:
        self._api.set_device(self.index)

    def in_child(self, job: Callable[[], object]) -> None:
        self._driver.get_current_target = lambda: self._target
        job()

    def watch(self, timeout_s: float) -> Watch:
        return GpuWatch(self._api, self.torch_device, timeout_s)

    def timer(self, watch: Watch | None = None) -> Timer:
        flush = functools.partial(
            self._driver.clear_cache, self._driver.get_empty_cache_for_benchmark()
        )
        return EventTimer(self._api, flush, watch)

    def live_timer(self) -> LiveTimer:
        return LiveEventTimer(self._api)


def device_reader(interpreted: bool) -> Callable[[], int]:
    """What gives the current device's index."""
    if interpreted:
        return int
    try:
        return driver.active.get_current_device  # type: ignore[no-any-return]
    except RuntimeError as error:
        raise Error("Triton finds no GPU; TRITON_INTERPRET=1 runs kernels on the CPU") from error


def current_runtime(interpreted: bool) -> Runtime:
    device_reader(interpreted)
    return Runtime() if interpreted else GpuRuntime()
