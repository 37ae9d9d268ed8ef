"""Shows progress and handles signals for commands that install or configure but make no run."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event

import click

from harness.engine.running import variables
from harness.model import events
from harness.model.errors import Stopped
from harness.model.matrix import Matrix
from harness.record.masking import Mask
from harness.report.text import one_line
from harness.system.interrupts import stopping


def say(matrix: Matrix, lines: Iterable[str], *, aside: bool = False) -> None:
    """Print lines with the matrix's secrets masked. With `aside`, print them on standard error."""
    mask = Mask(variables(matrix))
    for line in lines:
        click.echo(one_line(mask.text(line)), err=aside)


@contextmanager
def at_work(matrix: Matrix) -> Iterator[tuple[events.Emit, Event]]:
    """Yield a function that shows events on standard error, and an event that a signal sets.

    After a signal, the command exits when the block ends.
    """

    def show(event: events.Event) -> None:
        match event:
            case events.InstallProgressed(name=name, text=text):
                say(matrix, [f"{name}: {text}"], aside=True)
            case events.StageStarted(cell=cell, stage=stage):
                say(matrix, [f"{cell}: {stage}"], aside=True)

    stop = Event()
    with stopping(stop) as signals, suppress(Stopped):
        yield show, stop
    if signals:
        sys.exit(128 + signals[0])
