"""What the command was asked to do."""

from __future__ import annotations

import importlib.util
import json
import sys
import time
from collections.abc import Mapping, Sequence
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
    # So many of the experts, the last ones, take every token. They count in `top_k` too.
    shared: int = 0


class Precision(NamedTuple):
    dtype: str = "bf16"
    # For fp8, the rows and columns of a weight that share a scale. None is a whole expert.
    block: tuple[int, int] | None = None
    # For fp8 without a block: each row of a weight, and each token, has a scale.
    per_channel: bool = False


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
    # The degrees of tensor and expert parallelism that gave `layer`.
    tp: int = 1
    ep: int = 1
    # The language model's, from its config.json and --set.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # Whether the model has shared experts that `layer` does not count.
    may_fuse_shared: bool = False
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


def _checkpoint_precision(scheme: Any) -> Precision | None:
    """From a quantization_config. None unless both weights and activations are fp8."""
    method = scheme.get("quant_method") if isinstance(scheme, dict) else None
    if method == "fp8":
        return Precision("fp8", scheme.get("weight_block_size"))
    if method in ("fbgemm_fp8", "w8a8_fp8"):
        return Precision("fp8", per_channel=True)
    if method != "compressed-tensors":
        return None
    found = []
    for group in (scheme.get("config_groups") or {}).values():
        weights, inputs = (group.get(name) or {} for name in ("weights", "input_activations"))
        if any(
            (part.get("type"), part.get("num_bits")) != ("float", 8) for part in (weights, inputs)
        ):
            return None
        strategy = weights.get("strategy")
        if strategy not in ("tensor", "channel", "block"):
            return None
        found.append(Precision("fp8", weights.get("block_structure"), strategy == "channel"))
    return found[0] if found and found.count(found[0]) == len(found) else None


def read_precision(
    fields: Mapping[str, Any],
    dtype: str | None = None,
    block: Any = None,
    per_channel: bool = False,
) -> Precision:
    """What the options do not say comes from the model's fields."""
    scheme = fields.get("quantization_config")
    if scheme and dtype in (None, "fp8"):
        stored = _checkpoint_precision(scheme)
        method = scheme.get("quant_method", "?") if isinstance(scheme, dict) else scheme
        if stored is None and dtype is None:
            raise InputError(
                f"the model is quantised by {method!r}, and only bf16, fp16 and fp8 can be tuned; "
                "if its experts run in one of those, say which with --dtype"
            )
        dtype = "fp8"
        if stored is not None and not block and not per_channel:
            block, per_channel = stored.block, stored.per_channel
        elif not block and not per_channel:
            note(
                f"warning: taking one fp8 scale for each expert, as {method!r} is not understood; "
                "--per-channel or --block-shape changes that, and may change the file's name"
            )
    if dtype is None:
        dtype = "fp16" if "float16" in (fields.get("dtype"), fields.get("torch_dtype")) else "bf16"
    if per_channel and dtype != "fp8":
        raise InputError(f"--per-channel is for fp8, not {dtype}")
    if not block:
        return Precision(dtype, per_channel=per_channel)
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
        read_precision(
            given["fields"], given["dtype"] or None, given["block_shape"], given["per_channel"]
        ),
        given["max_tokens"],
        given["budget_s"],
        output,
        [Path(path) for path in given["against"]],
        given["held_out"],
        installed=package is None,
        **{name: given[name] for name in ("tp", "ep", "fields", "may_fuse_shared")},
    )
