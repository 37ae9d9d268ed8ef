"""Finds where a new object holds its cell's paths, so that another cell's can take their place.

A path is usually there in one piece. To copy a string, an optimiser may instead cut it into vector
constants or into the operands of instructions. Whatever is in doubt has to be the same in the cell
that takes the object.
"""

import os
import re
from collections.abc import Iterator

from harness.launcher import code_text, object_file, preprocess
from harness.launcher.command import CompilerInvocation
from harness.launcher.object_file import CODE, CONSTANTS, DEBUG, DEVICE_CODE, ObjectSection
from harness.launcher.scan import CompileInputScan
from harness.launcher.settings import is_in_cell

PathEdit = tuple[int, int, int]
"""This is an offset in the object, an offset in the path of the source copy, and a length."""

_PIECE = 8
_WIDE = ("utf-16-le", "utf-32-le")
_LOADS_PIECE = re.compile(rb"[\x48\x49][\xb8-\xbf](?=([^\0][^\0][^\0][^\0]....))", re.DOTALL)
_RECORDS_PATHS = re.compile(
    r"-g(?!0|encode)|-G$|--?(device-)?debug|--?(generate-)?line-?info|[-/](Z7|fsanitize)"
)


class ObjectPaths:
    """The places at which one object holds the paths of the cell that compiled it."""

    def __init__(self, command: CompilerInvocation, scan: CompileInputScan, data: bytes) -> None:
        self._command, self._scan = command, scan
        self._home, self._top = map(os.fsencode, (command.settings.home, command.settings.top))
        self.data = bytearray(data)
        """This is the object, with no section compressed."""
        self.edits: list[PathEdit] = []
        self.fixed: set[int] = set()
        """Another cell's path must have the same bytes at these offsets."""
        if not self._find():
            self.data, self.edits, self.fixed = bytearray(data), [], {*range(len(self._top))}

    def _find(self) -> bool:
        """Find the paths. Return False if there may be some that cannot be replaced."""
        parts = (part for flag in self._command.flags for part in re.split("[=, ]", flag))
        records_paths = any(map(_RECORDS_PATHS.match, parts))
        sections = object_file.sections_of(self.data)
        if sections is None:
            # Without these, a path serves only the messages of a link.
            return not (self._scan.names_path or records_paths)
        if records_paths and any(each.kind == DEVICE_CODE for each in sections):
            return False
        for section in sections:
            if section.kind not in (CONSTANTS, DEVICE_CODE):
                self._find_whole(section)
        if self._scan.names_path:
            self._find_pieces(sections)
        return not self._has_remains(sections)

    def _find_whole(self, section: ObjectSection) -> None:
        home, below = self._home, self._top[len(self._home) :]
        self.edits += [(at, 0, len(home)) for at in self._each(home, section)]
        for at in self._each(below[1:], section):
            # clang's debug information has the cell's directory apart from the rest of a path.
            if section.kind == DEBUG or self.data.endswith(home + b"/", 0, at):
                self.edits.append((at, len(home) + 1, len(below) - 1))
            else:
                self.fixed.update(range(len(home), len(self._top)))

    def _find_pieces(self, sections: list[ObjectSection]) -> None:
        settings = self._command.settings
        texts = self._command.preprocessed or [p.text for p in preprocess.passes(self._command)]
        stretches = [each for text in texts for each in code_text.code_by_file(text)]
        naming = {file for file, code in stretches if self._home in code}
        code = b"".join(code for file, code in stretches if file in naming)
        literals, others = code_text.split_literals(code, self._home)
        others += b"".join(code for file, code in stretches if file not in naming)
        if b"__builtin_" in others:
            read = (path for path, state in self._scan.files.items() if state and is_in_cell(path))
            literals |= {os.fsencode(settings.local(path)) for path in read}
        origins = {literal: self._origins(literal) for literal in literals}
        for literal, origin in origins.items():
            # The last bytes of a string may be in an operand that is too short to be recognised.
            self.fixed.update(at for at in origin[1 - _PIECE :] if at is not None)
            if literal.rstrip(b"/").endswith(self._top):
                # The optimiser may have found where the checkout's name begins.
                self.fixed.update(range(len(self._home), len(self._top)))
        all_literals = b"\0".join(literals)
        for offset, piece in self._pieces(sections):
            if len(text := piece.rstrip(b"\0")) < _PIECE - 1 or text not in all_literals:
                continue
            readings = {
                tuple(origin[found.start() :][: len(text)])
                for literal, origin in origins.items()
                for found in re.finditer(b"(?=%s)" % re.escape(text), literal)
            }
            for reading in readings:
                of_path = [(offset + n, at, 1) for n, at in enumerate(reading) if at is not None]
                self.edits += of_path
                if len(readings) > 1 or (of_path and text in others):
                    self.fixed.update(at for _, at, _ in of_path)

    def _origins(self, literal: bytes) -> list[int | None]:
        """Return, for each byte of a string, the offset in the path that it comes from, if any."""
        origins: list[int | None] = [None] * len(literal)
        either = b"|".join(map(re.escape, (self._top, self._home)))
        for found in re.finditer(either, literal):
            origins[found.start() : found.end()] = range(len(found[0]))
        return origins

    def _pieces(self, sections: list[ObjectSection]) -> Iterator[tuple[int, bytes]]:
        """Yield each constant and each operand that could be a piece of a string."""
        for section in sections:
            start, end, size = section.start, section.end, section.entry_bytes
            if section.kind == CONSTANTS:
                yield from (
                    (at, bytes(self.data[at : at + size])) for at in range(start, end, size)
                )
            elif section.kind == CODE:
                loads = _LOADS_PIECE.finditer(self.data, start, end)
                yield from ((found.start(1), bytes(found[1])) for found in loads)

    def _has_remains(self, sections: list[ObjectSection]) -> bool:
        """Say whether a part of the directory's name is anywhere but in the places found."""
        rest = bytearray(self.data)
        for start, _, size in self.edits:
            rest[start : start + size] = bytes(size)
        for section in (each for each in sections if each.kind == DEVICE_CODE):
            rest[section.start : section.end] = bytes(section.end - section.start)
        # Wherever the name is cut into pieces of eight bytes, one of these stays whole.
        name = os.path.basename(self._command.settings.home)
        parts = [
            os.fsencode(part) for text in (name, name.upper()) for part in (text[:5], text[5:10])
        ]
        # An optimiser that widens the string leaves four of its characters in each constant.
        starts = range(min(len(name), 10) - 3)
        parts += [name[n : n + 4].encode(code, "replace") for n in starts for code in _WIDE]
        return any(part in rest for part in parts if part)

    def _each(self, text: bytes, section: ObjectSection) -> Iterator[int]:
        at = self.data.find(text, section.start, section.end)
        while at >= 0:
            yield at
            at = self.data.find(text, at + len(text), section.end)
