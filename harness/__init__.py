"""Builds and tests a C++ project across compilers, standards and GPU backends.

matrix = harness.load_matrix("matrices/default.toml")
result = harness.run(harness.plan(matrix))
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.engine.planning import Plan, plan
    from harness.engine.running import run
    from harness.matrix.load import load_matrix
    from harness.model.architectures import match_architectures
    from harness.model.errors import HarnessError
    from harness.model.matrix import Cell, Matrix
    from harness.model.results import CaseResult, CellResult, Run, Toolchain

__all__ = [
    "CaseResult",
    "Cell",
    "CellResult",
    "HarnessError",
    "Matrix",
    "Plan",
    "Run",
    "Toolchain",
    "load_matrix",
    "match_architectures",
    "plan",
    "run",
]

# Imported on first use, so that `nox -l` and `--help` do not pay for the engine.
_HOMES = {
    "engine.planning": ("Plan", "plan"),
    "engine.running": ("run",),
    "matrix.load": ("load_matrix",),
    "model.architectures": ("match_architectures",),
    "model.errors": ("HarnessError",),
    "model.matrix": ("Cell", "Matrix"),
    "model.results": ("CaseResult", "CellResult", "Run", "Toolchain"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"harness.{module}"), name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
