"""Splits an object file into sections, by the way in which each may hold a path."""

import struct
import zlib

DATA, DEBUG, CODE, CONSTANTS, DEVICE_CODE = "data", "debug", "code", "constants", "device code"

_ELF, _MACH_O = b"\x7fELF\x02\x01", b"\xcf\xfa\xed\xfe"  # Both of 64 bits, and little-endian.
# On other processors, a compiler may spread a string over its instructions.
_X86_64, _AARCH64 = 62, 183
_FILE_HEADER = struct.Struct("<18xH20xQ10xHHH")
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_COMPRESSION_HEADER = struct.Struct("<I4xQQ")
_EXECUTABLE, _MERGED, _STRINGS, _COMPRESSED = 0x4, 0x10, 0x20, 0x800
_NO_BITS, _ZLIB, _LOOK_ELSEWHERE = 8, 1, 0xFFFF
_UNREADABLE = (b".gnu.lto_", b".gnu.offload_lto_", b".llvm.lto", b".llvmbc", b".zdebug")
_OF_DEVICES = (b".nv_fatbin", b"__nv_", b".hip_fatbin", b"__CLANG_OFFLOAD", b".llvm.offloading")


class ObjectSection:
    """One stretch of an object file."""

    def __init__(self, kind: str, start: int, end: int, entry_bytes: int = 0) -> None:
        self.kind, self.start, self.end = kind, start, end
        self.entry_bytes = entry_bytes
        """This is the size of each constant, in a section of constants."""


def sections_of(data: bytearray) -> list[ObjectSection] | None:
    """Return the object's sections, or None if a path could be in it in some unknown form.

    Compressed sections are unpacked, and moved to the end of `data`.
    """
    if data.startswith(_MACH_O):
        return None if b"__LLVM" in data else [ObjectSection(DATA, 0, len(data))]
    try:
        return _elf_sections(data) if data.startswith(_ELF) else None
    except (struct.error, zlib.error, IndexError):
        return None


def _elf_sections(data: bytearray) -> list[ObjectSection] | None:
    machine, table, step, count, names_index = _FILE_HEADER.unpack_from(data)
    if machine not in (_X86_64, _AARCH64):
        return None
    first = _SECTION_HEADER.unpack_from(data, table)
    places = [table + step * index for index in range(count or first[5])]
    names_index = first[6] if names_index == _LOOK_ELSEWHERE else names_index
    names = _SECTION_HEADER.unpack_from(data, places[names_index])[4]
    sections = []
    for place in places[1:]:
        name, kind, flags, address, start, size, *rest = _SECTION_HEADER.unpack_from(data, place)
        if data.startswith(_UNREADABLE, names + name):
            return None
        if flags & _COMPRESSED:
            method, _, rest[2] = _COMPRESSION_HEADER.unpack_from(data, start)
            if method != _ZLIB:
                return None
            plain = zlib.decompress(data[start + _COMPRESSION_HEADER.size : start + size])
            data[start : start + size] = bytes(size)
            data += bytes(-len(data) % 16)
            flags, start, size = flags & ~_COMPRESSED, len(data), len(plain)
            data += plain
            _SECTION_HEADER.pack_into(data, place, name, kind, flags, address, start, size, *rest)
        if kind != _NO_BITS:
            holds = _kind(bytes(data[names + name : names + name + 32]), flags, rest[3])
            sections.append(ObjectSection(holds, start, start + size, rest[3]))
    return sections


def _kind(name: bytes, flags: int, entry_bytes: int) -> str:
    if name.startswith(_OF_DEVICES):
        return DEVICE_CODE
    if name.startswith(b".debug"):
        return DEBUG
    if flags & (_MERGED | _STRINGS) == _MERGED and entry_bytes >= 8:
        return CONSTANTS
    return CODE if flags & _EXECUTABLE else DATA
