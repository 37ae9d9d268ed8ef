"""Groups the same change in several cells, so that every report shows it once."""

import re
from collections.abc import Sequence

from msgspec import structs

from harness.model.changes import NewSpill, RunChange, RunChanges

_TIMED = ("slower_builds", "slower_cases")
# Compilers word the same diagnostic differently, but agree on its line.
_LOCATION = re.compile(r".+?:\d+(?=:)")

ChangeGroup = list[RunChange]


def group_changes(changes: RunChanges) -> dict[str, list[ChangeGroup]]:
    """Group each list of changes that is not empty. The groups with the most cells come first."""
    return {
        name: _groups(found, is_timed=name in _TIMED)
        for name, found in structs.asdict(changes).items()
        if isinstance(found, tuple) and found and isinstance(found[0], RunChange)
    }


def newly_red(changes: RunChanges | None) -> Sequence[RunChange]:
    """Return the new failures that are worth pointing out.

    With no earlier run every failure counts as new, so none is returned.
    """
    return changes.new_failures if changes and changes.since is not None else ()


def cells_of(*groups: ChangeGroup) -> list[str]:
    """Return the ids of the cells in some groups, each once."""
    return [*dict.fromkeys(change.cell for group in groups for change in group)]


def _groups(changes: Sequence[RunChange], *, is_timed: bool) -> list[ChangeGroup]:
    groups: dict[object, ChangeGroup] = {}
    for change in changes:
        step = () if is_timed else (change.before, change.after)
        groups.setdefault((_subject(change), step), []).append(change)
    return sorted(groups.values(), key=len, reverse=True)


def _subject(change: RunChange) -> object:
    """Return what a change is about: a case, a source location or a message."""
    if change.binary:
        return change.binary, change.case
    if isinstance(change, NewSpill):
        return change.kernel, change.message
    location = _LOCATION.match(change.message)
    return location[0] if location else change.message
