"""Times calls as an engine's layers make them: back to back in a CUDA graph.

A small kernel runs before each call, so that none overlaps the one before, and its own time is
taken off. L2 is emptied before each replay.
"""

import contextlib
import random
import statistics
from collections.abc import Callable, Iterable

import torch

from wavetune import InputError


class Chains:
    """Needs a current stream other than the default one."""

    #: The calls in each graph.
    length = 2

    def __init__(self) -> None:
        self._other_data = torch.zeros(32 << 20, device="cuda")
        self._small = torch.zeros(1024, device="cuda")
        self._pool = torch.cuda.graph_pool_handle()

    def capture(self, call: Callable[[int], object]) -> torch.cuda.CUDAGraph:
        """`call` is given its number in the graph."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool)
        for i in range(self.length):
            self._small.add_(1)
            call(i)
        graph.capture_end()
        self._last_graph = graph  # A pool lasts only as long as one of its graphs.
        return graph

    def fastest(
        self, call: Callable[[int], object], configs: Iterable[int], count: int
    ) -> list[int]:
        """The configs that are worth a graph, by the better of two single calls."""
        events = []
        for config in 2 * [*configs]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # This also keeps the GPU busy until the call is queued.
            for _ in range(2):
                self._other_data.sum()
            start.record()
            with contextlib.suppress(InputError):
                call(config)
                end.record()
                events.append((start, end, config))
        torch.cuda.synchronize()
        ranked = sorted((start.elapsed_time(end), config) for start, end, config in events)
        return list(dict.fromkeys(config for _, config in ranked))[:count]

    def time_us(self, graphs: dict[str, torch.cuda.CUDAGraph], rounds: int) -> dict[str, float]:
        """The median for one call. The graphs take turns, in a new order in each round."""
        graphs = graphs | {"nothing": self.capture(lambda _: None)}
        events: dict[str, list[list[torch.cuda.Event]]] = {name: [] for name in graphs}
        for _ in range(rounds + 1):
            for name in random.sample(list(graphs), len(graphs)):
                start, end = pair = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
                self._other_data.sum()
                start.record()
                graphs[name].replay()
                end.record()
                events[name].append(pair)
        torch.cuda.synchronize()
        graph_ms = {
            name: statistics.median(start.elapsed_time(end) for start, end in pairs[1:])
            for name, pairs in events.items()
        }
        nothing_ms = graph_ms.pop("nothing")
        return {name: (ms - nothing_ms) * 1e3 / self.length for name, ms in graph_ms.items()}


def check_rows(result: torch.Tensor, wanted: torch.Tensor, bound: float, whose: str) -> None:
    """Raises RuntimeError unless each row's error is below that share of the wanted row."""
    error = ((result - wanted).norm(dim=1) / wanted.norm(dim=1)).max()
    if not error < bound:
        raise RuntimeError(f"a row is {error:.3f} off {whose}")
