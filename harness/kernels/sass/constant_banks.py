"""Rewrites the offsets into a module's constant banks as references to its variables.

Bank 3 holds the `__constant__` variables, bank 4 the addresses of globals and functions, and
bank 2 a kernel's own literals. The order of a file's definitions decides the offsets in 3 and 4.
"""

import re
from bisect import bisect_right
from collections.abc import Callable

from harness.kernels.cubin import Cubin
from harness.kernels.elf import OBJECT, ElfRelocation, ElfSymbol
from harness.kernels.sass.dataflow import ADDITIONS, OperandPlace, RegisterTracer, is_register
from harness.kernels.sass.disassembly import SassInstruction

_BANK = re.compile(r"c\[0x([34])\] ?\[(?:U?RZ|(U?R\d+))?\+?(-?0x[0-9a-f]+)?\]")
_LITERAL = re.compile(r"c\[0x2\]\[(0x[0-9a-f]+|U?RZ)\]")
_IMMEDIATE = re.compile(r"0x[0-9a-f]+")
# From each compute capability on, the generic address of bank 3 is at this offset in bank 0.
_WINDOWS = {100: 0x120, 90: 0xD0, 70: 0x50, 0: 0xD0}


class ModuleConstants:
    """The layout of the constant banks of one cubin."""

    def __init__(self, cubin: Cubin) -> None:
        elf = cubin.elf
        indexes = {section.name: index for index, section in enumerate(elf.sections)}
        bank = indexes.get(".nv.constant3")
        objects = (s for s in elf.symbols if s.section == bank and s.type == OBJECT and s.size)
        self.variables = sorted(objects, key=lambda symbol: symbol.value)
        self.starts = {variable.value for variable in self.variables}
        self.addresses: dict[int, ElfRelocation] = elf.relocations(indexes.get(".nv.constant4", 0))
        offset = next(at for first, at in _WINDOWS.items() if cubin.capability >= first)
        self.window = f"c[0x0][{offset:#x}]"
        self.is_optimised = ".debug_info" not in indexes

    def index_at(self, offset: int) -> int:
        """Return the index of the variable that holds an offset, or lies nearest before it."""
        return max(0, bisect_right(self.variables, offset, key=lambda each: each.value) - 1)


class BankRewriter:
    """The rewriter of the instructions of one kernel."""

    def __init__(
        self,
        constants: ModuleConstants,
        literals: bytes,
        refer: Callable[[ElfSymbol], str],
        mentions: Callable[[ElfSymbol], bool],
    ) -> None:
        """`refer` returns the text that stands for a symbol, and adds the symbol to the listing.

        `mentions` says whether the kernel's source names a variable.
        """
        self._constants, self._refer, self._mentions = constants, refer, mentions
        self._literals = literals
        self.literals = [
            f"{int.from_bytes(literals[at : at + 4], 'little'):#010x}"
            for at in range(0, len(literals), 4)
        ]
        """These are the words of bank 2, with any address among them rewritten."""
        self.may_read: set[ElfSymbol] = set()
        """The kernel may read these variables, besides those that its listing refers to."""
        self.computes_addresses = False

    def rewrite(self, instructions: list[SassInstruction]) -> dict[OperandPlace, str]:
        """Return the new text of each operand of a function that holds an offset."""
        self._tracer = RegisterTracer(instructions)
        self._texts: dict[OperandPlace, str] = {}
        for at, instruction in enumerate(instructions):
            for index, operand in enumerate(instruction.operands):
                if "c[" in operand and (found := _BANK.search(operand)):
                    offset = int(found[3] or "0", 16)
                    rewrite = self._variable if found[1] == "3" else self._address
                    if text := rewrite(found[2], offset, at):
                        whole = operand.replace(found[0], f"c[0x{found[1]}][{text}]")
                        self._texts[OperandPlace(at, index)] = whole
        if self._constants.variables:
            self._generic_addresses(instructions)
        return self._texts

    def _address(self, register: str | None, offset: int, at: int) -> str | None:
        """Rewrite an operand in bank 4. ptxas loads a function's entry through a register."""
        place = self._tracer.origin(register, at) if register else None
        held = self._value(place) if register else 0
        slot, half = divmod(offset + (held or 0), 8)
        if held is None or not (entry := self._constants.addresses.get(slot * 8)):
            self.may_read.update(each.symbol for each in self._constants.addresses.values())
            return None
        text = f"&{_plus(self._refer(entry.symbol), entry.addend)}{'.hi' if half else ''}"
        if place:
            self._replace(place, text)
        return register or text

    def _variable(self, register: str | None, offset: int, at: int) -> str | None:
        """Rewrite an operand in bank 3."""
        if not self._constants.variables:
            return None
        if not register:
            variable = self._constants.variables[self._constants.index_at(offset)]
            return _plus(self._refer(variable), offset - variable.value)
        self.computes_addresses = True
        terms = self._tracer.terms(register, at)
        if self._rewrite_bases(terms, offset):
            return None
        # What is subtracted from the first variable's offset may be the rest of another's.
        is_lowered = any(place and self._is_negative(place) for place in terms)
        if not offset and (None in terms or is_lowered):
            self.may_read.update(self._constants.variables)
        return f"{register}+{self._base(offset, 0)}"

    def _generic_addresses(self, instructions: list[SassInstruction]) -> None:
        """Rewrite the offsets that are added to the bank's own address, to make pointers."""
        window, tracer = self._constants.window, self._tracer
        if not any(window in each.operands for each in instructions):
            return
        self.computes_addresses = True
        if self._constants.is_optimised:
            # A pointer to the first variable takes no addition.
            self.may_read.add(self._constants.variables[0])
        for at, instruction in enumerate(instructions):
            if instruction.family not in ADDITIONS or ".X" in instruction.opcode:
                continue
            places = [
                tracer.origin(operand, at) if is_register(operand) else OperandPlace(at, index)
                for index, operand in enumerate(instruction.operands)
                if index
            ]
            is_pointer = any(place and tracer.text(place) == window for place in places)
            if is_pointer and not self._rewrite_bases(places, 0):
                self._refer(self._constants.variables[0])

    def _rewrite_bases(self, terms: list[OperandPlace | None], offset: int) -> bool:
        """Rewrite the terms that hold a variable's offset. Return whether there is any.

        Those are the largest term, and any other at which a variable starts.
        """
        variables = self._constants.variables
        starts, end = self._constants.starts, variables[-1].value + variables[-1].size
        values = {p: v for p in terms if p and (v := self._value(p)) is not None and v < end}
        largest = max(values.values(), default=0)
        if largest <= max(offset, 0):
            return False
        for place, value in values.items():
            # A zero is a base only where a selection is made between two variables.
            beside = (v for p, v in values.items() if p.instruction == place.instruction)
            is_selected = self._tracer.opcode(place).endswith("SEL") and largest in beside
            if value == largest or is_selected or (value and value in starts):
                self._replace(place, self._base(value, offset))
        return True

    def _base(self, base: int, offset: int) -> str:
        """Write a base to which an index and an offset are added, relative to its variable."""
        constants, address = self._constants, base + offset
        own, holder = constants.index_at(base), constants.index_at(address)
        is_start = address in constants.starts
        if base in constants.starts and not is_start and holder <= own:
            holder, is_start = own, True
        # ptxas may fold the subtraction of `table[c - 'a']` into the base, which then lies in any
        # variable before the table. Only the source tells that from `earlier[c + 5]`.
        candidates = constants.variables[holder:]
        named = [*filter(self._mentions, candidates)] if candidates[1:] else []
        chosen = candidates[0] if is_start or not named else named[0]
        if not is_start:
            self.may_read.update(named or candidates)
        elif chosen not in named:
            self.may_read.update(named)
        if own > holder:
            self.may_read.add(constants.variables[own])
        return _plus(self._refer(chosen), base - chosen.value)

    def _is_negative(self, place: OperandPlace) -> bool:
        return self._tracer.text(place).startswith("-") or (self._value(place) or 0) >= 2**31

    def _value(self, place: OperandPlace | None) -> int | None:
        """Return the number that an operand stands for, if it is a constant."""
        text = self._tracer.text(place) if place else ""
        if text in ("RZ", "URZ"):
            return 0
        if (at := _literal_offset(text)) is not None and at < len(self._literals):
            return int.from_bytes(self._literals[at : at + 4], "little")
        return int(text, 16) if _IMMEDIATE.fullmatch(text) else None

    def _replace(self, place: OperandPlace, text: str) -> None:
        if (at := _literal_offset(self._tracer.text(place))) is not None:
            self.literals[at // 4] = text
        else:
            self._texts.setdefault(place, text)


def _literal_offset(operand: str) -> int | None:
    if not (found := _LITERAL.fullmatch(operand)):
        return None
    return 0 if found[1].endswith("Z") else int(found[1], 16)


def _plus(name: str, offset: int) -> str:
    return f"{name}{offset:+#x}" if offset else name
