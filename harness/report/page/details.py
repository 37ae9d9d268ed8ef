"""What the cases that did not pass had to say, within bounds. junit.xml has the rest."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from harness.model.results import CaseResult
from harness.report.causes import Fault
from harness.report.failures import case_option
from harness.report.text import both_ends

_Placed = Iterable[tuple[int, str, CaseResult]]
_PER_BLOCK = 2000
_MESSAGE, _OUTPUT, _BRIEF = 4000, 8000, 400
_IN_FULL = 4 * 2**20
_EXAMPLES = 500
_ATTEMPTS = 20


def details(results: _Placed, faults: Sequence[Fault]) -> Iterator[dict[int, list[object]]]:
    """A block at a time, by place in the columns."""
    entries = _entries(results, faults)
    while block := dict(islice(entries, _PER_BLOCK)):
        yield block


def _entries(results: _Placed, faults: Sequence[Fault]) -> Iterator[tuple[int, list[object]]]:
    # However loud one fault is, each of the others keeps an example in full.
    examples = {id(r) for f in faults[:_EXAMPLES] for r in next(iter(f.cells.values()))[:1]}
    option = lru_cache(2**14)(case_option)
    room = _IN_FULL
    for place, _, result in results:
        is_red = result.is_red
        if (room > 0 and (is_red or result.attempts)) or id(result) in examples:
            message, output = both_ends(result.message, _MESSAGE), both_ends(result.output, _OUTPUT)
            room -= len(message) + len(output)
        else:
            message = both_ends(result.message, _BRIEF)
            output = "[The output is in junit.xml.]" if result.output else ""
        if is_red or result.attempts:
            flags = option(result.binary, result.case, result.fails_after)
            yield place, [message, output, flags, _attempts(result)]
        elif message or result.cause:
            yield place, [message or result.cause]


def _attempts(result: CaseResult) -> str:
    if not result.attempts:
        return ""
    told = ", ".join([f"{each.verdict} ({each.way})" for each in result.attempts[:_ATTEMPTS]])
    return told + ", ..." * (len(result.attempts) > _ATTEMPTS)
