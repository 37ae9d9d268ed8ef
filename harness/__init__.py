"""Builds and tests a C++ project across compilers, standards and GPU backends.

matrix = harness.load_matrix("matrices/default.toml")
result = harness.run(harness.plan(matrix))
"""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.matrix import load_matrix
    from harness.model.architectures import match_architectures
    from harness.model.errors import HarnessError
    from harness.model.matrix import Cell, Matrix
    from harness.model.results import CaseResult, CellResult, Run, Toolchain
    from harness.pipeline import Plan, plan, run
else:
    __getattr__ = lazy_exports(__file__)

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
