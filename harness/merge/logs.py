"""Copies the logs of the merged runs into the new run directory."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.results import LOGS, cell_logs


def name_logs(cells: Iterable[tuple[Path, str]]) -> dict[str, Path]:
    """Choose a path for each log of these runs' cells, with a number if its name is taken."""
    places: dict[str, Path] = {}
    # Links are not copied: in a directory from another machine, they could lead to any file here.
    for directory, cell in cells:
        for log in cell_logs(directory, cell):
            place, number = f"{LOGS}/{cell}/{log.name}", 1
            while place in places:
                number += 1
                place = f"{LOGS}/{cell}/{log.stem}.{number}{log.suffix}"
            places[place] = log
    return places


def numbered_logs(places: Iterable[str]) -> tuple[str, ...]:
    """Return the paths of the logs that were given a number."""
    return tuple(place for place in places if "." in Path(place).stem)


def copy_logs(places: Mapping[str, Path], target: Path) -> None:
    """Copy each log to its chosen path under `target`."""
    for place, log in places.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(log, target / place)
