"""Brings the runs' logs into the merged folder."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.record.folder import LOGS, logs_of


def name_logs(cells: Iterable[tuple[Path, str]]) -> dict[str, Path]:
    """Give a place to each log of these folders' cells, with a number if its name is taken."""
    places: dict[str, Path] = {}
    # Links are left behind: in a folder from another machine, they could lead to any file here.
    for folder, cell in cells:
        for log in logs_of(folder, cell):
            place, number = f"{LOGS}/{cell}/{log.name}", 1
            while place in places:
                number += 1
                place = f"{LOGS}/{cell}/{log.stem}.{number}{log.suffix}"
            places[place] = log
    return places


def numbered(places: Iterable[str]) -> tuple[str, ...]:
    """Return the places of the logs that have a number."""
    return tuple(place for place in places if "." in Path(place).stem)


def copy_logs(places: Mapping[str, Path], target: Path) -> None:
    for place, log in places.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(log, target / place)
