"""Takes the directories that differ between cells and machines out of what goes into a key."""

import os
import re

from harness.launcher.settings import CompilerLauncherSettings

# The standard libraries and the test frameworks only print the file's name.
_ONLY_PRINTS = re.compile(
    rb"/assert\.h$|/include/(.*/)?c\+\+/|/(gtest|gmock|catch2|doctest)/([^/]+/){0,2}[^/]+$"
    rb"|/(catch|catch_amalgamated|doctest)\.h(pp)?$"
)


class PlaceRemover:
    """Puts placeholders for the source copy, the cell's directory and the entries of the cache."""

    def __init__(self, settings: CompilerLauncherSettings) -> None:
        places = (os.fsencode(each) for each in (settings.top or settings.home, settings.home))
        self._places = {
            spelling: b"\0%d" % number
            for number, place in enumerate(places)
            for spelling in (place, _in_octal(place))
        }
        cache = re.escape(os.fsencode(settings.cache))
        self._entry = re.compile(cache + rb"/(?:toolchains|dependencies)/[^/\s]+-[0-9a-f]{12}")
        self._entries: dict[bytes, bytes] = {}

    @property
    def cache_entries(self) -> list[str]:
        """Return the entries of the cache that were replaced, in the order of their numbers."""
        return [*map(os.fsdecode, self._entries)]

    def without_cell(self, text: bytes) -> bytes:
        """Return the text with placeholders for the cell's own directories."""
        for place, placeholder in self._places.items():
            text = text.replace(place, placeholder)
        return text

    def words(self, words: list[str]) -> list[bytes]:
        """Return the words of a command or a message with all the placeholders."""
        texts = (self.without_cell(os.fsencode(word)) for word in words)
        return [self._entry.sub(lambda found: self._placeholder(found[0]), text) for text in texts]

    def preprocessed(self, text: bytes) -> bytes:
        """Return code with all the placeholders, except where it may use a path in the cache."""
        text = self.without_cell(text)
        for entry in dict.fromkeys(self._entry.findall(text)):
            placeholder = self._placeholder(entry)
            text = re.sub(rb' "(?<=\d ")%s' % re.escape(entry), placeholder, text)
            for rest in {*re.findall(rb'"%s([^"\n]*)"' % re.escape(entry), text)}:
                if _ONLY_PRINTS.search(rest):
                    text = text.replace(b'"%s%s"' % (entry, rest), placeholder + rest)
        return text

    def _placeholder(self, entry: bytes) -> bytes:
        return self._entries.setdefault(entry, b"\0cache%d" % len(self._entries))


def _in_octal(path: bytes) -> bytes:
    """Return the path as clang writes it in a line marker."""
    return b"".join(b"\\%03o" % byte if byte > 126 else bytes([byte]) for byte in path)
