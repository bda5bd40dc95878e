"""Arguments for a shape, from the user's `inputs` function."""

from __future__ import annotations

import contextlib
import inspect
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from wavetune._core import InputError
from wavetune._family import Shape, describe
from wavetune._triton.description import Description
from wavetune._triton.kernel import Arguments
from wavetune._triton.runtime import Runtime
from wavetune._triton.tensors import tensors_of, without_data

# The threads that are inside an `inputs` function, each with the kernel that it is for.
inside_inputs: set[tuple[int, Description]] = set()


class Launched(BaseException):
    """Ends an `inputs` function at the kernel's launch. Nothing that catches errors stops it."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments


class _WithLocals(Arguments):
    """Keeps what the launching functions held, such as the tensors behind a table of pointers."""

    def __init__(self, launch: Launched) -> None:
        super().__init__(launch.arguments)
        _, *frames = traceback.walk_tb(launch.__traceback__)
        self._locals = [dict(frame.f_locals) for frame, _ in frames]


def _storages(arguments: Arguments) -> dict[int, str]:
    found = {t.untyped_storage().data_ptr(): name for name, t in tensors_of(arguments)}
    found.pop(0, None)
    return found


class Poison(torch.overrides.TorchFunctionMode):
    """Fills what `torch.empty` and its kin return with NaN."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        makes = getattr(function, "__name__", "").removeprefix("new_").startswith("empty")
        if makes and isinstance(result, torch.Tensor) and result.is_floating_point():
            result.detach().fill_(float("nan"))
        return result


class InputMaker:
    """Makes arguments like those of one call. It keeps none of that call's tensors."""

    def __init__(
        self, description: Description, runtime: Runtime, call: Arguments, given: Mapping[str, Any]
    ) -> None:
        self.description = description
        self.runtime = runtime
        floats = [t.dtype for _, t in tensors_of(call) if t.is_floating_point()]
        self.element_bytes: int = floats[0].itemsize if floats else 2
        self._known = {
            "device": runtime.torch_device,
            **({"dtype": floats[0]} if floats else {}),
            **{name: without_data(value) for name, value in call.items() if name != "grid"},
            **given,
        }
        # What a returned dict may leave out.
        exact = description.signature.exact
        self._constants = {
            name: value
            for name, value in {**call, **given}.items()
            if name in description.signature.passed
            and (name in exact or value is None or isinstance(value, float))
        }
        self.callers_storages = _storages(call)

    def __call__(self, shape: Shape, poison: bool = False) -> Arguments:
        arguments = self._run(shape, poison)
        try:
            self._check(shape, arguments)
        except InputError as error:
            raise InputError(f"inputs({describe(shape)}): {error}") from None
        return arguments

    def require_known(self, names: Iterable[str]) -> None:
        description = self.description
        known = {
            *inspect.signature(description.inputs).parameters,
            *description.kernel.arguments,
            *(axis.name for axis in description.axes),
        }
        for name in names:
            if name not in known:
                raise InputError(f"{name!r} is not an option, a dimension or a parameter of inputs")

    def _by_argument(self, shape: Shape) -> Arguments:
        return {a.source: shape[a.name] for a in self.description.axes if isinstance(a.source, str)}

    def _parameters(self, shape: Shape) -> dict[str, Any]:
        known = self._known | self._by_argument(shape) | shape
        wanted = {}
        for name, parameter in inspect.signature(self.description.inputs).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                wanted.update(shape)
            elif name in known:
                wanted[name] = known[name]
            elif parameter.default is parameter.empty:
                raise InputError(
                    f"there is no value for the parameter {name!r} of inputs. It can take "
                    f"{', '.join(shape)}, device, dtype and the kernel's arguments; ahead of a "
                    f"call, give the last two kinds, as in kernel.tune({name}=...)"
                )
        return wanted

    def _run(self, shape: Shape, poison: bool) -> Arguments:
        parameters = self._parameters(shape)
        waiter = (threading.get_ident(), self.description)
        inside_inputs.add(waiter)
        try:
            with torch.no_grad(), Poison() if poison else contextlib.nullcontext():
                returned = self.description.inputs(**parameters)
        except Launched as launch:
            return _WithLocals(launch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise InputError(f"inputs({describe(shape)}) failed: {error!r}") from error
        finally:
            inside_inputs.discard(waiter)

        kernel = self.description.kernel
        if not isinstance(returned, Mapping):
            raise InputError(
                f"inputs must launch {kernel.name}, or return its arguments and grid in a dict; "
                f"it returned a {type(returned).__name__}"
            )
        kernel.require_arguments(returned.keys() - {"grid"}, "the dict from inputs")
        if "grid" not in returned:
            raise InputError("the dict from inputs needs the key 'grid'")
        return {**kernel.defaults, **self._by_argument(shape), **self._constants, **returned}

    def _check(self, shape: Shape, arguments: Arguments) -> None:
        made = self.description.shape_of(arguments)
        for axis in self.description.axes:
            if made[axis.name] != shape[axis.name]:
                raise InputError(
                    f"{axis.name} comes from {axis.origin()}, which gave {made[axis.name]}; "
                    "the function or `names` is wrong"
                )
        for address, name in _storages(arguments).items():
            if address in self.callers_storages:
                raise InputError(f"the argument {name} is a tensor of the caller's; make a new one")
        for name, tensor in tensors_of(arguments):
            if tensor.device.type != self.runtime.torch_device.type and not tensor.is_pinned():
                raise InputError(
                    f"the argument {name} is on {tensor.device}, not {self.runtime.torch_device}"
                )
