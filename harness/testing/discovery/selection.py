"""Selects the cases of a cell that a run is asked for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property

from harness.testing.binary import Binary, CaseName

CasesByBinary = Mapping[str, Collection[CaseName]]
"""This lists cases by binary. None stands for all cases of a binary."""


@dataclass(frozen=True, kw_only=True)
class CaseSelection:
    """The filters that choose which cases run: globs, CTest labels, and exact names."""

    globs: Sequence[str] = ()
    labels: Sequence[str] = ()
    without_labels: Sequence[str] = ()
    named: CasesByBinary | None = None

    @property
    def is_narrow(self) -> bool:
        """Return whether any filter is set."""
        return bool(self.globs or self.labels or self.without_labels or self.named is not None)

    def admits(self, binary: Binary) -> bool:
        """Return whether any case of the binary may be selected."""
        labels = binary.listed("LABELS")
        if self.labels and not any(map(_any_of(self.labels).match, labels)):
            return False
        if self.without_labels and any(map(_any_of(self.without_labels).match, labels)):
            return False
        return self.named is None or binary.name in self.named

    def admits_unlabelled(self, binary: str) -> bool:
        """Return whether any case of a check or a step may be selected."""
        return not self.labels and (self.named is None or binary in self.named)

    def takes_unlabelled(self, binary: str, case: CaseName) -> bool:
        """Return whether a case of a check is selected, or with None a step."""
        if not self.admits_unlabelled(binary):
            return False
        is_named = self.named is None or not {None, case}.isdisjoint(self.named[binary])
        is_whole = not self.globs or binary in self.globs
        return is_named and (is_whole or bool(self._globs.match(case or binary)))

    def takes_all(self, binary: Binary) -> bool:
        """Return whether an admitted binary is selected as a whole, whatever its cases are."""
        has_all_cases = self.named is None or None in self.named[binary.name]
        return has_all_cases and self._takes_any_name(binary)

    def takes_unlisted(self, binary: Binary) -> bool:
        """Return whether an admitted binary that cannot be listed runs, which its name decides."""
        return not self.globs or bool(self._globs.match(binary.name))

    def among(self, binary: Binary, cases: Sequence[str]) -> list[str]:
        """Return those of the binary's cases that are selected."""
        named = None if self.named is None else set(self.named[binary.name])
        any_name = self._takes_any_name(binary)
        matching = (case for case in cases if any_name or self._globs.match(case))
        return [case for case in matching if named is None or None in named or case in named]

    def _takes_any_name(self, binary: Binary) -> bool:
        # A glob that is meant for cases, such as *ir*, must not bring in a whole binary.
        return not self.globs or binary.name in self.globs

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return _any_of(self.globs)


def _any_of(globs: Sequence[str]) -> re.Pattern[str]:
    """Compile the globs. Each also matches its own text, since pytest's names have brackets."""
    return re.compile("|".join(f"{translate(glob)}|{re.escape(glob)}\\Z" for glob in globs))
