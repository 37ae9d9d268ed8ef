"""The XML that Catch2 and doctest write as they go. Each case's start is flushed at once."""

import codecs
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser, fromstring

from msgspec import structs

from harness.model.results import Attempt, Verdict
from harness.testing.frameworks.base import Linked
from harness.testing.launch import Launch
from harness.testing.trace import Trace, ended_badly
from harness.testing.witness import Batch, Tail, Witness

# Both write these two as they are, though XML has no place for them.
_FORBIDDEN = re.compile("[\ufffe\uffff]")


def listed(path: Path) -> Iterator[Element] | None:
    with suppress(OSError, ParseError):
        return fromstring(path.read_bytes()).iter("TestCase")
    return None


def complaints(case: Element, *tags: str) -> str:
    """The failed expressions of a case, and the elements with these tags, each with its place."""
    said = []
    for element in case.iter():
        if element.tag in tags or (
            element.tag == "Expression" and element.get("success") != "true"
        ):
            texts = [text.strip() for text in element.itertext() if text.strip()]
            if element.tag == "Expression" and texts:
                texts[0] = f"{element.get('type')}({texts[0]})"
            place = [f"{element.get('filename')}:{element.get('line')}"] * (
                "line" in element.attrib
            )
            said.append("\n".join(place + texts))
    return "\n".join(said)


class XmlFramework(Linked):
    def run(self, launch: Launch, batch: Batch) -> Trace:
        trace = super().run(launch, batch)
        if len(batch.cases) == 1 and trace.garbled and not trace.ending.abandoned:
            # A child that the case forks writes into the same report. That leaves the status.
            report = cast(XmlReport, self.witness(launch, launch.scratch, batch))
            ending = replace(launch, ranks=0)(lambda folder: report.selection())
            passed = Attempt(verdict=Verdict.PASSED, seconds=ending.outcome.seconds)
            attempt = passed if ending.outcome.ok else ended_badly(ending.outcome, early=False)
            ended = {} if ending.abandoned else {batch.cases[0]: attempt}
            trace = Trace(ending=ending, ended=ended, began=True, finished=True)
        # Nothing in the output says where a case begins, so a failure gets all of it.
        for case, attempt in trace.ended.items():
            if attempt.verdict is Verdict.FAILED or len(trace.ended) == 1:
                output = "\n".join(dict.fromkeys([attempt.output, trace.outcome.output])).strip()
                trace.ended[case] = structs.replace(attempt, output=output)
        return trace


class XmlReport(Witness):
    def __init__(self, folder: Path, batch: Batch) -> None:
        super().__init__(folder, batch)
        self.report = Tail(folder / "report.xml")
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._parser: XMLPullParser[Element] = XMLPullParser(["start", "end"])
        self._root: Element | None = None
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
        if self.garbled or not (data := self.report.read()):
            return
        try:
            self._parser.feed(_FORBIDDEN.sub("\ufffd", self._decoder.decode(data)))
            # Newer parsers hold back a tag that ends a small piece of input.
            getattr(self._parser, "flush", lambda: None)()
            for event in self._parser.read_events():
                self._hear(*cast(tuple[str, Element], event))
        except ParseError:
            self.garbled = True

    def _hear(self, event: str, element: Element) -> None:
        if self._root is None:
            self._root, self.began = element, True
        elif element is self._root:
            self.finished = not self._dying
        elif element.tag == "TestCase" and not self._dying:
            self.steps += 1
            self.running = [self.name(element)]
            if event == "end":
                self._end_case(element)

    def _end_case(self, element: Element) -> None:
        attempt = self.judge(element)
        element.clear()
        # After a signal the framework closes its report as if all were well, and then dies.
        self._dying = bool(attempt and attempt.verdict is Verdict.CRASHED)
        if attempt and self._dying:
            self.last_words[self.running[0]] = attempt
        elif attempt:
            self.end(self.running.pop(), attempt)
        else:
            self.running.pop()
