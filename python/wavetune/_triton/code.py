"""Text that tells a kernel, a hook or a constexpr from others, and is the same in every process."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

import torch
from triton.language import constexpr
from triton.runtime.jit import JITCallable, JITFunction, KernelInterface

_CONSTANTS = (int, float, str, tuple, constexpr, torch.dtype)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _is_kernel(value: Any) -> bool:
    """Compiled or interpreted."""
    return isinstance(value, JITCallable | KernelInterface) and inspect.isfunction(
        getattr(value, "fn", None)
    )


def _closure_of(function: Any) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _kernel_text(kernel: Any, text_of: Callable[[Any], str]) -> str:
    function = kernel.fn
    if function.__module__.startswith("triton."):
        return str(function.__name__)
    source = getattr(kernel, "src", None) or textwrap.dedent(inspect.getsource(function))
    (tree,) = ast.parse(source).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = []
    tree.body = tree.body[1:] if ast.get_docstring(tree) is not None else tree.body
    scope = function.__globals__ | _closure_of(function)

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := value_of(node.value)):
            return None if owner.__name__.startswith("triton") else getattr(owner, node.attr, None)
        outer = isinstance(node, ast.Name) and node.id not in function.__code__.co_varnames
        return scope.get(node.id) if outer and isinstance(node, ast.Name) else None

    used = {
        ast.unparse(node): value for node in ast.walk(tree) if (value := value_of(node)) is not None
    }
    counted = {k: v for k, v in used.items() if _is_kernel(v) or isinstance(v, _CONSTANTS)}
    return ast.unparse(tree) + text_of(counted)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _function_parts(function: Any) -> list[Any]:
    def counts(value: Any) -> bool:
        beside = inspect.isfunction(value) and value.__module__ == function.__module__
        return beside or isinstance(value, _CONSTANTS)

    code, scope = function.__code__, function.__globals__
    if function.__doc__ is not None:
        code = code.replace(co_consts=(None, *code.co_consts[1:]))
    used = {name: scope[name] for name in _names_in(code) if counts(scope.get(name))}
    return [code, function.__defaults__, function.__kwdefaults__, _closure_of(function), used]


def _parts(value: Any) -> Any:
    """What stands for a value that holds code, or None."""
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if inspect.isfunction(value):
        return _function_parts(value)
    if isinstance(value, torch.Tensor):
        return [value.dtype, *value.shape]
    if isinstance(value, constexpr):
        return [value.value]
    call = inspect.getattr_static(value, "__call__", None)
    if inspect.isfunction(call) and not isinstance(value, type | KernelInterface | torch.nn.Module):
        return [call, getattr(value, "__dict__", None)]
    return None


def source_of(value: Any, within: tuple[int, ...] = ()) -> str:
    """It holds the values that a function was given or closes over, but no comment or address."""
    if id(value) in within:
        return "..."
    text_of = functools.partial(source_of, within=(*within, id(value)))
    if _is_kernel(value):
        return digest(_kernel_text(value, text_of))
    if isinstance(value, Mapping):
        return text_of({(key, text_of(part)) for key, part in value.items()})
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(text_of, value)))}}}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(text_of, value))})"
    if (parts := _parts(value)) is not None:
        return digest(text_of(parts))
    return repr(value).split(" at 0x")[0]


def released_source_of(value: Any) -> str:
    """The text by which the first release named its files."""
    if isinstance(value, JITFunction):
        return str(value.cache_key)
    value = value.fn if _is_kernel(value) else value
    if not inspect.isroutine(value):
        return repr(value).split(" at 0x")[0]
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return str(value.__qualname__)
