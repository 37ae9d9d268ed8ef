"""The logger behind `--verbose`, and the cell that its lines are about."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

VERBOSE_LOG = logging.getLogger("harness.verbose")
# The records are not redacted yet, so they must not reach the handlers of pytest, tox or a script.
VERBOSE_LOG.propagate = False
VERBOSE_LOG.setLevel(logging.INFO)
LOGGED_CELL = ContextVar("logged_cell", default="harness")


def is_verbose() -> bool:
    """Say whether `--verbose` is on."""
    return VERBOSE_LOG.isEnabledFor(logging.DEBUG)


def log_decision(stage_log: Callable[[str], None], text: str) -> None:
    """Write a decision about reuse to a stage's log, and show it with `--verbose`."""
    stage_log(text)
    VERBOSE_LOG.debug(text)


@contextmanager
def logging_for_cell(cell_id: str) -> Iterator[None]:
    """Label the lines of this thread, and of the coroutines that it starts, with a cell's id."""
    token = LOGGED_CELL.set(cell_id)
    try:
        yield
    finally:
        LOGGED_CELL.reset(token)
