"""Creates and locks a run directory, names its files, and removes those of an earlier run."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from harness.cache import layout
from harness.model.errors import UsageError
from harness.results.redaction.redactor import SecretRedactor
from harness.system.files import contains, link, replacing
from harness.system.locks import try_lock

REPORTS = Path("reports")
LATEST = REPORTS / "latest"
JOURNAL = "journal.jsonl"
JUNIT = "junit.xml"
JUNIT_PARTS = "junit"
HTML_REPORT = "index.html"
LOGS = "logs"
TRIAGE = "triage"
EXPERIMENTS_FILE = "experiments.jsonl"
COBERTURA = "coverage/cobertura.xml"
LCOV = "coverage/lcov.info"
COVERAGE_WRITER = "matrix_harness"
"""Both coverage files have this name near their start."""
_DIRECTORIES = (JUNIT_PARTS, LOGS, TRIAGE)
_RUN_NAME = re.compile(r"\d{8}-\d{6}(-\d+)?")
# A merge numbers the logs whose names are taken, from 2 on.
_LOG = re.compile(
    r"(configure|build|dependencies|package|headers|after-(configure|build|test))"
    r"(\.(?![01]\.)\d+)*\.log"
)
_JUNIT_PART = re.compile(r"part-\d+\.xml")
_REDUCTION = re.compile(r".+-[0-9a-f]{12}")
_IN_A_REDUCTION = re.compile(r"(command|versions)\.txt|report\.md|interesting\.(py|json)")
_REDUCED_SOURCE = re.compile(r"(reduced|original)\.[\w+]+")
_JOURNAL_START = b'{"event":"RunStarted"'
# Every file that the harness writes with one of these suffixes contains this text.
_MARKERS = {
    ".xml": b'<testsuites name="harness"',
    ".html": b"<!--findings-->",
    ".jsonl": b'{"circumstances":',
}


@dataclass(frozen=True)
class RunDirectory:
    """The directory of a run that is being written, with the redactor for its text."""

    path: Path
    redactor: SecretRedactor

    @staticmethod
    def log_name(cell: str, stage: str) -> str:
        """Return the path of a stage's log, relative to the run directory."""
        return f"{LOGS}/{cell}/{stage}.log"

    @contextmanager
    def log(self, cell: str, stage: str) -> Iterator[Callable[[str], None]]:
        """Open a stage's log, and yield a function that redacts and writes one line."""
        path = self.path / self.log_name(cell, stage)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="replace", buffering=1) as file:
            redact = self.redactor.by_line()
            yield lambda line: print(redact(line), file=file)


@contextmanager
def claim_run_directory(asked: Path | None, redactor: SecretRedactor) -> Iterator[RunDirectory]:
    """Lock a directory for one run: the one that was asked for, or a new one under `reports/`."""
    path = asked or _new_dir()
    with ExitStack() as held:
        if not try_lock_run_directory(path, held):
            raise UsageError(
                f"another run is writing to {path}. Wait, or give --report another directory."
            )
        yield RunDirectory(path, redactor)


def try_lock_run_directory(path: Path, held: ExitStack) -> bool:
    """Try to lock a run directory for writing, and return whether that succeeded."""
    return try_lock(layout.run_lock(path), held)


def is_being_written(path: Path) -> bool:
    """Return whether a process that uses the same cache is writing to a run directory."""
    with suppress(OSError), ExitStack() as held:
        return layout.run_lock(path).exists() and not try_lock_run_directory(path, held)
    return False


def _new_dir() -> Path:
    REPORTS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    numbers, path = count(2), REPORTS / stamp
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        path = REPORTS / f"{stamp}-{next(numbers)}"


def is_dated_run(path: Path) -> bool:
    """Say whether a path is a run directory that the harness named by its time."""
    is_named_so = _RUN_NAME.fullmatch(path.name) and not path.is_symlink()
    return bool(is_named_so and _read_start(path / JOURNAL))


def mark_as_latest(path: Path) -> None:
    """Point `reports/latest` at a run directory."""
    # If the user has a file or a directory of that name, it must stay.
    is_a_file = LATEST.is_file() and not LATEST.is_symlink()
    if is_a_file and not _RUN_NAME.fullmatch(resolve_run_directory(LATEST).name):
        return
    with suppress(OSError), replacing(LATEST) as draft:
        try:
            link(draft, path.name)
        except OSError:
            draft.write_text(path.name, "utf-8")


def resolve_run_directory(directory: Path) -> Path:
    """Return the run directory that a path stands for.

    On a file system without links, `latest` is a file that holds the directory's name.
    """
    with suppress(OSError, ValueError):
        if directory.name == LATEST.name and directory.is_file():
            return directory.with_name(directory.read_text("utf-8"))
    return directory


def cell_logs(path: Path, cell: str) -> list[Path]:
    """Return a cell's logs in a run directory, without other files that lie beside them."""
    return [] if (path / LOGS).is_symlink() else _matching_files(path / LOGS / cell, _LOG)


def remove_reports(path: Path) -> None:
    """Remove the reports, which must not outlive the journal that they were made from."""
    _remove(_own_reports(path), path)


def foreign_coverage_file(path: Path) -> Path | None:
    """Return what is not the harness's, and lies where a run's coverage files have to go."""
    files = [path / COBERTURA, path / LCOV]
    foreign = {*filter(os.path.lexists, files)}.difference(_own_coverage(path))
    return min([*_non_directories([files[0].parent]), *foreign], default=None)


def _own_coverage(path: Path) -> list[Path]:
    """Return the harness's coverage files. A run without coverage leaves any others alone."""
    files = (file for file in (path / COBERTURA, path / LCOV) if not file.parent.is_symlink())
    return [file for file in filter(_is_regular, files) if _starts_as_coverage(file)]


def _starts_as_coverage(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(len(COVERAGE_WRITER) + 64)
    return not start or COVERAGE_WRITER.encode() in start


def remove_reduction(directory: Path) -> None:
    """Remove the files that triage wrote for one reduced source."""
    _remove(_own_reduction(directory), directory)


def check_triage_can_write(path: Path) -> None:
    """Raise an error if triage would overwrite a file that is not the harness's."""
    files = filter(os.path.lexists, (path / HTML_REPORT, path / TRIAGE / EXPERIMENTS_FILE))
    foreign = _non_directories([path / TRIAGE]) + [file for file in files if not _has_marker(file)]
    if foreign:
        raise UsageError(
            f"{foreign[0]} is not part of the run in {path}, and triage would replace it. Move it."
        )


def remove_earlier_run(
    path: Path, cells: Collection[str] = (), numbered_logs: Collection[str] | None = ()
) -> None:
    """Remove an earlier run's files, before a run of these cells with these numbered logs.

    If the new run would overwrite a file that is not the harness's, raise an error and remove
    nothing.
    """
    if os.path.lexists(path) and not path.is_dir():
        raise UsageError(f"--report: {path} is a file. Give a directory.")
    path.mkdir(parents=True, exist_ok=True)
    if (earlier := _read_start(path / JOURNAL)) is None:
        for name in (JOURNAL, JUNIT, HTML_REPORT, *_DIRECTORIES):
            if os.path.lexists(path / name):
                raise UsageError(
                    f"--report: {path} is not a run directory, and its {name} would be "
                    "overwritten. Give a new or empty directory."
                )
        return
    ours = [*_own_reports(path), *_own_triage(path / TRIAGE)]
    # Only a merge or another run not made by `harness run` can hold logs copied from other runs.
    brought = () if earlier.basis else earlier.numbered_logs
    for cell in (c.id for c in earlier.cells if Path(c.id).name == c.id != ".."):
        ours += [log for log in cell_logs(path, cell) if _is_written(log, brought)]
    directories = [*(path / name for name in _DIRECTORIES), *(path / LOGS / cell for cell in cells)]
    _refuse_foreign(_non_directories(directories))
    logs = (log for cell in cells for log in _matching(path / LOGS / cell, _LOG))
    _refuse_foreign({log for log in logs if _is_written(log, numbered_logs)}.difference(ours))
    _remove(ours, path)


class _JournalCell(msgspec.Struct):
    """A cell in the first line of a journal, of which only the id is read."""

    id: str


class _JournalStart(msgspec.Struct):
    """The keys that the first line of a journal has in every format."""

    format: int
    cells: list[_JournalCell]
    basis: object = None
    numbered_logs: frozenset[str] | None = None


def _read_start(journal: Path) -> _JournalStart | None:
    """Return a journal's first line, or None if the harness did not write that file."""
    if not journal.is_file():
        return None
    with suppress(ValueError, RecursionError), journal.open("rb") as file:
        if file.read(len(_JOURNAL_START)) == _JOURNAL_START:
            return msgspec.json.decode(_JOURNAL_START + file.readline(), type=_JournalStart)
    return None


def _is_written(log: Path, numbered: Collection[str] | None) -> bool:
    """Return whether a run with these numbered logs writes this log. None stands for any."""
    name = f"{LOGS}/{log.parent.name}/{log.name}"
    return "." not in log.stem or numbered is None or name in numbered


def _non_directories(paths: Iterable[Path]) -> list[Path]:
    """Return those of the paths that are links or files."""
    return [path for path in paths if path.is_symlink() or (path.exists() and not path.is_dir())]


def _own_reports(path: Path) -> list[Path]:
    """Return the reports in a run directory. Raise an error if a foreign file has such a name."""
    named = [path / JUNIT, path / HTML_REPORT, *_matching(path / JUNIT_PARTS, _JUNIT_PART)]
    present = [file for file in named if os.path.lexists(file)]
    _refuse_foreign(file for file in present if not _has_marker(file))
    return [*present, *_own_coverage(path)]


def _has_marker(file: Path) -> bool:
    """Return whether the harness wrote a file, to judge by its content."""
    if not _is_regular(file):
        return False
    # A crash of the machine may leave a file empty.
    return contains(file, [_MARKERS[file.suffix]]) or not file.stat().st_size


def _own_triage(directory: Path) -> Iterator[Path]:
    yield from filter(_has_marker, _matching(directory, re.compile(re.escape(EXPERIMENTS_FILE))))
    for reduction in _matching(directory, _REDUCTION):
        yield from _own_reduction(reduction)


def _own_reduction(directory: Path) -> list[Path]:
    """Return a reduction's files. Its two sources have the suffix that its command names."""
    sources = [
        file
        for file in _matching_files(directory, _REDUCED_SOURCE)
        if contains(directory / "command.txt", [b" reduced%s " % os.fsencode(file.suffix)])
    ]
    return [*sources, *_matching_files(directory, _IN_A_REDUCTION)]


def _refuse_foreign(foreign: Iterable[Path]) -> None:
    """Raise an error if there is any of these foreign files."""
    if in_the_way := min(foreign, default=None):
        raise UsageError(
            f"--report: {in_the_way} is not part of the earlier run there, and would be "
            "overwritten. Move it, or give another directory."
        )


def _matching(directory: Path, name: re.Pattern[str]) -> list[Path]:
    """Return the entries of a directory whose names match. A linked directory has none."""
    is_dir = directory.is_dir() and not directory.is_symlink()
    return sorted(p for p in directory.iterdir() if name.fullmatch(p.name)) if is_dir else []


def _matching_files(directory: Path, name: re.Pattern[str]) -> list[Path]:
    return list(filter(_is_regular, _matching(directory, name)))


def _is_regular(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _remove(files: Iterable[Path], top: Path) -> None:
    """Remove the files, and the directories below `top` that this leaves empty."""
    for file in files:
        file.unlink()
        with suppress(OSError):
            for directory in file.relative_to(top).parents[:-1]:
                (top / directory).rmdir()
