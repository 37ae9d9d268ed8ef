"""Finds where preprocessed code can get at its cell's path, and hides the path's characters."""

import re

from harness.launcher.code_text import code_by_file, replace_literals

PATH_SYMBOL = "harness_opaque_path_"
"""With a size, this names an array that stands for a string with the path in it."""
_ANY_SIZE = 256
_STANDARD_LIBRARY = re.compile(rb"/include/(.*/)?c\+\+/")
_TOOLCHAIN_HEADER = re.compile(
    rb"/include/(.*/)?(c\+\+|bits)/|/lib/(gcc|clang)/|/usr/include/[^/]+$"
)
_DIRECTIVE = re.compile(rb"\n[ \t]*#(?![ \t]*pragma (?!omp|message))[^\n]*")
# The preprocessor expands none of these. Compilers fix the names of source_location's fields.
_GIVES_FILE = rb"\b__builtin_FILE\s*\(\s*\)|\b\w+\s*->\s*_M_file_name\b"
# clang names the type of a lambda by the path of its file.
_GIVES_FUNCTION = rb"\b__PRETTY_FUNCTION__\b|\b\w+\s*->\s*_M_function_name\b"
# What runs only in a constant expression would be missing from the intermediate code.
_ASKS_IF_CONSTANT = b"__builtin_is_constant_evaluated"
_MAY_BE_CONSTANT = b"(%s() || harness_opaque_flag)" % _ASKS_IF_CONSTANT
_STRINGS = rb'(?:"(?:[^"\\\n]|\\.)*"\s*)+'
_ASSERTION = re.compile(
    rb"__assert_fail\s*\(\s*%s,\s*%s,\s*\d+\s*,[\w\s]*\)" % (_STRINGS, _STRINGS)
)
# GoogleTest's macros give a file and a line to these, which hand them to its library unread.
_GOOGLETEST = re.compile(
    rb"(?:::testing::(?:internal::(?:AssertHelper|GTestLog|CodeLocation)|ScopedTrace \w+)"
    rb"|>::Get(?:SetUp|TearDown)CaseOrSuite|->\s*AddTestSuiteInstantiation)"
    rb"\s*\((?:\s*(?:&?[\w:]+|\"\w*\")\s*,)*\s*%s,\s*\d+\s*[,)]" % _STRINGS
)
_DEFINES_ASSERTION = re.compile(rb"__assert_fail\s*\([^;{}]*\{")


class PathMentions:
    """Whether the code of one preprocessor pass can get at the path of its cell's directory."""

    def __init__(self, preprocessed: bytes, home: bytes, *, is_clang: bool) -> None:
        name = _name_of(home)
        words = [b"__builtin_FILE", b"source_location", *[b"__PRETTY_FUNCTION__"] * is_clang]
        standard: list[bytes] = []
        others: list[bytes] = []
        for file, code in code_by_file(preprocessed):
            is_standard = name not in file and _STANDARD_LIBRARY.search(file)
            (standard if is_standard else others).append(code)
        is_in_library, code = any(name in each for each in standard), b"".join(others)
        self.is_named = is_in_library or any(word in code for word in (name, *words))
        """If true, the code may hold the path, or rely on its length."""
        # A failed assertion goes straight to the C library, except in device code.
        if self.is_named and not (b"((device))" in preprocessed or _DEFINES_ASSERTION.search(code)):
            code = _ASSERTION.sub(b"", code)
        code = _GOOGLETEST.sub(b"", code) if self.is_named else code
        self.needs_proof = is_in_library or any(word in code for word in (name, *words))
        """If true, the compiler may also read the path's characters."""


def with_opaque_path(preprocessed: bytes, home: bytes, *, is_clang: bool) -> bytes | None:
    """Return the code with an undefined array for each string that has the path, if it can."""
    if _asks_what_is_folded(preprocessed, _name_of(home)):
        return None
    sizes = {_ANY_SIZE}

    def array(value: bytes) -> bytes:
        sizes.add(len(value) + 1)
        return b" %s%d " % (PATH_SYMBOL.encode(), len(value) + 1)

    code = replace_literals(_DIRECTIVE.sub(b"", b"\n" + preprocessed), home, array)
    if _name_of(home) in code:
        return None
    pointer = b"(%s%d + 0)" % (PATH_SYMBOL.encode(), _ANY_SIZE)
    code = re.sub(_GIVES_FILE, pointer, code) if b"_FILE" in code or b"_M_file_" in code else code
    code = re.sub(_GIVES_FUNCTION, pointer, code) if is_clang else code
    code = re.sub(_ASKS_IF_CONSTANT + rb"\s*\(\s*\)", _MAY_BE_CONSTANT, code)
    code = re.sub(
        rb"if(?<!\wif)\s*(!|not\b|\s)\s*consteval\b", rb"if (\1 %s)" % _MAY_BE_CONSTANT, code
    )
    arrays = (
        f"extern const char {PATH_SYMBOL}{n}[{n}] __attribute__((aligned(1)));" for n in sizes
    )
    # As a system header, the code may do all that any of its files could.
    return b'# 1 "probe" 3\nextern int harness_opaque_flag;' + "".join(arrays).encode() + code


def _asks_what_is_folded(preprocessed: bytes, cell: bytes) -> bool:
    """Say whether code may read the path only where it is a constant, and so never in a probe.

    The C and C++ libraries ask that too, but only to give the same result faster.
    """
    return any(
        b"__builtin_constant_p" in code and (cell in file or not _TOOLCHAIN_HEADER.search(file))
        for file, code in code_by_file(preprocessed)
    )


def _name_of(home: bytes) -> bytes:
    return home.replace(b"\\", b"/").rpartition(b"/")[2]
