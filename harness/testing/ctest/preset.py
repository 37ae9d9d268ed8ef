"""The record of a cell's test preset, without its environment, which is the cell's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.model.results import counted, first_few


@dataclass(frozen=True, kw_only=True)
class CTestPreset:
    """What a test preset says about which tests run, and how."""

    name: str = ""
    selection: tuple[str, ...] = ()
    """CTest selects the preset's tests with these flags."""
    timeout: float = 0.0
    """A test without a TIMEOUT has this one, unless it is 0."""
    retries: int = 0
    repeat: int = 1
    resource_file: str = ""
    not_honoured: tuple[str, ...] = ()
    """The harness has nothing that does what these fields of the preset ask for."""

    def notes(self, left_out: Sequence[str]) -> Iterator[str]:
        """Yield notes that say what the preset has done, given the tests that it left out."""
        if left_out:
            tests = f"{counted(len(left_out), 'test')}: {first_few(left_out)}"
            yield f"the test preset {self.name} leaves out {tests}"
        elif self.name:
            yield f"the tests run as the test preset {self.name} says"
        if self.not_honoured:
            yield f"{', '.join(self.not_honoured)} in the test preset {self.name} has no effect"
