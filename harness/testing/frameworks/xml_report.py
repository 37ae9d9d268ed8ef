"""The XML that Catch2 and doctest write as they go. Each case's start is flushed at once."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element

from msgspec import structs

from harness.model.results import Attempt, Verdict
from harness.testing.allowance import Allowance
from harness.testing.frameworks.base import LARGEST_REPORT, Linked
from harness.testing.frameworks.xml_cases import PIECE, Cases, Malformed
from harness.testing.launch import Launch
from harness.testing.trace import Trace, ended_badly
from harness.testing.witness import Batch, Tail, Witness

_T = TypeVar("_T")
_PIECES_AT_ONCE = 8
# What XML does to an attribute.
_BLANKS = str.maketrans("\t\r\n", "   ")


def listed(path: Path, pick: Callable[[Element], _T]) -> list[_T] | None:
    found: list[_T] = []
    cases = Cases(lambda case, ended: found.append(pick(case)) if ended else None)
    with suppress(OSError, Malformed), path.open("rb") as file:
        while path.stat().st_size <= LARGEST_REPORT and (piece := file.read(PIECE)):
            cases.feed(piece)
        return found if cases.finished else None
    return None


def complaints(case: Element, *tags: str) -> str:
    """The failed expressions of a case, and the elements with these tags, each with its place."""
    said = []
    for element in case:
        if element.tag in ("Expression", *tags):
            texts = [text.strip() for text in element.itertext() if text.strip()]
            if element.tag == "Expression" and texts:
                texts[0] = f"{element.get('type')}({texts[0]})"
            if "line" in element.attrib and element.tag != "Info":
                texts.insert(0, f"{element.get('filename')}:{element.get('line')}")
            said += texts
    return "\n".join(said)


class XmlFramework(Linked):
    @abstractmethod
    def witness(self, launch: Launch, folder: Path, batch: Batch) -> "XmlReport": ...

    def run(self, launch: Launch, batch: Batch) -> Trace:
        trace = super().run(launch, batch)
        if len(batch.cases) == 1 and trace.garbled and not trace.ending.abandoned:
            trace = self._run_unreported(launch, batch)
        _share_output(trace)
        return trace

    def _run_unreported(self, launch: Launch, batch: Batch) -> Trace:
        """A child that the case forks writes into the same report. That leaves the status."""
        report = self.witness(launch, launch.scratch, batch)
        ending = replace(launch, ranks=0)(lambda folder: report.selection())
        passed = Attempt(verdict=Verdict.PASSED, seconds=ending.outcome.seconds)
        attempt = passed if ending.outcome.ok else ended_badly(ending.outcome, early=False)
        ended = {} if ending.abandoned else {batch.cases[0]: attempt}
        return Trace(ending=ending, ended=ended, began=True, finished=True)


def _share_output(trace: Trace) -> None:
    """Nothing in the output says where a case begins, so a failure gets all of it."""
    allowance = Allowance()
    for case, attempt in trace.ended.items():
        if attempt.verdict is Verdict.FAILED or len(trace.ended) == 1:
            output = "\n".join(dict.fromkeys([attempt.output, trace.outcome.output])).strip()
            trace.ended[case] = allowance.trim(structs.replace(attempt, output=output))


class XmlReport(Witness):
    def __init__(self, folder: Path, batch: Batch) -> None:
        super().__init__(folder, batch)
        self.report = Tail(folder / "report.xml")
        self._cases = Cases(self._hear)
        self._asked = {case.translate(_BLANKS): case for case in batch.cases}
        self._bytes_in_case = 0
        self._dying = False

    @abstractmethod
    def selection(self) -> list[str]:
        """The part of its arguments that chooses the cases."""

    def name(self, case: Element) -> str:
        return case.get("name", "")

    @abstractmethod
    def judge(self, case: Element) -> Attempt | None:
        """CRASHED if the framework caught a signal. None if the case did not run."""

    def poll(self) -> None:
        # Bounded, so that a case that never stops failing still meets its time limit.
        for _ in range(_PIECES_AT_ONCE):
            if not self._read_piece():
                return

    def conclude(self) -> None:
        while self._read_piece():
            pass

    def _read_piece(self) -> bool:
        """False if there is no more to read for now."""
        if self.garbled or self.overflow or not (data := self.report.read(PIECE)):
            return False
        self._bytes_in_case += len(data)
        try:
            self._cases.feed(data)
        except Malformed:
            self.garbled = True
        self.began, self.finished = self._cases.began, self._cases.finished and not self._dying
        if self._bytes_in_case > LARGEST_REPORT:
            self.overflow = f"it wrote over {LARGEST_REPORT // 2**20} MiB of XML"
        return len(data) == PIECE

    def _hear(self, element: Element, ended: bool) -> None:
        if self._dying:
            return
        self.steps += 1
        self._bytes_in_case = 0
        name = self.name(element)
        self.running = [self._asked.get(name, name)]
        if ended:
            self._end_case(self.judge(element))

    def _end_case(self, attempt: Attempt | None) -> None:
        # After a signal the framework closes its report as if all were well, and then dies.
        self._dying = bool(attempt and attempt.verdict is Verdict.CRASHED)
        if attempt and self._dying:
            self.last_words[self.running[0]] = attempt
        elif attempt:
            self.end(self.running.pop(), attempt)
        else:
            self.running.pop()
