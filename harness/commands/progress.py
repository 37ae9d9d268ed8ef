"""Shows progress and handles signals for commands that install or configure but make no run."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

import click

from harness.model import events
from harness.model.errors import RunStopped
from harness.model.matrix import Matrix
from harness.pipeline import variables_to_redact
from harness.report import one_line
from harness.results import SecretRedactor
from harness.system.signals import stop_on_interrupt


def print_masked(matrix: Matrix, lines: Iterable[str], *, aside: bool = False) -> None:
    """Print lines with the matrix's secrets masked. With `aside`, print them on standard error."""
    redactor = SecretRedactor(variables_to_redact(matrix))
    for line in lines:
        click.echo(one_line(redactor.text(line)), err=aside)


@contextmanager
def showing_progress(matrix: Matrix) -> Iterator[tuple[events.Emit, Event]]:
    """Yield a function that shows events on standard error, and an event that a signal sets.

    After a signal, the command exits when the block ends.
    """

    def show(event: events.Event) -> None:
        match event:
            case events.InstallProgressed(name=name, text=text):
                print_masked(matrix, [f"{name}: {text}"], aside=True)
            case events.StageStarted(cell=cell, stage=stage):
                print_masked(matrix, [f"{cell}: {stage}"], aside=True)

    stop = Event()
    with stop_on_interrupt(stop) as signals, suppress(RunStopped):
        yield show, stop
    if signals:
        sys.exit(128 + signals[0])
