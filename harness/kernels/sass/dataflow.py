"""Traces a register back to the operands from which its value was copied or added up.

The trace follows the text backwards and ignores branches. It only decides how an address is
written in a listing.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from harness.kernels.sass.disassembly import SassInstruction

_REGISTER = re.compile(r"(U?R)(\d+)(?:\.\w+)*")
_PREDICATE = re.compile(r"!?U?P[\dT]+")
_WRITE_NO_REGISTER = ("CALL", "RET", "BRX", "BRXU", "JMX", "JMXU", "WARPSYNC", "NANOSLEEP", "BAR")
_WRITE_AFTER_A_PREDICATE = ("SHFL", "LOP3", "ULOP3", "ATOM", "ATOMG", "ATOMS", "MATCH")
_MOVES = ("MOV", "UMOV", "MOV32I", "R2UR")
_LOADS = ("LDC", "ULDC", "LDCU")
ADDITIONS = ("IADD3", "UIADD3", "VIADD", "IADD", "IADD32I")
_SCALED_ADDITIONS = ("LEA", "ULEA", "ISCADD")
_MOST_STEPS = 64


class OperandPlace(NamedTuple):
    """An operand, by the index of its instruction and its own index there."""

    instruction: int
    operand: int


class RegisterTracer:
    """The tracer of the registers of one function."""

    def __init__(self, instructions: Sequence[SassInstruction]) -> None:
        self._instructions = instructions

    def text(self, place: OperandPlace) -> str:
        return self._instructions[place.instruction].operands[place.operand]

    def opcode(self, place: OperandPlace) -> str:
        return self._instructions[place.instruction].opcode

    def origin(self, register: str, before: int) -> OperandPlace | None:
        """Return the operand that is not a register, of which this one holds a plain copy."""
        for _ in range(_MOST_STEPS):
            if (at := self._writer(register, before)) is None:
                break
            if (source := _copied_operand(self._instructions[at])) is None:
                break
            if not _REGISTER.fullmatch(register := self.text(OperandPlace(at, source))):
                return OperandPlace(at, source)
            before = at
        return None

    def terms(self, register: str, before: int) -> list[OperandPlace | None]:
        """List the operands that were added up or selected to give a register's value.

        An index that was multiplied is left out. None stands for a term that cannot be traced.
        """
        terms: list[OperandPlace | None] = []
        waiting = [(register, before)]
        for step, (name, reader) in enumerate(waiting):
            at = self._writer(name, reader) if step < _MOST_STEPS else None
            if at is None or (operands := _added_operands(self._instructions[at])) is None:
                terms.append(None)
                continue
            for place in (OperandPlace(at, operand) for operand in operands):
                if _REGISTER.fullmatch(text := self.text(place)):
                    waiting.append((text, at))
                else:
                    terms.append(place)
        return terms

    def _writer(self, register: str, before: int) -> int | None:
        writers = self._writers.get(register.partition(".")[0], ())
        return writers[index - 1] if (index := bisect_left(writers, before)) else None

    @cached_property
    def _writers(self) -> dict[str, list[int]]:
        writers: dict[str, list[int]] = {}
        for at, instruction in enumerate(self._instructions):
            for register in _written_registers(instruction):
                writers.setdefault(register, []).append(at)
        return writers


def is_register(operand: str) -> bool:
    return bool(_REGISTER.fullmatch(operand))


def _written_registers(instruction: SassInstruction) -> Iterator[str]:
    family, operands = instruction.family, instruction.operands
    if family in _WRITE_AFTER_A_PREDICATE and _PREDICATE.fullmatch(operands[0]):
        operands = operands[1:]
    if family not in _WRITE_NO_REGISTER and operands and (to := _REGISTER.fullmatch(operands[0])):
        modifiers = instruction.opcode.split(".")
        is_pair = family in ("CS2R", "DADD", "DMUL", "DFMA") or {"64", "WIDE"} & {*modifiers}
        count = 4 if "128" in modifiers else 2 if is_pair else 1
        yield from (f"{to[1]}{int(to[2]) + step}" for step in range(count))


def _copied_operand(instruction: SassInstruction) -> int | None:
    """Return the index of the operand that an instruction only copies, if it does."""
    family, operands = instruction.family, instruction.operands
    if family in (*_MOVES, *_LOADS):
        return 1
    multiplies_zero = operands[1:3] in (["RZ", "RZ"], ["-RZ", "RZ"]) and len(operands) == 4
    return 3 if family in ("IMAD", "HFMA2") and multiplies_zero else None


def _added_operands(instruction: SassInstruction) -> list[int] | None:
    """Return the indexes of the operands that an instruction adds unscaled, or selects from."""
    if (copied := _copied_operand(instruction)) is not None:
        return [copied]
    family, operands = instruction.family, instruction.operands
    values = [at for at, each in enumerate(operands) if at and not _PREDICATE.fullmatch(each)]
    if family in (*ADDITIONS, "SEL", "USEL"):
        return values
    if family in _SCALED_ADDITIONS:
        return values[1:2]
    if instruction.opcode.startswith("IMAD.IADD"):
        return [values[0], values[2]]
    if family in ("IMAD", "UIMAD"):
        return values[2:3]
    return [] if instruction.opcode.startswith(("SHF.L", "USHF.L", "SHL")) else None
