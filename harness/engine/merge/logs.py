"""Brings a run's logs into the merged folder."""

import shutil
from collections.abc import Collection
from pathlib import Path

from harness.record.folder import LOGS, logs_of


def copy_logs(source: Path, target: Path, cells: Collection[str]) -> None:
    """A log whose name is taken gets a number."""
    # Links are left behind: in a folder from another machine, they could lead to any file here.
    for cell in cells:
        for log in logs_of(source, cell):
            (folder := target / LOGS / cell).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(log, _free(folder / log.name))


def _free(wanted: Path) -> Path:
    path, number = wanted, 1
    while path.exists():
        number += 1
        path = wanted.with_suffix(f".{number}{wanted.suffix}")
    return path
