"""Copies the logs and artifacts of the merged runs into the new run directory."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path

from harness.merge.combine_cell import CellResultToMerge
from harness.results import LOGS, cell_logs, list_artifacts, save_artifact


def _name_files(files: Iterable[Path]) -> dict[str, Path]:
    """Name one cell's files from several runs, adding a number where a name is already taken."""
    named: dict[str, Path] = {}
    for file in files:
        numbered = (f"{file.stem}.{number}{file.suffix}" for number in count(2))
        named[next(name for name in chain([file.name], numbered) if name not in named)] = file
    return named


class MergedFiles:
    """The logs and artifacts of the merged cells, each under a name of its own."""

    def __init__(self, by_cell: Mapping[str, Sequence[CellResultToMerge]]) -> None:
        """Take each cell's results in order of precedence. The first run keeps its names."""
        self._logs: dict[str, Path] = {}
        self._artifacts: dict[str, dict[str, Path]] = {}
        # Links are not listed: in a directory from elsewhere, they could lead to any file here.
        for cell, results in by_cell.items():
            runs = [result.source.directory for result in results]
            logs = _name_files(log for run in runs for log in cell_logs(run, cell))
            self._logs |= {f"{LOGS}/{cell}/{name}": log for name, log in logs.items()}
            counts = [each.artifact for result in results for each in result.cell.coverage]
            artifacts = (file for run in runs for file in list_artifacts(run, cell, counts))
            self._artifacts[cell] = _name_files(artifacts)
        self.numbered_logs = tuple(place for place in self._logs if "." in Path(place).stem)

    def copy_to(self, run_dir: Path) -> None:
        """Copy the files into the merged run's directory."""
        for place, log in self._logs.items():
            (run_dir / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(log, run_dir / place)
        for cell, artifacts in self._artifacts.items():
            for name, file in artifacts.items():
                save_artifact(run_dir, cell, name, file.read_bytes())
