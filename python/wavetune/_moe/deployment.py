"""The layer that an engine makes of a model, and the flags with which it runs that on Triton.

An engine may split the experts, refine their scales or add the shared expert to them, and each
changes the name of the file that it reads. So its own functions are asked, from its source files.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from wavetune._core import InputError
from wavetune._device import Device
from wavetune._moe.job import Job, note
from wavetune._moe.source import AllOff, Package

_VLLM_LAYERS = "vllm.model_executor.layers.fused_moe"


def _dataclass(kind: type | None = None, **options: Any) -> Any:
    """The decorator looks up the class's module, and the engine's is not imported."""
    if kind is None:
        return partial(_dataclass, **options)
    kind.__module__ = __name__
    return dataclass(kind, **options)


def _sharers(job: Job) -> int:
    """The GPUs that share one expert's width."""
    return max(job.tp // job.ep, 1)


def _quantises_on_loading(job: Job) -> bool:
    """Blocks of scales are taken to come from a checkpoint."""
    dtype, block, _ = job.precision
    return dtype == "fp8" and not block and not job.fields.get("quantization_config")


def _require_whole_blocks(job: Job, engine: str) -> None:
    block, width = job.precision.block, job.layer.width
    if block and _sharers(job) > 1 and any(width % side for side in block):
        raise InputError(
            f"{engine} cannot serve this: --tp {job.tp} leaves a GPU {width} columns of an expert, "
            f"which is no multiple of the {block[0]} × {block[1]} weights that share a scale; try "
            f"--ep {job.tp}"
        )


def _require_vllm_split(job: Job, package: Package) -> None:
    module = f"{_VLLM_LAYERS}.config"
    if job.ep == 1 or not (config := package.find(module, "FusedMoEParallelConfig")):
        return
    options = AllOff(enable_expert_parallel=True)
    made = config.make(job.tp, 1, max(job.ep // job.tp, 1), 1, options)
    if (made.tp_size, made.ep_size) != (_sharers(job), job.ep):
        raise InputError(
            f"vLLM does not split experts both ways, as --tp {job.tp} --ep {job.ep} would; give "
            f"--ep {made.ep_size} for --enable-expert-parallel, or else no --ep"
        )


def _with_vllm_blocks(job: Job, package: Package) -> Job:
    """Where a GPU's share is no multiple of the block, it refines the scales or pads the share."""
    scheme = job.fields.get("quantization_config")
    other_method = isinstance(scheme, dict) and scheme.get("quant_method") != "fp8"
    if other_method or not job.precision.block:
        return job
    layer, block = job.layer, list(job.precision.block)
    config = AllOff(
        hidden_dim=layer.hidden,
        intermediate_size=layer.width * _sharers(job),
        intermediate_size_per_partition=layer.width,
        tp_size=_sharers(job),
        ep_size=job.ep,
    )
    refine, pad = (
        package.find(f"{_VLLM_LAYERS}.oracle.fp8", name)
        for name in ("refine_fp8_moe_block_shape", "pad_tp_shard_to_weight_blocks")
    )
    if refine and (finer := refine(config, block)):
        note(f"vLLM refines the blocks of scales from {block} to {finer} for this --tp")
        return replace(job, precision=job.precision._replace(block=tuple(finer)))
    try:
        padded = pad and pad(config, block)
    except ValueError as error:
        raise InputError(f"vLLM cannot serve this: {error}") from None
    if not padded:
        return job
    width: Any = config.intermediate_size_per_partition
    note(f"vLLM pads a GPU's share of an expert from {layer.width} to {width} columns")
    up_width = layer.up_width // layer.width * width
    return replace(job, layer=layer._replace(width=width, up_width=up_width))


def _vllm(job: Job, device: Device) -> tuple[Job, list[str]]:
    first_rank = SimpleNamespace(rank_in_group=0)
    ranks = {"get_tensor_model_parallel_rank": lambda: 0, "get_dp_group": lambda: first_rank}
    package = Package(job.package, ranks | {"dataclass": _dataclass})
    try:
        _require_vllm_split(job, package)
        job = _with_vllm_blocks(job, package)
    except InputError:
        raise
    except Exception as error:
        note(f"warning: vLLM may want another name, as its code could not be asked: {error!r}")
    _require_whole_blocks(job, "vLLM")
    flags = ["--moe-backend", "triton"]
    if job.tp > 1:
        flags += ["--tensor-parallel-size", str(job.tp)]
    if job.ep > job.tp:
        flags += ["--data-parallel-size", str(job.ep // job.tp)]
    if job.ep > 1:
        flags.append("--enable-expert-parallel")
    if _quantises_on_loading(job):
        flags += ["--quantization", "fp8_per_channel" if job.precision.per_channel else "fp8"]
    return job, flags


def _sglang_fused_experts(job: Job, device: Device) -> int:
    """How many shared experts the model's class runs as routed ones, by default."""
    architecture = job.fields["architectures"][0]
    capability = int(device.architecture.removeprefix("sm_"))

    class Torch:
        cuda = SimpleNamespace(get_device_capability=lambda device=None: divmod(capability, 10))

        def __getattr__(self, name: str) -> Any:
            return getattr(torch, name)

    options = (
        "get_exec",
        "get_moe_a2a_backend",
        "get_moe_runner_backend",
        "is_deepep_class_backend",
        "is_sbo_enabled",
        "is_tbo_enabled",
    )
    supplied: dict[str, Any] = dict.fromkeys(options, AllOff())
    supplied |= dict.fromkeys(["_is_hip", "_is_musa", "_is_npu", "_use_aiter"], False)
    supplied |= {"_is_cuda": True, "_device_sm": capability, "torch": Torch()}
    supplied["get_parallel"] = lambda: AllOff(moe_ep_size=job.ep, moe_tp_size=_sharers(job))
    package = Package(job.package, supplied)
    defines = re.compile(rf"^class {re.escape(architecture)}\b".encode(), re.MULTILINE)
    paths = sorted((job.package / "srt/models").glob("*.py"))
    (path,) = (path for path in paths if defines.search(path.read_bytes()))
    model = package.globals_of(f"sglang.srt.models.{path.stem}")[architecture]

    config = SimpleNamespace(**job.fields)
    quantisation = None
    if scheme := job.fields.get("quantization_config"):
        # Other methods can keep the shared experts in another type than the routed ones.
        alike = scheme["quant_method"] == "fp8"
        quantisation = AllOff(
            get_name=lambda: scheme["quant_method"], can_fuse_shared_expert=lambda: alike
        )
    if model.shared_experts_fusion_disable_reason(config, quantisation):
        return 0
    return int(model.num_fusable_shared_experts(config))


def _sglang(job: Job, device: Device) -> tuple[Job, list[str]]:
    _require_whole_blocks(job, "SGLang")
    flags = ["--moe-runner-backend", "triton"]
    if (gpus := max(job.tp, job.ep)) > 1:
        flags += ["--tp-size", str(gpus)]
    if job.ep > 1:
        flags += ["--ep-size", str(job.ep)]
    if _quantises_on_loading(job):
        flags += ["--quantization", "w8a8_fp8" if job.precision.per_channel else "fp8"]
    if not job.may_fuse_shared:
        return job, flags
    try:
        fused = _sglang_fused_experts(job, device)
    except Exception:
        # Whatever the engine would have done, the flag below makes it run the layer that is tuned.
        fused = 0
    if not fused:
        return job, [*flags, "--disable-shared-experts-fusion"]
    note(f"SGLang runs the model's shared experts as {fused} more of the routed ones")
    counts = {n: getattr(job.layer, n) + fused for n in ("experts", "all_experts", "top_k")}
    return replace(job, layer=job.layer._replace(**counts, shared=fused)), flags


def as_served(job: Job, device: Device) -> tuple[Job, list[str]]:
    """The job for the layer that the engine runs when it is started with the flags."""
    return {"vllm": _vllm, "sglang": _sglang}[job.package.name](job, device)
