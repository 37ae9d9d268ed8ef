"""The audit's findings, and its rule for sources that are compiled differently from each other."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.cmake.introspect.fileapi import TranslationUnit
from harness.model.results import first_few


@dataclass(frozen=True)
class AuditDeviation:
    """One way in which a build is not what its cell says. A fatal one is a mismatch."""

    text: str
    fatal: bool = True


Deviations = Iterator[AuditDeviation]
Units = Sequence[TranslationUnit]


def deviation_by_majority(
    units: Units, found: Callable[[TranslationUnit], str], wanted: str, remedy: str
) -> Deviations:
    """Yield a deviation if `found` is not `wanted` for some unit. It is fatal if so for most."""
    if others := [unit for unit in units if found(unit) != wanted]:
        counts = Counter(map(found, others)).most_common()
        kinds = first_few([f"{kind} ({n})" if counts[1:] else kind for kind, n in counts])
        targets = list(dict.fromkeys(unit.target for unit in others))
        text = (
            f"{len(others)} of {len(units)} sources are compiled with {kinds}, not {wanted} "
            f"(in {first_few(targets)})"
        )
        fatal = 2 * len(others) > len(units)
        yield AuditDeviation(f"{text}. {remedy}" if fatal else text, fatal)
