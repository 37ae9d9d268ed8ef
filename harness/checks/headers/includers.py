"""Finds which of a project's own files include a header, and how."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from harness.checks.context import CheckContext
from harness.checks.headers.include_lines import IncludeLine, include_lines


class Includer(NamedTuple):
    """One line of one file that may include a header."""

    line: IncludeLine
    language: str
    """The build compiles the file in this language. It is empty for a header."""
    is_of_a_program: bool


class IncluderIndex:
    """The includes of a project's sources, of the headers beside those, and of further headers."""

    def __init__(self, context: CheckContext, headers: Iterable[Path] = ()) -> None:
        self._context, self._headers = context, [*headers]

    def of(self, header: Path) -> list[Includer]:
        """Return the lines of other files that may include a header."""
        lines = self._by_name.get(header.name, ())
        return [each for file, each in lines if file != header and each.line.may_name(header)]

    def languages_using(self, header: Path) -> set[str]:
        """Return the languages in which the build is sure to have compiled a header."""
        return {each.language for each in self.of(header) if not each.line.is_conditional} - {""}

    def is_used_by_a_program(self, header: Path) -> bool:
        """Say whether one of the project's programs, such as a test, always includes a header."""
        return any(
            each.is_of_a_program and not each.line.is_conditional for each in self.of(header)
        )

    @cached_property
    def files(self) -> dict[Path, tuple[str, bool]]:
        """Map each file to its language, and to whether only programs compile it."""
        context = self._context
        targets = sorted(context.model.targets.values(), key=lambda each: each.type != "EXECUTABLE")
        sources = {
            unit.path: (unit.language, target.type == "EXECUTABLE")
            for target in targets
            for unit in target.units
            if context.owner.owns(unit)
        }
        beside = (file for each in {s.parent for s in sources} for file in each.glob("*.h*"))
        return dict.fromkeys([*beside, *self._headers], ("", False)) | sources

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Path, Includer]]]:
        lines: defaultdict[str, list[tuple[Path, Includer]]] = defaultdict(list)
        for file, (language, is_of_a_program) in self.files.items():
            for line in include_lines(file):
                includer = Includer(line, language, is_of_a_program)
                lines[line.name.rpartition("/")[2]].append((file, includer))
        return lines
