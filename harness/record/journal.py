"""The journal: one JSON event per line, only ever appended to."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Lock

import msgspec

from harness.model.errors import UsageError
from harness.model.events import Emit, Event, RunStarted, cell_of
from harness.model.results import FORMAT, Run
from harness.record.folder import JOURNAL, RunFolder, followed
from harness.record.state import RunState
from harness.system.files import replacing


class Journal:
    """Writes each event, then hands it to the listeners, one event at a time."""

    def __init__(
        self, folder: RunFolder, state: RunState, listeners: Sequence[Emit], pause: float = 0.0
    ) -> None:
        """Goes on with the folder's journal, whose clock is `pause` seconds behind."""
        self.state = state
        """What reading the journal back would give."""
        self._file = _open_at_end(folder.path / JOURNAL)
        self._mask = folder.mask
        self._listeners = [state.apply, *listeners]
        self._pause = pause
        self._failure: OSError | None = None
        self._lock = Lock()

    @classmethod
    def begin(cls, folder: RunFolder, started: RunStarted, listeners: Sequence[Emit]) -> "Journal":
        """In one step, so that the folder opens whenever the run is killed."""
        started = folder.mask.record(started)
        with replacing(folder.path / JOURNAL) as draft:
            draft.write_bytes(_line(started))
        for listener in listeners:
            listener(started)
        return cls(folder, RunState(started, folder.path), listeners)

    def emit(self, event: Event) -> None:
        event = self._mask.record(event)
        if self._pause:
            event = msgspec.structs.replace(event, at=event.at - self._pause)
        line = _line(event)
        with self._lock:
            self._write(line)
            for listener in self._listeners:
                listener(event)

    def _write(self, line: bytes) -> None:
        """Nothing follows a line that was lost: without a failure, the rest could look green."""
        try:
            while line and not self._failure:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, self._file.name)
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._file.close()


def append(folder: RunFolder, event: Event) -> None:
    """To a run that has ended."""
    with io.BufferedWriter(_open_at_end(folder.path / JOURNAL)) as file:
        file.write(_line(folder.mask.record(event)))


def _line(event: Event) -> bytes:
    return msgspec.json.encode(event) + b"\n"


def _open_at_end(path: Path) -> io.FileIO:
    """A run that was killed, or that filled the disk, may have left half a line."""
    with path.open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return path.open("ab", buffering=0)


class _Header(msgspec.Struct):
    """The first line's format, and the rules that hold for a run that names none."""

    format: int = FORMAT
    strict_needs_case: bool = False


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
                yield _start(line, path, decoder) if number == 1 else decoder.decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise UsageError(
                    f"{path}, line {number}, is damaged ({error}). Copy the run folder again."
                ) from None


def _start(line: bytes, path: Path, decoder: msgspec.json.Decoder[Event]) -> Event:
    """Decode the first line, with the rules that the run was judged by."""
    header = msgspec.json.decode(line, type=_Header)
    if header.format > FORMAT:
        raise UsageError(f"{path} is of a newer format. Upgrade matrix-harness.")
    event = decoder.decode(line)
    if isinstance(event, RunStarted):
        return msgspec.structs.replace(event, strict_needs_case=header.strict_needs_case)
    return event
