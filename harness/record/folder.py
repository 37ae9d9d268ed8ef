"""A run's folder: where it goes, and what lies in it."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from harness.model.errors import UsageError
from harness.record.masking import Mask
from harness.system.files import cache_folder, digest, link, remove_tree, replacing
from harness.system.locks import try_lock

REPORTS = Path("reports")
LATEST = REPORTS / "latest"
JOURNAL = "journal.jsonl"
JUNIT = "junit.xml"
JUNIT_PARTS = "junit"
PAGE = "index.html"
LOGS = "logs"
TRIAGE = "triage"
_REPORTS = (JUNIT, JUNIT_PARTS, PAGE)
_OURS = (*_REPORTS, LOGS, TRIAGE)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    mask: Mask

    @staticmethod
    def log_name(cell: str, stage: str) -> str:
        return f"{LOGS}/{cell}/{stage}.log"

    @contextmanager
    def log(self, cell: str, stage: str) -> Iterator[Callable[[str], None]]:
        """Yields a function that writes one line of a stage's log."""
        path = self.path / self.log_name(cell, stage)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8", errors="replace", buffering=1) as file:
            yield lambda line: print(self.mask.text(line), file=file)


@contextmanager
def claim(asked: Path | None, mask: Mask) -> Iterator[RunFolder]:
    """Holds the folder asked for, or a new one under `reports/`, for one run."""
    path = asked or _new_folder()
    with ExitStack() as held:
        if not take(path, held):
            raise UsageError(
                f"another run is writing to {path}. Wait for it, or give --report another folder."
            )
        yield RunFolder(path, mask)


def take(path: Path, held: ExitStack) -> bool:
    """For one writer, if it has none."""
    return try_lock(_lock_of(path), held)


def has_writer(path: Path) -> bool:
    """As far as this cache knows."""
    with suppress(OSError), ExitStack() as held:
        return _lock_of(path).exists() and not take(path, held)
    return False


def _lock_of(path: Path) -> Path:
    return cache_folder() / "locks" / f"run-{digest(path.resolve())}.lock"


def _new_folder() -> Path:
    REPORTS.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    numbers = count(2)
    path = REPORTS / stamp
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = REPORTS / f"{stamp}-{next(numbers)}"


def make_latest(path: Path) -> None:
    # A folder of the user's own by that name stays.
    with suppress(OSError), replacing(LATEST) as draft:
        try:
            link(draft, path.name)
        except OSError:
            draft.write_text(path.name, "utf-8")


def followed(folder: Path) -> Path:
    """On a file system without links, `latest` is a file that names the run folder."""
    with suppress(OSError, ValueError):
        if folder.name == LATEST.name and folder.is_file():
            return folder.with_name(folder.read_text("utf-8"))
    return folder


def drop_reports(path: Path) -> None:
    """They are made from the journal, and must not outlive what it said."""
    for name in _REPORTS:
        remove_tree(path / name)


def make_way(path: Path) -> None:
    """Removes an earlier run's files, and refuses to touch anyone else's."""
    if path.exists() and not path.is_dir():
        raise UsageError(f"--report: {path} is a file. Give a folder.")
    path.mkdir(parents=True, exist_ok=True)
    if (path / JOURNAL).exists():
        for name in _OURS:
            remove_tree(path / name)
    elif theirs := [name for name in _OURS if (path / name).exists()]:
        raise UsageError(
            f"--report: {path} is not a run folder, and its {theirs[0]} would be overwritten. "
            "Give a new or empty folder."
        )
