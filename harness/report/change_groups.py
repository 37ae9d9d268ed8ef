"""The same change in several cells is one change, in every report."""

import re
from collections.abc import Sequence

from msgspec import structs

from harness.model.changes import Change, Changes

_TIMED = ("slower_builds", "slower_cases")
# Compilers word one diagnostic differently, and agree on its line.
_PLACE = re.compile(r".+?:\d+(?=:)")

Group = list[Change]


def grouped(changes: Changes) -> dict[str, list[Group]]:
    """By the names of the lists that are not empty. The most widespread come first."""
    return {
        name: _groups(found, is_timed=name in _TIMED)
        for name, found in structs.asdict(changes).items()
        if isinstance(found, tuple) and found and isinstance(found[0], Change)
    }


def newly_red(changes: Changes | None) -> Sequence[Change]:
    """With no earlier run every failure counts as new, which is not worth pointing out."""
    return changes.new_failures if changes and changes.since is not None else ()


def cells_of(*groups: Group) -> list[str]:
    return [*dict.fromkeys(change.cell for group in groups for change in group)]


def _groups(changes: Sequence[Change], *, is_timed: bool) -> list[Group]:
    groups: dict[object, Group] = {}
    for change in changes:
        step = () if is_timed else (change.before, change.after)
        groups.setdefault((_subject(change), step), []).append(change)
    return sorted(groups.values(), key=len, reverse=True)


def _subject(change: Change) -> object:
    if change.binary:
        return change.binary, change.case
    place = _PLACE.match(change.message)
    return place[0] if place else change.message
