"""Which of a cell's cases a run is asked for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property

from harness.testing.binary import Binary, Case

Named = Mapping[str, Collection[Case]]
"""Cases by binary. None stands for all of a binary's."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    globs: Sequence[str] = ()
    labels: Sequence[str] = ()
    without_labels: Sequence[str] = ()
    named: Named | None = None

    @property
    def is_narrow(self) -> bool:
        return bool(self.globs or self.labels or self.without_labels or self.named is not None)

    def admits(self, binary: Binary) -> bool:
        """Whether any of its cases may be asked for."""
        labels = binary.listed("LABELS")
        if self.labels and not any(map(_any_of(self.labels).match, labels)):
            return False
        if self.without_labels and any(map(_any_of(self.without_labels).match, labels)):
            return False
        return self.named is None or binary.name in self.named

    def takes_all(self, binary: Binary) -> bool:
        """Whether an admitted binary is asked for as a whole, whatever its cases are."""
        by_name = not self.globs or self._is_named_by_glob(binary)
        return by_name and (self.named is None or None in self.named[binary.name])

    def takes_unlisted(self, binary: Binary) -> bool:
        """For one that has no list: it runs whole if its name matches, or if it had such cases."""
        return not self.globs or bool(self._globs.match(binary.name))

    def among(self, binary: Binary, cases: Sequence[str]) -> list[str]:
        named = None if self.named is None else set(self.named[binary.name])
        any_name = not self.globs or self._is_named_by_glob(binary)
        return [
            case
            for case in cases
            if (any_name or self._globs.match(case))
            and (named is None or None in named or case in named)
        ]

    def _is_named_by_glob(self, binary: Binary) -> bool:
        # A glob that is meant for cases, such as *ir*, must not bring in a whole binary.
        return binary.name in self.globs

    @cached_property
    def _globs(self) -> re.Pattern[str]:
        return _any_of(self.globs)


def _any_of(globs: Sequence[str]) -> re.Pattern[str]:
    """A glob also matches its own text, since the names of pytest's cases have brackets."""
    return re.compile("|".join(f"{translate(glob)}|{re.escape(glob)}\\Z" for glob in globs))
