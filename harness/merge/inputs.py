"""Reads the runs and JUnit files to be merged, and refuses runs that do not belong together."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.model.errors import UsageError
from harness.model.events import RunFinished, RunResumed, RunStarted
from harness.model.results import CellResult, Run
from harness.report import read_junit
from harness.results import (
    COBERTURA,
    HTML_REPORT,
    JOURNAL,
    JUNIT,
    JUNIT_PARTS,
    LCOV,
    LOGS,
    RunState,
    list_artifacts,
    read_events,
    resolve_run_directory,
)
from harness.system.files import real

_MUST_AGREE: list[tuple[Callable[[Run], Hashable], str]] = [
    (
        lambda run: run.source.commit,
        "are of different commits, {} and {}. Run both on one commit; `harness diff` compares two.",
    ),
    (
        lambda run: run.shard and run.shard.count,
        "are shards of different splits, into {} and into {}. Give every shard the same N.",
    ),
    (
        lambda run: run.shard and run.shard.whole,
        "are shards of different matrices or selections. Give every shard the same matrix file, "
        "axes, -D, -k and --pairwise.",
    ),
]
"""Merged runs must agree in each of these aspects. The message says what to do if two differ."""


@dataclass(frozen=True, eq=False)
class MergeInput:
    """One of the run directories that are being merged."""

    name: Path
    """This is the path as the user gave it."""
    directory: Path
    """Links are resolved here, because `reports/latest` will soon lead to the merged run."""
    started: RunStarted
    finished: RunFinished | None
    run: Run


def read_inputs(
    paths: Sequence[Path], output: Path | None
) -> tuple[list[MergeInput], list[CellResult]]:
    """Return the runs, with shards in their order, and one cell for each JUnit file."""
    named = {real(resolve_run_directory(path)): path for path in paths}
    for place, name in named.items():
        if not place.exists():
            raise UsageError(f"{name} does not exist. Give run directories and JUnit files.")
        _check_not_overwritten(place, name, output)
    runs = [_read(place, name) for place, name in named.items() if place.is_dir()]
    _check_compatible(runs)
    runs.sort(key=lambda each: each.run.shard.number if each.run.shard else 0)
    files = [name for place, name in named.items() if not place.is_dir()]
    ids = _junit_cell_ids(files, taken={cell.id for each in runs for cell in each.run.cells})
    return runs, [read_junit(file, id) for file, id in zip(files, ids, strict=True)]


def _check_not_overwritten(place: Path, name: Path, output: Path | None) -> None:
    """Refuse an output directory that would overwrite one of the inputs."""
    if output is None or not output.exists():
        return
    replaced = [real(output) / each for each in (JOURNAL, JUNIT, JUNIT_PARTS, LOGS, HTML_REPORT)]
    replaced += [real(output) / COBERTURA, real(output) / LCOV]
    replaced += list_artifacts(real(output), place.parent.name)
    if place.samefile(output) or any(map(place.is_relative_to, replaced)):
        raise UsageError(
            f"--report {output} would overwrite {name}, which is an input. Give another directory."
        )


def _read(directory: Path, name: Path) -> MergeInput:
    started, events = read_events(name)
    state, finished = RunState(started, directory), None
    for event in events:
        state.apply(event)
        if isinstance(event, RunFinished | RunResumed):
            finished = event if isinstance(event, RunFinished) else None
    return MergeInput(name, directory, started, finished, state.result())


def _check_compatible(runs: Sequence[MergeInput]) -> None:
    """Refuse runs that differ in their commit, or in the matrix that they are shards of."""
    for aspect, problem in _MUST_AGREE:
        known = {value: each.name for each in runs if (value := aspect(each.run))}
        if len(known) > 1:
            (one, first), (other, second), *_ = known.items()
            raise UsageError(f"{first} and {second} {problem.format(one, other)}")


def _junit_cell_ids(files: Sequence[Path], taken: set[str]) -> list[str]:
    """Give each JUnit file a cell id.

    History compares cells by id, so an id comes from the file's name and, as far as possible, not
    from its position.
    """
    stems = Counter(file.stem for file in files)
    ids = []
    for file in files:
        directory = [file.absolute().parent.name] if stems[file.stem] > 1 else []
        id = wanted = re.sub(r"[^\w+-]+", "_", "-".join(["junit", *directory, file.stem]))
        number = 1
        while id in taken:
            number += 1
            id = f"{wanted}-{number}"
        taken.add(id)
        ids.append(id)
    return ids
