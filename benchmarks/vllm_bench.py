"""vLLM with the plug-in and without it, on random weights. docs/serving.md has the method.

Writes vllm.csv, vllm_serve.csv and vllm_agreement.csv to benchmarks/results/GPU.
"""

import argparse
import os
import tempfile
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path

import torch
from result_files import RESULTS, gpu_folder_name, replace_rows
from serving import agreement, models, serve, steps

# Each part's file, and the columns that tell which of its rows a new run replaces.
PARTS = {
    "agreement": ("vllm_agreement.csv", itemgetter("vllm", "compiled", "family")),
    "steps": ("vllm.csv", itemgetter("model", "dtype")),
    "serve": ("vllm_serve.csv", itemgetter("model")),
}
DEFAULTS: dict[str, dict[str, Iterable[str]]] = {
    "bf16": {"parts": PARTS, "models": models.TIMED, "families": models.SMALL},
    "fp8": {
        "parts": ["agreement", "steps"],
        "models": ["Qwen3-30B-A3B"],
        "families": models.SMALL_FP8,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=DEFAULTS, default="bf16", help="of the timed models")
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--models", nargs="+", choices=models.TIMED)
    parser.add_argument("--served", choices=models.TIMED, default=next(iter(models.TIMED)))
    parser.add_argument("--families", nargs="+", choices=[*models.SMALL, *models.SMALL_FP8])
    parser.add_argument("--rounds", type=int, default=2, help="of each server's load")
    parser.add_argument(
        "--uncompiled", action="store_true", help="for a vLLM that cannot compile on this PyTorch"
    )
    parser.add_argument("--output", type=Path, help="the folder for the results")
    parser.set_defaults(**DEFAULTS[parser.parse_args().dtype])
    options = parser.parse_args()
    if options.dtype != "bf16" and "serve" in options.parts:
        parser.error("the part `serve` runs only in bf16")
    results = options.output or RESULTS / gpu_folder_name(torch.cuda.get_device_name())

    os.environ.update(models.OFFLINE)
    # The servers' workers import `serving` too.
    os.environ["PYTHONPATH"] = f"{Path(__file__).resolve().parent}:{os.getenv('PYTHONPATH', '')}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        runs = {
            "agreement": agreement.run(folder, options.families, options.uncompiled),
            "steps": (row for m in options.models for row in steps.run(folder, m, options.dtype)),
            "serve": serve.run(folder, options.served, options.rounds),
        }
        for part in options.parts:
            name, key = PARTS[part]
            replace_rows(results / name, runs[part], key)


if __name__ == "__main__":
    main()
