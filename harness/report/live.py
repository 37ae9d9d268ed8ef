"""Shows a run as it goes: a table that redraws on a terminal, plain lines anywhere else."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from harness.model import events
from harness.model.results import CaseResult, Status, counted, tally
from harness.report.text import case_name, one_line, status_text

_RED_AT_ONCE = 10


@dataclass
class _Activity:
    text: str = ""
    done: int = 0
    total: int = 0
    since: float = field(default_factory=time.monotonic)
    waited: float = 0.0
    owed: dict[str, set[str | None]] = field(default_factory=dict)
    """The cases without a result, by binary. Events may name a case twice."""

    def took(self) -> str:
        seconds = time.monotonic() - self.since
        if self.waited < 1:
            return f"{seconds:.0f} s"
        return f"{max(seconds - self.waited, 0):.0f} s, and {self.waited:.0f} s waiting for cores"

    def expect(self, binary: str, cases: Sequence[str | None]) -> None:
        owed = self.owed.setdefault(binary, set())
        self.total -= len(owed)
        owed.discard(None)
        owed.update(cases)
        self.total += len(owed)

    def finish(self, results: Sequence[CaseResult]) -> None:
        for result in results:
            if result.case in (owed := self.owed.get(result.binary, set())):
                owed.remove(result.case)
                self.done += 1


def _red_line(cell: str, result: CaseResult) -> Text:
    return Text.assemble(f"{cell}: {one_line(case_name(result))} ", (result.verdict, "red"))


class _View:
    def __init__(self, console: Console, *, redraws: bool) -> None:
        self._console = console
        self._redraws = redraws
        self._active: dict[str, _Activity] = {}
        self._waiting = 0
        self._lock = Lock()  # The table is drawn by another thread.

    def __call__(self, event: events.Event) -> None:
        with self._lock:
            line = self._apply(event)
        if line:
            self._console.print(line)

    def _apply(self, event: events.Event) -> Text | None:
        """Updates the table, and gives the line that stays on the screen, if any."""
        match event:
            case events.RunStarted(cells=cells):
                self._waiting = sum(cell.status is Status.READY for cell in cells)
                statuses = tally(cell.status for cell in cells)
                jobs = counted(event.jobs, "job") if event.jobs else "a cluster"
                return Text(f"{counted(len(cells), 'cell')} on {jobs}: {statuses}")
            case events.RunResumed(cells=left):
                self._waiting = len(left)
                return Text(f"resuming the run: {counted(len(left), 'cell')} left")
            case events.InstallProgressed(finished=True):
                self._active.pop(event.name, None)
                return Text(one_line(f"{event.name}: {event.text}"))
            case events.InstallProgressed(name=name, text=text):
                return self._step(name, text)
            case events.StageStarted(cell=cell, stage=stage):
                return self._step(cell, stage)
            case events.Waited(cell=cell):
                self._active[cell].waited += sum(wait.seconds for wait in event.waits)
            case events.CellReset(cell=cell):
                self._active.pop(cell, None)
                return None if event.keeps_cases else Text(f"{cell}: {one_line(event.reason)}")
            case events.BuildProgressed(cell=cell):
                self._active[cell].done, self._active[cell].total = event.done, event.total
            case events.CasesListed(cell=cell, afresh=False):
                self._active[cell].expect(event.binary, event.cases if self._redraws else ())
            case events.CasesFinished(cell=cell, results=results):
                self._active[cell].finish(results)
                red = [result for result in results if result.is_red and not event.provisional]
                lines = [_red_line(cell, result) for result in red[:_RED_AT_ONCE]]
                if more := red[_RED_AT_ONCE:]:
                    lines.append(Text(f"{cell}: and {len(more)} more"))
                return Text("\n").join(lines)
            case events.CellFinished(cell=cell):
                self._waiting -= 1
                took = self._active.pop(cell, _Activity()).took()
                return Text.assemble(f"{cell}: ", status_text(event.status), f" ({took})")
        return None

    def _step(self, subject: str, text: str) -> Text | None:
        before = self._active.get(subject, _Activity())
        self._active[subject] = _Activity(one_line(text), since=before.since, waited=before.waited)
        return None if self._redraws else Text(f"{subject}: {one_line(text)}")

    def __rich__(self) -> Table:
        table = Table.grid(padding=(0, 2))
        with self._lock:
            for subject, activity in self._active.items():
                count = f" {activity.done}/{activity.total}" if activity.total else ""
                seconds = f"{time.monotonic() - activity.since:.0f} s"
                table.add_row(Text(subject, "cyan"), Text(activity.text + count), Text(seconds))
            table.add_row(Text(f"{counted(self._waiting, 'cell')} to go", "dim"))
        return table


@contextmanager
def live_view(console: Console) -> Iterator[events.Emit]:
    view = _View(console, redraws=console.is_interactive)
    if console.is_interactive:
        with Live(view, console=console, transient=True, redirect_stdout=False):
            yield view
    else:
        yield view
