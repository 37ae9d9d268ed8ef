"""A single source file that shows a failure, as the input and the output of a reduction."""

from dataclasses import dataclass
from pathlib import Path

from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.inline_headers import INCLUDE
from harness.triage.reduce.criterion import InterestingnessTest


@dataclass(frozen=True, kw_only=True)
class ReductionSample:
    """A standalone source that shows a failure, with its command and its interestingness test."""

    text: str
    """The text is decoded as Latin-1, which preserves every byte."""
    command: CompileCommand
    criterion: InterestingnessTest

    @property
    def has_includes(self) -> bool:
        return bool(INCLUDE.search(self.text))

    def write(self, directory: Path) -> tuple[Path, Path]:
        """Write the source and its test script to a directory, and return both paths."""
        (file := directory / self.command.source).write_bytes(self.text.encode("latin-1"))
        return file, self.criterion.write(directory)

    @property
    def lines(self) -> int:
        return self.text.rstrip().count("\n") + 1
