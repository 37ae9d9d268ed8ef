"""Collects the messages and output of the cases that did not pass, for the HTML report.

The amount of text is limited, and junit.xml has the rest.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from harness.model.results import CaseResult
from harness.report.analysis.evidence import case_flags
from harness.report.analysis.failure_groups import FailureGroup
from harness.report.text import truncate_middle

_Results = Iterable[tuple[int, str, CaseResult]]
_PER_BLOCK = 2000
_MAX_MESSAGE, _MAX_OUTPUT, _MAX_BRIEF = 4000, 8000, 400
_FULL_TEXT_BUDGET = 4 * 2**20
_MAX_EXAMPLES = 500
_MAX_ATTEMPTS = 20


def detail_blocks(
    results: _Results, groups: Sequence[FailureGroup]
) -> Iterator[dict[int, list[object]]]:
    """Yield the details in blocks, each keyed by the results' indexes in the columns."""
    entries = _entries(results, groups)
    while block := dict(islice(entries, _PER_BLOCK)):
        yield block


def _entries(
    results: _Results, groups: Sequence[FailureGroup]
) -> Iterator[tuple[int, list[object]]]:
    # However much text one group of failures has, each other group keeps one example in full.
    examples = {id(r) for f in groups[:_MAX_EXAMPLES] for r in next(iter(f.cells.values()))[:1]}
    option = lru_cache(2**14)(case_flags)
    room = _FULL_TEXT_BUDGET
    for index, _, result in results:
        is_red = result.is_red
        if (room > 0 and (is_red or result.attempts)) or id(result) in examples:
            message = truncate_middle(result.message, _MAX_MESSAGE)
            output = truncate_middle(result.output, _MAX_OUTPUT)
            room -= len(message) + len(output)
        else:
            message = truncate_middle(result.message, _MAX_BRIEF)
            output = "[The output is in junit.xml.]" if result.output else ""
        if is_red or result.attempts:
            flags = option(result.binary, result.case, result.fails_after)
            yield index, [message, output, flags, _attempts(result)]
        elif message or result.cause:
            yield index, [message or result.cause]


def _attempts(result: CaseResult) -> str:
    listed = ", ".join([f"{each.verdict} ({each.way})" for each in result.attempts[:_MAX_ATTEMPTS]])
    return listed + ", ..." * (len(result.attempts) > _MAX_ATTEMPTS)
