"""Groups a run's failures by their cause, across cells.

Failures are in one group if they name the same line of the same file, whatever their wording. If
they name no line, their messages are compared, without the parts that differ between two processes.
A bare `SIGSEGV` says too little to put two cases in one group.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import NamedTuple

from harness.model import results as model
from harness.model.device_faults import device_faults_in
from harness.model.results import CaseResult, CellResult, CellStatus, Run, Verdict
from harness.report.text import case_name, printable

_MAX_SCANNED = 4000
_MAX_TITLE = 240
# A cell's reason is truncated, so only this much of an error's message is sure to be in it.
_QUOTED_LENGTH = 200
# When this many cases of a binary fail alike in the same cells, they have one cause.
_MIN_ALIKE = 10
# This limits a search, because many cases may each name a file in its own temporary directory.
_MAX_SAME_NAME = 50

_FILE = r"(?P<file>(?:[A-Za-z]:)?[^\s:()'\"`][^:()'\"`\n]{0,300}\.[A-Za-z][\w+]*)"
_LINE = r"[:(](?P<line>\d+)(?:[:,]\d+)?\)?"
_LOCATION = re.compile(rf"^(?:rank \d+: |CMake Error at )?{_FILE}{_LINE}(?=[:\s]|$)[: ]*", re.M)
_PREAMBLE = re.compile(r"^(?:Failure\n|\(\w+\):\s)")  # GoogleTest and CMake print these first.
_ANY_LOCATION = re.compile(rf"(?<!\S)(?P<file>(?:[A-Za-z]:)?[^\s:()]+\.[A-Za-z][\w+]*){_LINE}")
_PYTEST = re.compile(r"^E +(.*)", re.M)
_FATAL_MESSAGE = re.compile(
    r"^(?:rank \d+: )?(?:SUMMARY: (\w+Sanitizer: .*)|(.{0,500}: runtime error: .*)"
    r"|(?:[^\s:]+: )?(.{0,500}: Assertion .* failed.*|Assertion failed: .*)| *(what\(\): .*)"
    r"|\S+: (error while loading shared libraries: .*))",
    re.M,
)
_SYMBOL = re.compile(r"undefined (?:reference to [`'‘](.*)['’]|symbol: (.*))")  # noqa: RUF001
_LIBRARY = re.compile(r"/include/c\+\+/|libsanitizer|compiler-rt|\wSanitizer: ")
_VAGUE_MESSAGE = re.compile(
    r"(rank \d+: )?(exit status -?\d+|the output (lacks|matches) \w+ ').*|\w*\W*", re.DOTALL
)
_DIRECTORIES = re.compile(r"(?<![^\s'\"=(])(?:[A-Za-z]:)?[^\s'\"=(:]*[/\\]")
_VARYING = re.compile(
    r"\b0x[\da-fA-F]+|\b\d+(\.\d+)? ?(s|ms|us|ns|sec|seconds)\b|\d+\.\d+(e[-+]?\d+)?|\d{4,}"
    r"|(?i:\b(pid|process|thread|rank|port)\W{1,2}T?\d+)|==\d+==|[`'‘’]"  # noqa: RUF001
)


@dataclass(frozen=True, kw_only=True)
class FailureGroup:
    """All the cells and cases that failed for one cause."""

    stage: str
    """This is `configure`, `build` or `test`."""
    title: str
    """This is one line, worded as in the group's first cell."""
    file: str | None = None
    """The path is relative to the sources, if the file is among them."""
    line: int | None = None
    cells: dict[str, list[CaseResult]] = field(default_factory=dict)
    """This maps each cell's id to its cases in the group. A cell that failed whole has none."""
    first_in: dict[str, str] = field(default_factory=dict)
    """These cells failed as a whole with this cause as their `reason`. Each has its own title."""


class FailureSignature(NamedTuple):
    """What identifies one failure: its source location, or else its normalized message."""

    title: str
    file: str | None = None
    line: int | None = None
    is_warning: bool = False
    """If true, only -Werror made it an error. A real error on its line is another cause."""
    words: str = ""
    """This identifies a failure that has no line. It is empty if the message says too little."""


def group_failures_by_cause(run: Run) -> list[FailureGroup]:
    """Group a run's failures. Those that stop a build come first, then those in the most cells.

    An error that is some cell's `reason` comes before those that are only later errors.
    """
    found: dict[tuple[object, ...], FailureGroup] = {}
    vague: dict[tuple[object, ...], FailureGroup] = {}
    same_file = cache(_PathSuffixMatcher(run.source.path).canonical)
    for cell in run.cells:
        for number, (stage, signature, result) in enumerate(_signatures(cell)):
            file = signature.file and same_file(signature.file)
            location = file, signature.line, signature.is_warning
            key: tuple[object, ...] = (stage, *location) if file else (stage, signature.words)
            groups = found
            if result and not (file or signature.words):
                groups = vague
                key = without_varying_parts(signature.title), result.binary, result.case
            if key not in groups:
                title = failure_title(signature.title)
                groups[key] = FailureGroup(stage=stage, title=title, file=file, line=signature.line)
            groups[key].cells.setdefault(cell.id, []).extend([result] if result else [])
            if not (number or result):
                groups[key].first_in[cell.id] = failure_title(signature.title)
    return sorted(
        [*found.values(), *_merge_vague(vague)],
        key=lambda group: (
            group.stage == "test",
            group.stage != "test" and not group.first_in,
            -len(group.cells),
            -sum(map(len, group.cells.values())),
        ),
    )


def relative_to_sources(file: str, source: str) -> str:
    """Return a path with forward slashes, relative to the sources if it is under them."""
    top = source.replace("\\", "/").rstrip("/")
    return file.replace("\\", "/").removeprefix(f"{top}/" if top else "")


class _PathSuffixMatcher:
    """Recognizes a file by the end of its path, because each machine has its own checkout."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._by_name: dict[str, dict[str, str]] = {}

    def canonical(self, file: str) -> str:
        """Return the path under which this file was first seen."""
        shown = relative_to_sources(file, self._source)
        parts = [part for part in shown.split("/") if part not in ("", ".", "..")]
        tail = "/".join(["", *(parts[-2:] if re.match("/|.:", shown) else parts)])
        known = self._by_name.setdefault(tail.rpartition("/")[2], {})
        candidates = islice(known, _MAX_SAME_NAME)
        other = next((n for n in candidates if n.endswith(tail) or tail.endswith(n)), tail)
        return known.setdefault(other, shown)


def _signatures(cell: CellResult) -> Iterator[tuple[str, FailureSignature, CaseResult | None]]:
    """Yield the stage, the signature and the case, if any, of each failure in a cell."""
    # Nearly all cases pass, and testing for that is faster than calling `is_red`.
    passed = Verdict.PASSED
    failures = [result for result in cell.tests if result.verdict is not passed and result.is_red]
    if cell.status is CellStatus.BUILD_FAILED:
        yield from (("build", signature, None) for signature in _build_errors(cell))
    elif cell.status in model.BROKEN or (cell.status in model.RED and not failures):
        stage = "configure" if cell.status in model.BROKEN else "test"
        yield stage, _parse(cell.reason or cell.status), None
    for result in failures:
        yield "test", failure_signature(result), result


def _build_errors(cell: CellResult) -> list[FailureSignature]:
    """List the cell's `reason`, and then each other file's first error if its wording is new.

    A file's later errors tend to follow from its first.
    """
    errors = cell.with_severity("error")
    firsts: dict[str, FailureSignature] = {}
    if named := _error_in_reason(cell):
        errors.insert(0, named)
    elif cell.reason or not errors:
        # The reason replaces the last output of a failed step, which names no file.
        firsts[""] = signature = _parse(cell.reason or cell.status)
        firsts[signature.file or ""] = signature
    for each in errors:
        signature = FailureSignature(each.message, each.file, each.line, each.is_promoted)
        if not (each.file and each.line) or _SYMBOL.search(each.message):
            signature = _parse(each.message)
        firsts.setdefault(signature.file or "", signature)
    worded: dict[str, FailureSignature] = {}
    for signature in firsts.values():
        worded.setdefault(signature.title, signature)
    return [*worded.values()]


def _error_in_reason(cell: CellResult) -> model.CompilerDiagnostic | None:
    """Find the error that a cell's `reason` quotes."""
    errors, text = cell.with_severity("error"), cell.reason or ""
    location = _LOCATION.search(text)
    quoted = [each for each in errors if each.message[:_QUOTED_LENGTH] in text]
    at_location = (each for each in quoted if location and each.line == int(location["line"]))
    return next(at_location, quoted[0] if quoted else None)


def failure_signature(result: CaseResult) -> FailureSignature:
    """Return the signature of a failed case, from its message or from the end of its output."""
    message = result.own_message
    if faults := device_faults_in(message[:_MAX_SCANNED]):
        fault, words = faults[0], "" if faults[0].file else faults[0].description
        return FailureSignature(fault.description, fault.file, fault.line, words=words)
    first = message.lstrip().partition("\n")[0]
    if result.verdict is Verdict.TIMED_OUT:
        return FailureSignature(first or result.verdict)
    if result.verdict is not Verdict.CRASHED and not _VAGUE_MESSAGE.fullmatch(message):
        return _parse(message)
    fatal = _FATAL_MESSAGE.search(f"{message[:_MAX_SCANNED]}\n{result.output[-_MAX_SCANNED:]}")
    if not fatal:
        return FailureSignature(f"{result.verdict} ({first})" if first else result.verdict)
    words = fatal[fatal.lastindex or 0]
    # Many different bugs show up at the same line of the standard library.
    if (found := _ANY_LOCATION.search(words)) and not _LIBRARY.search(found["file"]):
        return _located(words.replace(found[0], "").lstrip(": "), found)
    stable = "" if _LIBRARY.search(words) else without_varying_parts(words)
    return FailureSignature(words, words=stable)


def _located(title: str, location: re.Match[str]) -> FailureSignature:
    return FailureSignature(title, location["file"], int(location["line"]))


def _parse(text: str) -> FailureSignature:
    """Parse the signature of a failure out of its message."""
    if len(text) >= 2 * _MAX_SCANNED:
        text = f"{text[:_MAX_SCANNED]}\n{text[-_MAX_SCANNED:]}"
    if "undefined " in text and (symbol := _SYMBOL.search(text)):
        title = f"undefined reference to {symbol[1] or symbol[2]}"
        return FailureSignature(title, words=title)
    raised = "\nE " in text and _PYTEST.search(text)
    if raised and (locations := [*_LOCATION.finditer(text)]):
        return _located(raised[1], locations[-1])
    if location := _LOCATION.search(text):
        title = _PREAMBLE.sub("", text[location.end() :][: 2 * _MAX_TITLE]).strip()
        return _located(title.removeprefix("error: ") or text, location)
    text = text.removeprefix("unknown file\n")
    return FailureSignature(text, words=without_varying_parts(text))


def failure_title(text: str) -> str:
    """Turn a message into a title of one short line."""
    return model.truncate_text(" ".join(printable(text[: 4 * _MAX_TITLE]).split()), _MAX_TITLE)


def without_varying_parts(text: str) -> str:
    """Remove what varies between processes from a text: addresses, directories, ids and times."""
    return _VARYING.sub("#", _DIRECTORIES.sub("", text[:1000]))


def _merge_vague(vague: dict[tuple[object, ...], FailureGroup]) -> Iterator[FailureGroup]:
    """Yield the failures that have no useful message, and merge them where many are alike."""
    alike: dict[tuple[object, ...], list[FailureGroup]] = {}
    for (words, binary, _), group in vague.items():
        alike.setdefault((words, binary, *group.cells), []).append(group)
    for alike_groups in alike.values():
        is_one = len(alike_groups) >= _MIN_ALIKE
        for part in [alike_groups] if is_one else [[group] for group in alike_groups]:
            cells = {id: [r for group in part for r in group.cells[id]] for id in part[0].cells}
            first = next(iter(cells.values()))[0]
            where = first.binary if is_one else case_name(first)
            title = failure_title(f"{part[0].title} in {where}")
            yield FailureGroup(stage="test", title=title, cells=cells)
