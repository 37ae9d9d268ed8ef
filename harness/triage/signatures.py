"""Extracts a failed case's signature, which stays the same when lines move or values differ."""

import re

from harness.model.results import CaseResult, Verdict
from harness.report import (
    case_output_lines,
    failure_signature,
    find_failure_lines,
    without_varying_parts,
)

_MOST_ERRORS = 50
_TAIL_LINES = 20
_LINE_NUMBER = re.compile(r"(?<=\w)(\.\w+)(?::\d+(?::\d+)?|\(\d+\))|\bline \d+")
_ASSERTION = re.compile(r"^(?=(?:rank \d+: )?\S[^\n:]*\.\w+[:(]\d+)", re.MULTILINE)
# This matches where a framework's message moves from the assertion to the values that it found.
_VALUES = re.compile(
    r"(?is)(which is|actual:|with expansion|values: [A-Z]|evaluates to| is \S*\d).*"
)
_NUMBER_FOUND = re.compile(
    r"(?i)(\b(?:got|actual|was|is|found|but)\b\W{0,3}|[=:] ?)-?[\da-fx.]*\d\w*"
)


def is_bare(result: CaseResult) -> bool:
    """Return whether no test framework has said which check failed."""
    signature = failure_signature(result)
    return not (signature.file or signature.words)


def error_messages(result: CaseResult) -> list[str]:
    """Return the result's error messages in order, without line numbers or observed values."""
    if result.verdict is Verdict.TIMED_OUT:
        return []
    if is_bare(result):
        lines = find_failure_lines(result)[:_MOST_ERRORS]
        return [*dict.fromkeys(_NUMBER_FOUND.sub(r"\1#", normalise(line)) for line in lines)]
    message = result.own_message
    if result.verdict is Verdict.CRASHED or not (blocks := _ASSERTION.split(message)[1:]):
        return [_NUMBER_FOUND.sub(r"\1#", normalise(failure_signature(result).title))]
    return [normalise(_VALUES.sub("", block)) for block in blocks[:_MOST_ERRORS]]


def exit_signature(result: CaseResult) -> str:
    """Return the result's verdict, with its signal or exit status."""
    how = re.match(r"SIG\w+|exit status -?\d+", result.message)
    return f"{result.verdict} {how[0] if how else ''}"


def last_lines(result: CaseResult) -> str:
    """Return the last lines of the case's own output, normalised."""
    return "\n".join(map(normalise, case_output_lines(result)[-_TAIL_LINES:]))


def normalise(text: str) -> str:
    """Remove line numbers, extra spaces and whatever else varies between runs from a text."""
    return " ".join(without_varying_parts(_LINE_NUMBER.sub(r"\1", text)).split())
