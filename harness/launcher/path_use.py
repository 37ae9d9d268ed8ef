"""Finds what preprocessed code does with the path of its cell's directory.

An object can be moved to another cell if it only holds the path. It cannot if the compiler has
computed something from the path's characters. A false alarm only costs a compile.
"""

import re

from harness.launcher.code_text import TokenContext, code_by_file, contexts_of
from harness.launcher.constant_functions import ConstantFunctions

# These give the path of the source file, and the preprocessor does not expand them.
_GIVE_PATH = (b"__builtin_FILE", rb"(?<=[.>])file_name(?=\s*\()")
_STANDARD_LIBRARY = re.compile(rb"/include/(.*/)?c\+\+/")

_CONSTANT = re.compile(rb"\bconst(?:expr|eval|init)\b(?!\s*\()|tatic_assert\b|\benum\b[^()]*\{")
_ASSERTS = re.compile(rb"tatic_assert|\benum\b")
_ENDS_DEFINITION = re.compile(rb"[\s(){}]*;")
_IS_DEFINED = re.compile(rb"\s*(?:\[[^]]*\]\s*)?(?:=[^=]|\{)")
_DECLARED = re.compile(rb"(\w+)\s*(?:\[[^]]*\]\s*)?=[^=]*\Z|(\w+)\s*[({][^({]*\Z")
_TYPE = re.compile(rb"(\w+)(?:\s*<[^;()]*>)?(?:\s+const)?[\s&]+\Z")
_DEFAULT_ARGUMENT = re.compile(rb"[(,][^(,=]*[\w*&>]\s+[*&]*\w+\s*=[\w\s:]*\Z")
_DEVICE = re.compile(rb"\(\((?:device|global|constant|managed)\)\)")
_READ_BEFORE = re.compile(rb"(?:(?<![\w>])(?:[LuU]R?|\*[\s(]*)|(?<!<)<\s*)\Z")
_READ_AFTER = re.compile(rb"\w|\s*>(?!>)")
_LOOP = re.compile(rb"\b(?:for|while)\s*\((?!\s*(?:0|false)\s*\))")
_CALL_WITH_ARGUMENT = re.compile(
    rb"\b(?!(?:if|for|while|switch|catch)\b)([^\W\d]\w*)\s*\((?!\s*\))"
)
_SUBSCRIPT = re.compile(rb"[\s)]*\[")
_TEMPLATE_ARGUMENT = re.compile(rb"(?<!<)<(?!<)[^(){}]*,\s*\Z")

_SEARCHES = (
    rb"(?:str(?:str|r?chr|n?cmp|c?spn|pbrk)|mem(?:cmp|mem|r?chr)|r?find\w*|compare|s_with|contains)"
)
_SEARCH = re.compile(_SEARCHES + rb"\s*\(")
_SEARCH_AFTER = re.compile(rb"[\s)}]*\.\s*\w*?" + _SEARCHES)
_SOUGHT = re.compile(_SEARCHES + rb'\s*\((?=[^;"]{0,200}"([^"\n]*)"(?:[^;"]{0,200}"([^"\n]*)")?)')
# The last slash of a file's path is after the cell's directories, whatever their names are.
_FOR_LAST_SLASH = re.compile(
    rb"(?:strrchr\s*\([^;]*?,|(?:rfind|find_last_of)\s*\()\s*['\"][/\\]+['\"]"
)


class CellPathUse:
    """What the code of one preprocessor pass does with the path of its cell's directory."""

    def __init__(self, preprocessed: bytes, home: bytes, *, is_clang: bool = False) -> None:
        self._home, name = home, home.replace(b"\\", b"/").rpartition(b"/")[2]
        stretches = [*code_by_file(preprocessed)]
        files = {file for file, _ in stretches}
        standard = {file for file in files if name not in file and _STANDARD_LIBRARY.search(file)}
        # A header outside the cell may ask for its user's path. A stand-in for the standard class
        # only keeps that.
        asking = {file for file, code in stretches if _asks_for_path(code)} - standard
        own = {f for f in files if name in f or (f in asking and b"/source_location." not in f)}
        self._code = code = b"".join(code for file, code in stretches if file in own)
        self._functions = ConstantFunctions(
            b"".join(code for file, code in stretches if file not in standard),
            b"".join(code for file, code in stretches if file in standard),
        )
        self._has_kernels = b"((global))" in preprocessed
        # clang names the type of a lambda by the path of its file.
        has_types = is_clang and b"__PRETTY_FUNCTION__" in code
        self._words = {*_GIVE_PATH, *[b"__PRETTY_FUNCTION__"] * has_types}
        self._scopes: dict[bytes, set[int]] = {}
        """This has the blocks in which each name stands for the path. -1 is the whole code."""
        self._bodies: dict[bytes, bytes] = {}
        self._without_loop: set[bytes] = set()
        is_elsewhere = any(name in code for file, code in stretches if file not in own)
        self.is_named = is_elsewhere or has_types or name in code or _asks_for_path(code)
        """If true, the code may hold the path, or rely on its length."""
        searches = _SOUGHT.findall(code) if self.is_named else []
        self.sought = {text for pair in searches for text in pair if text[1:] and home not in text}
        """The optimiser may look for these texts in the path."""
        self.is_searched = False
        """If true, the object may depend on the names of the work directory and the checkout."""
        is_disguised = is_elsewhere or code.count(name) != code.count(home)
        self.is_evaluated = is_disguised or (self.is_named and self._is_evaluated())
        """If true, the object may depend on the path in a way that cannot be seen in it."""

    def _is_evaluated(self) -> bool:
        """Judge each use of the path, and of the names that are defined as it."""
        judged = -1
        while judged < (known := len(self._words) + sum(map(len, self._scopes.values()))):
            judged = known
            for use in contexts_of(self._code, self._home, [*self._words]):
                if self._stands_for_path(use):
                    if _reads_characters(use) or self._is_computed_with(use):
                        return True
                    self.is_searched = self.is_searched or self._is_searched(use)
                    self._follow_definition(use)
        return False

    def _stands_for_path(self, use: TokenContext) -> bool:
        if (scopes := self._scopes.get(use.text)) is None:
            return True
        return not _IS_DEFINED.match(use.after) and not scopes.isdisjoint({-1, *use.blocks})

    def _follow_definition(self, use: TokenContext) -> None:
        """If the use gives the path a name, judge the uses of that name too."""
        if use.calls and _DEFAULT_ARGUMENT.search(use.before):
            self._words.add(rb"(?<=::)%s(?=\s*\(\s*\))" % use.calls[-1])
            return
        is_alias = (
            _CONSTANT.search(use.statement) or b"string_view" in use.statement or not use.calls
        )
        if is_alias and (declared := _DECLARED.search(use.before)):
            self._words.add(name := declared[1] or declared[2])
            functions = (place for place, head in use.blocks.items() if b")" in head)
            self._scopes.setdefault(name, set()).add(next(functions, -1))

    def _is_computed_with(self, use: TokenContext) -> bool:
        """Say whether a function that runs in the compiler may get the path, or a kernel may."""
        outer, functions = b" ".join(use.blocks.values()), self._functions
        if _DEVICE.search(outer + use.statement):
            return True
        # A constant function may return the path or keep it, and a kernel may call the function.
        if _CONSTANT.search(outer) and (
            self._has_kernels or not self._ends_in(use.calls[-1:], use)
        ):
            return True
        calls = [name for name in use.calls if not name.endswith((b"string_view", b"_cast"))]
        computing = [n for n, name in enumerate(calls) if name in functions.names]
        if computing and not self._ends_in(calls[computing[-1] + 1 :], use):
            return True
        if calls and functions.convert_for(calls[-1]):
            return True
        # An optimiser can unroll a plain function's loop over the characters.
        if calls and self._may_loop_over_argument(calls[-1]):
            return True
        # What is left may be the definition of a variable whose type has such a constructor.
        declared = _DECLARED.search(use.before)
        kind = declared and _TYPE.search(use.before[: declared.start()])
        return bool(kind and kind[1] in functions.names) and not self._ends_in(calls, use)

    def _ends_in(self, calls: list[bytes], use: TokenContext) -> bool:
        """Say whether one of the calls is that of a plain function, and not a new variable."""
        variables = (
            name
            for name in calls
            if re.search(rb"(?<!return)(?<=[\w>])\s+%s\s*[({]" % name, use.before)
        )
        return any(map(self._functions.is_plain, {*calls}.difference(variables)))

    def _is_searched(self, use: TokenContext) -> bool:
        """Say whether the optimiser may search the path, here or in a function that it inlines."""
        is_direct = _SEARCH_AFTER.match(use.after) or _SEARCH.search(b"(".join([*use.calls, b""]))
        if is_direct and _has_search(use.statement + use.after.partition(b";")[0]):
            return True
        return any(_has_search(self._body_of(callee)) for callee in use.calls[-1:])

    def _may_loop_over_argument(self, function: bytes) -> bool:
        """Say whether the function loops or recurses, or passes an argument to one that does."""
        if function in self._without_loop:
            return False
        seen, pending = {function}, [function]
        while pending:
            body = self._body_of(name := pending.pop())
            callees = set(_CALL_WITH_ARGUMENT.findall(body))
            if _LOOP.search(body) or not callees.isdisjoint((name, function)):
                return True
            pending += callees - seen
            seen |= callees
        self._without_loop.add(function)
        return False

    def _body_of(self, function: bytes) -> bytes:
        """Return the start of each definition that the project's own code has for the function."""
        if function not in self._bodies:
            defined = rb"%s\s*\([^;{}()]*\)[\w\s]*\{([^}]*)" % function
            self._bodies[function] = b";".join(re.findall(defined, self._code))
        return self._bodies[function]


def _asks_for_path(code: bytes) -> bool:
    return b"__builtin_FILE" in code or b"source_location" in code


def _has_search(code: bytes) -> bool:
    return bool(_SEARCH.search(_FOR_LAST_SLASH.sub(b"", code)))


def _reads_characters(use: TokenContext) -> bool:
    """Say whether the language itself has the compiler read the path at this use."""
    is_subscripted = _SUBSCRIPT.match(use.after) and not use.before.rstrip().endswith(b"&")
    if is_subscripted or _READ_AFTER.match(use.after) or _READ_BEFORE.search(use.before):
        return True
    if not use.calls and _TEMPLATE_ARGUMENT.search(use.before):
        return True
    is_constant = _CONSTANT.search(use.statement) and not _DEFAULT_ARGUMENT.search(use.before)
    return bool(is_constant) and not _only_names_it(use)


def _only_names_it(use: TokenContext) -> bool:
    """Say whether a constant statement does no more than give the path a name."""
    is_assigned = b"=" in use.statement
    functions = use.calls if is_assigned else use.calls[1:]
    is_member = not (is_assigned or functions) and use.after.lstrip().startswith(b",")
    is_whole = is_member or _ENDS_DEFINITION.match(use.after)
    is_plain = all(name.endswith(b"string_view") for name in functions)
    is_named = _DECLARED.search(use.before) and not _ASSERTS.search(use.statement)
    return bool(is_plain and is_whole and is_named)
