"""The records with which a caller starts the process of one case itself, as under a debugger."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.testing.binary import Binary, CaseName


@dataclass(frozen=True, kw_only=True)
class CaseCommand:
    """The command that runs one case with its framework's ordinary output, and its surroundings."""

    outer: Sequence[str]
    """These words have to come before the caller's own, as mpirun does before a debugger."""
    command: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    warnings: Sequence[str]
    """These say what the user may not expect, such as that a run would not start the case."""

    def behind(self, words: Sequence[str]) -> list[str]:
        """Return the whole command, with these words in front of the case's own."""
        return [*self.outer, *words, *self.command]


@dataclass
class ForegroundCase:
    """A case that the runner prepares for, and that `start` runs and returns the status of."""

    binary: str
    name: CaseName
    is_debugged: bool
    """If true, a failed assertion is to stop the program in its debugger."""
    start: Callable[[CaseCommand], int]
    exit_code: int | None = None

    def is_in(self, binary: Binary) -> bool:
        """Return whether this is the first binary, of those that share its name, with the case."""
        has_case = self.name is None or not binary.cases or self.name in binary.cases
        return self.exit_code is None and binary.name == self.binary and has_case
