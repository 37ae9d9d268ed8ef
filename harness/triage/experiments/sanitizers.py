"""Makes a sanitizer report everything that it finds, and collects those reports.

The reports go to files, because a case may pass despite a report, and a passing case's output is
not kept.
"""

import re
from pathlib import Path

from harness.model.matrix import Cell, Matrix, OverrideRule
from harness.model.results import CellResult

RECOVERING = OverrideRule(flags=("-fsanitize-recover=undefined",))
_LOG_NAME = "report"
_MOST_REPORTS = 20
_LONGEST_REPORT = 6000
_REPORT_START = re.compile(
    r"^(?=.*: runtime error: |.*(?:ERROR|WARNING): \w+Sanitizer)", re.MULTILINE
)
_OPTIONS = {
    "UBSAN": "halt_on_error=0:print_stacktrace=1",
    # Leaks are ignored, because they do not change a test's result.
    "ASAN": "detect_leaks=0:detect_odr_violation=0:detect_stack_use_after_return=1"
    ":check_initialization_order=1:strict_init_order=1",
    "TSAN": "halt_on_error=0",
}


def unoptimised(cell: Cell, matrix: Matrix) -> OverrideRule:
    """Return the flags of a Release build at -O0, with `assert()` as the cell has it."""
    has_build_type = any("CMAKE_BUILD_TYPE" in each.defines for each in matrix.overrides)
    is_named = has_build_type or "config" in cell.axes
    return OverrideRule(defines={"CMAKE_CXX_FLAGS_RELEASE": "-O0 -DNDEBUG" if is_named else "-O0"})


def variables(scratch: Path) -> dict[str, str]:
    """Return the environment that makes each sanitizer write its reports to `scratch`."""
    log = scratch / _LOG_NAME
    return {f"{name}_OPTIONS": f'{own}:log_path="{log}"' for name, own in _OPTIONS.items()}


def reports_in(text: str) -> list[str]:
    """Split a text into the sanitizer reports that it contains."""
    return [report[:_LONGEST_REPORT] for report in _REPORT_START.split(text)[1:]]


def reports(scratch: Path, cell: CellResult) -> list[str]:
    """Return the distinct sanitizer reports in the files in `scratch` and in a cell's output."""
    texts = [file.read_text("utf-8", "replace") for file in sorted(scratch.glob(f"{_LOG_NAME}.*"))]
    texts += [result.output for result in cell.tests]
    by_headline = {r.partition("\n")[0]: r for text in texts for r in reports_in(text)}
    return [*by_headline.values()][:_MOST_REPORTS]
