"""Collects the messages and output of the cases that did not pass, for the HTML report.

The amount of text is limited, and junit.xml has the rest.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from harness.model.results import CaseResult
from harness.report.analysis.debug_command import debugger_flags, names_in_several_binaries
from harness.report.analysis.evidence import case_flags
from harness.report.analysis.failure_groups import FailureGroup
from harness.report.text import truncate_middle

_MAX_MESSAGE, _MAX_OUTPUT, _MAX_BRIEF = 4000, 8000, 400
_FULL_TEXT_BUDGET = 4 * 2**20
_MAX_EXAMPLES = 500
_MAX_ATTEMPTS = 20


def case_details(
    results: Iterable[tuple[int, str, CaseResult]], groups: Sequence[FailureGroup]
) -> Iterator[tuple[int, list[object]]]:
    """Yield the details of each result that has any, with its index in the columns."""
    # However much text one group of failures has, each other group keeps one example in full.
    examples = {id(r) for f in groups[:_MAX_EXAMPLES] for r in next(iter(f.cells.values()))[:1]}
    flags_of = lru_cache(2**14)(case_flags)
    ambiguous = names_in_several_binaries(r for f in groups for rs in f.cells.values() for r in rs)
    room = _FULL_TEXT_BUDGET
    for index, _, result in results:
        has_failed = result.is_red or result.attempts
        if (room > 0 and has_failed) or id(result) in examples:
            message = truncate_middle(result.message, _MAX_MESSAGE)
            output = truncate_middle(result.output, _MAX_OUTPUT)
            room -= len(message) + len(output)
        else:
            message = truncate_middle(result.message, _MAX_BRIEF)
            output = "[The output is in junit.xml.]" if result.output else ""
        if has_failed:
            flags = flags_of(result.binary, result.case, result.fails_after)
            yield (
                index,
                [message, output, flags, _attempts(result), debugger_flags(result, ambiguous)],
            )
        elif message or result.cause:
            yield index, [message or result.cause]


def _attempts(result: CaseResult) -> str:
    listed = ", ".join([f"{each.verdict} ({each.way})" for each in result.attempts[:_MAX_ATTEMPTS]])
    return listed + ", ..." * (len(result.attempts) > _MAX_ATTEMPTS)
