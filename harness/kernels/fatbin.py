"""Finds the images of device code in an object, a program, a fatbin, a cubin or a PTX file."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from harness.kernels.elf import ELF_MAGIC, ElfFile
from harness.kernels.errors import UnreadableCode, parsing

CUDA_MACHINE = 190
"""A cubin's ELF header has this machine."""

_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_FATBIN = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ")
_COMPRESSED = 0xF000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LINKED, _RELOCATABLE = ".nv_fatbin", "__nv_relfatbin"
_MODULE = re.compile(rb"__cudaRegisterLinkedBinary_(\w+)")
_PTX_TARGET = re.compile(rb"^\s*\.target\s+(?:sm|compute)_(\d+[af]?)", re.MULTILINE)
_ARCHIVE, _WINDOWS_PROGRAM = b"!<arch>\n", b"MZ"
_MEMBER = struct.Struct("48x10s2x")
_OBJECT_FILE = 1
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_LEFT_TO_THE_LINKER = (b".gnu.lto_", b".llvm.offloading")


class ImageKind(IntEnum):
    """What an image holds, with the number that a fatbin has for it."""

    PTX = 1
    CUBIN = 2
    LTO = 8


@dataclass(frozen=True)
class DeviceImage:
    """The code of one module for one architecture."""

    kind: ImageKind
    content: bytes
    """If `is_compressed`, this is a fatbin that holds only this image."""
    architecture: str = ""
    """This is like `sm90a`. It is empty for a bare cubin, which names its own."""
    is_compressed: bool = False


@dataclass(frozen=True)
class DeviceFile:
    """The device code that one file holds."""

    images: tuple[DeviceImage, ...] = ()
    """PTX is left out where its fatbin has machine code for the same architecture."""
    awaits: frozenset[bytes] = frozenset()
    """An object of relocatable code has the id of its module here."""
    links: frozenset[bytes] = frozenset()
    """The output of a device link has the ids of the modules that went into it."""
    is_opaque: bool = False
    """If true, any device code is in a form that only the linker reads."""


def read_device_file(path: Path) -> DeviceFile:
    """Return a file's device code, which may be none. Raise UnreadableCode if it is damaged."""
    must_have_code = path.suffix in (".cubin", ".fatbin", ".ptx")
    try:
        with path.open("rb") as file, parsing():
            found = DeviceFile()
            if file.read(1):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    found = _read(data)
    except OSError as error:
        raise UnreadableCode(error.strerror) from None
    if must_have_code and not found.images:
        raise UnreadableCode(f"it is not a whole {path.suffix} file")
    return found


def has_machine_code(path: Path) -> bool:
    """Say whether a file of any name is a cubin or a fatbin, or a binary with a fatbin in it."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(20)
        if head.startswith(ELF_MAGIC) and int.from_bytes(head[18:], "little") == CUDA_MACHINE:
            return True
        if head.startswith((ELF_MAGIC, _ARCHIVE, _WINDOWS_PROGRAM, _MAGIC)):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return data.find(_MAGIC) >= 0
    return False


def _read(data: bytes | mmap.mmap) -> DeviceFile:
    head = data[:64]
    if head.startswith(_ARCHIVE):
        return _read_archive(data)
    if head.startswith(ELF_MAGIC):
        return _read_elf(data)
    if head.startswith(_BITCODE):
        return DeviceFile(is_opaque=True)
    if b"\0" in head:
        return DeviceFile(tuple(_images(data)))
    if target := _PTX_TARGET.search(text := data[:].rstrip(b"\0")):
        return DeviceFile((DeviceImage(ImageKind.PTX, text, f"sm{target[1].decode()}"),))
    return DeviceFile()


def _read_archive(data: bytes | mmap.mmap) -> DeviceFile:
    members, start = [], len(_ARCHIVE)
    while start < len(data):
        size = _MEMBER.unpack_from(data, start)[0].strip()
        if not size.isdigit() or (end := start + _MEMBER.size + int(size)) > len(data):
            raise UnreadableCode("it is damaged")
        members.append(_read(data[start + _MEMBER.size : end]))
        start = end + end % 2
    return DeviceFile(
        tuple(image for member in members for image in member.images),
        awaits=frozenset(module for member in members for module in member.awaits),
        links=frozenset(module for member in members for module in member.links),
    )


def _read_elf(data: bytes | mmap.mmap) -> DeviceFile:
    elf = ElfFile(data)
    if elf.machine == CUDA_MACHINE:
        return DeviceFile((DeviceImage(ImageKind.CUBIN, data[:]),))
    present = [name for name in (_LINKED, _RELOCATABLE) if name.encode() in elf.section_names]
    if elf.type != _OBJECT_FILE:
        # A program keeps the relocatable code that went into its device link.
        present = present[:1]
    if not (sections := [s for s in elf.sections if s.name in present] if present else []):
        return DeviceFile(is_opaque=any(n in elf.section_names for n in _LEFT_TO_THE_LINKER))
    contents = [elf.content(section) for section in sections if section.size]
    if not all(_MAGIC in content for content in contents):
        raise UnreadableCode("its fatbin has a format that this harness does not know")
    images = tuple(image for content in contents for image in _images(content))
    modules = frozenset(_MODULE.findall(elf.content(elf.by_name.get(".strtab"))))
    if _LINKED in present:
        return DeviceFile(images, links=modules)
    return DeviceFile(images, awaits=modules)


def _images(data: bytes | mmap.mmap) -> Iterator[DeviceImage]:
    """Yield the images of every fatbin in the data."""
    end = 0
    while (start := data.find(_MAGIC, end)) >= 0:
        end = start + _FATBIN.size + _FATBIN.unpack_from(data, start)[1]
        if end > len(data):
            raise UnreadableCode("it is cut short")
        images = [*_entries(data[start + _FATBIN.size : end])]
        for image in images:
            # Machine code for sm90a comes with PTX for sm90, which no device of that kind needs.
            number = image.architecture.rstrip("af")
            kinds = {each.kind for each in images if each.architecture.rstrip("af") == number}
            if image.kind is not ImageKind.PTX or ImageKind.CUBIN not in kinds:
                yield image


def _entries(body: bytes) -> Iterator[DeviceImage]:
    start = 0
    while start < len(body):
        kind, header, size, compressed, number, flags = _ENTRY.unpack_from(body, start)
        if header < _ENTRY.size or (end := start + header + size) > len(body):
            raise UnreadableCode("it is damaged")
        if kind not in [*ImageKind]:
            raise UnreadableCode(f"its fatbin has code of the unknown kind {kind}")
        suffix = "".join(letter for bit, letter in _SUFFIXES.items() if flags & bit)
        content = body[start + header : end]
        if is_compressed := bool(compressed or flags & _COMPRESSED):
            content = _FATBIN.pack(_MAGIC, end - start) + body[start:end]
        yield DeviceImage(ImageKind(kind), content, f"sm{number}{suffix}", is_compressed)
        start = end
