"""Finds, in the output of a test that no framework speaks for, the lines that say what failed."""

import re

from harness.model.results import CaseResult

_COMPLAINT = re.compile(r"(?i)fail|error|mismatch|wrong|assert|abort|not ok|fatal|panic|incorrect")
_TOTAL = re.compile(r"(?i)^\W*(\d+(/| of )?\d* (\w+ )?(fail|error)|(fail\w*|errors)\W*\d*\W*$)")
_ALL_CLEAR = re.compile(r"(?i)\b(0|no) (\w+ )?(fail|error|mismatch)|\b(ok|pass(ed)?)\b(?<!not ok)")
_VERDICT = re.compile(r"(?i)^\W*(fail(ed|ure)?|not ok)\b|\bfailed\W*$")


def own_lines(result: CaseResult) -> list[str]:
    """Before them come the names of the whole batch, and what its earlier cases said."""
    return result.output.rpartition(f"[ RUN      ] {result.case}\n")[2].splitlines()


def complaining_lines(result: CaseResult) -> list[str]:
    """The failed checks first, since a test of errors prints many that it expects."""
    lines = own_lines(result)
    said = [line for line in lines if _COMPLAINT.search(line) and not _ALL_CLEAR.search(line)]
    said = [line for line in said if not _TOTAL.search(line)] or said
    said = [line for line in said if "Sanitizer" in line][:1] or said
    return sorted(said, key=lambda line: not is_failed_check(line))


def is_failed_check(line: str) -> bool:
    return bool(_VERDICT.search(line))
