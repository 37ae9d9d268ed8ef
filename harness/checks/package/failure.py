"""Defines the two ways in which one part of the package check can end early."""

from harness.cmake import ConfigureErrorParser
from harness.system.process import CommandResult


class PackageFault(Exception):
    """A fault of the installed package. `output` is what a tool printed about it."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class NotCheckedHere(Exception):
    """The reason why a part of the package cannot be tried in this cell, which is no fault."""


def first_cmake_error(ended: CommandResult) -> str:
    """Return the first error that CMake printed, or else how it ended."""
    parser = ConfigureErrorParser()
    for line in ended.output.splitlines():
        parser.feed(line)
    return parser.first or ended.last_line or ended.ending
