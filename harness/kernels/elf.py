"""Reads the sections, symbols and relocations of a 64-bit little-endian ELF file."""

import struct
from collections.abc import Iterator
from functools import cached_property
from mmap import mmap
from typing import NamedTuple

from harness.kernels.errors import UnreadableCode

ELF_MAGIC = b"\x7fELF\x02\x01"
OBJECT, FUNCTION = 1, 2
"""These are types of symbols."""

_HEADER = struct.Struct("<16xHH20xQI8xHH")
_SECTION = struct.Struct("<II16xQQII16x")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATIONS = {4: struct.Struct("<Q4xIq"), 9: struct.Struct("<Q4xI")}
_SYMBOL_TABLE, _WIDE_INDEXES = 2, 18
_LOOK_ELSEWHERE = 0xFFFF


class ElfSection(NamedTuple):
    """The header of one section."""

    name: str
    type: int
    start: int
    size: int
    link: int
    info: int


class ElfSymbol(NamedTuple):
    """One symbol. Its `section` is 0 if the file does not define it."""

    name: str
    type: int
    is_local: bool
    other: int
    section: int
    value: int
    size: int


class ElfRelocation(NamedTuple):
    """A place in a section that holds the address of a symbol."""

    symbol: ElfSymbol
    addend: int


class ElfFile:
    """An ELF file in memory. A damaged one raises UnreadableCode, struct.error or LookupError."""

    def __init__(self, data: bytes | mmap) -> None:
        self.data = data
        self.type, self.machine, table, self.flags, count, names = _HEADER.unpack_from(data)
        first = _SECTION.unpack_from(data, table)
        self._table = self._slice(table, (count or first[3]) * _SECTION.size)
        names = first[4] if names == _LOOK_ELSEWHERE else names
        self.section_names = self._slice(
            *_SECTION.unpack_from(self._table, names * _SECTION.size)[2:4]
        )
        """This is the string table, in which a name is quicker to find than in `sections`."""

    @cached_property
    def sections(self) -> list[ElfSection]:
        headers = _SECTION.iter_unpack(self._table)
        return [ElfSection(_name(self.section_names, name), *rest) for name, *rest in headers]

    @cached_property
    def by_name(self) -> dict[str, ElfSection]:
        return {section.name: section for section in self.sections}

    @cached_property
    def symbols(self) -> list[ElfSymbol]:
        if not (table := next((s for s in self.sections if s.type == _SYMBOL_TABLE), None)):
            return []
        names = self.content(self.sections[table.link])
        wide = b"".join(self.content(s) for s in self.sections if s.type == _WIDE_INDEXES)
        symbols = []
        for index, row in enumerate(_SYMBOL.iter_unpack(self.content(table))):
            name, info, other, section, value, size = row
            if section == _LOOK_ELSEWHERE:
                (section,) = struct.unpack_from("<I", wide, 4 * index)
            kind, is_local = info & 0xF, info < 0x10
            symbols.append(
                ElfSymbol(_name(names, name), kind, is_local, other, section, value, size)
            )
        return symbols

    def content(self, section: ElfSection | None) -> bytes:
        """Return the bytes of a section, or none for None."""
        return self._slice(section.start, section.size) if section else b""

    def relocations(self, section: int) -> dict[int, ElfRelocation]:
        """Return the relocations of the section with this index, by their offsets."""
        return dict(pair for table in self._tables.get(section, ()) for pair in self._read(table))

    @cached_property
    def _tables(self) -> dict[int, list[ElfSection]]:
        tables: dict[int, list[ElfSection]] = {}
        for section in self.sections:
            if section.type in _RELOCATIONS and section.size:
                tables.setdefault(section.info, []).append(section)
        return tables

    def _read(self, table: ElfSection) -> Iterator[tuple[int, ElfRelocation]]:
        for offset, symbol, *addend in _RELOCATIONS[table.type].iter_unpack(self.content(table)):
            yield offset, ElfRelocation(self.symbols[symbol], sum(addend))

    def _slice(self, start: int, size: int) -> bytes:
        if start + size > len(self.data):
            raise UnreadableCode("it is cut short")
        return self.data[start : start + size]


def _name(table: bytes, start: int) -> str:
    return table[start : table.find(b"\0", start)].decode(errors="replace")
