"""Runs nvdisasm on a cubin, and parses its functions and their instructions."""

import re
from dataclasses import dataclass, field
from threading import Event

from harness.kernels.cubin import Cubin
from harness.kernels.errors import UnreadableCode, parsing
from harness.kernels.programs import CudaProgram
from harness.kernels.spills import FIRST_WIDE
from harness.system.tempdirs import scratch_dir

_LINE = re.compile(r"^(?:[ \t]+/\*([0-9a-f]{4,})\*/(.*)|(\S+):[ \t\r]*$)", re.MULTILINE)
_PARTS = re.compile(r"(?:(@\S+) )?(\S+) ?(.*)")
_OPERANDS = re.compile(r", (?![^(]*\))")
_NO_BARRIER = 7
_LOCAL_LABEL = ".L_"
_HALVES = re.compile(r"-RZ, RZ, [^,R]+, [^,R]+$")


@dataclass(slots=True)
class SassInstruction:
    """One instruction, as nvdisasm prints it."""

    offset: int
    guard: str
    opcode: str
    operands: list[str]
    schedule: int
    """These bits hold the stall count and the barriers, which nvdisasm does not print."""
    labels: list[str]

    @property
    def family(self) -> str:
        """Return the opcode without its modifiers."""
        return self.opcode.partition(".")[0]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.guard, self.opcode, ", ".join(self.operands)]))


@dataclass
class SassFunction:
    """A kernel or a device function, without the padding after it."""

    name: str
    instructions: list[SassInstruction] = field(default_factory=list)


def disassemble(cubin: Cubin, nvdisasm: CudaProgram, stop: Event) -> dict[str, SassFunction]:
    """Return a cubin's functions by name. Raise UnreadableCode unless every one is there whole."""
    with scratch_dir() as scratch:
        (scratch / "image.cubin").write_bytes(cubin.elf.data)
        text = nvdisasm.run(["--print-code", "--no-dataflow", "image.cubin"], scratch, stop)
    with parsing():
        return _parse(text, cubin)


def _parse(text: str, cubin: Cubin) -> dict[str, SassFunction]:
    """Parse what nvdisasm has printed for a cubin."""
    functions: dict[str, SassFunction] = {}
    function, code, count = SassFunction(""), b"", 0
    labels: list[str] = []
    for offset, instruction, label in _LINE.findall(text):
        if label in cubin.functions:
            # A name that follows another at once is an alias for the same code.
            is_alias = function.name and not function.instructions
            function = functions[label] = function if is_alias else SassFunction(label)
            code, labels = cubin.code_of(cubin.functions[label].section), []
        elif label.startswith(_LOCAL_LABEL):
            labels.append(label)
        elif offset and function.name:
            parsed = _instruction(int(offset, 16), instruction, labels, code, cubin.capability)
            function.instructions.append(parsed)
            labels, count = [], count + 1
    size = sum(cubin.elf.sections[at].size for at in {f.section for f in cubin.functions.values()})
    # Before sm70, every fourth word holds the schedule of the three after it.
    expected = size // 16 if cubin.capability >= FIRST_WIDE else size // 32 * 3
    if count != expected or functions.keys() != cubin.functions.keys():
        raise UnreadableCode(f"nvdisasm printed {count} of its {expected} instructions")
    for function in functions.values():
        _drop_padding(function.instructions)
    return functions


def describe_schedule(bits: int) -> str:
    """Describe an instruction's scheduling bits, such as `stall 2, sets 1, waits for 0 3`."""
    barriers = (("sets", bits >> 5 & 7), ("reads under", bits >> 8 & 7))
    waits = " ".join(str(barrier) for barrier in range(6) if bits >> 11 + barrier & 1)
    parts = [f"stall {bits & 15}", "" if bits & 16 else "yields"]
    parts += (f"{verb} {barrier}" for verb, barrier in barriers if barrier != _NO_BARRIER)
    parts += [waits and f"waits for {waits}", f"reuse {bits >> 17:#x}" if bits >> 17 else ""]
    return ", ".join(filter(None, parts))


def _drop_padding(instructions: list[SassInstruction]) -> None:
    """Drop the endless loop and the NOPs that end a section, after whichever function is last."""
    while instructions and instructions[-1].opcode == "NOP":
        instructions.pop()
    if instructions and str(instructions[-1]) in (f"BRA `({at})" for at in instructions[-1].labels):
        instructions.pop()


def _instruction(
    offset: int, text: str, labels: list[str], code: bytes, capability: int
) -> SassInstruction:
    if not (parts := _PARTS.fullmatch(" ".join(text.split()).strip("{}; "))):
        raise UnreadableCode(f"nvdisasm printed no instruction at {offset:#x}")
    guard, opcode, operands = parts.groups("")
    if capability < FIRST_WIDE:
        group, slot = divmod(offset, 32)
        bits = int.from_bytes(code[group * 32 : group * 32 + 8], "little") >> 21 * (slot // 8 - 1)
    else:
        bits = int.from_bytes(code[offset + 13 : offset + 16], "little") >> 1
        immediate = f"{int.from_bytes(code[offset + 4 : offset + 8], 'little'):#x}"
        if opcode.startswith("HFMA2") and (halves := _HALVES.search(operands)):
            # This is how ptxas loads any constant when the other pipes are busy.
            operands = f"{operands[: halves.start()]}-RZ, RZ, {immediate}"
        elif "NAN" in operands:
            operands = operands.replace("NAN", f"NAN({immediate})")
    split = _OPERANDS.split(operands) if operands else []
    return SassInstruction(offset, guard, opcode, split, bits & 0x1FFFFF, labels)
