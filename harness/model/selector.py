"""The record of a rule's `when` table, which selects cells or cases."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SelectorTerm:
    """One alternative of a selector: a glob over the name, a version specifier, or both."""

    pattern: str | None = None
    specifier: str | None = None
    alias: str | None = None
    """This name matches as it is written, even before its version is known."""


Selector = Mapping[str, tuple[SelectorTerm, ...]]
