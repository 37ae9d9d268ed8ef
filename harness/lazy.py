"""Lets a package's `__init__.py` list its interface without importing it.

The interface is written once, as imports under `if TYPE_CHECKING`, where mypy and import-linter
read it. Each name is imported on first use, so `--help` and `nox -l` load only what they need.
"""

import ast
from collections.abc import Callable
from importlib import import_module
from pathlib import Path


def lazy_exports(file: str) -> Callable[[str], object]:
    """Return a module `__getattr__` that serves the names which this file imports."""
    modules = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }

    def export(name: str) -> object:
        if not (module := modules.get(name)):
            raise AttributeError(f"{name!r} is not in the interface that {file} lists")
        return getattr(import_module(module), name)

    return export
