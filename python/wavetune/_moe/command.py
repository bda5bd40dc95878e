"""The stages of `wavetune moe`, and what it prints."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import triton

from wavetune import _core
from wavetune._core import Error, Failure, FailureKind
from wavetune._family import Family
from wavetune._measure.supervisor import supervised
from wavetune._moe import files
from wavetune._moe.candidates import LayerCandidates
from wavetune._moe.deployment import as_served
from wavetune._moe.engine import Engine, LayerConfig
from wavetune._moe.files import Baseline, Schedule
from wavetune._moe.job import Job, note
from wavetune._moe.screening import screen
from wavetune._moe.sglang import Sglang
from wavetune._moe.space import fault_groups, search_space
from wavetune._moe.vllm import Vllm
from wavetune._options import Options
from wavetune._triton.runtime import Runtime, current_runtime

# Each stage's share of the time that is left when it begins.
_COMPILE_SHARE = 0.45
_SCREENING_SHARE = 0.42
_COMPARISON_SHARE = 0.94


def open_engine(job: Job, runtime: Runtime) -> Engine:
    return {"vllm": Vllm, "sglang": Sglang}[job.package.name](job, runtime.device)


def nvidia_runtime() -> Runtime:
    if triton.knobs.runtime.interpret:
        raise Error("the interpreter's timings say nothing about a GPU; unset TRITON_INTERPRET")
    try:
        runtime = current_runtime(interpreted=False)
    except Error:
        raise Error("Triton finds no GPU") from None
    if not runtime.device.architecture.startswith("sm_"):
        raise Error(f"only NVIDIA GPUs are supported, not {runtime.device.name}")
    return runtime


def _layer_candidates(job: Job, configs: Sequence[LayerConfig]) -> LayerCandidates:
    runtime = nvidia_runtime()
    return LayerCandidates(open_engine(job, runtime), runtime, configs)


def supervised_layer(
    job: Job, configs: Sequence[LayerConfig], worker: _core.ChildProcess
) -> contextlib.closing[_core.Supervisor]:
    """LayerCandidates in a worker. This process puts nothing on the GPU."""
    try:
        return supervised(
            functools.partial(_layer_candidates, job, configs),
            Family.custom({"tokens": (1, job.max_tokens)}, "tokens", "1"),
            [{"config": str(config)} for config in configs],
            Options(),
            job.clock_s,
            worker=worker,
            fault_groups=fault_groups(configs),
        )
    except _core.OutOfMemory:
        raise Error(
            f"the GPU has too little free memory for one layer and {job.max_tokens} tokens; stop "
            "what else runs on it, or lower --max-tokens"
        ) from None


def _share_of_rest_s(job: Job, layer: _core.Supervisor, share: float) -> float:
    return share * max(job.budget_s - layer.clock_s(), 0)


def _shortlist(
    engine: Engine, layer: _core.Supervisor, space: Sequence[LayerConfig]
) -> Callable[[int], list[int]]:
    job = engine.job
    note(f"{job.clock_s():4.0f} s  compiling and checking {len(space)} configs")
    end_s = layer.clock_s() + _share_of_rest_s(job, layer, _COMPILE_SHARE)
    usable = layer.prepare(range(len(space)), lambda count: layer.clock_s() < end_s)
    failures = {c: failure for c, failure in layer.failures().items() if c < len(space)}
    if len(failures) == len(space):
        raise Error(f"no config works; {space[0]} {failures[0].reason}")
    if missed := len(space) - len(usable) - len(failures):
        note(
            f"warning: the budget left {missed} of {len(space)} configs uncompiled; Triton keeps "
            "the rest, so another run gets further"
        )
    budget_s = _share_of_rest_s(job, layer, _SCREENING_SHARE)
    if not usable or budget_s <= 0:
        return lambda tokens: []
    note(f"{job.clock_s():4.0f} s  screening the {len(usable)} that work")
    return screen(engine, layer, space, usable, budget_s)


def _warn_of(failures: Mapping[LayerConfig, Failure], baselines: Sequence[Baseline]) -> None:
    owners = {c: baseline.name for baseline in baselines[::-1] for c in baseline.schedule.values()}
    others = []
    for config, failure in failures.items():
        if config in owners:
            note(f"warning: {config}, of {owners[config]}, {failure.reason}")
        elif failure.kind is not FailureKind.does_not_fit:
            others.append(f"{config} {failure.reason}")
    if others:
        note(f"warning: dropped {len(others)} configs; for one, {others[0]}")


def _table(schedule: Schedule, speedups: Mapping[int, float], current: Schedule) -> str:
    rows = [("tokens", "speed-up", "config")]
    firsts = list(schedule)
    for first, end in zip(firsts, [*firsts[1:], math.inf], strict=True):
        gains = {tokens: gain for tokens, gain in speedups.items() if first <= tokens < end}
        if all(files.config_at(current, tokens) == schedule[first] for tokens in gains):
            outcome = "kept"
        elif math.inf in gains.values():
            outcome = "mended"
        else:
            outcome = f"{statistics.geometric_mean(gains.values()):.3f}"
        last = "" if end == first + 1 else " up" if end == math.inf else f"-{end - 1}"
        rows.append((f"{first}{last}", outcome, str(schedule[first])))
    return "\n".join(f"{tokens:<13} {outcome:<9} {config}" for tokens, outcome, config in rows)


def _choose(
    engine: Engine, baselines: Sequence[Baseline], worker: _core.ChildProcess
) -> tuple[Schedule, Schedule, dict[int, float]]:
    """The new schedule, the keys that give it, and its speed-up at each measured size."""
    job = engine.job
    space = [LayerConfig.of(config) for config in search_space(engine)]
    configs = list(dict.fromkeys([*space, *(c for b in baselines for c in b.schedule.values())]))
    with supervised_layer(job, configs, worker) as layer:
        shortlist = _shortlist(engine, layer, space)
        names = ", ".join(baseline.name for baseline in baselines)
        note(f"{job.clock_s():4.0f} s  comparing the best with {names}")
        schedule, keys, speedups, unmeasured = _core.compare_configs(
            layer,
            [{tokens: configs.index(c) for tokens, c in b.schedule.items()} for b in baselines],
            shortlist,
            job.max_tokens,
            job.held_out,
            layer.clock_s() + _share_of_rest_s(job, layer, _COMPARISON_SHARE),
        )
        _warn_of({configs[c]: failure for c, failure in layer.failures().items()}, baselines)
        for text in layer.notes():
            note(f"warning: {text}")
    if unmeasured:
        note(
            f"warning: time ran out, so {baselines[0].name} stays at {len(unmeasured)} sizes "
            f"from {unmeasured[0]} to {unmeasured[-1]} tokens; raise --budget"
        )
    return (
        {tokens: configs[config] for tokens, config in schedule.items()},
        {tokens: configs[config] for tokens, config in keys.items()},
        speedups,
    )


def run(job: Job, worker: _core.ChildProcess) -> None:
    runtime = nvidia_runtime()
    job, flags = as_served(job, runtime.device)
    engine = open_engine(job, runtime)
    output = (job.output or Path(os.environ.get(engine.variable) or "moe-configs")).absolute()
    files.require_writable(engine, output)
    baselines = files.find_baselines(engine, output)
    probe = LayerConfig.of({**dict(engine.default(1).up), "GROUP_SIZE_M": 3})
    files.require_loadable(engine, {1: probe}, {1: probe})
    note(f"tuning {engine.file_name} for {engine.release}, for up to {job.budget_s:g} s")

    schedule, keys, speedups = _choose(engine, baselines, worker)

    files.require_loadable(engine, keys, schedule)
    current, paths = baselines[0], engine.paths(output)
    changed = not paths[0].exists() or schedule != current.schedule
    if changed:
        files.save(engine, output, keys)
    note(f"{job.clock_s():4.0f} s  measured {len(speedups)} sizes")
    print(f"Against {current.name}:\n{_table(schedule, speedups, current.schedule)}")
    print("\n".join(f"wrote {path}" for path in paths) if changed else f"kept {paths[0]}")
    print(f"{engine.title} reads it when started with: {shlex.join(flags)}")
    print(f"export {engine.variable}={shlex.quote(str(output))}")
