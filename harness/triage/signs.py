"""What tells one failure of a case from another, when lines have moved and values differ."""

import re

from harness.model.results import CaseResult, Verdict
from harness.report.causes import clue_of, steady
from harness.report.complaints import complaining_lines, own_lines

_MOST = 50
_TAIL = 20
_LINE_NUMBER = re.compile(r"(?<=\w)(\.\w+)(?::\d+(?::\d+)?|\(\d+\))|\bline \d+")
_ASSERTION = re.compile(r"^(?=(?:rank \d+: )?\S[^\n:]*\.\w+[:(]\d+)", re.MULTILINE)
# Where a framework goes on from what was asserted to what it found.
_VALUES = re.compile(
    r"(?is)(which is|actual:|with expansion|values: [A-Z]|evaluates to| is \S*\d).*"
)
_NUMBER_FOUND = re.compile(
    r"(?i)(\b(?:got|actual|was|is|found|but)\b\W{0,3}|[=:] ?)-?[\da-fx.]*\d\w*"
)


def is_bare(result: CaseResult) -> bool:
    """No framework has said which check failed."""
    clue = clue_of(result)
    return not (clue.file or clue.words)


def complaints(result: CaseResult) -> list[str]:
    """What it says has gone wrong, in its own order."""
    if result.verdict is Verdict.TIMED_OUT:
        return []
    if is_bare(result):
        said = complaining_lines(result)
        return [*dict.fromkeys(_NUMBER_FOUND.sub(r"\1#", plain(line)) for line in said[:_MOST])]
    message = result.own_message
    if result.verdict is Verdict.CRASHED or not (blocks := _ASSERTION.split(message)[1:]):
        return [_NUMBER_FOUND.sub(r"\1#", plain(clue_of(result).title))]
    return [plain(_VALUES.sub("", block)) for block in blocks[:_MOST]]


def ending(result: CaseResult) -> str:
    """Its verdict, with the signal or the exit status."""
    how = re.match(r"SIG\w+|exit status -?\d+", result.message)
    return f"{result.verdict} {how[0] if how else ''}"


def last_lines(result: CaseResult) -> str:
    return "\n".join(map(plain, own_lines(result)[-_TAIL:]))


def plain(text: str) -> str:
    return " ".join(steady(_LINE_NUMBER.sub(r"\1", text)).split())
