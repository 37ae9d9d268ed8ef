"""One file that shows a failure, with its command and its test."""

from dataclasses import dataclass
from pathlib import Path

from harness.triage.lab.command import Command
from harness.triage.lab.standalone import INCLUDE
from harness.triage.reduce.criterion import Criterion


@dataclass(frozen=True, kw_only=True)
class Sample:
    text: str
    """Read as Latin-1, which gives every byte back."""
    command: Command
    criterion: Criterion

    @property
    def has_includes(self) -> bool:
        return bool(INCLUDE.search(self.text))

    def write(self, folder: Path) -> tuple[Path, Path]:
        """The source, and the program that tests it."""
        (file := folder / self.command.source).write_bytes(self.text.encode("latin-1"))
        return file, self.criterion.write(folder)

    @property
    def lines(self) -> int:
        return self.text.rstrip().count("\n") + 1
