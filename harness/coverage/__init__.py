"""Measures which lines a cell's tests ran, and merges the cells into a run's coverage files."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.coverage.counts import CoverageError, encode_counts, line_totals
    from harness.coverage.measure import measure_cell
    from harness.coverage.packing import (
        coverage_files_to_pack,
        keep_counts_of_build,
        move_notes,
        packed_gcov,
    )
    from harness.coverage.run_total import check_coverage_can_write, write_run_coverage
    from harness.coverage.setup import CoverageSetup, coverage_setup
else:
    __getattr__ = lazy_exports(__file__)
