"""The journal: one JSON event per line, only ever appended to."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Lock

import msgspec

from harness.model.errors import UsageError
from harness.model.events import Emit, Event, RunStarted, cell_of
from harness.model.results import FORMAT, Run
from harness.record.folder import JOURNAL, RunFolder, followed
from harness.record.state import RunState


class Journal:
    """Writes each event, then hands it to the listeners, one event at a time."""

    def __init__(self, folder: RunFolder, started: RunStarted, listeners: Sequence[Emit]) -> None:
        self.state = RunState(folder.mask.record(started), folder.path)
        """What reading the journal back would give."""
        self._file = (folder.path / JOURNAL).open("wb")
        self._mask = folder.mask
        self._listeners = [self.state.apply, *listeners]
        self._lock = Lock()
        self.emit(started)

    def emit(self, event: Event) -> None:
        event = self._mask.record(event)
        line = msgspec.json.encode(event) + b"\n"
        with self._lock:
            self._file.write(line)
            self._file.flush()
            for listener in self._listeners:
                listener(event)

    def close(self) -> None:
        self._file.close()


def append(folder: RunFolder, event: Event) -> None:
    """To a run that has ended. One that was killed may have left half a line."""
    with (folder.path / JOURNAL).open("r+b") as file:
        file.seek(sum(len(line) for line in file if line.endswith(b"\n")))
        file.truncate()
        file.write(msgspec.json.encode(folder.mask.record(event)) + b"\n")


class _Header(msgspec.Struct):
    format: int = FORMAT


def read_run(folder: Path) -> Run:
    started, events = read_events(folder)
    state = RunState(started, followed(folder))
    for event in events:
        state.apply(event)
    return state.result()


def read_events(folder: Path) -> tuple[RunStarted, Iterator[Event]]:
    """The first, and the rest."""
    path = followed(folder) / JOURNAL
    if not path.is_file():
        raise UsageError(
            f"{folder} is not a run folder: it has no {JOURNAL}. "
            "Give the folder that `harness run` printed, such as reports/latest."
        )
    events = _events(path)
    started = next(events, None)
    if not isinstance(started, RunStarted):
        raise UsageError(f"{path} does not begin with the start of a run. Run the matrix again.")
    return started, _of_one_run(started, events, path)


def _of_one_run(started: RunStarted, events: Iterator[Event], path: Path) -> Iterator[Event]:
    """In journals that were joined by hand, a later pass would take the place of a failure."""
    cells = {None, *(cell.id for cell in started.cells)}
    for number, event in enumerate(events, 2):
        if isinstance(event, RunStarted) or cell_of(event) not in cells:
            raise UsageError(
                f"{path}, line {number}, is of another run. Copy the run folder again, and join "
                "runs with `harness merge`."
            )
        yield event


def _events(path: Path) -> Iterator[Event]:
    decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return  # The run was killed in mid-line.
            try:
                if number == 1 and msgspec.json.decode(line, type=_Header).format > FORMAT:
                    raise UsageError(f"{path} is of a newer format. Upgrade matrix-harness.")
                yield decoder.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise UsageError(
                    f"{path}, line {number}, is damaged ({error}). Copy the run folder again."
                ) from None
