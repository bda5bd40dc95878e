"""Runs single definitions of a package's Python files, without importing the package.

This serves `--package`. Importing an engine takes its compiled extensions and over a hundred other
packages, which an unpacked wheel or a checkout lacks. Its MoE kernel, launcher and file loader need
next to none of that, so each global name is defined on first use.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _in_scope(child)


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    for node in _in_scope(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _split_imports(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """So that asking for one name of an import does not define the others."""
    for statement in statements:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                yield type(statement)(**{**vars(statement), "names": [alias]})
        else:
            yield statement


def _read_directly(statement: ast.stmt) -> Iterator[str]:
    """Triton and class bodies look names up in ways that skip a dict's `__missing__`."""
    parts: list[ast.AST] = []
    if isinstance(statement, ast.ClassDef):
        for part in statement.body:
            if isinstance(part, ast.FunctionDef):
                parts += [*part.decorator_list, *part.args.defaults]
            else:
                parts.append(part)
    else:
        decorators = map(ast.unparse, getattr(statement, "decorator_list", ()))
        parts = [statement] if any("triton." in text for text in decorators) else []
    for root in parts:
        yield from (node.id for node in ast.walk(root) if isinstance(node, ast.Name))


class Globals(dict[str, Any]):
    """Those of one file."""

    def __init__(self, package: Package, name: str, path: Path) -> None:
        parent = name if path.name == "__init__.py" else name.rpartition(".")[0]
        ours = {**vars(builtins), "__import__": package.import_}
        super().__init__(__name__=name, __package__=parent, __file__=str(path), __builtins__=ours)
        self._package = package
        self._pending: dict[str, list[ast.stmt]] = {}
        text = path.read_bytes() if path.exists() else b""
        for statement in _split_imports(ast.parse(text, path).body):
            for bound in set(_bound_by(statement)):
                self._pending.setdefault(bound, []).append(statement)
        self._stars = [s for s in self._pending.pop("*", ()) if isinstance(s, ast.ImportFrom)]

    def __missing__(self, name: str) -> Any:
        if name in self._package.supplied:
            self[name] = self._package.supplied[name]
        elif statements := self._pending.get(name):
            self._define(name, statements)
        elif not hasattr(builtins, name):
            for star in self._stars:
                module = self._package.import_(star.module or "", self, None, ["*"], star.level)
                if hasattr(module, name):
                    self[name] = getattr(module, name)
        if name not in self:
            raise KeyError(name)
        return self[name]

    def _define(self, name: str, statements: list[ast.stmt]) -> None:
        del self._pending[name]
        for statement in statements:
            for needed in _read_directly(statement):
                if needed in self._pending and needed not in self:
                    self.__missing__(needed)
            # Annotations stay text, as they name types from all over the package.
            flags = __future__.annotations.compiler_flag
            exec(compile(ast.Module([statement], []), self["__file__"], "exec", flags), self)


class Module:
    def __init__(self, package: Package, names: Globals) -> None:
        self.__package = package
        self.__names = names

    def __getattr__(self, name: str) -> Any:
        here = self.__names["__name__"]
        try:
            return self.__names[name]
        except KeyError:
            pass
        if self.__package.has(f"{here}.{name}"):
            return self.__package.module(f"{here}.{name}")
        try:
            fallback = self.__names["__getattr__"]
        except KeyError:
            raise AttributeError(f"{here} has no {name}") from None
        return fallback(name)


class Package:
    """`supplied` takes the place of the global names that it has, in every file."""

    def __init__(self, folder: Path, supplied: Mapping[str, Any]) -> None:
        self.folder = folder
        self.supplied = supplied
        self._files: dict[str, Globals] = {}

    def _path(self, module: str) -> Path:
        path = self.folder.joinpath(*module.split(".")[1:])
        return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")

    def has(self, module: str) -> bool:
        path = self._path(module)
        return path.exists() or (path.name == "__init__.py" and path.parent.exists())

    def globals_of(self, module: str) -> Globals:
        if module not in self._files:
            if not self.has(module):
                raise ModuleNotFoundError(f"{self._path(module)} is missing")
            self._files[module] = Globals(self, module, self._path(module))
        return self._files[module]

    def module(self, name: str) -> Module:
        return Module(self, self.globals_of(name))

    def import_(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level > 0:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        top = name.partition(".")[0]
        if top != self.folder.name:
            return builtins.__import__(name, None, None, fromlist or ())
        return self.module(name if fromlist else top)
