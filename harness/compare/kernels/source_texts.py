"""Keeps the sources of one side, and finds the part of them from which a kernel is compiled."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from harness.cmake import SourceSnapshot
from harness.compare.kernels.definitions import WORD, Definition, definitions_in
from harness.compare.kernels.source_dumps import without_comments
from harness.kernels import SOURCE_SUFFIXES, is_full_path

_HOST_ONLY = (".c", ".cc", ".cpp", ".cxx")
_INCLUDED = re.compile(rb'#[ \t]*include[ \t]*["<](?:[^">\n]*/)?([^">/\n]+)')
_STRING = re.compile(r'#[ \t]*(?:include|line).*|"((?:\\.|[^"\\\n])*)"')
_MANGLED_NAME = re.compile(r"(?=([1-9]\d*)(\w+))")


class SourceTexts:
    """The sources of one side that device code may come from. They are parsed only on demand."""

    def __init__(self, contents: Mapping[str, bytes] | None = None) -> None:
        """`contents` has the text of each file by its path."""
        self._packed = [zlib.compress(content, 1) for content in (contents or {}).values()]
        self._file_names = {PurePosixPath(path).name for path in contents or ()}
        self._reached: dict[frozenset[Definition], set[Definition]] = {}
        self._roots: dict[str, frozenset[Definition]] = {}

    @classmethod
    def read(cls, snapshot: SourceSnapshot) -> "SourceTexts":
        return cls(dict(_contents(snapshot)))

    @cached_property
    def _code(self) -> list[str]:
        """Return the text of each file without its comments."""
        texts = (zlib.decompress(each).decode(errors="replace") for each in self._packed)
        return [without_comments(text) + "\n" for text in texts]

    @cached_property
    def definitions(self) -> list[Definition]:
        return [each for code in self._code for each in definitions_in(code)]

    def is_compilers_path(self, word: str) -> bool:
        """Say whether a word in a string is a path from the compiler, and not the author's text."""
        is_path = is_full_path(word) or re.split(r"[/\\]", word)[-1] in self._file_names
        return is_path and word not in self._strings

    def mentions(self, function: str, variable: str) -> bool:
        """Say whether the code that a function reaches names a variable."""
        return not self.reached_from(function).isdisjoint(self._named_in(variable))

    def reached_from(self, name: str) -> set[Definition]:
        """Return the definitions that a kernel's name mentions, and all that those mention."""
        if (first := self._named_in(name)) not in self._reached:
            waiting, words = [*first], set[str]()
            for definition in waiting:
                words |= (more := {*WORD.findall(definition.code)} - words)
                waiting += (each for word in more for each in self._by_name.get(word, ()))
            self._reached[first] = {*waiting}
        return self._reached[first]

    def _named_in(self, name: str) -> frozenset[Definition]:
        """Return the definitions of the words in a name, which may be mangled."""
        if name not in self._roots:
            words = {*WORD.findall(name)}
            if name.startswith("_Z"):
                words = {rest[: int(length)] for length, rest in _MANGLED_NAME.findall(name)}
            found = [each for word in words for each in self._by_name.get(word, ())]
            unknown = " ".join(f"_{word}_" for word in words if word not in self._by_name)
            found += (d for d in self._pasted if any(f"_{a}_" in unknown for a in d.arguments))
            self._roots[name] = frozenset(found)
        return self._roots[name]

    @cached_property
    def _by_name(self) -> dict[str, list[Definition]]:
        found: defaultdict[str, list[Definition]] = defaultdict(list)
        for definition in self.definitions:
            for name in definition.names:
                found[name].append(definition)
        return dict(found)

    @cached_property
    def _pasted(self) -> list[Definition]:
        return [each for each in self.definitions if each.arguments]

    @cached_property
    def _strings(self) -> str:
        return "\n".join(string for code in self._code for string in _STRING.findall(code))


def _contents(snapshot: SourceSnapshot) -> Iterator[tuple[str, bytes]]:
    """Yield the sources that may have device code, and the files of any name that they include."""
    unread = {name: name.rpartition("/")[2] for name, e in snapshot.entries.items() if e.is_file}
    included: set[str] = set()
    batch = [name for name in unread if name.endswith(SOURCE_SUFFIXES)]
    while batch:
        for name in batch:
            content = b""
            with suppress(OSError):
                content = snapshot.taken_from.get(name, snapshot.top / name).read_bytes()
            is_wanted = unread[name] in included or not name.endswith(_HOST_ONLY)
            if is_wanted or re.search(rb"__(global|device)__", content):
                included.update(
                    each.decode(errors="replace") for each in _INCLUDED.findall(content)
                )
                del unread[name]
                yield name, content
        batch = [name for name, last in unread.items() if last in included]
