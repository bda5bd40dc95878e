"""Finds the configs that give a wrong result."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping

import torch

from wavetune._core import Failure, FailureKind, Fault, InputError
from wavetune._triton.candidates import Candidate
from wavetune._triton.description import Description
from wavetune._triton.inputs import tensors_of
from wavetune._triton.kernel import Arguments
from wavetune._triton.watch import Watch

Tensors = dict[str, torch.Tensor]

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    bits = _BITS[a.element_size()]
    return bool(torch.equal(a.view(bits), b.view(bits)))


def mismatch(name: str, got: torch.Tensor, wanted: torch.Tensor) -> str:
    """The first element that is further off than another order of summation explains."""
    if got.is_floating_point():
        tolerance = 0.01 + 2 * torch.finfo(got.dtype).eps
        got, wanted = got.float(), wanted.float()
        # In float32 the squares could overflow, and then any result would pass.
        scale = wanted.nan_to_num(0, 0, 0).double().square_().mean().sqrt().nan_to_num().item()
        wrong = ~torch.isclose(got, wanted, tolerance, 2 * tolerance * scale, equal_nan=True)
    else:
        wrong = got != wanted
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

    def _written_by(self, run: Candidate) -> Tensors:
        with self._watch.over([run]) as mark:
            mark(0)
            run.before()
            run.launch()
        written = {
            name: tensor.clone()
            for name, tensor in self._tensors.items()
            if not _same_bits(tensor, self._initial[name])
        }
        run.after()
        return written

    def _restore(self) -> None:
        for name, tensor in self._tensors.items():
            if not _same_bits(tensor, self._initial[name]):
                tensor.copy_(self._initial[name])

    def _difference(self, got: Tensors, wanted: Tensors) -> str:
        outputs = self._description.outputs
        for name in wanted if self._expected is not None else {**wanted, **got}:
            if outputs is None or name.split("[")[0] in outputs:
                initial = self._initial[name]
                if found := mismatch(name, got.get(name, initial), wanted.get(name, initial)):
                    return found
        return ""

    def mistakes(self, runs: Iterable[Candidate]) -> dict[int, Failure]:
        mistakes = {}
        # Results that agree, each with its configs.
        groups: list[tuple[Tensors, list[int]]] = []
        for run in runs:
            config = run.config
            try:
                written = self._written_by(run)
            except (Fault, torch.OutOfMemoryError):
                raise
            except Exception as error:
                mistakes[config] = Failure(FailureKind.launch_error, f"does not run: {error!r}")
                self._restore()
                continue
            self._restore()
            if self._expected is not None:
                if found := self._difference(written, self._expected):
                    mistakes[config] = _wrong(found)
            elif group := next((c for c in groups if not self._difference(written, c[0])), None):
                group[1].append(config)
            else:
                groups.append((written, [config]))
        return mistakes | self._outvoted(groups)

    def _outvoted(self, groups: list[tuple[Tensors, list[int]]]) -> dict[int, Failure]:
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
            config: _wrong(f"{self._difference(written, usual)} as in {len(most)} others")
            for written, configs in others
            for config in configs
        }
