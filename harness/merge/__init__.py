"""Merges run directories and JUnit files into one run."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.merge.run import merge_runs
else:
    __getattr__ = lazy_exports(__file__)
