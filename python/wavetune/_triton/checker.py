"""Finds the configs that give a wrong result."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch

from wavetune._core import Failure, FailureKind, Fault, InputError
from wavetune._triton.candidates import Candidate
from wavetune._triton.description import Description
from wavetune._triton.kernel import Arguments
from wavetune._triton.tensors import tensors_of
from wavetune._triton.watch import Watch

Tensors = dict[str, torch.Tensor]

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Bytes that reach this far are quantised values, and not flags or small counts.
_QUANTISED_FROM = 16


class _Result(NamedTuple):
    written: Tensors
    blocks: int


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_BITS[tensor.element_size()])


def mismatch(
    name: str,
    got: torch.Tensor,
    wanted: torch.Tensor,
    rtol: float | None = None,
    atol: float | None = None,
) -> str:
    """The first element that is further off than another order of summation explains."""
    if got.is_floating_point():
        usual = 0.01 + 2 * torch.finfo(got.dtype).eps
        got, wanted = got.float(), wanted.float()
        # In float32 the squares could overflow, and then any result would pass.
        scale = wanted.nan_to_num(0, 0, 0).double().square_().mean().sqrt().nan_to_num().item()
        rtol = usual if rtol is None else rtol
        atol = 2 * rtol * scale if atol is None else atol
    elif got.dtype in (torch.int8, torch.uint8) and atol is None:
        atol = float(wanted.float().abs().ge(_QUANTISED_FROM).any())
    if rtol or atol:
        wrong = ~torch.isclose(got.float(), wanted.float(), rtol or 0, atol or 0, equal_nan=True)
    else:
        wrong = (got != wanted) & ((got == got) | (wanted == wanted))
    if not wrong.any():
        return ""
    at = torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)
    place = ", ".join(str(int(i)) for i in at)
    return f"{name}[{place}] is {got[at].item():.6g}, not {wanted[at].item():.6g}"


def _wrong(difference: str) -> Failure:
    return Failure(FailureKind.wrong_result, f"wrong result: {difference}")


class Checker:
    """Runs configs on one set of arguments, each from the same contents."""

    def __init__(self, description: Description, watch: Watch, arguments: Arguments) -> None:
        self._description = description
        self._watch = watch
        self._tensors = dict(tensors_of(arguments))
        self._initial = {name: tensor.clone() for name, tensor in self._tensors.items()}
        self._expected = self._ask_reference(arguments)

    def _ask_reference(self, arguments: Arguments) -> Tensors | None:
        reference = self._description.reference
        if reference is None:
            return None
        expected = reference(**{n: arguments[n] for n in inspect.signature(reference).parameters})
        if not isinstance(expected, Mapping):
            raise InputError("reference must return a dict from arguments' names to tensors")
        for name, tensor in expected.items():
            if name not in self._tensors:
                raise InputError(f"reference returned {name!r}, which is not a tensor argument")
            if tensor.shape != self._tensors[name].shape:
                raise InputError(
                    f"reference gave {name} the shape {tuple(tensor.shape)}, but the argument's is "
                    f"{tuple(self._tensors[name].shape)}"
                )
        return {name: tensor.clone() for name, tensor in expected.items()}

    def _result_of(self, run: Candidate) -> _Result:
        with self._watch.over([run]):
            run.before()
            run.launch()
        written = {name: tensor.clone() for name, tensor in self._changed().items()}
        run.after()
        kernel = self._description.kernel
        return _Result(written, sum(each.blocks(kernel) for each in run.runs.values()))

    def _changed(self) -> Tensors:
        return {
            n: t for n, t in self._tensors.items() if not _bits(t).equal(_bits(self._initial[n]))
        }

    def _restore(self) -> None:
        for name, tensor in self._changed().items():
            tensor.copy_(self._initial[name])

    def _are_partial_results(self, name: str, a: _Result, b: _Result) -> bool:
        """Whether each block wrote as many values, which reduce to the same under both grids."""
        if a.blocks == b.blocks or not (name in a.written and name in b.written):
            return False
        initial = self._initial[name]
        both = a.written[name], b.written[name]
        ours, theirs = (tensor.double()[_bits(tensor) != _bits(initial)] for tensor in both)
        if abs(len(ours) * b.blocks / (len(theirs) * a.blocks) - 1) > 0.01:
            return False
        rounding = torch.finfo(initial.dtype).eps if initial.is_floating_point() else 0
        sums_agree = (ours.sum() - theirs.sum()).abs() <= (0.01 + 2 * rounding) * theirs.norm()
        return bool(sums_agree or ours.max() == theirs.max() or ours.min() == theirs.min())

    def _difference(self, got: _Result, wanted: _Result) -> str:
        outputs = self._description.outputs
        for name in wanted.written | ({} if self._expected is not None else got.written):
            if outputs is not None and name.split("[")[0] not in outputs:
                continue
            ours, theirs = (each.written.get(name, self._initial[name]) for each in (got, wanted))
            found = mismatch(name, ours, theirs, self._description.rtol, self._description.atol)
            if found and (self._expected or not self._are_partial_results(name, got, wanted)):
                return found
        return ""

    def mistakes(self, runs: Iterable[Candidate]) -> dict[int, Failure]:
        mistakes = {}
        # Results that agree, each with its configs.
        groups: list[tuple[_Result, list[int]]] = []
        for run in runs:
            config = run.config
            try:
                result = self._result_of(run)
            except (Fault, torch.OutOfMemoryError):
                raise
            except Exception as error:
                mistakes[config] = Failure(FailureKind.launch_error, f"does not run: {error!r}")
                self._restore()
                continue
            self._restore()
            if self._expected is not None:
                if found := self._difference(result, _Result(self._expected, 0)):
                    mistakes[config] = _wrong(found)
            elif group := next((c for c in groups if not self._difference(result, c[0])), None):
                group[1].append(config)
            else:
                groups.append((result, [config]))
        return mistakes | self._outvoted(groups)

    def _outvoted(self, groups: list[tuple[_Result, list[int]]]) -> dict[int, Failure]:
        if len(groups) < 2:
            return {}
        (usual, most), *others = sorted(groups, key=lambda group: -len(group[1]))
        if len(most) == len(others[0][1]):
            label = self._description.space.label
            raise InputError(
                f"the configs disagree, and no result has the most votes: {label(others[0][1][0])} "
                f"against {label(most[0])}: {self._difference(others[0][0], usual)}. Give a "
                "`reference`, or name in `outputs` the arguments that must agree"
            )
        return {
            config: _wrong(f"{self._difference(result, usual)} as in {len(most)} others")
            for result, configs in others
            for config in configs
        }
