"""What tells one failure of a case from another, when lines have moved and values differ."""

import re

from harness.model.results import CaseResult, Verdict
from harness.report.causes import clue_of, steady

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
_COMPLAINT = re.compile(r"(?i)fail|error|mismatch|wrong|assert|abort|not ok|fatal|panic|incorrect")
_TOTAL = re.compile(r"(?i)^\W*(\d+(/| of )?\d* (\w+ )?(fail|error)|(fail\w*|errors)\W*\d*\W*$)")
_ALL_CLEAR = re.compile(r"(?i)\b(0|no) (\w+ )?(fail|error|mismatch)|\b(ok|pass(ed)?)\b(?<!not ok)")


def is_bare(result: CaseResult) -> bool:
    """No framework has said which check failed."""
    clue = clue_of(result)
    return not (clue.file or clue.words)


def complaints(result: CaseResult) -> list[str]:
    """What it says has gone wrong, in its own order."""
    if result.verdict is Verdict.TIMED_OUT:
        return []
    if is_bare(result):
        lines = _own_lines(result)
        said = [line for line in lines if _COMPLAINT.search(line) and not _ALL_CLEAR.search(line)]
        said = [line for line in said if not _TOTAL.search(line)] or said
        said = [line for line in said if "Sanitizer" in line][:1] or said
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
    return "\n".join(map(plain, _own_lines(result)[-_TAIL:]))


def _own_lines(result: CaseResult) -> list[str]:
    """Before them come the names of the whole batch, and what its earlier cases said."""
    return result.output.rpartition(f"[ RUN      ] {result.case}\n")[2].splitlines()


def plain(text: str) -> str:
    return " ".join(steady(_LINE_NUMBER.sub(r"\1", text)).split())
