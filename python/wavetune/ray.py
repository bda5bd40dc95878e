"""One tuning job on all the GPUs of a Ray cluster. Needs the `ray` extra."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from wavetune import _core
from wavetune._core import Error, InputError
from wavetune._selector import Selector
from wavetune._tune import TuneResult

try:
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("wavetune.ray needs Ray: pip install 'wavetune[ray]'") from error

__all__ = ["tune"]

Job = Callable[..., TuneResult]

_MOST_ATTEMPTS = 3
# For an actor to get a GPU, which another job may hold, or which may be gone with its node.
_START_TIMEOUT_S = 120


class _Share(NamedTuple):
    result: TuneResult
    recording: bytes


def _install(result: TuneResult) -> None:
    for name in result._cache_names:
        _core.write_cached(name, result.selector.to_json())


class _Actor:
    def ready(self) -> None:
        pass

    def measure(self, job: Job, seed: int, options: dict[str, Any]) -> _Share:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "share.csv.gz")
            result = job(seed=seed, fresh=True, recording=path, **options)
            return _Share(result, path.read_bytes())

    def install(self, results: list[TuneResult]) -> None:
        for result in results:
            _install(result)


class _ActorPool:
    """An actor for each GPU. Each draws shapes of its own, and compares configs on one GPU."""

    def __init__(self, job: Job, options: dict[str, Any]) -> None:
        self._job = job
        self._options = options
        self._actors: dict[int, Any] = {}
        self._attempts: dict[int, int] = {}
        # By what each actor is doing: its seed, and when it must have started by, if it has not.
        self._pending: dict[Any, tuple[int, float | None]] = {}
        self.notes: list[str] = []

    def start(self, seed: int) -> None:
        self._attempts[seed] = self._attempts.get(seed, 0) + 1
        self._actors[seed] = ray.remote(num_gpus=1, num_cpus=0)(_Actor).remote()
        self._pending[self._actors[seed].ready.remote()] = seed, time.monotonic() + _START_TIMEOUT_S

    def shares(self) -> list[_Share]:
        shares = []
        while self._pending:
            done, _ = ray.wait(list(self._pending), timeout=1)
            if not done:
                self._free_a_gpu()
                continue
            seed, deadline = self._pending.pop(done[0])
            try:
                answer = ray.get(done[0])
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                self._replace(seed, error)
                continue
            if deadline is None:
                shares.append(answer)
            else:
                task = self._actors[seed].measure.remote(self._job, seed, self._options)
                self._pending[task] = seed, None
        return shares

    def _replace(self, seed: int, error: Exception) -> None:
        ray.kill(self._actors.pop(seed))
        if self._attempts[seed] == _MOST_ATTEMPTS:
            raise Error(f"an actor was lost {_MOST_ATTEMPTS} times on the same work") from error
        self.notes.append("an actor was lost, and its work was done again")
        self.start(seed)

    def _free_a_gpu(self) -> None:
        """Where fewer GPUs are free than there are shares, finished actors hand theirs on."""
        now = time.monotonic()
        waiting = {task: entry for task, entry in self._pending.items() if entry[1] is not None}
        if not waiting:
            return
        idle = self._actors.keys() - {seed for seed, _ in self._pending.values()}
        if idle and ray.available_resources().get("GPU", 0) < 1:
            ray.kill(self._actors.pop(min(idle)))
        if idle or len(waiting) < len(self._pending):
            self._pending |= {t: (seed, now + _START_TIMEOUT_S) for t, (seed, _) in waiting.items()}
        elif all(now > (deadline or now) for _, deadline in waiting.values()):
            raise Error(f"no GPU of the cluster came free in {_START_TIMEOUT_S} s")

    def install(self, results: list[TuneResult]) -> None:
        tasks = [actor.install.remote(results) for actor in self._actors.values()]
        ray.wait(tasks, num_returns=len(tasks), timeout=_START_TIMEOUT_S)

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)


def _merged(shares: list[_Share], notes: list[str], elapsed_s: float) -> TuneResult:
    results = [share.result for share in shares]
    first = results[0]
    selector = first.selector
    if len(shares) > 1:
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{index}.csv.gz") for index in range(len(shares))]
            for path, share in zip(paths, shares, strict=True):
                path.write_bytes(share.recording)
            selector = Selector(_core.refit(paths, selector.to_json(), first._options))
    dropped = {str(entry.config): entry for result in results for entry in result.dropped}
    return replace(
        first,
        selector=selector,
        dropped=list(dropped.values()),
        warnings=list(dict.fromkeys([*notes, *(w for result in results for w in result.warnings)])),
        new_shapes=sum(result.new_shapes for result in results),
        elapsed_s=elapsed_s,
        _cache_names=sorted({name for result in results for name in result._cache_names}),
    )


def tune(job: Job, *, gpus: int | None = None, **options: Any) -> dict[str, TuneResult]:
    """Runs `job` on each GPU at once, and fits a table for each GPU model, by the model's name.

    `job` is a decorated kernel's `tune`, or any function that passes its keyword arguments on to
    `wavetune.tune`. It gets `options`. A kernel's tables are also put in the cache folder, here and
    on the actors' nodes.
    """
    for name in ("seed", "fresh", "recording"):
        if name in options:
            raise InputError(f"{name} cannot be given: each actor gets its own")
    if not ray.is_initialized():
        ray.init()
    present = int(ray.cluster_resources().get("GPU", 0))
    if present == 0:
        raise Error("the Ray cluster has no GPU")
    if gpus is not None and not 1 <= gpus <= present:
        raise InputError(f"gpus must be from 1 to the cluster's {present}, not {gpus}")

    start_s = time.monotonic()
    pool = _ActorPool(job, options)
    try:
        for seed in range(gpus or present):
            pool.start(seed)
        by_chip: dict[str, list[_Share]] = {}
        for share in pool.shares():
            by_chip.setdefault(_core.chip_name(share.result.selector.device), []).append(share)
        results: dict[str, TuneResult] = {}
        for chip, shares in sorted(by_chip.items()):
            result = _merged(shares, pool.notes, time.monotonic() - start_s)
            name = result.selector.device.name
            results[chip if name in results else name] = result
        pool.install(list(results.values()))
    finally:
        pool.close()
    for result in results.values():
        _install(result)
    return results
