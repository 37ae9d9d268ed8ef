"""Groups a run's failures by their cause, across cells.

Failures are one if they name the same line of the same file, whatever the wording. With no line,
their words decide, less what differs between two processes. A bare `SIGSEGV` says too little to
join two cases.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import NamedTuple

from harness.model.results import (
    BROKEN,
    RED,
    CaseResult,
    CellResult,
    Diagnostic,
    Run,
    Status,
    Verdict,
    beginning,
)
from harness.report.text import case_name, printable

_READ = 4000
_LONGEST_TITLE = 240
# A reason is cut, so only this much of an error's message is sure to be in it.
_QUOTED = 200
# When this many cases of a binary end alike in the same cells, it is no coincidence.
_EPIDEMIC = 10
# Each of many cases may name a file in a temporary folder of its own.
_NAMESAKES = 50

_FILE = r"(?P<file>(?:[A-Za-z]:)?[^\s:()'\"`][^:()'\"`\n]{0,300}\.[A-Za-z][\w+]*)"
_LINE = r"[:(](?P<line>\d+)(?:[:,]\d+)?\)?"
_PLACE = re.compile(rf"^(?:rank \d+: |CMake Error at )?{_FILE}{_LINE}(?=[:\s]|$)[: ]*", re.M)
_PREAMBLE = re.compile(r"^(?:Failure\n|\(\w+\):\s)")  # GoogleTest's, or CMake's `(message):`
_ANY_PLACE = re.compile(rf"(?<!\S)(?P<file>(?:[A-Za-z]:)?[^\s:()]+\.[A-Za-z][\w+]*){_LINE}")
_PYTEST = re.compile(r"^E +(.*)", re.M)
_LAST_WORDS = re.compile(
    r"^(?:rank \d+: )?(?:SUMMARY: (\w+Sanitizer: .*)|(.{0,500}: runtime error: .*)"
    r"|(?:[^\s:]+: )?(.{0,500}: Assertion .* failed.*|Assertion failed: .*)| *(what\(\): .*)"
    r"|\S+: (error while loading shared libraries: .*))",
    re.M,
)
_SYMBOL = re.compile(r"undefined (?:reference to [`'‘](.*)['’]|symbol: (.*))")  # noqa: RUF001
_LIBRARY = re.compile(r"/include/c\+\+/|libsanitizer|compiler-rt|\wSanitizer: ")
_BARE = re.compile(
    r"(rank \d+: )?(exit status -?\d+|the output (lacks|matches) \w+ ').*|\w*\W*", re.DOTALL
)
_FOLDERS = re.compile(r"(?<![^\s'\"=(])(?:[A-Za-z]:)?[^\s'\"=(:]*[/\\]")
_VARYING = re.compile(
    r"\b0x[\da-fA-F]+|\b\d+(\.\d+)? ?(s|ms|us|ns|sec|seconds)\b|\d+\.\d+(e[-+]?\d+)?|\d{4,}"
    r"|(?i:\b(pid|process|thread|rank|port)\W{1,2}T?\d+)|==\d+==|[`'‘’]"  # noqa: RUF001
)


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One cause, and all that failed of it."""

    stage: str
    """`configure`, `build` or `test`."""
    title: str
    """One line, in the words of its first cell."""
    file: str | None = None
    """Relative to the sources, if it is among them."""
    line: int | None = None
    cells: dict[str, list[CaseResult]] = field(default_factory=dict)
    """By id, each with its cases that failed so. A cell that failed as a whole has none."""
    first_in: dict[str, str] = field(default_factory=dict)
    """The cells that failed as a whole and whose `reason` it is, each with its own title for it."""


class Clue(NamedTuple):
    title: str
    file: str | None = None
    line: int | None = None
    words: str = ""
    """What identifies it, if no line does. Empty if it says too little for that."""
    is_warning: bool = False
    """Whether only -Werror made it an error. A true error on the same line is another cause."""


def faults(run: Run) -> list[Fault]:
    """List those that stop a build first, and then those of the most cells.

    An error that is some cell's `reason` goes before those that are only later errors.
    """
    found: dict[tuple[object, ...], Fault] = {}
    bare: dict[tuple[object, ...], Fault] = {}
    same_file = cache(_Files(run.source.path).same)
    for cell in run.cells:
        for number, (stage, clue, result) in enumerate(_clues(cell)):
            file = clue.file and same_file(clue.file)
            place = file, clue.line, clue.is_warning
            key: tuple[object, ...] = (stage, *place) if file else (stage, clue.words)
            among = found
            if result and not (file or clue.words):
                among, key = bare, (steady(clue.title), result.binary, result.case)
            if key not in among:
                title = title_of(clue.title)
                among[key] = Fault(stage=stage, title=title, file=file, line=clue.line)
            among[key].cells.setdefault(cell.id, []).extend([result] if result else [])
            if not (number or result):
                among[key].first_in[cell.id] = title_of(clue.title)
    return sorted(
        [*found.values(), *_joined(bare)],
        key=lambda fault: (
            fault.stage == "test",
            fault.stage != "test" and not fault.first_in,
            -len(fault.cells),
            -sum(map(len, fault.cells.values())),
        ),
    )


def in_sources(file: str, source: str) -> str:
    """With forward slashes, and relative if it is under `source`."""
    top = source.replace("\\", "/").rstrip("/")
    return file.replace("\\", "/").removeprefix(f"{top}/" if top else "")


class _Files:
    """Knows a file by its last parts, since each machine of a run has its own checkout."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._by_name: dict[str, dict[str, str]] = {}

    def same(self, file: str) -> str:
        shown = in_sources(file, self._source)
        parts = [part for part in shown.split("/") if part not in ("", ".", "..")]
        tail = "/".join(["", *(parts[-2:] if re.match("/|.:", shown) else parts)])
        known = self._by_name.setdefault(tail.rpartition("/")[2], {})
        namesakes = islice(known, _NAMESAKES)
        other = next((n for n in namesakes if n.endswith(tail) or tail.endswith(n)), tail)
        return known.setdefault(other, shown)


def _clues(cell: CellResult) -> Iterator[tuple[str, Clue, CaseResult | None]]:
    passed = Verdict.PASSED  # Nearly all have, and `is_red` is a call.
    failures = [result for result in cell.tests if result.verdict is not passed and result.is_red]
    if cell.status is Status.BUILD_FAILED:
        yield from (("build", clue, None) for clue in _errors(cell))
    elif cell.status in BROKEN or (cell.status in RED and not failures):
        stage = "configure" if cell.status in BROKEN else "test"
        yield stage, _read(cell.reason or cell.status), None
    for result in failures:
        yield "test", clue_of(result), result


def _errors(cell: CellResult) -> list[Clue]:
    """List the cell's `reason`, and then each other file's first error in new words.

    A file's later errors tend to follow from its first.
    """
    errors = [each for each in cell.diagnostics if each.severity == "error"]
    firsts: dict[str, Clue] = {}
    if named := _reason_among(errors, cell.reason):
        errors.insert(0, named)
    elif cell.reason or not errors:
        # It takes the place of a failed step's last words, which name no file.
        firsts[""] = clue = _read(cell.reason or cell.status)
        firsts[clue.file or ""] = clue
    for each in errors:
        clue = Clue(each.message, each.file, each.line, is_warning=each.is_promoted)
        if not (each.file and each.line) or _SYMBOL.search(each.message):
            clue = _read(each.message)
        firsts.setdefault(clue.file or "", clue)
    worded: dict[str, Clue] = {}
    for clue in firsts.values():
        worded.setdefault(clue.title, clue)
    return [*worded.values()]


def _reason_among(errors: Sequence[Diagnostic], reason: str | None) -> Diagnostic | None:
    """Find the error that a cell's `reason` quotes."""
    said = reason or ""
    place = _PLACE.search(said)
    quoted = [each for each in errors if each.message[:_QUOTED] in said]
    in_place = (each for each in quoted if place and each.line == int(place["line"]))
    return next(in_place, quoted[0] if quoted else None)


def clue_of(result: CaseResult) -> Clue:
    message = result.own_message
    first = message.lstrip().partition("\n")[0]
    if result.verdict is Verdict.TIMED_OUT:
        return Clue(first or result.verdict)
    if result.verdict is not Verdict.CRASHED and not _BARE.fullmatch(message):
        return _read(message)
    said = _LAST_WORDS.search(f"{message[:_READ]}\n{result.output[-_READ:]}")
    if not said:
        return Clue(f"{result.verdict} ({first})" if first else result.verdict)
    words = said[said.lastindex or 0]
    # A line of the standard library is where many faults come to light.
    if (place := _ANY_PLACE.search(words)) and not _LIBRARY.search(place["file"]):
        return Clue(words.replace(place[0], "").lstrip(": "), place["file"], int(place["line"]))
    return Clue(words, words="" if _LIBRARY.search(words) else steady(words))


def _read(text: str) -> Clue:
    text = text if len(text) < 2 * _READ else f"{text[:_READ]}\n{text[-_READ:]}"
    if "undefined " in text and (symbol := _SYMBOL.search(text)):
        title = f"undefined reference to {symbol[1] or symbol[2]}"
        return Clue(title, words=title)
    if "\nE " in text and (raised := _PYTEST.search(text)) and (places := [*_PLACE.finditer(text)]):
        return Clue(raised[1], places[-1]["file"], int(places[-1]["line"]))
    if place := _PLACE.search(text):
        title = _PREAMBLE.sub("", text[place.end() :][: 2 * _LONGEST_TITLE]).strip()
        return Clue(title.removeprefix("error: ") or text, place["file"], int(place["line"]))
    text = text.removeprefix("unknown file\n")
    return Clue(text, words=steady(text))


def title_of(text: str) -> str:
    line = " ".join(printable(text[: 4 * _LONGEST_TITLE]).split())
    return beginning(line, _LONGEST_TITLE)


def steady(text: str) -> str:
    """Without addresses, folders, process ids and timings."""
    return _VARYING.sub("#", _FOLDERS.sub("", text[:1000]))


def _joined(bare: dict[tuple[object, ...], Fault]) -> Iterator[Fault]:
    alike: dict[tuple[object, ...], list[Fault]] = {}
    for (words, binary, _), fault in bare.items():
        alike.setdefault((words, binary, *fault.cells), []).append(fault)
    for group in alike.values():
        is_one = len(group) >= _EPIDEMIC
        for part in [group] if is_one else [[fault] for fault in group]:
            cells = {id: [r for fault in part for r in fault.cells[id]] for id in part[0].cells}
            first = next(iter(cells.values()))[0]
            title = title_of(f"{part[0].title} in {first.binary if is_one else case_name(first)}")
            yield Fault(stage="test", title=title, cells=cells)
