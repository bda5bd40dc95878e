"""What the command was asked to do."""

from __future__ import annotations

import importlib.util
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from wavetune._core import InputError

ENGINES = ("vllm", "sglang")


class Layer(NamedTuple):
    """One GPU's share of a layer of experts."""

    experts: int
    all_experts: int
    top_k: int
    hidden: int
    # The outputs of the first product, which are twice `width` if it is gated.
    up_width: int
    width: int


class Precision(NamedTuple):
    dtype: str = "bf16"
    # For fp8, the rows and columns of a weight that share a scale. None is a whole expert.
    block: tuple[int, int] | None = None


@dataclass(frozen=True)
class Job:
    # Its name is the engine's.
    package: Path
    layer: Layer
    precision: Precision
    max_tokens: int
    budget_s: float = 0
    output: Path | None = None
    against: Sequence[Path] = ()
    held_out: Sequence[int] = ()
    # Whether to import the engine. If not, single definitions are run from its source files.
    installed: bool = False
    start_s: float = field(default_factory=time.monotonic)

    def clock_s(self) -> float:
        return time.monotonic() - self.start_s


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def find_package(engine: str | None, folder: Path | None) -> Path:
    """Without importing it."""
    names = [engine] if engine else ENGINES
    if folder is None:
        specs = filter(None, map(importlib.util.find_spec, names))
        places = [Path(spec.origin).parent for spec in specs if spec.origin]
        where = f"for {sys.executable}"
    else:
        folder = folder.resolve()
        places = [base / n for base in (folder, folder / "python") for n in names]
        places += [folder] if folder.name in names else []
        where = f"in {folder}"
    found = [place for place in places if (place / "__init__.py").is_file()]
    if not found:
        raise InputError(
            f"there is no package {' or '.join(names)} {where}; --python names the engine's "
            "Python, and --package a folder that holds its unpacked wheel"
        )
    if len({place.name for place in found}) > 1:
        raise InputError(f"there are both vllm and sglang {where}; choose one with --engine")
    return found[0]


def _model_field(path: Path, *names: str) -> Any:
    """The command has read this file before, so it is a JSON object."""
    try:
        config = json.loads((path / "config.json" if path.is_dir() else path).read_bytes())
    except ValueError:
        raise InputError(f"cannot tell the model's type from {path}; give --dtype") from None
    parts = [part for part in (config, config.get("text_config")) if isinstance(part, dict)]
    return next((part[name] for part in parts for name in names if part.get(name)), None)


def read_precision(config: Path, dtype: str | None, block: Any) -> Precision:
    if dtype in (None, "fp8"):
        scheme = _model_field(config, "quantization_config")
        method = scheme.get("quant_method", "?") if isinstance(scheme, dict) else scheme
        if method == "fp8" and isinstance(scheme, dict):
            dtype, block = "fp8", block or scheme.get("weight_block_size")
        elif dtype is None and method is not None:
            raise InputError(
                f"the model is quantised by {method!r}, and only bf16, fp16 and fp8 can be tuned; "
                "if its experts run in one of those, say which with --dtype"
            )
    if dtype is None:
        dtype = "fp16" if _model_field(config, "dtype", "torch_dtype") == "float16" else "bf16"
    if not block:
        return Precision(dtype)
    if dtype != "fp8":
        raise InputError(f"--block-shape is for fp8, not {dtype}")
    sides = (32, 64, 128, 256)
    if not isinstance(block, list) or len(block) != 2 or any(side not in sides for side in block):
        raise InputError(f"a block shape is two powers of 2 from 32 to 256, not {block}")
    return Precision(dtype, (int(block[0]), int(block[1])))


def read_job(text: str) -> Job:
    """From the JSON that src/cli/moe.cpp writes, in which an option that was not given is empty."""
    given = json.loads(text)
    package, output = (Path(given[n]) if given[n] else None for n in ("package", "output"))
    return Job(
        find_package(given["engine"], package),
        Layer(**given["layer"]),
        read_precision(Path(given["config"]), given["dtype"] or None, given["block_shape"]),
        given["max_tokens"],
        given["budget_s"],
        output,
        [Path(path) for path in given["against"]],
        given["held_out"],
        installed=package is None,
    )
