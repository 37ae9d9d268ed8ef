"""Prints the lines of `--verbose` on standard error, masked and safe for a terminal."""

import logging
import os
import sys

from harness.pipeline import variables_in_commands
from harness.report import one_line
from harness.results import SecretRedactor
from harness.system.verbose import LOGGED_CELL, VERBOSE_LOG


class _VerboseHandler(logging.Handler):
    """A log handler that masks secrets, escapes control characters and names the cell."""

    def __init__(self, redactor: SecretRedactor) -> None:
        super().__init__()
        self._redactor = redactor
        # The live view replaces sys.stderr, to print above its table. That suits only a terminal.
        self._file = None if sys.stderr.isatty() else sys.stderr

    def emit(self, record: logging.LogRecord) -> None:
        # A command may start before the run has learnt the secrets in its arguments.
        self._redactor.learn(variables_in_commands(getattr(record, "command", ())))
        lines = map(self._redactor.by_line(), record.getMessage().split("\n"))
        line = one_line(f"[{LOGGED_CELL.get()}] {' '.join(lines)}")
        (self._file or sys.stderr).write(f"{line}\n")


def start_verbose_output() -> None:
    """Print the verbose log for the rest of this process."""
    SecretRedactor.combined = SecretRedactor(os.environ.items())
    VERBOSE_LOG.addHandler(_VerboseHandler(SecretRedactor.combined))
    VERBOSE_LOG.setLevel(logging.DEBUG)
