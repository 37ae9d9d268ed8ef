"""Counts the bytes that spill stores write, from the encoded instructions."""

from collections.abc import Iterable

FIRST_WIDE = 70
"""From this compute capability on, an instruction has 16 bytes. Before it, one has 8."""

_BYTES = (1, 1, 2, 2, 4, 8, 16, 16)
_STORE_LOCAL, _LOAD_LOCAL, _OLD_STORE_LOCAL = 0x187, 0x183, 0xEF50
_STACK_POINTER = 1
# These are MOV, SEL, IADD3, LEA, LOP3, IMAD, IMAD.WIDE, IADD, VIADD and R2UR.
_MAKE_ADDRESSES = frozenset({0x002, 0x007, 0x010, 0x011, 0x012, 0x024, 0x025, 0x035, 0x036, 0x0CA})
_THREE_REGISTERS = 1


def bytes_stored_at(code: bytes, offsets: Iterable[int], capability: int) -> int:
    """Add up the sizes of the stores to local memory among the instructions at these offsets."""
    if capability >= FIRST_WIDE:
        return sum(_size(code, at) for at in offsets if _opcode(code, at) == _STORE_LOCAL)
    heads = (code[at + 7] << 8 | code[at + 6] for at in offsets)
    return sum(_BYTES[head & 7] for head in heads if head & ~7 == _OLD_STORE_LOCAL)


def infer_spill_bytes(code: bytes, capability: int) -> int | None:
    """Count the spills of a function with a stack frame, if ptxas did not mark them.

    A spill is stored at a fixed place of the frame, and loaded from there again. A local array
    looks the same, but it stays in the frame only if its address is computed. Return None if the
    function may have both.
    """
    if capability < FIRST_WIDE:
        return None
    stored, reloads, computes_address = 0, False, False
    for at in range(0, len(code), 16):
        opcode = _opcode(code, at)
        if opcode == _STORE_LOCAL and code[at + 3] == _STACK_POINTER:
            stored += _size(code, at)
        elif opcode == _LOAD_LOCAL and code[at + 3] == _STACK_POINTER:
            reloads = True
        elif opcode in (_STORE_LOCAL, _LOAD_LOCAL):
            computes_address = True
        elif opcode in _MAKE_ADDRESSES and code[at + 2] != _STACK_POINTER:
            second = code[at + 4] if code[at + 1] >> 1 & 7 == _THREE_REGISTERS else None
            computes_address |= _STACK_POINTER in (code[at + 3], second, code[at + 8])
    if not reloads:
        return 0
    return None if computes_address else stored


def _opcode(code: bytes, at: int) -> int:
    return (code[at + 1] & 1) << 8 | code[at]


def _size(code: bytes, at: int) -> int:
    return _BYTES[code[at + 9] >> 1 & 7]
