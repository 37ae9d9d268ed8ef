"""Reads a cubin's kernels and their resources, with no program of the toolkit."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from harness.kernels import spills
from harness.kernels.elf import ELF_MAGIC, FUNCTION, ElfFile, ElfSymbol
from harness.kernels.errors import UnreadableCode, parsing
from harness.kernels.fatbin import CUDA_MACHINE

_IS_ENTRY = 0x10
_RELOCATABLE = 1
_SIZED = 4
"""An attribute of this format has a length, where any other has its value."""
_ATTRIBUTE = struct.Struct("<BBH")
_PAIR = struct.Struct("<II")
# These are the numbers of attributes that `cuobjdump -elf` prints as EIATTR_*.
_FRAME_SIZE, _REGISTERS, _API_VERSION, _ANNOTATIONS = 0x11, 0x2F, 0x37, 0x55
_MAX_THREADS, _MAX_REGISTERS = 0x05, 0x1B
_LAUNCH_LIMITS = {
    _MAX_THREADS: "max threads",
    0x10: "required threads",
    0x3D: "cluster size",
    0x3F: "max cluster rank",
}
_DATA_SECTIONS = (".nv.constant3", ".nv.global", ".nv.global.init")
_SPILL = 1
_FIRST_TO_MARK_SPILLS = 126
_SPECIFIC_TARGET = 0x09

_Attributes = dict[int, list[bytes]]


class CubinKernel(NamedTuple):
    """A kernel in a cubin, with the resources that ptxas gave it."""

    symbol: str
    registers: int | None
    spill_bytes: int | None
    shared_bytes: int


class Cubin:
    """The machine code of one module for one architecture."""

    def __init__(self, content: bytes) -> None:
        """Raise UnreadableCode unless the content is a cubin."""
        with parsing():
            if not content.startswith(ELF_MAGIC) or ElfFile(content).machine != CUDA_MACHINE:
                raise UnreadableCode("it is not a 64-bit cubin")
            self.elf = elf = ElfFile(content)
            if content[8] > 8:
                raise UnreadableCode("its cubin has a format that this harness does not know")
            is_old = content[8] < 8
            self.capability: int = elf.flags >> (0 if is_old else 8) & 0xFF
            compatibility = self._attributes(".nv.compat")
            is_specific = elf.flags & (0x800 if is_old else 0x8) or any(
                value[0] for value in compatibility.get(_SPECIFIC_TARGET, ())
            )
            self.architecture = f"sm{self.capability}{'a' if is_specific else ''}"
            self.is_relocatable: bool = elf.type == _RELOCATABLE
        self._own_spills: dict[int, int | None] = {}

    @cached_property
    def functions(self) -> dict[str, ElfSymbol]:
        """Return the functions that the cubin defines, kernels included."""
        return {s.name: s for s in self.elf.symbols if s.type == FUNCTION and s.section}

    def kernels(self) -> list[CubinKernel]:
        """List the kernels, each with the resources of all that it calls in this cubin."""
        with parsing():
            return [self._resources(each) for each in self.functions.values() if is_kernel(each)]

    def exports(self) -> list[CubinKernel]:
        """List the device functions and variables that other modules can refer to."""
        with parsing():
            public = (s for s in self.elf.symbols if s.section and s.size and not s.is_local)
            return [
                self._resources(s) if s.type == FUNCTION else CubinKernel(s.name, None, None, 0)
                for s in public
                if not is_kernel(s)
            ]

    def others(self) -> list[CubinKernel]:
        """List the variables, and the device functions that are not a part of one kernel."""
        with parsing():
            kernels = {s.section for s in self.functions.values() if is_kernel(s)}
            found = [
                self._resources(s) for s in self.functions.values() if s.section not in kernels
            ]
            data = {at for at, s in enumerate(self.elf.sections) if s.name in _DATA_SECTIONS}
            variables = (s for s in self.elf.symbols if s.section in data and s.size)
            return found + [CubinKernel(s.name, None, None, 0) for s in variables]

    def code_of(self, section: int) -> bytes:
        return self.elf.content(self.elf.sections[section])

    def launch_limits(self, kernel: ElfSymbol) -> Iterator[str]:
        """Describe the bounds that a kernel's declaration sets on its launches."""
        attributes = self._attributes(f".nv.info.{kernel.name}")
        # Without launch bounds, this limit is only a flag of the compiler.
        names = _LAUNCH_LIMITS | (
            {_MAX_REGISTERS: "max registers"} if _MAX_THREADS in attributes else {}
        )
        for number, name in names.items():
            for value in attributes.get(number, ()):
                words = (value[at : at + 4] for at in range(0, len(value), 4))
                yield f"{name} {', '.join(str(int.from_bytes(w, 'little')) for w in words)}"

    def _resources(self, kernel: ElfSymbol) -> CubinKernel:
        counts = [*map(self._spills_in, self._sections_reached(kernel.section))]
        shared = self.elf.by_name.get(f".nv.shared.{kernel.name}")
        in_header = self.elf.sections[kernel.section].info >> 24
        return CubinKernel(
            symbol=kernel.name,
            registers=self._by_function[_REGISTERS].get(kernel.name, in_header or None),
            spill_bytes=None if None in counts else sum(filter(None, counts)),
            shared_bytes=shared.size if shared else 0,
        )

    def _sections_reached(self, start: int) -> list[int]:
        """List a function's section, and those of the device functions that it may call."""
        reached = [start]
        for section in reached:
            for symbol, _ in self.elf.relocations(section).values():
                is_callee = symbol.type == FUNCTION and symbol.section and not is_kernel(symbol)
                if is_callee and symbol.section not in reached:
                    reached.append(symbol.section)
        return reached

    def _spills_in(self, section: int) -> int | None:
        if section not in self._own_spills:
            self._own_spills[section] = self._count_spills(section)
        return self._own_spills[section]

    def _count_spills(self, section: int) -> int | None:
        name = self.elf.sections[section].name.removeprefix(".text.")
        if self._by_function[_FRAME_SIZE].get(name) == 0:
            return 0
        attributes, code = self._attributes(f".nv.info.{name}"), self.code_of(section)
        notes = b"".join(attributes.get(_ANNOTATIONS, ()))
        marked = [offset for kind, offset in _PAIR.iter_unpack(notes) if kind == _SPILL]
        version = int.from_bytes(attributes.get(_API_VERSION, [b""])[0], "little")
        if marked or version >= _FIRST_TO_MARK_SPILLS:
            return spills.bytes_stored_at(code, marked, self.capability)
        return spills.infer_spill_bytes(code, self.capability)

    @cached_property
    def _by_function(self) -> dict[int, dict[str, int]]:
        attributes, symbols = self._attributes(".nv.info"), self.elf.symbols
        return {
            number: {
                symbols[index].name: value
                for index, value in map(_PAIR.unpack, attributes.get(number, ()))
            }
            for number in (_FRAME_SIZE, _REGISTERS)
        }

    def _attributes(self, section: str) -> _Attributes:
        content, at = self.elf.content(self.elf.by_name.get(section)), 0
        found: _Attributes = {}
        while at < len(content):
            form, number, size = _ATTRIBUTE.unpack_from(content, at)
            start, at = (at + 4, at + 4 + size) if form == _SIZED else (at + 2, at + 4)
            found.setdefault(number, []).append(content[start:at])
        return found


def is_kernel(symbol: ElfSymbol) -> bool:
    return symbol.type == FUNCTION and bool(symbol.other & _IS_ENTRY)
