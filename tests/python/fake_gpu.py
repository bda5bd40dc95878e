"""A Triton driver with no GPU behind it. Kernels are really compiled; a Python function stands in
for each launch, on CPU tensors, and says how long the launch took."""

import multiprocessing
from types import SimpleNamespace

import torch
from triton.backends.compiler import GPUTarget

from wavetune._measure import supervisor
from wavetune._triton.watch import GpuWatch

# The backend, its architecture and warp size, then SMs and shared memory for a block.
MODELS = {
    "sm_80": ("cuda", 80, 32, 108, 166912),
    "sm_90": ("cuda", 90, 32, 132, 232448),
    "sm_100": ("cuda", 100, 32, 148, 232448),
    "gfx942": ("hip", "gfx942", 64, 80, 65536),
    "gfx950": ("hip", "gfx950", 64, 256, 163840),
}


def fork_workers(patch):
    """A worker stays a forked copy of this process, which has the fake GPU."""

    def serve(socket):
        torch.set_num_threads(1)  # The pool's threads are not in the copy.
        supervisor._serve(socket)

    patch(supervisor, "_become_worker", serve)


class FakeGpu:
    """Is at once the driver, its `utils` and its device interface."""

    def __init__(self, model="sm_90", stand_in=lambda launch: 1.0):
        *target, self.sms, self.shared = MODELS[model]
        self.name = f"fake {model}"
        self.target = GPUTarget(*target)
        self.stand_in = stand_in
        self.utils = self
        self._now_us = multiprocessing.RawValue("d")
        self.capturing = False
        self.launches = []
        self.launched = 0
        # What the host takes to get a launch to the GPU, and the spin that the GPU has before it.
        self.host_us = self.ahead_us = 0
        self.loads = 0
        self.most_threads = 1024
        self.spills = lambda: 0
        # What a stand-in can set. As on a real GPU, either shows only when the host waits.
        self.ruined = self.spinning = False

    @property
    def now_us(self):
        """Forked workers share this clock."""
        return self._now_us.value

    @now_us.setter
    def now_us(self, value):
        self._now_us.value = value

    def stop_marking_at_a_fault(self, patch):
        """The host goes on queueing after the GPU has stopped."""
        mark = GpuWatch._mark
        patch(GpuWatch, "_mark", lambda *given: self.ruined or self.spinning or mark(*given))

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_active_torch_device(self):
        return torch.device("cpu")

    def get_empty_cache_for_benchmark(self):
        return None

    def clear_cache(self, cache):
        self.now_us += 80

    def get_device_properties(self, index):
        return {"multiprocessor_count": self.sms, "max_shared_mem": self.shared}

    def load_binary(self, name, binary, shared, device):
        self.loads += 1
        return 1, 1, 64, self.spills(), self.most_threads

    def unload_module(self, module):
        pass

    def launcher_cls(self, source, metadata):
        names = source.fn.arg_names

        def launch(x, y, z, *rest):
            if max(y, z) > 65535:
                raise RuntimeError("Triton Error [CUDA]: invalid argument")
            self.launched += 1
            arguments = dict(zip(names, rest[-len(names) :], strict=True))
            call = SimpleNamespace(**arguments, blocks=x * y * z, num_warps=metadata.num_warps)
            self.now_us += self.stand_in(call)
            self.launches.append({k: v for k, v in vars(call).items() if not torch.is_tensor(v)})

        return launch

    def get_device_interface(self):
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                self.at_us = None

            def record(self, stream):
                if gpu.capturing:
                    raise RuntimeError("an event in a capture cannot be timed")
                self.at_us, self.launched = gpu.now_us, gpu.launched
                self.late = gpu.host_us > gpu.ahead_us
                # An idle GPU passes the event, and then waits for the next launch.
                gpu.now_us += gpu.host_us if self.late else 0

            def query(self):
                """The GPU is three launches behind the host, unless it was idle."""
                return self.late or gpu.launched >= self.launched + 3

            def synchronize(self):
                pass

            def elapsed_time(self, end):
                return (end.at_us - self.at_us) / 1000

        def idle():
            if self.ruined:
                raise RuntimeError(
                    "CUDA error: an illegal memory access was encountered\nand so on"
                )
            return not self.spinning

        return SimpleNamespace(
            Event=Event,
            _sleep=lambda cycles: setattr(self, "ahead_us", cycles / 2000),
            get_device_properties=lambda index: SimpleNamespace(name=self.name),
            is_current_stream_capturing=lambda: self.capturing,
            current_stream=lambda: SimpleNamespace(query=idle),
            set_device=lambda index: None,
            synchronize=lambda: None,
        )
