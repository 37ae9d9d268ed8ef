"""Writes and reads the journal, which has one JSON event per line and is only appended to."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Lock

import msgspec

from harness.model.errors import UsageError
from harness.model.events import Emit, Event, RunStarted, cell_of
from harness.model.results import FORMAT, Run
from harness.results.run_dir import JOURNAL, RunDirectory, resolve_run_directory
from harness.results.run_state import RunState
from harness.system.files import replacing

_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class JournalWriter:
    """A run's open journal. It writes one event at a time, and then passes it to the listeners."""

    def __init__(
        self,
        directory: RunDirectory,
        state: RunState,
        listeners: Sequence[Emit],
        pause: float = 0.0,
    ) -> None:
        """Continue the journal in a run directory, with its clock `pause` seconds behind."""
        self.state = state
        """This is the state that reading the journal back would give."""
        self._file = _open_at_end(directory.path / JOURNAL)
        self._redactor = directory.redactor
        self._listeners = [state.apply, *listeners]
        self._pause = pause
        self._failure: OSError | None = None
        self._lock = Lock()

    @classmethod
    def begin(
        cls, directory: RunDirectory, started: RunStarted, listeners: Sequence[Emit]
    ) -> "JournalWriter":
        """Create a journal atomically, so that the run can be opened whenever it is killed."""
        started = directory.redactor.record(started)
        with replacing(directory.path / JOURNAL) as draft:
            draft.write_bytes(_encode(started))
        for listener in listeners:
            listener(started)
        return cls(directory, RunState(started, directory.path), listeners)

    def emit(self, event: Event) -> None:
        """Redact an event, write it, and pass it to the listeners."""
        event = self._redactor.record(event)
        if self._pause:
            event = msgspec.structs.replace(event, at=event.at - self._pause)
        line = _encode(event)
        with self._lock:
            self._write(line)
            for listener in self._listeners:
                listener(event)

    def _write(self, line: bytes) -> None:
        """Write a line, unless an earlier write failed.

        If the lost line held a failure, the lines after it could make the run look green.
        """
        try:
            while line and not self._failure:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, self._file.name)
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Close the journal's file."""
        self._file.close()


def append_event(directory: RunDirectory, event: Event) -> None:
    """Add an event to the journal of a run that has ended."""
    with io.BufferedWriter(_open_at_end(directory.path / JOURNAL)) as file:
        file.write(_encode(directory.redactor.record(event)))


def _encode(event: Event) -> bytes:
    """Encode an event as one line of the journal."""
    return msgspec.json.encode(event) + b"\n"


def _open_at_end(path: Path) -> io.FileIO:
    """Open a journal for appending, and drop any half line left by a kill or a full disk."""
    with path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return path.open("ab", buffering=0)


class _JournalHeader(msgspec.Struct):
    """The keys of the first line that are read first, with their values for older journals."""

    format: int = FORMAT
    strict_needs_case: bool = False


def read_run(directory: Path) -> Run:
    """Read the journal in a run directory, and return the run's results."""
    started, events = read_events(directory)
    state = RunState(started, resolve_run_directory(directory))
    for event in events:
        state.apply(event)
    return state.result()


def read_events(directory: Path) -> tuple[RunStarted, Iterator[Event]]:
    """Return the first event of the journal in a run directory, and an iterator of the rest."""
    path = resolve_run_directory(directory) / JOURNAL
    if not path.is_file():
        raise UsageError(
            f"{directory} is not a run directory: it has no {JOURNAL}. "
            "Give the directory that `harness run` printed, such as reports/latest."
        )
    events = _decode_events(path)
    started = next(events, None)
    if not isinstance(started, RunStarted):
        raise UsageError(f"{path} does not begin with the start of a run. Run the matrix again.")
    return started, _reject_other_runs(started, events, path)


def _reject_other_runs(started: RunStarted, events: Iterator[Event], path: Path) -> Iterator[Event]:
    """Yield the events, and raise an error at one that belongs to another run.

    If journals were concatenated by hand, a later pass could otherwise replace a failure.
    """
    cells = {None, *(cell.id for cell in started.cells)}
    for number, event in enumerate(events, 2):
        if isinstance(event, RunStarted) or cell_of(event) not in cells:
            raise UsageError(
                f"{path}, line {number}, belongs to another run. Copy the run directory again. To "
                "combine runs, use `harness merge`."
            )
        yield event


def _decode_events(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return  # The run was killed in the middle of a line.
            try:
                yield _decode_first_line(line, path) if number == 1 else _DECODER.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise UsageError(
                    f"{path}, line {number}, is damaged ({error}). Copy the run directory again."
                ) from None


def _decode_first_line(line: bytes, path: Path) -> Event:
    """Decode the first line, with the rules that the run was judged by."""
    header = msgspec.json.decode(line, type=_JournalHeader)
    if header.format > FORMAT:
        raise UsageError(f"{path} was written in a newer format. Upgrade matrix-harness.")
    event = _DECODER.decode(line)
    if isinstance(event, RunStarted):
        return msgspec.structs.replace(event, strict_needs_case=header.strict_needs_case)
    return event
