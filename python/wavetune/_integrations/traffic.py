"""A record of the shapes that a server runs, as files for `wavetune tune --shapes`.

A replayed CUDA graph calls no Python, so this counts the engine's steps and not the ops' calls. The
shapes follow from the steps and the layers' sizes, in a thread that writes now and then.
"""

import atexit
import functools
import logging
import math
import random
import tempfile
import threading
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wavetune._core import InputError

_SAVE_EVERY_S = 10.0
_EXACT_TOKENS = 512
_TILE_ROWS = 64
_ROUTED_TOKENS = 64
_FP8 = "_fp8"
_COLUMNS = {
    "gemm": "m,n,k",
    "grouped_gemm": "group_rows,n,k",
    "paged_attention": "sequences,tokens,max_q_len,max_kv_len,heads,kv_heads,head_dim,window",
}

#: The name of a file, and a row for it.
Call = tuple[str, str]


class Step(NamedTuple):
    """One forward pass."""

    #: With the padding that the engine adds to fit a graph.
    tokens: int
    sequences: int
    max_q_len: int
    max_kv_len: int


@dataclass(frozen=True)
class LinearSizes:
    n: int
    k: int
    #: An output layer gets only the last token of each sequence.
    is_output: bool = False
    is_fp8: bool = False

    @property
    def files(self) -> list[str]:
        return ["gemm" + _FP8 * self.is_fp8]

    def shapes(self, step: Step) -> Iterator[Call]:
        rows = step.sequences if self.is_output else _whole_tiles(step.tokens)
        yield self.files[0], f"{rows},{self.n},{self.k}"


@dataclass(frozen=True)
class SwigluSizes:
    """A dense MLP's gate and up layer, which runs as one expert."""

    n: int
    k: int
    #: With these it runs as a plain product.
    unfused_rows: range

    files = ("grouped_gemm", "gemm")

    def shapes(self, step: Step) -> Iterator[Call]:
        file = "gemm" if step.tokens in self.unfused_rows else "grouped_gemm"
        yield file, f"{_whole_tiles(step.tokens)},{self.n},{self.k}"


@dataclass(frozen=True)
class ExpertSizes:
    experts: int
    hidden: int
    width: int
    all_experts: int
    top_k: int
    is_fp8: bool = False

    @property
    def files(self) -> list[str]:
        return ["grouped_gemm" + _FP8 * self.is_fp8]

    def shapes(self, step: Step) -> Iterator[Call]:
        tokens = _whole_tiles(step.tokens)
        routed = min(tokens, _ROUTED_TOKENS)
        counts = [round(count * tokens / routed) for count in _route(self, routed)]
        if any(counts):
            rows = " ".join(map(str, counts))
            yield self.files[0], f"{rows},{2 * self.width},{self.hidden}"
            yield self.files[0], f"{rows},{self.hidden},{self.width}"


@dataclass(frozen=True)
class AttentionSizes:
    heads: int
    kv_heads: int
    head_dim: int
    #: 0 for none.
    window: int
    is_fp8: bool = False

    @property
    def files(self) -> list[str]:
        return ["paged_attention" + _FP8 * self.is_fp8]

    def shapes(self, step: Step) -> Iterator[Call]:
        # Hardly two steps have the same four counts, so each goes to the nearest power of two.
        counts = step.sequences, step.tokens, step.max_q_len, step.max_kv_len
        near = ",".join(str(2 ** round(math.log2(count))) for count in counts)
        yield self.files[0], f"{near},{self.heads},{self.kv_heads},{self.head_dim},{self.window}"


#: What the calls of a layer have in common. `shapes` gives each kernel call of a step.
Sizes = LinearSizes | SwigluSizes | ExpertSizes | AttentionSizes


def _whole_tiles(tokens: int) -> int:
    """This keeps the files short, and the number of tiles as it was."""
    return tokens if tokens <= _EXACT_TOKENS else tokens + -tokens % _TILE_ROWS


@functools.cache
def _route(sizes: ExpertSizes, tokens: int) -> list[int]:
    """A made-up routing: reading the real one would wait for the GPU, so no pick sees it either.

    A few tokens are routed at random and stand for the rest, which leaves the experts uneven.
    """
    router, experts = random.Random(0), range(sizes.all_experts)
    chosen = Counter(e for _ in range(tokens) for e in router.sample(experts, sizes.top_k))
    return [chosen[expert] for expert in range(sizes.experts)]


def padded(tokens: int, graph_sizes: Sequence[int]) -> int:
    """The least of the rising `graph_sizes` that holds the tokens, if any does."""
    place = bisect_left(graph_sizes, tokens)
    return graph_sizes[place] if tokens and place < len(graph_sizes) else tokens


class _ShapeFile:
    """Starts from what an earlier server left in it."""

    def __init__(self, path: Path, columns: str) -> None:
        self._path, self._header = path, f"{columns},weight"
        self.calls: Counter[str] = Counter()
        if not path.exists():
            return
        try:
            header, *rows = path.read_text().splitlines()
            if header != self._header:
                raise ValueError(f"its columns are not {self._header}")
            for shape, _, weight in (row.rpartition(",") for row in rows if row):
                self.calls[shape] += int(weight)
        except ValueError as error:
            raise InputError(f"WAVETUNE_RECORD cannot add to {path}: {error}") from None

    def write(self) -> None:
        rows = [f"{shape},{calls}" for shape, calls in self.calls.most_common()]
        whole = self._path.with_suffix(".partial")
        whole.write_text("\n".join([self._header, *rows, ""]))
        whole.replace(self._path)


class Traffic:
    """Adds to the files FOLDER/FAMILY.csv and FAMILY_fp8.csv. Raises InputError if it cannot."""

    def __init__(self, folder: Path, layers: Iterable[Sizes], log: logging.Logger) -> None:
        self._layers, self._log = Counter(layers), log
        self._steps: deque[Step] = deque()
        self._saving, self._closed = threading.Lock(), threading.Event()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            self._files = {
                name: _ShapeFile(folder / f"{name}.csv", _COLUMNS[name.removesuffix(_FP8)])
                for name in {name for sizes in self._layers for name in sizes.files}
            }
        except OSError as error:
            raise InputError(f"WAVETUNE_RECORD must name a writable folder: {error}") from None
        threading.Thread(target=self._keep_saving, name="wavetune-traffic", daemon=True).start()
        atexit.register(self.close)

    def count(self, step: Step) -> None:
        # An engine also runs steps in which nothing is computed.
        if all(step):
            self._steps.append(step)

    def close(self) -> None:
        self._closed.set()
        self._save()

    def _keep_saving(self) -> None:
        while not self._closed.wait(_SAVE_EVERY_S):
            self._save()

    def _save(self) -> None:
        with self._saving:
            steps = Counter(self._steps.popleft() for _ in range(len(self._steps)))
            if not steps:
                return
            for sizes, layers in self._layers.items():
                for step, count in steps.items():
                    for name, shape in sizes.shapes(step):
                        self._files[name].calls[shape] += count * layers
            try:
                for file in self._files.values():
                    file.write()
            except OSError as error:
                self._log.warning("WaveTune could not save the shapes that ran: %s", error)
