"""`wavetune.autotune` beside `triton.autotune`, on the portable kernels and unseen LLM shapes.

Writes benchmarks/results/triton/GPU/. Triton's tuner takes about ten minutes for each kernel. With
--stock-seconds it stops early, and a later run goes on with the shapes that it did not reach.
"""

import argparse
import csv
import functools
import gzip
import os
import random
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
from result_files import RESULTS, ROOT, gpu_folder_name, write_rows

from wavetune import kernels
from wavetune._family import Shape, named_shape
from wavetune._triton.inputs import InputMaker
from wavetune._triton.runs import Run
from wavetune._triton.runtime import current_runtime

FAMILIES = ("gemm", "grouped_gemm", "attention")
SHAPES = 100

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
    return list(csv.DictReader(text.splitlines()))


def seconds(action: Callable[[], object]) -> float:
    """On the host, with nothing queued before it."""
    torch.cuda.synchronize()
    start_s = time.perf_counter()
    action()
    return time.perf_counter() - start_s


class Race:
    def __init__(self, family: str, work: Path) -> None:
        self.family = family
        self.recording = work / f"{family}.csv.gz"
        self.ours = getattr(kernels, f"{family}_kernel")
        self.description = self.ours._description
        self.dimensions = [axis.name for axis in self.description.axes]
        key = [axis.source for axis in self.description.axes]
        # It shares our binaries, so it is charged for no compiling, and we for all of it.
        self.stock = triton.autotune(self.ours.configs, key)(self.ours.fn)
        self.runtime = current_runtime(interpreted=False)
        self.timer = self.runtime.timer()
        self.maker = InputMaker(self.description, self.runtime, {}, {})

    def tune(self) -> Row:
        start_s = time.perf_counter()
        self.result = self.ours.tune(recording=self.recording)
        self.ours.warmup()
        tuning_s = time.perf_counter() - start_s
        score = self.result.selector.held_out_score
        return {
            "family": self.family,
            "configs": len(self.ours.configs),
            "dropped": len(self.result.dropped),
            "kept": len(self.result.selector.configs),
            "profiled_shapes": self.result.new_shapes,
            "tuning_s": round(tuning_s, 1),
            "held_out": round(score.geomean, 4) if score else "",
        }

    def shapes_in(self, recording: Path) -> dict[tuple[int, ...], Shape]:
        """By what Triton's tuner tells apart."""
        columns = ["group_rows", "n", "k"] if self.family == "grouped_gemm" else self.dimensions
        texts = dict.fromkeys(" ".join(row[c] for c in columns) for row in read_rows(recording))
        shapes = (named_shape(self.description.family, [*map(int, t.split())]) for t in texts)
        return {tuple(shape[name] for name in self.dimensions): shape for shape in shapes}

    def unseen_shapes(self) -> list[Shape]:
        shapes = list(self.shapes_in(ROOT / f"data/h100/{self.family}.llm.csv.gz").items())
        random.Random(0).shuffle(shapes)
        seen = self.shapes_in(self.recording)
        return [shape for key, shape in shapes if key not in seen][:SHAPES]

    def call(self, kernel: Any, arguments: Row, **settings: Any) -> Callable[[], object]:
        values = [arguments[name] for name in self.description.signature.passed]
        return lambda: kernel[arguments["grid"]](*values, **settings)

    def times_us(self, configs: list[Any], arguments: Row, rounds: int) -> dict[Any, float]:
        distinct = list(dict.fromkeys(configs))
        runs = [Run(self.ours.fn, config, arguments) for config in distinct]
        return dict(zip(distinct, self.timer.median_us(runs, rounds), strict=True))

    def search(self, arguments: Row) -> Any:
        dropped = [dict(entry.config) for entry in self.result.dropped]
        rows = self.description.space.rows(arguments)
        left = [c for c, row in zip(self.ours.configs, rows, strict=True) if row not in dropped]
        times = self.times_us(left, arguments, 1)
        left = [config for config in left if times[config] < 1.1 * min(times.values()) + 0.5]
        times = self.times_us(left, arguments, 5 if min(times.values()) < 500 else 1)
        return min(times, key=times.__getitem__)

    def race(self, shape: Shape, with_stock: bool) -> Row:
        arguments = self.maker(shape)
        first_call_s = seconds(self.call(self.ours, arguments))
        picks = {
            "wavetune": self.ours.best_config,
            "default": self.ours.configs[self.description.space.default_order(arguments)[0]],
            "oracle": self.search(arguments),
        }
        row: Row = {name: shape[name] for name in self.dimensions}
        row |= {"first_call_us": round(first_call_s * 1e6), "stock_s": "", "stock_us": ""}
        if with_stock:
            row["stock_s"] = round(seconds(self.call(self.stock, arguments)), 2)
            picks["stock"] = self.stock.best_config
            # Lets the clock recover from that search.
            time.sleep(0.03)
        long = min(self.times_us([picks["oracle"]], arguments, 1).values()) > 500
        times = self.times_us(list(picks.values()), arguments, 5 if long else 31)
        return row | {f"{name}_us": round(times[config], 2) for name, config in picks.items()}

    def host_costs(self, shape: Shape) -> Row:
        arguments = self.maker(shape)
        ours = self.call(self.ours, arguments)
        ours()
        picked = self.ours.best_config
        # With two configs it searches briefly, and its cache hit costs the same.
        other = next(config for config in self.ours.configs if config != picked)
        stock = triton.autotune([picked, other], self.stock.keys)(self.ours.fn)
        calls = {
            "wavetune": ours,
            "stock": self.call(stock, arguments),
            "bare": self.call(self.ours.fn, arguments, **picked.all_kwargs()),
        }
        samples: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(21):
            for name, call in calls.items():
                samples[name].append(seconds(functools.partial(timeit.timeit, call, number=100)))
        names = {"select": self.result.selector.select}
        statement = f"select({', '.join(str(shape[name]) for name in self.dimensions)})"
        select_s = statistics.median(timeit.repeat(statement, number=10_000, globals=names))
        costs = {f"{n}_call_us": round(statistics.median(s) * 1e4, 2) for n, s in samples.items()}
        return costs | {"select_ns": round(select_s * 1e5)}


def run(race: Race, folder: Path, stock_s: float) -> Row:
    summary = race.tune()
    shapes = race.unseen_shapes()
    path = folder / f"{race.family}.csv"
    done = {
        tuple(int(row[name]) for name in race.dimensions): row
        for row in read_rows(path)
        if row["stock_us"]
    }
    rows = []
    for shape in shapes:
        row = done.get(tuple(shape[name] for name in race.dimensions))
        if row is None:
            row = race.race(shape, with_stock=stock_s > 0)
            stock_s -= row["stock_s"] or 0
        rows.append(row)
        # A run that is cut short keeps what took long to get.
        write_rows(path, rows + [old for old in done.values() if old not in rows])
    write_rows(path, rows)
    smallest = min(zip(rows, shapes, strict=True), key=lambda pair: float(pair[0]["oracle_us"]))[1]
    return summary | race.host_costs(smallest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--stock-seconds", type=float, default=float("inf"), help="for each kernel")
    parser.add_argument("--keep", type=Path, help="a folder for the caches and the recordings")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    gpu = torch.cuda.get_device_name()
    folder = RESULTS / "triton" / gpu_folder_name(gpu)
    folder.mkdir(parents=True, exist_ok=True)
    machine = {"gpu": gpu, "triton": triton.__version__, "cores": len(os.sched_getaffinity(0))}
    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        work.mkdir(exist_ok=True)
        os.environ.update(WAVETUNE_CACHE_DIR=f"{work}/tables", TRITON_CACHE_DIR=f"{work}/triton")
        for family in options.family or FAMILIES:
            summary = run(Race(family, work), folder, options.stock_seconds) | machine
            others = [row for row in read_rows(folder / "summary.csv") if row["family"] != family]
            write_rows(folder / "summary.csv", [*others, summary])
            print(summary, flush=True)


if __name__ == "__main__":
    main()
