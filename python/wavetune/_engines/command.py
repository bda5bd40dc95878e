"""The stages of `wavetune moe`, and what it prints."""

from __future__ import annotations

import math
import os
import shlex
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import triton

from wavetune._core import Error
from wavetune._engines import files
from wavetune._engines.bench import Bench
from wavetune._engines.engine import Engine, Setting
from wavetune._engines.finals import Standings, run_finals
from wavetune._engines.job import Job, note
from wavetune._engines.restart import restart, resumed
from wavetune._engines.screening import screen, usable
from wavetune._engines.sglang import Sglang
from wavetune._engines.space import search_space
from wavetune._engines.vllm import Vllm
from wavetune._triton.runtime import Runtime, current_runtime
from wavetune._triton.watch import Fault

# Each stage's share of the time that is left when it begins.
_COMPILE_SHARE = 0.45
_SCREENING_SHARE = 0.42
_FINALS_SHARE = 0.94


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


def _screened(bench: Bench) -> tuple[list[Setting], Callable[[int], list[int]]]:
    job = bench.job
    space = [Setting.of(config) for config in search_space(bench.engine)]
    note(f"{job.clock_s():4.0f} s  compiling and checking {len(space)} configs")
    runs = usable(bench, space, job.clock_s() + _COMPILE_SHARE * job.left_s())
    if missed := len(space) - len(runs) - len(bench.failures):
        note(
            f"warning: the budget left {missed} of {len(space)} configs uncompiled; Triton keeps "
            "the rest, so another run gets further"
        )
    budget_s = _SCREENING_SHARE * job.left_s()
    if not runs or budget_s <= 0:
        return [], lambda tokens: []
    note(f"{job.clock_s():4.0f} s  screening the {len(runs)} that work")
    return [run.setting for run in runs], screen(bench, runs, budget_s)


def _warn(bench: Bench, rivals: Sequence[files.Rival], standings: Standings) -> None:
    theirs = {setting: rival.name for rival in rivals[::-1] for setting in rival.steps.values()}
    for setting, failure in bench.failures.items():
        if setting in theirs:
            note(f"warning: {setting}, of {theirs[setting]}, {failure}")
    odd = [s for s, why in bench.failures.items() if s not in theirs and "not fit" not in why]
    if odd:
        note(f"warning: dropped {len(odd)} configs; for one, {odd[0]} {bench.failures[odd[0]]}")
    if sizes := standings.unmeasured:
        note(
            f"warning: time ran out, so {rivals[0].name} stays unchallenged at {len(sizes)} sizes "
            f"from {sizes[0]} to {sizes[-1]} tokens; raise --budget"
        )


def _table(standings: Standings, incumbent: files.Rival) -> str:
    rows = [("tokens", "speed-up", "config")]
    firsts = list(standings.steps)
    for first, end in zip(firsts, [*firsts[1:], math.inf], strict=True):
        setting = standings.steps[first]
        inside = [verdict for verdict in standings.verdicts if first <= verdict.tokens < end]
        gains = [verdict.incumbent_us / verdict.chosen_us for verdict in inside]
        if all(files.setting_at(incumbent.steps, v.tokens) == setting for v in inside):
            outcome = "kept"
        else:
            outcome = "mended" if math.inf in gains else f"{statistics.geometric_mean(gains):.3f}"
        last = "" if end == first + 1 else " up" if end == math.inf else f"-{end - 1}"
        rows.append((f"{first}{last}", outcome, str(setting)))
    return "\n".join(f"{tokens:<13} {outcome:<9} {config}" for tokens, outcome, config in rows)


def run(job: Job) -> None:
    job = resumed(job)
    runtime = nvidia_runtime()
    engine = open_engine(job, runtime)
    output = (job.output or Path(os.environ.get(engine.variable) or "moe-configs")).absolute()
    files.require_writable(engine, output)
    rivals = files.find_rivals(engine, output)
    probe = Setting.of({**dict(engine.default(1).up), "GROUP_SIZE_M": 3})
    files.require_loadable(engine, {1: probe}, {1: probe})
    note(f"tuning {engine.file_name} for {engine.release}, for up to {job.budget_s:g} s")

    try:
        bench = Bench(engine, runtime)
        screened, nominees = _screened(bench)
        names = ", ".join(rival.name for rival in rivals)
        note(f"{job.clock_s():4.0f} s  racing the best against {names}")
        end_s = job.clock_s() + _FINALS_SHARE * job.left_s()
        standings = run_finals(bench, rivals, screened, nominees, end_s)
    except Fault as fault:
        restart(job, fault)
    except torch.OutOfMemoryError:
        raise Error(
            f"the GPU has too little free memory for one layer and {job.max_tokens} tokens; stop "
            "what else runs on it, or lower --max-tokens"
        ) from None
    _warn(bench, rivals, standings)

    files.require_loadable(engine, standings.keys, standings.steps)
    paths = engine.paths(output)
    changed = not paths[0].exists() or standings.steps != rivals[0].steps
    if changed:
        files.save(engine, output, standings.keys)
    note(f"{job.clock_s():4.0f} s  measured {len(standings.verdicts)} sizes")
    print(f"Against {rivals[0].name}:\n{_table(standings, rivals[0])}")
    print("\n".join(f"wrote {path}" for path in paths) if changed else f"kept {paths[0]}")
    print(f"export {engine.variable}={shlex.quote(str(output))}")
