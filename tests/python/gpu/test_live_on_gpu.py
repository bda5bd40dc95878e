import time

import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("no GPU", allow_module_level=True)

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import wavetune  # noqa: E402
from wavetune._triton.live.background import background  # noqa: E402


def count_up(x, size, BLOCK: tl.constexpr, IDLE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # All but one config waste time first.
    for _ in range(IDLE):
        tl.atomic_add(x + at, 0, at < size)
    tl.atomic_add(x + at, 1, at < size)


def test_an_atomic_kernel_learns_from_single_launches_and_serves_a_graph_and_the_compiler():
    configs = [triton.Config({"BLOCK": 256, "IDLE": idle}) for idle in (0, 40, 60, 90)]
    kernel = triton.autotune(configs, [])(triton.jit(count_up))
    x = torch.zeros(1 << 16, dtype=torch.int32, device="cuda")

    def call(x):
        size = x.numel()
        kernel[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](x, size)

    wavetune.install()
    try:
        for number in range(300):
            call(x[: 1024 * (1 + number % 64)])
            while background._batch:
                time.sleep(0.01)
                background.poll()
        assert x[:1024].eq(300).all()

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call(x[:5008])
        assert kernel.best_config is configs[0]
        graph.replay()
        kernel.best_config = None
        torch.compile(call, fullgraph=True)(x)
        assert kernel.best_config is configs[0]
        assert x[:1024].eq(302).all()
    finally:
        wavetune.uninstall()
