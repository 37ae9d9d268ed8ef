"""Shows a run's progress: as a table that redraws on a terminal, and otherwise as plain lines."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from threading import Lock

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from harness.model import events
from harness.model.results import CaseResult, CellStatus, counted, tally
from harness.report.text import case_name, one_line, status_text

_MAX_FAILURE_LINES = 10


@dataclass
class _ProgressRow:
    """The current step of one cell or one install, as a row of the progress table."""

    text: str = ""
    done: int = 0
    total: int = 0
    since: float = field(default_factory=time.monotonic)
    waited: float = 0.0
    pending: dict[str, set[str | None]] = field(default_factory=dict)
    """These cases of each binary have no result yet. Events may name a case twice."""

    def elapsed(self) -> str:
        """Say how long the cell has worked, and how long it has waited."""
        seconds = time.monotonic() - self.since
        if self.waited < 1:
            return f"{seconds:.0f} s"
        return f"{max(seconds - self.waited, 0):.0f} s, and {self.waited:.0f} s waiting for cores"

    def expect(self, binary: str, cases: Sequence[str | None]) -> None:
        """Add a binary's listed cases to the total."""
        pending = self.pending.setdefault(binary, set())
        self.total -= len(pending)
        pending.discard(None)
        pending.update(cases)
        self.total += len(pending)

    def finish(self, results: Sequence[CaseResult]) -> None:
        """Count these results as done, each case once."""
        for result in results:
            if result.case in (pending := self.pending.get(result.binary, set())):
                pending.remove(result.case)
                self.done += 1


def _failure_line(cell: str, result: CaseResult) -> Text:
    return Text.assemble(f"{cell}: {one_line(case_name(result))} ", (result.verdict, "red"))


class _ProgressView:
    """Listens to a run's events, and shows its progress on a console."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._redraws = console.is_interactive
        self._active: dict[str, _ProgressRow] = {}
        self._cells_left = 0
        self._lock = Lock()  # The table is drawn by another thread.

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            line = self._apply(event)
        if line:
            self._console.print(line)

    def _apply(self, event: events.Event) -> Text | None:
        """Update the table, and return the line to print permanently, if there is one."""
        match event:
            case events.RunStarted(cells=cells):
                self._cells_left = sum(cell.status is CellStatus.READY for cell in cells)
                statuses = tally(cell.status for cell in cells)
                jobs = counted(event.jobs, "job") if event.jobs else "a cluster"
                return Text(f"{counted(len(cells), 'cell')} on {jobs}: {statuses}")
            case events.RunResumed(cells=left):
                self._cells_left = len(left)
                return Text(f"resuming the run: {counted(len(left), 'cell')} left")
            case events.InstallProgressed(finished=True):
                self._active.pop(event.name, None)
                return Text(one_line(f"{event.name}: {event.text}"))
            case events.InstallProgressed(name=name, text=text):
                return self._step(name, text)
            case events.StageStarted(cell=cell, stage=stage):
                return self._step(cell, stage)
            case events.WaitsRecorded(cell=cell):
                self._active[cell].waited += sum(wait.seconds for wait in event.waits)
            case events.CellReset(cell=cell):
                self._active.pop(cell, None)
                return None if event.keeps_cases else Text(f"{cell}: {one_line(event.reason)}")
            case events.BuildProgressed(cell=cell):
                self._active[cell].done, self._active[cell].total = event.done, event.total
            case events.CasesListed(cell=cell, afresh=False):
                self._active[cell].expect(event.binary, event.cases if self._redraws else ())
            case events.CasesFinished(cell=cell, results=results):
                self._active.setdefault(cell, _ProgressRow()).finish(results)
                red = [result for result in results if result.is_red and not event.provisional]
                lines = [_failure_line(cell, result) for result in red[:_MAX_FAILURE_LINES]]
                if more := red[_MAX_FAILURE_LINES:]:
                    lines.append(Text(f"{cell}: and {len(more)} more"))
                return Text("\n").join(lines)
            case events.CellFinished(cell=cell):
                self._cells_left -= 1
                elapsed = self._active.pop(cell, _ProgressRow()).elapsed()
                return Text.assemble(f"{cell}: ", status_text(event.status), f" ({elapsed})")
        return None

    def _step(self, subject: str, text: str) -> Text | None:
        old = self._active.get(subject, _ProgressRow())
        self._active[subject] = _ProgressRow(one_line(text), since=old.since, waited=old.waited)
        return None if self._redraws else Text(f"{subject}: {one_line(text)}")

    def __rich__(self) -> Table:
        table = Table.grid(padding=(0, 2))
        with self._lock:
            for subject, row in self._active.items():
                count = f" {row.done}/{row.total}" if row.total else ""
                seconds = f"{time.monotonic() - row.since:.0f} s"
                table.add_row(Text(subject, "cyan"), Text(row.text + count), Text(seconds))
            table.add_row(Text(f"{counted(self._cells_left, 'cell')} to go", "dim"))
        return table


@contextmanager
def live_view(console: Console) -> Iterator[events.Emit]:
    """Show a run's progress on a console, and yield the listener for its events."""
    view = _ProgressView(console)
    live = Live(view, console=console, transient=True, redirect_stdout=False)
    with live if console.is_interactive else nullcontext():
        yield view
