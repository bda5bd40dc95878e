"""One tuning job on all the GPUs of a Ray cluster. Needs the `ray` extra."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterable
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


def _install(results: Iterable[TuneResult]) -> None:
    for result in results:
        for name in result._cache_names:
            _core.write_cached(name, result.selector.to_json())


class _Actor:
    """Holds one GPU. It draws shapes of its own, and compares configs on that GPU."""

    def ready(self) -> None:
        pass

    def measure(self, job: Job, seed: int, options: dict[str, Any]) -> _Share:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "share.csv.gz")
            result = job(seed=seed, fresh=True, recording=path, **options)
            return _Share(result, path.read_bytes())

    def install(self, results: list[TuneResult]) -> None:
        _install(results)


class _Attempt(NamedTuple):
    seed: int
    number: int
    # A task that ends once the actor has its GPU.
    ready: Any


def _measure(
    job: Job, options: dict[str, Any], count: int, actors: dict[int, Any]
) -> tuple[list[_Share], list[str]]:
    """Gives a share for each seed, and warnings. The actors that remain are left in `actors`."""
    pending: dict[Any, _Attempt] = {}
    shares, notes = [], []

    def start(seed: int, number: int) -> None:
        actor = actors[seed] = ray.remote(num_gpus=1, num_cpus=0)(_Actor).remote()
        attempt = _Attempt(seed, number, actor.ready.remote())
        pending[actor.measure.remote(job, seed, options)] = attempt

    for seed in range(count):
        start(seed, 1)
    last_news_s = time.monotonic()
    while pending:
        done, _ = ray.wait(list(pending), timeout=1)
        for task in done:
            seed, number, _ = pending.pop(task)
            try:
                shares.append(ray.get(task))
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                ray.kill(actors.pop(seed))
                if number == _MOST_ATTEMPTS:
                    raise Error(f"an actor was lost {number} times on the same work") from error
                notes.append("an actor was lost, and its work was done again")
                start(seed, number + 1)
        readiness = [attempt.ready for attempt in pending.values()]
        started, waiting = ray.wait(readiness, num_returns=len(readiness), timeout=0)
        idle = actors.keys() - {attempt.seed for attempt in pending.values()}
        # Where fewer GPUs are free than there are shares, finished actors hand theirs on.
        if waiting and idle and not done and ray.available_resources().get("GPU", 0) < 1:
            ray.kill(actors.pop(min(idle)))
        if done or started or idle:
            last_news_s = time.monotonic()
        elif time.monotonic() - last_news_s > _START_TIMEOUT_S:
            raise Error(f"no GPU of the cluster came free in {_START_TIMEOUT_S} s")
    return shares, notes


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
    cluster_gpus = int(ray.cluster_resources().get("GPU", 0))
    if cluster_gpus == 0:
        raise Error("the Ray cluster has no GPU")
    if gpus is not None and not 1 <= gpus <= cluster_gpus:
        raise InputError(f"gpus must be from 1 to the cluster's {cluster_gpus}, not {gpus}")

    start_s = time.monotonic()
    actors: dict[int, Any] = {}
    try:
        shares, notes = _measure(job, options, gpus or cluster_gpus, actors)
        by_chip: dict[str, list[_Share]] = {}
        for share in shares:
            by_chip.setdefault(_core.chip_name(share.result.selector.device), []).append(share)
        results: dict[str, TuneResult] = {}
        for chip in sorted(by_chip):
            result = _merged(by_chip[chip], notes, time.monotonic() - start_s)
            name = result.selector.device.name
            results[chip if name in results else name] = result
        tasks = [actor.install.remote(list(results.values())) for actor in actors.values()]
        ray.wait(tasks, num_returns=len(tasks), timeout=_START_TIMEOUT_S)
    finally:
        for actor in actors.values():
            ray.kill(actor)
    _install(results.values())
    return results
