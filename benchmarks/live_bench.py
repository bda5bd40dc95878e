"""`wavetune.install()` beside `triton.autotune`, on unedited kernels of published packages.

docs/live.md has the method. Writes benchmarks/results/GPU/live.csv.
"""

import argparse
import json
import multiprocessing
import operator
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from live_worker import UNSEEN, Outcome, Worker
from live_workloads import QUICK, WORKLOADS
from result_files import RESULTS, gpu_folder_name, write_rows
from triton.runtime.cache import triton_key

TUNERS = ("triton", "wavetune")
PHASES = (*TUNERS, "best")
# This process never starts the GPU, so its children need not import PyTorch again.
FORK = multiprocessing.get_context("fork")


def rows(workload: str, outcomes: dict[str, Outcome]) -> Iterator[dict[str, object]]:
    best = outcomes["best"]
    sites_of: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for site in best:
        if all(site in outcome for outcome in outcomes.values()):
            sites_of[tuple(site.split()[:2])].append(site)
    for (package, kernel), sites in sites_of.items():
        cases = [
            (site, str(n)) for site in sites for n in UNSEEN if str(n) in best[site]["times_us"]
        ]
        row: dict[str, object] = {"package": package, "kernel": kernel, "workload": workload}
        row["configs"] = best[sites[0]]["configs"]
        ours = outcomes["wavetune"][sites[0]]
        for name in TUNERS:
            outcome = outcomes[name]
            lost_s = sum(outcome[site]["total_s"] - best[site]["total_s"] for site in sites)
            row[f"{name}_lost_s"] = f"{lost_s:.3f}"
            row[f"{name}_host_us"] = f"{ours['host_us'][name]:.1f}"
        for cache in "", "warm_":
            times_us = [best[site][f"{cache}times_us"][length] for site, length in cases]
            oracle_us = [min(each.values()) for each in times_us]
            for name in TUNERS:
                picks = [outcomes[name][site]["picks"][length] for site, length in cases]
                picks_us = [each[pick] for each, pick in zip(times_us, picks, strict=True)]
                worst = max(map(operator.truediv, picks_us, oracle_us))
                row[f"{cache}{name}_us"] = f"{statistics.geometric_mean(picks_us):.3f}"
                row[f"{cache}{name}_worst"] = f"{worst:.3f}"
            row[f"{cache}oracle_us"] = f"{statistics.geometric_mean(oracle_us):.3f}"
        yield row | {
            "wavetune_new_size_host_us": f"{statistics.median(ours['new_size_host_us']):.1f}",
            "wavetune_served_s": f"{ours['served_s']:.0f}",
            "wavetune_learning_calls": ours["learning_calls"],
        }


class Benchmark:
    """Each phase of each workload runs in a new process, and leaves its outcome in a file."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options = options
        self._folder = folder / f"{options.calls}-calls-{options.step_ms:g}-ms"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._start_s = time.monotonic()

    def _path(self, workload: str, phase: str) -> Path:
        return self._folder / f"{workload}.{phase}.json"

    def _read(self, workload: str, phases: Sequence[str]) -> dict[str, Outcome]:
        return {p: json.loads(self._path(workload, p).read_text())["sites"] for p in phases}

    def _failed_kernels(self, workload: str) -> list[str]:
        return [path.stem.split(".")[1] for path in self._folder.glob(f"{workload}.*.failed")]

    def _is_whole(self, workload: str) -> bool:
        return all(self._path(workload, phase).exists() for phase in PHASES)

    def _measure(self, workload: str, phase: str, running: Any) -> None:
        """In the child."""
        caches, calls = self._folder / "caches" / workload, self._options.calls
        shutil.rmtree(caches / phase, ignore_errors=True)
        os.environ["WAVETUNE_CACHE_DIR"] = str(caches / phase / "wavetune")
        os.environ["TRITON_CACHE_DIR"] = str(binaries := caches / phase / "triton")
        if phase == "best":
            # What it has to compile must not slow down Triton's tuner on another workload.
            os.nice(19)
            for made in filter(Path.exists, (caches / tuner / "triton" for tuner in TUNERS)):
                shutil.copytree(made, binaries, dirs_exist_ok=True)
        left_out = self._failed_kernels(workload)
        worker = Worker(workload, phase == "wavetune", self._folder / "gpu", left_out, running)
        if phase == "best":
            sites = worker.with_best_configs(calls, [*self._read(workload, TUNERS).values()])
        else:
            # Triton does nothing between calls, so its calls need not wait.
            sites = worker.with_tuner(calls, self._options.step_ms / 1000 * (phase == "wavetune"))
        partial = self._path(workload, "partial")
        partial.write_text(json.dumps({"gpu": worker.gpu, "sites": sites}))
        partial.replace(self._path(workload, phase))

    def _run(self, workloads: Sequence[str], phases: Sequence[str]) -> None:
        """The workloads go through the phases side by side."""
        children: dict[Any, tuple[Any, str, str, Any]] = {}

        def start_next(workload: str) -> None:
            if due := [phase for phase in phases if not self._path(workload, phase).exists()]:
                running = FORK.RawArray("c", 1024)
                child = FORK.Process(target=self._measure, args=(workload, due[0], running))
                child.start()
                children[child.sentinel] = child, workload, due[0], running

        for workload in workloads:
            start_next(workload)
        while children:
            child, workload, phase, running = children.pop(wait(list(children))[0])
            child.join()
            news = f"ended with status {child.exitcode}" if child.exitcode else "done"
            if kernel := running.value.decode():
                news += f" in {kernel}, and starts again without that kernel"
                (self._folder / f"{workload}.{kernel}.failed").write_text(f"{phase}\n")
            elapsed_s = time.monotonic() - self._start_s
            print(f"{elapsed_s:4.0f} s  {workload}, {phase}: {news}", file=sys.stderr)
            if kernel or not child.exitcode:
                self._write()
                start_next(workload)

    def _write(self) -> None:
        whole = list(filter(self._is_whole, WORKLOADS))
        if found := [row for w in whole for row in rows(w, self._read(w, PHASES))]:
            gpu = json.loads(self._path(whole[0], "best").read_text())["gpu"]
            output = self._options.output or RESULTS / gpu_folder_name(gpu) / "live.csv"
            output.parent.mkdir(parents=True, exist_ok=True)
            write_rows(output, found)

    def run(self) -> list[str]:
        """Gives the workloads and kernels that failed."""
        workloads = self._options.workloads
        # The tuners follow each other, so that neither takes cores from the other.
        self._run(workloads, ["wavetune"])
        self._run([w for w in workloads if self._path(w, "wavetune").exists()], ["triton", "best"])
        self._write()
        kernels = [kernel for workload in workloads for kernel in self._failed_kernels(workload)]
        return [workload for workload in workloads if not self._is_whole(workload)] + kernels


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    quick = [make.__name__ for make in QUICK]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=quick)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--step-ms", type=float, default=20, help="from one call to the next")
    parser.add_argument("--output", type=Path, help="instead of the GPU's folder of results")
    parser.add_argument("--resume", type=Path, help="keep each phase here, and skip those found")
    options = parser.parse_args(words)
    # Any program that uses Triton waits for this once, whatever its tuner.
    triton_key()
    with tempfile.TemporaryDirectory() as scratch:
        failed = Benchmark(options, options.resume or Path(scratch)).run()
    if failed:
        print(f"the results lack {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
