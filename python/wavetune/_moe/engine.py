"""What vLLM and SGLang have in common: a kernel, a launcher for it, and a loader of its files."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import triton
import triton.language as tl

from wavetune._core import Error
from wavetune._device import Device
from wavetune._moe.batch import Assignment, Batch
from wavetune._moe.job import Job
from wavetune._moe.operands import Product
from wavetune._moe.source import AllOff, Package
from wavetune._triton.kernel import Arguments

Config = Mapping[str, Any]


class LayerConfig(NamedTuple):
    """An engine's configs for a layer's first product and for its second, as sorted items."""

    up: tuple[tuple[str, Any], ...]
    down: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(up: Config, down: Config | None = None) -> LayerConfig:
        return LayerConfig(tuple(sorted(up.items())), tuple(sorted((down or up).items())))

    def __str__(self) -> str:
        return _label(self.up) + ("" if self.down == self.up else f", then {_label(self.down)}")


def _label(items: Sequence[tuple[str, Any]]) -> str:
    rest = dict(items)
    tile = "x".join(str(rest.pop(f"BLOCK_SIZE_{side}")) for side in "MNK")
    short = {"GROUP_SIZE_M": "group", "num_warps": "warps", "num_stages": "stages"}
    return " ".join([tile, *(f"{short.get(name, name)}={value}" for name, value in rest.items())])


class Launch(NamedTuple):
    product: Product
    # With the grid and the compiler's options.
    arguments: Arguments
    # The slot of each row of `a` and of `c`, if they are in padded order.
    a_slots: torch.Tensor | None = None
    c_slots: torch.Tensor | None = None


class _Recorder:
    """Stands where the launcher looks for the kernel."""

    def __init__(self, kernel: Any) -> None:
        self._names = list(inspect.signature(kernel.fn).parameters)
        self.arguments: Arguments = {}

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def record(*values: Any, **named: Any) -> None:
            self.arguments = {**dict(zip(self._names, values, strict=False)), **named, "grid": grid}

        return record


def with_keywords(function: Callable[..., Any], **fixed: Any) -> Callable[..., Any]:
    """Releases differ in their parameters, so the result drops those that this one lacks."""
    known = inspect.signature(function).parameters
    return lambda **named: function(**{n: v for n, v in (fixed | named).items() if n in known})


class Engine:
    title: ClassVar[str]
    # The environment variable that names the folder of its files.
    variable: ClassVar[str]
    # Where its releases keep these, the newest first.
    kernel_modules: ClassVar[Sequence[str]]
    loader_modules: ClassVar[Sequence[str]]
    launchers: ClassVar[Sequence[str]]

    def __init__(self, job: Job, device: Device) -> None:
        self.job = job
        self.device = device
        self.capability = int(device.architecture.removeprefix("sm_") or 0)
        layer = job.layer
        self.dtype = "fp8_w8a8" if job.precision.dtype == "fp8" else None
        self.block = list(job.precision.block) if job.precision.block else None
        of_layer = {
            "w1_shape": (layer.experts, layer.up_width, layer.hidden),
            "w2_shape": (layer.experts, layer.hidden, layer.width),
            "E": layer.experts,
            "N": layer.width,
            "K": layer.hidden,
            "top_k": layer.top_k,
            "topk": layer.top_k,
            "dtype": self.dtype,
            "block_shape": self.block,
            "per_channel_quant": job.precision.per_channel,
            "is_marlin": False,
            "return_down_config": True,
        }
        self._replaced = {"logger": AllOff(), **self.replacements()}
        unimportable = {"triton": triton, "tl": tl, **self.platform()}
        self._source = Package(job.package, self._replaced | unimportable)
        with self.explaining_errors():
            self.kernel_file = self._first_of(self.kernel_modules)
            self.kernel = self.kernel_file["fused_moe_kernel"]
            self._recorder = _Recorder(self.kernel)
            name = next(filter(self.defines, self.launchers), self.launchers[0])
            self._launcher = with_keywords(self.kernel_file[name])
            self._loader_file = loader = self._first_of(self.loader_modules)
            self._look_up = with_keywords(loader["try_get_optimal_moe_config"], **of_layer)
            self._default = with_keywords(loader["get_default_config"], **of_layer)
            self.file_name: str = with_keywords(loader["get_config_file_name"], **of_layer)()

    def replacements(self) -> dict[str, Any]:
        """By name, what takes the place of the steps around the kernel and of a server's state."""
        raise NotImplementedError

    def platform(self) -> dict[str, Any]:
        """What answers its questions about the machine, where it is not imported."""
        raise NotImplementedError

    def paths(self, folder: Path) -> list[Path]:
        """The layer's files, the main one first."""
        raise NotImplementedError

    def has_files(self, folder: Path) -> bool:
        """Whether its loader would find any for the layer there."""
        return any(path.exists() for path in self.paths(folder))

    def contents(self, keys: Mapping[int, LayerConfig]) -> list[dict[str, Any]]:
        """One for each of `paths`."""
        raise NotImplementedError

    def launches(
        self, layer_config: LayerConfig, batch: Batch, products: Sequence[Product], exact: bool
    ) -> list[Launch]:
        """Unless `exact`, without the special cases for small batches, which compile apart."""
        raise NotImplementedError

    def _first_of(self, modules: Sequence[str]) -> dict[str, Any]:
        """The globals of the first module that this release has."""
        module = next(filter(self._source.has, modules), modules[0])
        if not self.job.installed:
            return self._source.globals_of(module)
        # An engine sends its log to what is standard output during its import.
        with contextlib.redirect_stdout(sys.stderr):
            names = vars(importlib.import_module(module))
        names.update(self._replaced)
        return names

    def defines(self, name: str) -> bool:
        """Whether the kernel's module does."""
        try:
            return self.kernel_file[name] is not None
        except KeyError:
            return False

    @property
    def release(self) -> str:
        folder = self.job.package
        found = [path.stem for path in folder.parent.glob(f"{folder.name}-*.dist-info")]
        return f"{self.title} {found[0].partition('-')[2]}" if len(found) == 1 else self.title

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Around the first use of its code, which fails on a release that is not supported."""
        try:
            yield
        except (Error, torch.OutOfMemoryError):
            raise
        except Exception as error:
            advice = f"--package {self.job.package} reads it without importing it, and "
            raise Error(
                f"cannot run the MoE code of {self.release} in {self.job.package}: {error!r}; "
                f"{advice if self.job.installed else ''}the docs list the supported releases"
            ) from error

    @contextlib.contextmanager
    def looking_in(self, folder: Path | None) -> Iterator[Callable[[int], LayerConfig]]:
        """Its own loader, with its variable set to the folder."""
        before = os.environ.pop(self.variable, None)
        if folder is not None:
            os.environ[self.variable] = str(folder)
        self._loader_file["get_moe_configs"].cache_clear()
        try:
            yield lambda tokens: self.config_of(self._look_up(M=tokens))
        finally:
            os.environ.pop(self.variable, None)
            if before is not None:
                os.environ[self.variable] = before

    def config_of(self, answer: Any) -> LayerConfig:
        """From what its loader gives."""
        return LayerConfig.of(answer)

    def default(self, tokens: int) -> LayerConfig:
        return LayerConfig.of(self._default(M=tokens))

    def record(self, product: Product, assignment: Assignment, **named: Any) -> Arguments:
        """What its launcher would pass to the kernel."""
        self.kernel_file["fused_moe_kernel"] = self._recorder
        try:
            self._launcher(
                B=product.b,
                B_scale=product.b_scale,
                B_zp=None,
                bias=None,
                sorted_token_ids=assignment.slots,
                expert_ids=assignment.experts,
                num_tokens_post_padded=assignment.padded_rows,
                mul_routed_weight=product.down,
                top_k=product.slots_per_row,
                compute_type=tl.float16 if product.c.dtype == torch.float16 else tl.bfloat16,
                use_fp8_w8a8=self.dtype is not None,
                use_int8_w8a8=False,
                use_int8_w8a16=False,
                use_int4_w4a16=False,
                per_channel_quant=self.job.precision.per_channel,
                block_shape=self.block,
                **named,
            )
        finally:
            self.kernel_file["fused_moe_kernel"] = self.kernel
        return self._recorder.arguments
