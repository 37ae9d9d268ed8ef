"""Finds and removes the older run directories under `reports/`, for `harness clean --reports`."""

from contextlib import ExitStack, suppress
from pathlib import Path

from harness.results.artifacts import clear_artifacts
from harness.results.run_dir import (
    JOURNAL,
    LATEST,
    REPORTS,
    is_dated_run,
    remove_earlier_run,
    resolve_run_directory,
    try_lock_run_directory,
)
from harness.system.files import real


def old_runs(keep: int) -> list[Path]:
    """Return the runs that are named by their time, except the latest and the newest few."""

    def age(path: Path) -> list[int]:
        return [*map(int, path.name.split("-"))]

    runs = sorted(filter(is_dated_run, REPORTS.glob("*")), key=age)
    latest = real(resolve_run_directory(LATEST))
    return [path for path in runs[:-keep] if real(path) != latest]


def remove_run(path: Path) -> bool:
    """Remove a run's own files, and its directory if that is then empty.

    Return False, and remove nothing, if a command is writing to it.
    """
    with ExitStack() as held:
        if not try_lock_run_directory(path, held):
            return False
        remove_earlier_run(path)
        clear_artifacts(path)
        (path / JOURNAL).unlink()
        with suppress(OSError):
            path.rmdir()
    return True
