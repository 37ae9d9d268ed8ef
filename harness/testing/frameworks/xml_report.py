"""Follows the XML that Catch2 and doctest write as they run, flushing at each case's start."""

import codecs
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import KEPT_BYTES, HeadTailBuffer
from harness.testing.frameworks.base import LARGEST_REPORT, CppTestFramework
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch, FileMonitor, FileTailReader
from harness.testing.process.trace import TestProcessResults, failure_from_exit, share_output

CHUNK_BYTES = 1024 * 1024
_LONGEST_TAG = 16 * CHUNK_BYTES
_DEEPEST = 10_000
_MOST_ALIKE = 20
_RELEVANT = {
    *("Name", "OverallResult", "OverallResultsAsserts"),
    *("Exception", "Expression", "Failure", "FatalErrorCondition", "Info", "Message", "Skip"),
}
# Both frameworks write these characters as they are, though XML forbids them.
_FORBIDDEN = re.compile("[\x0b\x0c\ufffe\uffff]")
_T = TypeVar("_T")
# XML turns these characters into spaces in an attribute.
_BLANKS = str.maketrans("\t\r\n", "   ")


class MalformedXml(Exception):
    """A framework's XML report cannot be parsed, or exceeds the parser's limits."""


class XmlCaseParser:
    """A streaming parser that calls `on_case` as each case starts, and with True as it ends.

    At the end, the case's children are the first few elements of each kind that bears on its
    result, from any section, with their own children. Each keeps the head and the tail of its text.
    """

    def __init__(self, on_case: Callable[[Element, bool], None]) -> None:
        self.began = False
        self.finished = False
        self._on_case = on_case
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._open: list[Element | None] = []
        """These elements enclose the parser's position. None stands for one that is not kept."""
        self._case: Element | None = None
        self._texts: dict[Element, HeadTailBuffer] = {}
        self._seen: Counter[tuple[str, bool]] = Counter()
        self._unparsed = 0
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text
        # Newer parsers hold back a tag that ends a small piece of input.
        if hasattr(self._parser, "SetReparseDeferralEnabled"):
            self._parser.SetReparseDeferralEnabled(False)

    def feed(self, data: bytes) -> None:
        """Parse the next piece of the report. Raise MalformedXml if it is invalid."""
        self._unparsed += len(data)
        # Neither framework escapes a `]]>` that begins a text.
        text = _FORBIDDEN.sub("\ufffd", self._decoder.decode(data)).replace("]", "&#93;")
        try:
            self._parser.Parse(text)
        except expat.ExpatError:
            raise MalformedXml from None
        if self._unparsed > _LONGEST_TAG:
            raise MalformedXml

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.began, self._unparsed = True, 0
        if len(self._open) > _DEEPEST:
            raise MalformedXml
        if self._case is not None:
            self._open.append(self._within(self._case, tag, attributes))
        elif tag == "TestCase":
            self._case = Element(tag, attributes)
            self._open.append(self._case)
            self._on_case(self._case, False)
        else:
            self._open.append(None)

    def _within(self, case: Element, tag: str, attributes: dict[str, str]) -> Element | None:
        parent = self._open[-1]
        if parent is None or parent is case:
            has_passed = tag == "Expression" and attributes.get("success") == "true"
            if has_passed or tag not in _RELEVANT:
                return None
            # No flood of exceptions may hide the one that stands for a signal.
            parent, kind, most = case, (tag, attributes.get("crash") == "true"), _MOST_ALIKE
        elif tag in ("FatalErrorCondition", "StdOut", "StdErr"):
            kind, most = (tag, False), _MOST_ALIKE
        else:
            kind, most = ("", False), 10 * _MOST_ALIKE
        self._seen[kind] += 1
        return SubElement(parent, tag, attributes) if self._seen[kind] <= most else None

    def _text(self, text: str) -> None:
        self._unparsed = 0
        if (element := self._open[-1]) is not None and element is not self._case:
            if element not in self._texts:
                self._texts[element] = HeadTailBuffer(KEPT_BYTES)
            self._texts[element].add(text.encode())

    def _end(self, tag: str) -> None:
        element = self._open.pop()
        if element in self._texts:
            element.text = self._texts.pop(element).content().decode(errors="replace")
        if element is not None and element is self._case:
            self._case = None
            self._seen.clear()
            self._on_case(element, True)
        self.finished = not self._open


def read_listing(path: Path, pick: Callable[[Element], _T]) -> list[_T] | None:
    """Return what `pick` takes from each case of an XML listing, or None if it is unreadable."""
    found: list[_T] = []
    cases = XmlCaseParser(lambda case, ended: found.append(pick(case)) if ended else None)
    with suppress(OSError, MalformedXml), path.open("rb") as file:
        while path.stat().st_size <= LARGEST_REPORT and (piece := file.read(CHUNK_BYTES)):
            cases.feed(piece)
        return found if cases.finished else None
    return None


def failure_text(case: Element, *tags: str) -> str:
    """Return the text and location of a case's failed expressions and elements with these tags."""
    lines = []
    for element in case:
        if element.tag in ("Expression", *tags):
            texts = [text.strip() for text in element.itertext() if text.strip()]
            if element.tag == "Expression" and texts:
                texts[0] = f"{element.get('type')}({texts[0]})"
            if "line" in element.attrib and element.tag != "Info":
                texts.insert(0, f"{element.get('filename')}:{element.get('line')}")
            lines += texts
    return "\n".join(lines)


class XmlReportMonitor(FileMonitor):
    """The monitor that reads an XML report while the process is still writing it."""

    def __init__(self, directory: Path, batch: CaseBatch) -> None:
        super().__init__(directory, batch)
        self.report = FileTailReader(directory / "report.xml")
        self._cases = XmlCaseParser(self._on_case)
        self._asked = {case.translate(_BLANKS): case for case in batch.cases}
        self._bytes_in_case = 0
        self._dying = False

    @abstractmethod
    def selection(self) -> list[str]:
        """Return the arguments that select the cases of the batch."""

    def name(self, case: Element) -> str:
        """Return the name of the case that an element describes."""
        return case.get("name", "")

    @abstractmethod
    def judge(self, case: Element) -> CaseAttempt | None:
        """Return the case's attempt, or None if it did not run. A caught signal is a crash."""

    def _read_piece(self) -> bool:
        """Parse one more piece of the report. Return False if there is no more for now."""
        if self.garbled or self.overflow or not (data := self.report.read(CHUNK_BYTES)):
            return False
        self._bytes_in_case += len(data)
        try:
            self._cases.feed(data)
        except MalformedXml:
            self.garbled = True
        self.began, self.finished = self._cases.began, self._cases.finished and not self._dying
        if self._bytes_in_case > LARGEST_REPORT:
            self.overflow = f"the case wrote over {LARGEST_REPORT // 2**20} MiB of XML"
        return len(data) == CHUNK_BYTES

    def _on_case(self, element: Element, ended: bool) -> None:
        if self._dying:
            return
        self.steps += 1
        self._bytes_in_case = 0
        name = self.name(element)
        self.running = [self._asked.get(name, name)]
        if ended:
            self._end_case(self.judge(element))

    def _end_case(self, attempt: CaseAttempt | None) -> None:
        # After a signal the framework closes its report as if all were well, and then dies.
        self._dying = bool(attempt and attempt.verdict is Verdict.CRASHED)
        if attempt and self._dying:
            self.partial_results[self.running[0]] = attempt
        elif attempt:
            self.end(self.running.pop(), attempt)
        else:
            self.running.pop()


class XmlFramework(CppTestFramework):
    """A C++ test framework that reports its results as a stream of XML."""

    monitor_class: type[XmlReportMonitor]

    def monitor(self, launch: TestLaunch, directory: Path, batch: CaseBatch) -> XmlReportMonitor:
        return self.monitor_class(directory, batch)

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        trace = super().run(launch, batch)
        if len(batch.cases) == 1 and trace.garbled and not trace.ending.abandoned:
            trace = self._run_unreported(launch, batch)
        share_output(trace)
        return trace

    def _run_unreported(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        """Judge one case by its exit status, since its forked child has corrupted the report."""
        report = self.monitor(launch, launch.scratch, batch)
        ending = replace(launch, ranks=0)(lambda directory: report.selection())
        passed = CaseAttempt(verdict=Verdict.PASSED, seconds=ending.outcome.seconds)
        attempt = passed if ending.outcome.ok else failure_from_exit(ending.outcome, early=False)
        ended = {} if ending.abandoned else {batch.cases[0]: attempt}
        return TestProcessResults(ending=ending, ended=ended, began=True, finished=True)
