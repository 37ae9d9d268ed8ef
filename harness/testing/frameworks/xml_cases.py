"""Reads the XML of Catch2 and doctest in pieces, and keeps little of each case."""

import codecs
import re
from collections import Counter
from collections.abc import Callable
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from harness.system.process import KEPT_BYTES, HeadTailBuffer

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
            if tag not in _RELEVANT or (
                tag == "Expression" and attributes.get("success") == "true"
            ):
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
