"""A run's step summary and annotations on GitHub."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath

from harness.model.results import Diagnostic, Run, Status, counted, first_few
from harness.report.causes import faults, in_sources
from harness.report.failures import excerpt, reproduction
from harness.report.markdown import as_markdown
from harness.report.text import one_line, printable, terminal
from harness.system.files import real

# Of a larger summary GitHub shows nothing, and of further annotations of one level none.
_SUMMARY_BYTES = 1_000_000
_ANNOTATIONS = 10
_MESSAGE = 4000


def announce(run: Run) -> None:
    """Does nothing outside GitHub Actions."""
    if summary := os.getenv("GITHUB_STEP_SUMMARY"):
        _summarise(run, Path(summary))
    if os.getenv("GITHUB_ACTIONS") == "true":
        files = _Files(real(Path(os.getenv("GITHUB_WORKSPACE", "."))), run.source.path)
        lines = [*_errors(run, files), *islice(_warnings(run, files), _ANNOTATIONS)]
        terminal().file.write("".join(f"{line}\n" for line in lines))


def _summarise(run: Run, path: Path) -> None:
    try:
        with path.open("ab") as file:
            # The step may have made several runs, and its limit is for all of them.
            file.write(b"\n" * bool(file.tell()))
            file.write(as_markdown(run, _SUMMARY_BYTES - file.tell()).encode())
    except OSError as error:
        print(f"warning: no step summary was written to {path}: {error.strerror}.", file=sys.stderr)


class _Files:
    def __init__(self, workspace: Path, source: str) -> None:
        self._workspace = workspace
        self._source = source

    def in_workspace(self, file: str | None) -> str | None:
        """None for one that is not there, such as a system header."""
        if not file:
            return None
        name = in_sources(file, self._source)
        places = [Path(self._source, name), self._workspace / name]
        if not (PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()):
            # A merged run's sources lay in another machine's workspace.
            parts = PureWindowsPath(self._source).parts
            places[1:1] = (self._workspace.joinpath(*parts[n:], name) for n in range(1, len(parts)))
        for place in places:
            if os.path.isfile(place) and real(place).is_relative_to(self._workspace):  # noqa: PTH113
                return real(place).relative_to(self._workspace).as_posix()
        return None


def _errors(run: Run, files: _Files) -> Sequence[str]:
    lines = [_command("error", error, title="The harness") for error in run.errors[:3]]
    cells, found = {cell.id: cell for cell in run.cells}, faults(run)
    room = _ANNOTATIONS - len(lines)
    shown = found[: room - 1] if found[room:] else found
    for fault in shown:
        id, results = next(iter(fault.cells.items()))
        one_case = results[0] if results and cells[id].status is Status.FAILED else None
        tail = [_in_cells([*fault.cells])]
        tail += filter(None, [reproduction(run, cells[id], one_case)])
        message = "\n".join([excerpt(fault, cells[id])[: _MESSAGE // 2], "", *tail])
        file = files.in_workspace(fault.file)
        lines.append(_command("error", message, file, fault.line, title=fault.title))
    if more := found[len(shown) :]:
        lines.append(_command("error", f"And {counted(len(more), 'more cause')} of failure."))
    return lines


def _warnings(run: Run, files: _Files) -> Iterator[str]:
    """Each place once, and only in the workspace. Those that are new come first."""
    places: dict[tuple[str | None, int | None], tuple[Diagnostic, dict[str, None]]] = {}
    for cell in run.cells:
        for each in (d for d in cell.diagnostics if d.severity == "warning"):
            places.setdefault((each.file, each.line), (each, {}))[1][cell.id] = None
    new = "\n".join({change.message for change in run.changes.new_warnings} if run.changes else ())
    for warning, cells in sorted(places.values(), key=lambda place: place[0].message not in new):
        if file := files.in_workspace(warning.file):
            message = f"{warning.message}\n\n{_in_cells([*cells])}"
            yield _command("warning", message, file, warning.line, title=warning.flag)


def _in_cells(ids: Sequence[str]) -> str:
    return f"In {counted(len(ids), 'cell')}: {first_few(ids)}"


def _command(
    level: str,
    message: str,
    file: str | None = None,
    line: int | None = None,
    title: str | None = None,
) -> str:
    given = {"file": file, "line": file and line, "title": title}
    properties = ",".join(f"{name}={_property(str(v))}" for name, v in given.items() if v)
    head = f"{level} {properties}" if properties else level
    return f"::{head}::{_escaped(printable(message)[:_MESSAGE])}"


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _escaped(one_line(text)).replace(":", "%3A").replace(",", "%2C")
