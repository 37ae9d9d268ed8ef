"""Merges the measurements of a finished run, and writes its coverage files."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from harness.cmake import checkout_top
from harness.coverage.counts import Counts, decode_counts, line_totals, merge_counts
from harness.coverage.formats import as_cobertura, as_lcov
from harness.coverage.gaps import coverage_gaps
from harness.model.coverage import RunCoverage, percent_of
from harness.model.errors import UsageError
from harness.model.events import CoverageMerged, Emit, HostFailed
from harness.model.results import Run, first_few
from harness.results import COBERTURA, LCOV, artifacts_by_name, foreign_coverage_file
from harness.system.files import replacing


def check_coverage_can_write(directory: Path) -> None:
    """Raise an error if a run's coverage would overwrite a file that is not the harness's."""
    if foreign := foreign_coverage_file(directory):
        raise UsageError(
            f"--report: {foreign} is not the harness's, and is in the way of the run's coverage. "
            "Move it, or give another directory."
        )


def write_run_coverage(run: Run, emit: Emit) -> None:
    """Merge the measurements of all cells, write the two files, and record the total."""
    gaps, measured = [*coverage_gaps(run)], [*_measurements(run)]
    if lost := [*dict.fromkeys(cell for cell, counts in measured if not counts)]:
        gaps.append(f"{first_few(lost)}: the counts under artifacts/ are missing or damaged")
    counts, differing = merge_counts(counts for _, counts in measured)
    if differing:
        gaps.append(f"{first_few(differing)}: the cells had different texts, so it is left out")
    covered, lines = line_totals(counts.values())
    if lines:
        try:
            _write_files(run, counts)
        except UsageError as error:
            emit(HostFailed(message=str(error), at=run.started + run.seconds))
    total = RunCoverage(
        lines=lines,
        covered=covered,
        percent=percent_of(covered, lines) if lines else None,
        cells=tuple(dict.fromkeys(cell for cell, counts in measured if counts)),
        complete=bool(lines and not gaps),
        gaps=tuple(gaps),
    )
    emit(CoverageMerged(coverage=total))


def _measurements(run: Run) -> Iterator[tuple[str, Counts]]:
    """Yield each measurement with its cell. The counts are empty if they cannot be read."""
    for cell in (cell for cell in run.cells if cell.coverage):
        files = artifacts_by_name(Path(run.folder), cell.id)
        for name in (each.artifact for each in cell.coverage if not each.problem):
            try:
                yield cell.id, decode_counts(files[name].read_bytes())
            except (KeyError, ValueError):
                yield cell.id, {}


def _write_files(run: Run, counts: Counts) -> None:
    """Write both files, with each path starting at the top of the run's checkout."""
    directory, source = Path(run.folder), Path(run.source.path)
    check_coverage_can_write(directory)
    paths = {name: posixpath.normpath(f"{source.as_posix()}/{name}") for name in counts}
    # The machine that merges or tests may not have the checkout.
    top = (checkout_top(source) if source.is_dir() else None) or source
    parents = map(posixpath.dirname, paths.values())
    checkout = PurePosixPath(posixpath.commonpath([top.as_posix(), *parents]))
    named = {str(PurePosixPath(paths[n]).relative_to(checkout)): f for n, f in counts.items()}
    contents = {
        COBERTURA: as_cobertura(named, checkout, run.started),
        LCOV: as_lcov(named, checkout),
    }
    for name, content in contents.items():
        with replacing(directory / name) as draft:
            draft.write_bytes(content)
