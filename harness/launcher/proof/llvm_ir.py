"""Reads the LLVM IR that clang makes before it optimises."""

import re

from harness.launcher.proof.opaque_path import PATH_SYMBOL
from harness.launcher.proof.unit import (
    GLOBAL,
    RESULT,
    IntermediateCall,
    IntermediateFunction,
    IntermediateUnit,
    list_at,
)

_QUOTED = re.compile(r'"[^"]*"')
_SYMBOL = re.compile(r"@([-\w$.]+)")
# The probe has no names for its local values, so a name after a % is that of a type.
_VALUE = re.compile(r"%\d+\b|@[-\w$.]+")
_FUNCTION = re.compile(r"^define [^@\n]*@([-\w$.]+)\(.*\n(?:[^}].*\n|\n)*", re.MULTILINE)
_DECLARATION = re.compile(r"^declare [^@\n]*@([-\w$.]+)\(", re.MULTILINE)
_VARIABLE = re.compile(
    r"^@([-\w$.]+) = [^\n]*?\b(global|constant|alias|ifunc) (.*)", flags=re.MULTILINE
)
_ADDRESS = re.compile(r"@([-\w$.]++)(?!\()")
_INSTRUCTION = re.compile(r"^  (?:(%\d+) = )?(?:\w*tail )?(\w+) ?(.*)", re.MULTILINE)
_CALLEE = re.compile(r"(%\d+|@[-\w$.]+)\(")
_NUMBER = re.compile(
    r"(?:atomic |volatile )*(?:i\d+|half|bfloat|float|double|\w*fp\d+|<\d+ x \w+>)(?![\w*]| \()"
)
_FIELD = re.compile(r"[a-z ]*(%[-\w$.]+|<?\{.*\}>?), .+, i32 0, i32 \d+(?:, !|$)")
_JOINS = (
    *("getelementptr", "bitcast", "addrspacecast", "select", "freeze", "store", "load"),
    *("extractvalue", "insertvalue", "va_arg", "atomicrmw", "cmpxchg"),
)
_IGNORED = re.compile(
    r"alloca|br|switch|[if]cmp|resume|landingpad|f?(add|sub|mul|neg)|[fsu](div|rem)"
    r"|shl|[al]shr|and|x?or|trunc|[sz]ext|[su]itofp|inttoptr|ptrtoint"
)


def read_llvm_ir(text: str) -> IntermediateUnit:
    """Return the unit that the text of a module describes."""
    text = _QUOTED.sub(lambda found: re.sub(r"[^\w$.]", "_", found[0][1:-1]), text)
    unit = IntermediateUnit(lambda name, unit: _InstructionReader(unit, name).function)
    unit.bodies = {found[1]: found[0] for found in _FUNCTION.finditer(text)}
    if len(unit.bodies) != text.count("\ndefine "):
        raise ValueError("A function of the module has an unknown form.")
    unit.functions = {*unit.bodies, *_DECLARATION.findall(text)}
    initialisers, open_to_path = {}, set()
    for name, kind, rest in _VARIABLE.findall(text):
        if kind == "alias":
            unit.aliases[name] = _SYMBOL.findall(rest)[-1]
            unit.functions.add(name)
        elif not name.startswith("llvm."):
            initialisers[name] = {*_SYMBOL.findall(rest)}
            if kind == "global" or name.startswith(PATH_SYMBOL):
                open_to_path.add(name)
    unit.set_variables(initialisers, open_to_path)
    in_code = (_ADDRESS.findall(body) for body in unit.bodies.values())
    unit.address_taken = set().union(*initialisers.values(), *in_code) & unit.functions
    return unit


class _InstructionReader:
    """Parses the instructions of one function."""

    def __init__(self, unit: IntermediateUnit, name: str) -> None:
        self._unit, self.function = unit, IntermediateFunction()
        self._fields: set[str] = set()
        self._registers: set[str] = set()
        """Records are passed and returned through these addresses, with pointers as numbers."""
        self._packed: set[str] = set()
        """These numbers were loaded through one of those."""
        self._addresses: dict[str, list[str]] = {}
        """This has the pointer that each of these numbers was made from."""
        head, _, body = unit.bodies[name].partition("\n")
        parameters = list_at(head, head.index(f"@{name}(") + len(name) + 1)
        self.function.interface += [each.rpartition(" ")[2] for each in parameters]
        for result, operation, rest in _INSTRUCTION.findall(body):
            self._read_addresses(result, operation, rest)
            self._read(result, operation, rest)

    def _read_addresses(self, result: str, operation: str, rest: str) -> None:
        """Count a pointer that is made a number as read, unless it is subtracted from another."""
        used = [self._addresses[each] for each in _VALUE.findall(rest) if each in self._addresses]
        if operation != "sub" or len(used) < 2:
            self.function.read += [value for each in used for value in each]
        self.function.read += self._named(rest.partition("ptrtoint")[2])
        if operation == "ptrtoint":
            self._addresses[result] = self._named(rest)

    def _read(self, result: str, operation: str, rest: str) -> None:
        function = self.function
        if operation in ("call", "invoke") and (callee := _CALLEE.search(rest)):
            self._read_call(result, callee[1], list_at(rest, callee.end() - 1))
        elif operation == "load" and _NUMBER.match(rest):
            source = self._values(rest)
            (function.read if self._fields.isdisjoint(source) else function.fields_read).extend(
                source
            )
            if rest.startswith("i64") and not self._registers.isdisjoint(source):
                self._packed.add(result)
                function.join([result, *source])
        elif operation == "store" and not self._registers.isdisjoint(self._named(rest)):
            function.join(self._named(rest) if rest.startswith("i64") else self._values(rest))
        elif operation == "ret":
            function.join([RESULT, *self._values(rest)])
        elif operation == "phi":
            function.join([] if _NUMBER.match(rest) else [result, *self._values(rest)])
        elif operation in _JOINS:
            function.join(filter(None, [result, *self._values(rest)]))
            if operation == "getelementptr" and (record := _FIELD.match(rest)):
                self._fields.add(result)
                self._registers.update([result] if record[1].startswith(("{", "%union.")) else [])
        elif not _IGNORED.fullmatch(operation):
            function.read += self._named(rest)

    def _read_call(self, result: str, callee: str, arguments: list[str]) -> None:
        passed = [self.function.join(self._values(each)) for each in arguments]
        if callee.startswith("@llvm.mem") and "align 1 " in arguments[1]:
            self.function.read += filter(None, passed)  # It copies characters, and not a record.
        pairs = zip(arguments, passed, strict=True)
        numbers = [a.rpartition(" ")[2] for a, value in pairs if _NUMBER.match(a) and not value]
        symbol = callee[1:] if callee[0] == "@" else None
        self.function.calls.append(IntermediateCall(symbol, [result or None, *passed], numbers))

    def _values(self, operands: str) -> list[str]:
        """Return the values among the operands, each of which begins with its type."""
        return [
            value
            for operand in list_at(f"({operands})", 0)
            for value in self._named(operand)
            if value in self._packed or not _NUMBER.match(operand)
        ]

    def _named(self, text: str) -> list[str]:
        """Return the locals that the text names, and the variables that may hold the path."""
        names = _VALUE.findall(text)
        symbols = {self._unit.resolved(each[1:]) for each in names if each[0] == "@"}
        variables = [GLOBAL + each for each in symbols if each in self._unit.variables]
        self.function.globals.update(variables)
        return [*variables, *(each for each in names if each[0] == "%")]
