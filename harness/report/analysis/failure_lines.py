"""Finds the lines that say what failed, in the output of a test with no known framework."""

import re

from harness.model.results import CaseResult

_FAILURE = re.compile(r"(?i)fail|error|mismatch|wrong|assert|abort|not ok|fatal|panic|incorrect")
_TOTAL = re.compile(r"(?i)^\W*(\d+(/| of )?\d* (\w+ )?(fail|error)|(fail\w*|errors)\W*\d*\W*$)")
_ALL_CLEAR = re.compile(r"(?i)\b(0|no) (\w+ )?(fail|error|mismatch)|\b(ok|pass(ed)?)\b(?<!not ok)")
_FAILED_CHECK = re.compile(r"(?i)^\W*(fail(ed|ure)?|not ok)\b|\bfailed\W*$")


def case_output_lines(result: CaseResult) -> list[str]:
    """Return a case's own lines of output, without those of the earlier cases in its batch."""
    return result.output.rpartition(f"[ RUN      ] {result.case}\n")[2].splitlines()


def find_failure_lines(result: CaseResult) -> list[str]:
    """Return the lines of a case's output that report a failure.

    Failed checks come first, because a test of error handling prints many errors on purpose.
    """
    lines = case_output_lines(result)
    found = [line for line in lines if _FAILURE.search(line) and not _ALL_CLEAR.search(line)]
    found = [line for line in found if not _TOTAL.search(line)] or found
    found = [line for line in found if "Sanitizer" in line][:1] or found
    return sorted(found, key=lambda line: not is_failed_check(line))


def is_failed_check(line: str) -> bool:
    """Return whether a line reports a failed check, as `FAILED: ...` does."""
    return bool(_FAILED_CHECK.search(line))
