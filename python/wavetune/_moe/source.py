"""Runs single definitions of a package's Python files, without importing the package.

This serves `--package`. Importing an engine takes its compiled extensions and over a hundred other
packages, which an unpacked wheel or a checkout lacks. Its MoE kernel, launcher and file loader need
next to none of that, so each global name is defined on first use.
"""

# Code that this file compiles inherits this, so annotations stay text. They name types from all
# over the package.
from __future__ import annotations

import ast
import builtins
import contextlib
import dis
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any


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
        # By name, the statements that bind it and have not run.
        self._pending: dict[str, list[tuple[ast.stmt, CodeType]]] = {}
        text = path.read_bytes() if path.exists() else b""
        for statement in _split_imports(ast.parse(text, path).body):
            code = compile(ast.Module([statement], []), path, "exec")
            for bound in {i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"}:
                self._pending.setdefault(bound, []).append((statement, code))

    def __missing__(self, name: str) -> Any:
        if name in self._package.supplied:
            return self.setdefault(name, self._package.supplied[name])
        for statement, code in self._pending.pop(name, ()):
            for needed in _read_directly(statement):
                if needed in self._pending and needed not in self:
                    self.__missing__(needed)
            exec(code, self)
        if name not in self:
            raise KeyError(name)
        return self[name]


class Module:
    def __init__(self, package: Package, name: str) -> None:
        self.__package = package
        self.__names = package.globals_of(name)

    def __getattr__(self, name: str) -> Any:
        here = self.__names["__name__"]
        with contextlib.suppress(KeyError):
            return self.__names[name]
        if self.__package.has(f"{here}.{name}"):
            return Module(self.__package, f"{here}.{name}")
        with contextlib.suppress(KeyError):
            return self.__names["__getattr__"](name)
        raise AttributeError(f"{here} has no {name}")


class AllOff:
    """Stands for a server's options, or its logger: all that is not named is off."""

    def __init__(self, **named: Any) -> None:
        vars(self).update(named)

    def __getattr__(self, name: str) -> AllOff:
        return AllOff()

    def __call__(self, *values: Any, **named: Any) -> AllOff:
        return AllOff()

    def __bool__(self) -> bool:
        return False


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

    def find(self, module: str, name: str) -> Any:
        """None if this release lacks it."""
        with contextlib.suppress(KeyError):
            return self.globals_of(module)[name] if self.has(module) else None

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
        return Module(self, name if fromlist else top)
