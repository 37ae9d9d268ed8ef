"""Compares the kernels, binaries and benchmarks of two builds."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.compare.options import CompareOptions, parse_threshold
    from harness.compare.pairs import select_two_cells
    from harness.compare.run import compare_plan
else:
    __getattr__ = lazy_exports(__file__)
