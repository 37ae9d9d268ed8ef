"""Writes a run's step summary and annotations for GitHub Actions."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath

from harness.model.results import CellStatus, CompilerDiagnostic, Run, counted, first_few
from harness.report.analysis.evidence import failure_excerpt, reproduce_command
from harness.report.analysis.failure_groups import group_failures_by_cause, relative_to_sources
from harness.report.markdown import as_markdown
from harness.report.text import make_console, one_line, printable
from harness.system.files import real

# GitHub does not show a larger summary at all, nor more annotations of one level.
_SUMMARY_BYTES = 1_000_000
_MAX_ANNOTATIONS = 10
_MAX_MESSAGE = 4000


def report_to_github(run: Run) -> None:
    """Write a run's step summary and annotations. Do nothing outside GitHub Actions."""
    if summary := os.getenv("GITHUB_STEP_SUMMARY"):
        _write_summary(run, Path(summary))
    # The lines of another commit are not the workspace's, and --json has the standard output.
    if os.getenv("GITHUB_ACTIONS") == "true" and not (run.comparison and run.build_only):
        lines = [*_errors(run), *islice(_warnings(run), _MAX_ANNOTATIONS)]
        make_console().file.write("".join(f"{line}\n" for line in lines))


def _write_summary(run: Run, path: Path) -> None:
    try:
        with path.open("ab") as file:
            # The step may have made several runs, and they all share its limit.
            file.write(b"\n" * bool(file.tell()))
            file.write(as_markdown(run, _SUMMARY_BYTES - file.tell()).encode())
    except OSError as error:
        print(f"warning: no step summary was written to {path}: {error.strerror}.", file=sys.stderr)


def _in_workspace(file: str | None, source: str) -> str | None:
    """Return a file's path in the GitHub workspace, or None for one such as a system header."""
    if not file:
        return None
    workspace = real(Path(os.getenv("GITHUB_WORKSPACE", ".")))
    name = relative_to_sources(file, source)
    paths = [Path(source, name), workspace / name]
    if not (PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()):
        # A merged run's sources were in another machine's workspace.
        parts = PureWindowsPath(source).parts
        paths[1:1] = (workspace.joinpath(*parts[n:], name) for n in range(1, len(parts)))
    for path in paths:
        if os.path.isfile(path) and real(path).is_relative_to(workspace):  # noqa: PTH113
            return real(path).relative_to(workspace).as_posix()
    return None


def _errors(run: Run) -> Sequence[str]:
    """Return the annotations for the harness's errors and for the groups of failures."""
    lines = [_annotation("error", error, "The harness") for error in run.errors[:3]]
    cells, found = {cell.id: cell for cell in run.cells}, group_failures_by_cause(run)
    room = _MAX_ANNOTATIONS - len(lines)
    shown = found[: room - 1] if found[room:] else found
    for group in shown:
        id, results = next(iter(group.cells.items()))
        one_case = results[0] if results and cells[id].status is CellStatus.FAILED else None
        tail = [_in_cells([*group.cells])]
        tail += filter(None, [reproduce_command(run, cells[id], one_case)])
        message = "\n".join([failure_excerpt(group, cells[id])[: _MAX_MESSAGE // 2], "", *tail])
        file = _in_workspace(group.file, run.source.path)
        lines.append(_annotation("error", message, group.title, file, group.line))
    if more := len(found) - len(shown):
        lines.append(_annotation("error", f"And {counted(more, 'more cause')} of failure.", ""))
    return lines


def _warnings(run: Run) -> Iterator[str]:
    """Yield an annotation for each line in the workspace that has a warning, new ones first."""
    locations: dict[tuple[str | None, int | None], tuple[CompilerDiagnostic, dict[str, None]]] = {}
    for cell in run.cells:
        for each in cell.with_severity("warning"):
            locations.setdefault((each.file, each.line), (each, {}))[1][cell.id] = None
    new = "\n".join({change.message for change in run.changes.new_warnings} if run.changes else ())
    for warning, cells in sorted(locations.values(), key=lambda each: each[0].message not in new):
        if file := _in_workspace(warning.file, run.source.path):
            message = f"{warning.message}\n\n{_in_cells([*cells])}"
            yield _annotation("warning", message, warning.flag, file, warning.line)


def _in_cells(ids: Sequence[str]) -> str:
    return f"In {counted(len(ids), 'cell')}: {first_few(ids)}"


def _annotation(
    level: str, message: str, title: str | None, file: str | None = None, line: int | None = None
) -> str:
    """Format the workflow command that makes one annotation."""
    given = {"file": file, "line": file and line, "title": title}
    properties = ",".join(f"{name}={_property(str(v))}" for name, v in given.items() if v)
    head = f"{level} {properties}" if properties else level
    return f"::{head}::{_escaped(printable(message)[:_MAX_MESSAGE])}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escaped(one_line(text)).replace(":", "%3A").replace(",", "%2C")
