"""Reads the XML of Catch2 and doctest in pieces, and keeps little of each case."""

import codecs
import re
from collections import Counter
from collections.abc import Callable
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from harness.system.process import KEPT_BYTES, Ends

PIECE = 1024 * 1024
_LONGEST_TAG = 16 * PIECE
_DEEPEST = 10_000
_MOST_ALIKE = 20
_TELLING = {
    *("Name", "OverallResult", "OverallResultsAsserts"),
    *("Exception", "Expression", "Failure", "FatalErrorCondition", "Info", "Message", "Skip"),
}
# Both write a form feed, a vertical tab and these two as they are, though XML has no place for any.
_FORBIDDEN = re.compile("[\x0b\x0c\ufffe\uffff]")


class Malformed(Exception):
    pass


class Cases:
    """Gives `hear` each case as it starts, and again, with True, as it ends.

    By then its children are the first few of each kind that tells of its result, from whatever
    section, with their own children. Each has the head and the tail of its text.
    """

    def __init__(self, hear: Callable[[Element, bool], None]) -> None:
        self.began = False
        self.finished = False
        self._hear = hear
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._open: list[Element | None] = []
        """Down to where the parser is. None for an element that is not kept."""
        self._case: Element | None = None
        self._texts: dict[Element, Ends] = {}
        self._seen: Counter[tuple[str, bool]] = Counter()
        self._unheard = 0
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text
        # Newer parsers hold back a tag that ends a small piece of input.
        if hasattr(self._parser, "SetReparseDeferralEnabled"):
            self._parser.SetReparseDeferralEnabled(False)

    def feed(self, data: bytes) -> None:
        """Raises Malformed."""
        self._unheard += len(data)
        # Neither escapes a `]]>` that begins a text.
        text = _FORBIDDEN.sub("\ufffd", self._decoder.decode(data)).replace("]", "&#93;")
        try:
            self._parser.Parse(text)
        except expat.ExpatError:
            raise Malformed from None
        if self._unheard > _LONGEST_TAG:
            raise Malformed

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.began, self._unheard = True, 0
        if len(self._open) > _DEEPEST:
            raise Malformed
        if self._case is not None:
            self._open.append(self._within(self._case, tag, attributes))
        elif tag == "TestCase":
            self._case = Element(tag, attributes)
            self._open.append(self._case)
            self._hear(self._case, False)
        else:
            self._open.append(None)

    def _within(self, case: Element, tag: str, attributes: dict[str, str]) -> Element | None:
        parent = self._open[-1]
        if parent is None or parent is case:
            if tag not in _TELLING or (tag == "Expression" and attributes.get("success") == "true"):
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
        self._unheard = 0
        if (element := self._open[-1]) is not None and element is not self._case:
            if element not in self._texts:
                self._texts[element] = Ends(KEPT_BYTES)
            self._texts[element].add(text.encode())

    def _end(self, tag: str) -> None:
        element = self._open.pop()
        if element in self._texts:
            element.text = self._texts.pop(element).content().decode(errors="replace")
        if element is not None and element is self._case:
            self._case = None
            self._seen.clear()
            self._hear(element, True)
        self.finished = not self._open
