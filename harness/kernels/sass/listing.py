"""Writes a kernel, and all that it calls and reads, without addresses, order, paths or lines."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from harness.kernels.cubin import Cubin, is_kernel
from harness.kernels.elf import FUNCTION, OBJECT, ElfSymbol
from harness.kernels.errors import parsing
from harness.kernels.names import portable_symbol
from harness.kernels.sass.constant_banks import BankRewriter, ModuleConstants
from harness.kernels.sass.dataflow import OperandPlace, RegisterTracer
from harness.kernels.sass.disassembly import SassFunction, SassInstruction
from harness.kernels.sass.strings import string_literal

REFERENCE = re.compile("\0(\\d+)\0")
"""In a listing's text, this stands for the symbol with that index."""

_LABEL = re.compile(r"\.L_\w+")
_NAME = re.compile(r"(?<=\()(?!\.L_|0x)[\w$.]+")
_STRING = re.compile(
    r"\$str|__unnamed_\d|_?\$?[._]str(?!_?[A-Za-z])|__(PRETTY_)?FUNCTION__|__func__"
)
_INNER_PREFIX = re.compile(r"^\$[^$]+\$")
_ASSERTS = ("__assertfail", "__assert_fail")
# These are the registers in which both take the expression, the file, the line and the function.
_ASSERT_STRINGS, _ASSERT_LINE = ("R4", "R6", "R10"), "R8"
_CALLS = ("CALL", "JCAL", "JMX")
_LOAD_CONSTANTS = ("MOV", "IMAD.MOV", "HFMA2")
_LONGEST_DATA = 2048
_ROW = 16


@dataclass(frozen=True)
class KernelListing:
    """The machine code of one kernel, in a form that can be compared."""

    text: str
    symbols: tuple[str, ...]
    """These are the names of the kernel and of what it refers to, in the order of first use."""
    schedule: tuple[int, ...]
    """Each instruction has its stall count and barriers here."""
    may_read: Mapping[str, str]
    """This has a digest of each further table that a computed address may lead to."""
    tables: Mapping[str, str]
    """This has a digest of each `__constant__` variable of the module."""
    defines: frozenset[str]
    """These are the symbols that the text covers, as the cubin spells them."""

    @property
    def instructions(self) -> int:
        return len(self.schedule)


class SourceFacts(Protocol):
    """What the sources say where the machine code is ambiguous."""

    def is_compilers_path(self, word: str) -> bool:
        """Say whether a word in a string is a path from the compiler, and not the author's text."""

    def mentions(self, function: str, variable: str) -> bool:
        """Say whether the code that a function reaches names a variable. Both are symbols."""


class ListingWriter:
    """The writer of the listings of one cubin's kernels."""

    def __init__(
        self,
        cubin: Cubin,
        functions: Mapping[str, SassFunction],
        roots: Sequence[str],
        sources: SourceFacts,
    ) -> None:
        """`roots` are the directories that may begin the path of a source."""
        self.sources = sources
        self.cubin, self.functions, self.roots = cubin, functions, roots
        self.constants = ModuleConstants(cubin)
        self.by_section: dict[int, list[ElfSymbol]] = {}
        for symbol in sorted(cubin.functions.values(), key=lambda each: each.value):
            self.by_section.setdefault(symbol.section, []).append(symbol)

    def listings(self, kernels: Sequence[str], others: Sequence[str]) -> dict[str, KernelListing]:
        """Return the listings of all of the kernels, and of the other symbols that none reaches."""
        with parsing():
            defined = {symbol.name: symbol for symbol in self.cubin.elf.symbols if symbol.section}
            drafts = {name: _ListingDraft(self, defined[name]) for name in kernels}
            claimed = {symbol for draft in drafts.values() for symbol in draft.symbols}
            # If no kernel seems to read a table, the trace of some address may have gone astray.
            unclaimed = {*self.constants.variables} - claimed
            for symbol in (defined[name] for name in others):
                if symbol not in claimed and self.string_in(symbol) is None:
                    drafts[symbol.name] = _ListingDraft(self, symbol)
            tables = {plain_name(s.name): self.digest_of(s) for s in self.constants.variables}
            return {name: draft.finish(unclaimed, tables) for name, draft in drafts.items()}

    def string_in(self, symbol: ElfSymbol) -> bytes | None:
        """Return the text of a string literal, or None if the symbol is something else."""
        if symbol.type == FUNCTION or not _STRING.match(portable_symbol(symbol.name)):
            return None
        content = self.content_of(symbol)
        return content[:-1] if not content or content.endswith(b"\0") else None

    def digest_of(self, symbol: ElfSymbol) -> str:
        """Return a digest of a variable's initial value. It is empty if the value is all zeros."""
        return _digest(content) if (content := self.content_of(symbol)) else ""

    def content_of(self, symbol: ElfSymbol) -> bytes:
        """Return the initial value of a variable. It is empty if the value is all zeros."""
        section = self.cubin.elf.sections[symbol.section]
        if not section.name.startswith((".nv.constant", ".nv.global.init")):
            return b""
        start = section.start + symbol.value
        content = self.cubin.elf.data[start : start + symbol.size]
        return content if content.strip(b"\0") else b""


def plain_name(symbol: str) -> str:
    """Return the portable name of a symbol, without that of a kernel in which it has a copy."""
    return portable_symbol(_INNER_PREFIX.sub("", symbol))


class _ListingDraft:
    """The listing of one kernel, which grows by each symbol that its text refers to."""

    def __init__(self, module: ListingWriter, kernel: ElfSymbol) -> None:
        self._module, self._cubin, self._kernel = module, module.cubin, kernel
        elf = module.cubin.elf
        self.symbols = {kernel: 0}
        self._waiting = [kernel]
        self._labels: dict[str, str] = {}
        self._schedule: list[int] = []
        literals = elf.by_name.get(f".nv.constant2.{kernel.name}", elf.by_name.get(".nv.constant2"))
        self._banks = BankRewriter(
            module.constants, elf.content(literals), self._refer, self._mentions
        )
        self._lines = [f".{limit}" for limit in module.cubin.launch_limits(kernel)]
        self._write_waiting()
        # A function that is called only through a pointer has no reference in the text.
        for symbol in module.by_section.get(kernel.section, ()):
            self._refer(symbol)
        self._write_waiting()
        if any("c[0x2]" in line for line in self._lines):
            self._lines += [".literals", *_rows(self._banks.literals, _ROW // 4)]

    def finish(self, unclaimed: set[ElfSymbol], tables: Mapping[str, str]) -> KernelListing:
        """Return the listing, given the module's tables and those that no kernel refers to."""
        further = self._banks.may_read | (unclaimed if self._banks.computes_addresses else set())
        return KernelListing(
            text="\n".join(self._lines),
            symbols=tuple(plain_name(symbol.name) for symbol in self.symbols),
            schedule=tuple(self._schedule),
            may_read={plain_name(s.name): self._module.digest_of(s) for s in further},
            tables=tables,
            defines=frozenset(symbol.name for symbol in self.symbols),
        )

    def _refer(self, symbol: ElfSymbol) -> str:
        """Return the text that stands for a symbol, and have its definition written."""
        if not symbol.section or (is_kernel(symbol) and symbol != self._kernel):
            return plain_name(symbol.name)
        if (string := self._module.string_in(symbol)) is not None:
            return string_literal(
                string, self._module.roots, self._module.sources.is_compilers_path
            )
        if symbol not in self.symbols:
            self.symbols[symbol] = len(self.symbols)
            self._waiting.append(symbol)
        return f"\0{self.symbols[symbol]}\0"

    def _mentions(self, variable: ElfSymbol) -> bool:
        return self._module.sources.mentions(
            plain_name(self._kernel.name), plain_name(variable.name)
        )

    def _write_waiting(self) -> None:
        while self._waiting:
            symbol = self._waiting.pop(0)
            body = self._function(symbol) if symbol.type == FUNCTION else self._variable(symbol)
            if lines := [*body]:
                self._lines += [f"{self._refer(symbol)}:", *lines]

    def _variable(self, symbol: ElfSymbol) -> Iterator[str]:
        if symbol.type != OBJECT:
            symbol = symbol._replace(size=symbol.size or self._size_of_section(symbol))
        if len(content := self._module.content_of(symbol)) > _LONGEST_DATA:
            yield f"    {len(content)} bytes with the digest {_digest(content)}"
        else:
            words = (content[at : at + 4] for at in range(0, len(content), 4))
            yield from _rows([f"0x{word[::-1].hex()}" for word in words], _ROW // 4)
        for offset, (target, addend) in sorted(self._cubin.elf.relocations(symbol.section).items()):
            if 0 <= offset - symbol.value < symbol.size:
                yield f"    at {offset - symbol.value:#x}: &{self._refer(target)}+{addend:#x}"

    def _size_of_section(self, symbol: ElfSymbol) -> int:
        return self._cubin.elf.sections[symbol.section].size - symbol.value

    def _function(self, symbol: ElfSymbol) -> Iterator[str]:
        source = self._module.functions[symbol.name].instructions
        code = [replace(each, operands=[*each.operands]) for each in source]
        texts = self._banks.rewrite(code)
        self._name_symbols(code, symbol.section)
        for (at, index), text in texts.items():
            code[at].operands[index] = text
        _hide_return_addresses(code)
        self._hide_assert_arguments(code)
        self._schedule += (instruction.schedule for instruction in code)
        used = {label for each in source for label in _LABEL.findall(" ".join(each.operands))}
        for instruction in code:
            yield from (f"{self._label(name)}:" for name in instruction.labels if name in used)
            yield f"    {instruction}"

    def _name_symbols(self, code: list[SassInstruction], section: int) -> None:
        """Replace the labels, and the names of functions and relocated symbols."""
        relocations, functions = self._cubin.elf.relocations(section), self._cubin.functions
        for instruction in code:
            for index, operand in enumerate(instruction.operands):
                if "(" not in operand:
                    continue
                operand = _LABEL.sub(lambda label: self._label(label[0]), operand)
                if found := _NAME.search(operand):
                    # Several modules of a device link may have local symbols of one name.
                    relocation = relocations.get(instruction.offset)
                    if symbol := relocation.symbol if relocation else functions.get(found[0]):
                        before, after = operand[: found.start()], operand[found.end() :]
                        operand = before + self._refer(symbol) + after
                instruction.operands[index] = operand

    def _label(self, name: str) -> str:
        return self._labels.setdefault(name, f".L_{len(self._labels)}")

    def _hide_assert_arguments(self, code: list[SassInstruction]) -> None:
        """Hide the source text and the line that each failed `assert` would print."""
        tracer = RegisterTracer(code)
        for at, instruction in enumerate(code):
            if instruction.family not in _CALLS or not self._is_assert(code, at, tracer):
                continue
            for register in _ASSERT_STRINGS:
                place = tracer.origin(register, at)
                if literal := place and re.search(r'".*"', tracer.text(place)):
                    for each in code:
                        each.operands = [o.replace(literal[0], "<assert>") for o in each.operands]
            line = tracer.origin(_ASSERT_LINE, at)
            if line and tracer.text(line).startswith("0x"):
                code[line.instruction].operands[line.operand] = "<line>"

    def _is_assert(self, code: list[SassInstruction], at: int, tracer: RegisterTracer) -> bool:
        target = code[at].operands[0]
        place: OperandPlace | None
        while (register := re.fullmatch(r"(?:c\[0x4\]\[)?(U?R\d+)\]?", target)) and (
            place := tracer.origin(register[1], at)
        ):
            target, at = tracer.text(place), place.instruction
        if reference := REFERENCE.search(target):
            target = plain_name([*self.symbols][int(reference[1])].name)
        return any(name in target for name in _ASSERTS)


def _hide_return_addresses(code: list[SassInstruction]) -> None:
    """Hide the offset after a call, which ptxas loads into a register for the callee to return."""
    for at, call in enumerate(code):
        if not call.opcode.startswith("CALL.REL"):
            continue
        after = f"{call.offset + 16:#x}"
        for instruction in (code[before] for before in range(at - 1, -1, -1)):
            if instruction.opcode.startswith(_LOAD_CONSTANTS) and instruction.operands[-1] == after:
                instruction.operands[-1] = "<return>"
                break
            if instruction.family == "CALL":
                break


def _rows(words: Sequence[str], width: int) -> Iterator[str]:
    return ("    " + ", ".join(words[at : at + width]) for at in range(0, len(words), width))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
