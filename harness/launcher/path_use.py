"""Finds what preprocessed code does with the path of its cell's directory.

An object can be moved to another cell if it only holds the path. It cannot if the compiler has
computed something from the path's characters. A false alarm only costs a compile.
"""

import re
from collections.abc import Iterator

_STRING = rb'"(?:[^"\\\n]|\\.)*"'
_RAW_STRING = rb'R"(?P<fence>[^\s(]{0,16})\((?s:.*?)\)(?P=fence)"'
_CHARACTER = rb"(?<![\da-fA-F])'(?:[^'\\\n]|\\.)+'"
_LITERAL = rb"%s|%s(?:\s*%s)*" % (_RAW_STRING, _STRING, _STRING)
_MARKER = re.compile(rb"\n[ \t]*#(?:line)? \d+ (%s)[^\n]*" % _STRING)
_DIRECTIVE = re.compile(rb"\n[ \t]*#[^\n]*")
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[\da-fA-F]{1,2}|.)")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
# These give the path of the source file, and the preprocessor does not expand them.
_ASKS_FOR_PATH = re.compile(rb"__builtin_FILE|source_location")
_STANDARD_LIBRARY = b"/c++/"

_CONSTANT = re.compile(rb"\b(?:const(?:expr|eval|init)|_?[sS]tatic_assert|enum)\b")
_ASSERTS = re.compile(rb"tatic_assert|\benum\b")
_ENDS_DEFINITION = re.compile(rb"[\s(){}]*;")
_CONSTANT_FUNCTION = re.compile(rb"const(?:expr|eval)\b[^;{}()=]*?(\w+)\s*\(")
# These are the definitions of a function that only puts its arguments in a record.
_ONLY_STORES = re.compile(
    rb"[^{};]*?\)\s*(?:noexcept\s*)?(?::(?:\s*\w+\s*[({]\s*\w*\s*[)}]\s*,?)+\s*\{"
    rb"|\{\s*return\s*\{\s*\.[\w\s.,=]*\};)\s*\}"
)
_DEFAULT_ARGUMENT = re.compile(rb"[(,][^(,=]*[\w*&]\s+[*&]*\w+\s*=[\w\s:]*\Z")
_DEVICE = re.compile(rb"\(\((?:device|global|constant|managed)\)\)")
_CALLEE = re.compile(rb"(\w+)\s*(?:<[^;(){}]*>\s*)?\Z")
_DECLARED = re.compile(rb"(\w+)\s*(?:\[[^]]*\]\s*)?=[^=]*\Z|(\w+)\s*[({][^({]*\Z")
_STARTS_BLOCK = re.compile(
    rb"(?:^|[):]|\b(?:else|do|try|const|noexcept|override|mutable))\s*\Z"
    rb"|\b(?:namespace|struct|class|union|extern)\b[^(=]*\Z|\)[^(]*->"
)
_READ_BEFORE = re.compile(rb"(?:(?<![\w>])(?:[LuU]R?|\*[\s(]*)|(?<!<)<\s*)\Z")
_TEMPLATE_ARGUMENT = re.compile(rb"(?<!<)<(?!<)[^(){}]*,\s*\Z")
_READ_AFTER = re.compile(rb"\w|[\s)]*\[|\s*>(?!>)")
_SEARCH = re.compile(
    rb"(?:strstr|strn?cmp|mem(?:cmp|mem)|strc?spn|strpbrk|r?find\w*|compare|s_with|contains)"
    rb'\s*\((?=[^;"]{0,200}"([^"\n]*)"(?:[^;"]{0,200}"([^"\n]*)")?)'
)
_NEARBY = 200


def code_by_file(preprocessed: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each stretch of code, without directives, after the name of the file it is from."""
    parts = _MARKER.split(b"\n" + preprocessed)
    for name, code in zip(parts[1::2], parts[2::2], strict=True):
        yield name, _DIRECTIVE.sub(b"", code) if b"#" in code else code


def split_literals(code: bytes, home: bytes) -> tuple[set[bytes], bytes]:
    """Return the values of the string literals that hold the path, and the code without them."""
    values = set()

    def take(found: re.Match[bytes]) -> bytes:
        if home not in (literal := found[0]):
            return literal
        if literal.startswith(b"R"):
            values.add(literal.partition(b"(")[2].rpartition(b")")[0])
        else:
            parts = (part[1:-1] for part in re.findall(_STRING, literal))
            values.add(b"".join(_ESCAPE.sub(_unescaped, part) for part in parts))
        return b""

    rest = re.sub(_LITERAL + b"|" + _CHARACTER, take, code)
    return values, rest


class CellPathUse:
    """What the code of one preprocessor pass does with the path of its cell's directory."""

    def __init__(self, preprocessed: bytes, home: bytes) -> None:
        self._home = home
        self._stretches = [*code_by_file(preprocessed)]
        name = home.replace(b"\\", b"/").rpartition(b"/")[2]
        # A header outside the cell may ask for its user's path. A stand-in for the standard class
        # only keeps that.
        asking = {file for file, code in self._stretches if _ASKS_FOR_PATH.search(code)}
        asking = {f for f in asking if _STANDARD_LIBRARY not in f and b"/source_location." not in f}
        own, elsewhere = list[bytes](), False
        for file, code in self._stretches:
            if name in file or file in asking:
                own.append(code)
            else:
                elsewhere = elsewhere or name in code
        self._code = code = b"".join(own)
        self.is_named = elsewhere or name in code or bool(_ASKS_FOR_PATH.search(code))
        """If true, the code may hold the path, or rely on its length."""
        searches = _SEARCH.findall(code) if self.is_named else []
        self.sought = {text for pair in searches for text in pair if text[1:] and home not in text}
        """The optimiser may look for these texts in the path."""
        self._functions: set[bytes] | None = None
        is_disguised = elsewhere or code.count(name) != code.count(home)
        self.is_evaluated = is_disguised or (self.is_named and self._is_evaluated())
        """If true, the object may depend on the path in a way that cannot be seen in it."""

    def _is_evaluated(self) -> bool:
        """Judge each use of the path, and of the constants that are defined as it."""
        names, judged = {b"__builtin_FILE", rb"(?<=[.>])file_name(?=\s*\()"}, 0
        while len(names) > judged:
            judged = len(names)
            for outer, statement, calls, before, after in self._uses(names):
                if self._reads_characters(outer, statement, calls, before, after):
                    return True
                is_constant = _CONSTANT.search(statement)
                if calls and _DEFAULT_ARGUMENT.search(before):
                    names.add(rb"(?<=::)%s(?=\s*\(\s*\))" % calls[-1])
                elif is_constant or b"string_view" in statement or not calls:
                    if declared := _DECLARED.search(statement):
                        names.add(declared[1] or declared[2])
                    elif is_constant:
                        return True
        return False

    def _reads_characters(
        self, outer: bytes, statement: bytes, calls: list[bytes], before: bytes, after: bytes
    ) -> bool:
        """Say whether one use has the compiler read the path, or puts the path in device code."""
        if _DEVICE.search(outer + statement) or _READ_AFTER.match(after):
            return True
        if _READ_BEFORE.search(before) or (not calls and _TEMPLATE_ARGUMENT.search(before)):
            return True
        is_constant = _CONSTANT.search(statement) and not _DEFAULT_ARGUMENT.search(before)
        if is_constant and not _only_names_it(statement, calls, after):
            return True
        # A constant function may return the path, or keep it in a variable.
        if _CONSTANT.search(outer) and (not calls or b"string_view" in statement):
            return True
        computing = [n for n, name in enumerate(calls) if name in self._constant_functions()]
        return bool(computing) and not any(map(self._runs_later, calls[computing[-1] + 1 :]))

    def _runs_later(self, name: bytes) -> bool:
        """Say whether the name is that of a plain function, whose result is no constant."""
        code = b"".join(code for _, code in self._stretches)
        other = (
            rb"(?:const(?:expr|eval)|struct|class|using|typedef|typename|auto)\b[^;{}()=]*\b%s\b"
        )
        return not (name.endswith(b"_cast") or re.search(other % name, code))

    def _uses(self, names: set[bytes]) -> Iterator[tuple[bytes, bytes, list[bytes], bytes, bytes]]:
        """Yield each use of the path or of one of the names.

        A use is the heads of the blocks around it, its statement so far, the functions that it is
        passed to, and the text before and after it.
        """
        code, start = self._code, 0
        opened: list[tuple[int, int, bool]] = []  # The statement's start, the bracket, if a block.
        tokens = rb"%s|%s|[(){};]|\b(?:%s)\b" % (_LITERAL, _CHARACTER, b"|".join(names))
        for token in re.finditer(tokens, code):
            at, first = token.start(), token[0][:1]
            if first in b"({":
                is_block = first == b"{" and bool(
                    _STARTS_BLOCK.search(code[max(start, at - _NEARBY) : at])
                )
                opened.append((start, at, is_block))
                start = at + 1 if is_block else start
            elif first in b")}":
                earlier, _, is_block = opened.pop() if opened else (0, 0, True)
                is_in_call = opened and not opened[-1][2]
                start = at + 1 if is_block and not is_in_call else earlier
            elif first == b";":
                start = at + 1
            elif self._home in token[0] or token[0][-1:] not in b"\"'":
                before, after = (
                    code[max(start, at - _NEARBY) : at],
                    code[token.end() : token.end() + _NEARBY],
                )
                if token[0][-1:] != b'"' and re.match(rb"\s*(?:\[[^]]*\]\s*)?(?:=[^=]|\{)", after):
                    continue  # This defines the constant.
                heads = [(code[since:end], end, is_block) for since, end, is_block in opened]
                outer = b" ".join(head for head, _, is_block in heads if is_block)
                callers = (h for h, end, is_block in heads if not is_block and end >= start)
                calls = [found[1] for head in callers if (found := _CALLEE.search(head[-_NEARBY:]))]
                yield outer, code[start:at], calls, before, after

    def _constant_functions(self) -> set[bytes]:
        """Return the names of the functions that the compiler may run on a path's characters.

        Those of the standard library only copy, measure and search.
        """
        if self._functions is None:
            code = b"".join(code for file, code in self._stretches if _STANDARD_LIBRARY not in file)
            declared = _CONSTANT_FUNCTION.finditer(code)
            self._functions = {
                found[1] for found in declared if not _ONLY_STORES.match(code, found.end())
            } - {b"constexpr", b"source_location"}
        return self._functions


def _only_names_it(statement: bytes, calls: list[bytes], after: bytes) -> bool:
    """Say whether a constant statement does no more than define a name for the path."""
    functions = calls if b"=" in statement else calls[1:]
    is_plain = all(name.endswith(b"string_view") for name in functions)
    return is_plain and bool(_ENDS_DEFINITION.match(after)) and not _ASSERTS.search(statement)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    text = escape[1]
    if text[:1].isdigit() or text[1:]:
        return bytes([(int(text[1:], 16) if text[:1] == b"x" else int(text, 8)) % 256])
    return bytes([_CONTROLS.get(text[0], text[0])])
