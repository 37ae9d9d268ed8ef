"""Reads gcc's dumps of its symbols and of its code, as they are before it optimises."""

import re

from harness.launcher.proof.opaque_path import PATH_SYMBOL
from harness.launcher.proof.unit import (
    FURTHER_ARGUMENTS,
    GLOBAL,
    RESULT,
    IntermediateCall,
    IntermediateFunction,
    IntermediateUnit,
    list_at,
)

_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_SYMBOL = re.compile(r"^[*.]*(\S+)/\d+ .*\n  Type: (.*)\n((?: .*\n)*)", re.MULTILINE)
_REFERENCES = re.compile(r"^  References:(.*)", re.MULTILINE)
_CALLS = re.compile(r"^  Calls:(.*)", re.MULTILINE)
_LISTED = re.compile(r" [*.]*(\S+)/\d+")
_HEADING = re.compile(r"^;; Function .* \([*.]*(\S+), funcdef_no=.*", re.MULTILINE)
# A declared name ends in D and its number. A name that is assigned only once has a version.
_NAME = re.compile(
    r"(?<![\w$#])(?:([\w$#.]*?)D\.(\d+)(?:_\d+)?|([\w$#.]*)_(\d+))(?![\w$#.])(\(D\))?|<retval>"
)
_FIELD = r"(?:->|(?<=[\d\])>])\.)(?!\d)[^\s\[\]();,]*?D\.\d+"
_ANY_FIELD, _LAST_FIELD = re.compile(_FIELD), re.compile(_FIELD + "$")
_HOLDS_POINTERS = re.compile(r"[*&\[{}]|\b(?:struct|union|class) ")
_ASSIGNMENT = re.compile(r"(.+?) =(?:\{v\})? (.*)")
_CALL = re.compile(r"(?:OBJ_TYPE_REF\(.*->\w+\)|\*?[\w$#.]+(?:\(\w+\))*) (?=\()")
_COMPARISON = re.compile(r"\S+ (?:[-<>]|[=!<>]=) \S+")
_IGNORED = re.compile(r"<|if \(|else|goto |switch \(|resx |eh_dispatch |GIMPLE_NOP|// |# DEBUG|\}")


def read_gimple(symbols: str, code: str) -> IntermediateUnit:
    """Return the unit that the dumps of the passes `visibility` and `ssa` describe."""
    unit = IntermediateUnit(lambda name, unit: _FunctionReader(unit, name).function)
    parts = _HEADING.split(_STRING.sub('""', code))
    unit.bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    initialisers, open_to_path, used = {}, set(), set()
    for name, kind, facts in _SYMBOL.findall(symbols.partition("\nSymbol table:\n")[2]):
        references = _LISTED.findall("".join(_REFERENCES.findall(facts)))
        if kind.startswith("function"):
            unit.functions.add(name)
            unit.address_taken.update([name] if "Address is taken" in facts else [])
        if " alias" in kind:
            unit.aliases[name] = references[0]
        elif kind.startswith("variable"):
            initialisers[name] = {*references}
            if "read-only" not in facts or name.startswith(PATH_SYMBOL):
                open_to_path.add(name)
        elif "definition" in kind and name not in unit.bodies:
            # A thunk only passes its arguments on.
            (unit.aliases[name],) = _LISTED.findall("".join(_CALLS.findall(facts)))
        else:
            used |= {(name, each) for each in references}
    unit.set_variables(initialisers, open_to_path)
    is_shown = all(v in unit.bodies[name] for name, v in used if v in unit.variables)
    if not is_shown or not unit.bodies.keys() <= unit.functions:
        raise ValueError("The dumps of the symbols and of the code do not agree.")
    if "[static-chain:" in code:
        raise ValueError("A nested function gets more than its arguments.")
    return unit


class _FunctionReader:
    """Parses the dump of one function."""

    def __init__(self, unit: IntermediateUnit, name: str) -> None:
        self._unit, self.function = unit, IntermediateFunction()
        head, _, rest = unit.bodies[name].partition("\n{\n")
        declarations, _, statements = rest.partition("  <bb ")
        parameters = _parameters(head)
        self._locals: set[str] = set()
        """This has the number of each local declaration."""
        holders: set[str] = set()
        numbers: set[str] = set()
        for declaration in (*parameters, *declarations.splitlines()):
            declared = declaration.partition(" [value-expr")[0].partition(" = ")[0]
            names = [*_NAME.finditer(declared)]
            if names and (declaration in parameters or names[-1][1] not in unit.variables):
                self._locals.add(names[-1][2])
                (holders if _HOLDS_POINTERS.search(declared) else numbers).add(_key(names[-1]))
        self._numbers = numbers - holders
        # The versions of two variables with one name cannot be told apart.
        self.function.read += numbers & holders
        last_names = ([*_NAME.finditer(each)][-1:] for each in parameters)
        self.function.interface += [_key(n[0]) if n else FURTHER_ARGUMENTS for n in last_names]
        self._unnamed = [RESULT, *(n for n in self.function.interface if n.startswith("D."))]
        if "va_arg_pack" in statements:
            self.function.interface.append(FURTHER_ARGUMENTS)
        for line in statements.splitlines()[1:]:
            self._read(line.strip())

    def _read(self, line: str) -> None:
        function = self.function
        line = re.sub(r";(?: \[[^;]*\])?$", "", line)
        if not line or "{CLOBBER" in line or (_IGNORED.match(line) and line[:8] != RESULT):
            return
        if line.startswith("return"):
            function.join([RESULT, *self._values(line)])
            return
        assigned = _ASSIGNMENT.fullmatch(line.removeprefix("# "))
        target, source = assigned.groups() if assigned else ("", line)
        targets, sources = self._values(target), self._values(source)
        if line.startswith("__asm__"):
            function.read += self._values(line)
        elif call := _CALL.match(source):
            self._read_call(call[0].strip(), function.join(targets), list_at(source, call.end()))
        elif "{ref-all}" in line or "VIEW_CONVERT_EXPR" in line or not assigned:
            function.read += [*targets, *sources]
        elif targets:
            function.join([*targets, *sources])
        elif _LAST_FIELD.search(source):
            function.fields_read += sources
        elif not _COMPARISON.fullmatch(source):
            function.read += sources

    def _read_call(self, callee: str, result: str | None, arguments: list[str]) -> None:
        named = _NAME.fullmatch(callee := callee.lstrip("*"))
        symbol = named[1] if named and named[2] and named[2] not in self._locals else None
        if callee.startswith("."):
            symbol = f"__builtin_{callee[1:].lower()}"  # It is one of gcc's internal functions.
        elif symbol and symbol not in self._unit.functions:
            symbol = f"__builtin_{symbol.removeprefix('__builtin_')}"
        passed = [
            FURTHER_ARGUMENTS if "va_arg_pack" in each else self.function.join(self._values(each))
            for each in arguments
        ]
        numbers = [each for each in arguments if self._is_number(each)]
        self.function.calls.append(IntermediateCall(symbol, [result, *passed], numbers))

    def _is_number(self, operand: str) -> bool:
        named = _NAME.fullmatch(operand.removesuffix("(ab)"))
        return _key(named) in self._numbers if named else operand.lstrip("-").isdigit()

    def _values(self, text: str) -> list[str]:
        """Return the values that the text names."""
        values = []
        for found in _NAME.finditer(_ANY_FIELD.sub("", text)):
            key = _key(found)
            if found[2] and found[2] not in self._locals:
                symbol = self._unit.resolved(found[1].lstrip("."))
                values += [GLOBAL + symbol] if symbol in self._unit.variables else []
            elif found[2] or key not in self._numbers:
                values.append(key)
                if found[5] and not found[3]:
                    self.function.join([key, *self._unnamed])
        self.function.globals.update(each for each in values if each.startswith(GLOBAL))
        return values


def _key(name: re.Match[str]) -> str:
    """Return what a variable's declaration and all its versions have in common."""
    return name[1] or name[3] or (f"D.{name[2]}" if name[2] else name[0].removesuffix("(D)"))


def _parameters(head: str) -> list[str]:
    """Return the declarations in the last pair of brackets of a function's head."""
    depth = 0
    for at in reversed(range(len(head))):
        depth += (head[at] == ")") - (head[at] == "(")
        if not depth and head[at] == "(":
            return list_at(head, at)
    raise ValueError(f"The function {head!r} has no list of parameters.")
