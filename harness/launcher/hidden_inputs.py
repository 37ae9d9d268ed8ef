"""Detects, in flags and sources, inputs that the preprocessor's output does not show.

A false alarm costs a scan or a compile, and never gives a wrong object.
"""

import os
import re
from collections.abc import Iterator

# With these, a compiler runs the user's code, reads a file that no argument names, writes a file
# far from its object, or has passes that its preprocessor does not print.
_UNTRUSTED_FLAG = re.compile(
    r"-f(plugin|pass-plugin|profile-(instr-|sample-)?use|branch-probabilities|auto-profile|sycl)"
    r"|-fopenmp-targets|-f(cxx-|implicit-)?modules$|-fmodule-file|-(load|wrapper|MJ.*|M|MM|E|S)$"
    r"|--?(save-temps|keep|options-file|optf|serialize-diag|config|specs)|-fsave-optimization"
    r"|-f(dump|opt-info)-?.*=|-Wa,-a.*="
    r"|[-/](Z[iI]$|Y[cu]|reference|headerUnit|ifc|interface|analyze)"
)
_MODULE = re.compile(
    rb"\n[ \t]*(?:(?:export|#pragma clang module)\s+)?(?:import|module)(?:\s+\w|\s*[<\";]|\s*:\w)"
)
_ASSEMBLER_INPUT = re.compile(rb'\.inc(?:bin\b|lude\s*\\?")')
_OPEN_ENDED = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__", b"__has_embed", b"GCC dependency")
_EMBED = re.compile(rb"#\s*embed\b")
_DIRECTIVE = re.compile(rb"#[ \t]*(?:if|elif|define)\b(?:/\*(?s:.*?)\*/|.)*")
# Libraries wrap __has_include in macros with names such as FMT_HAS_INCLUDE.
_TEST = re.compile(rb'has_include\w*\s*\(\s*(<[^>]*>|"[^"]*")?', re.IGNORECASE)
_WRAPPER = re.compile(rb"\s*#\s*define\s+\w*(has_include|HAS_INCLUDE)\w*(\([\w.]*\))?")
_PASSED_ON = re.compile(rb"has_include\w*\s*\(\s*\w*\s*\)", re.IGNORECASE)
_DEFINITION = re.compile(rb"#\s*define\s+\w+(\()?(.*)", re.DOTALL)
_ALIAS = re.compile(rb"\s+\w*(has_include|HAS_INCLUDE)\w*\b(?!\s*\()")
_COVERAGE = re.compile(
    r"--?coverage|-f(test-coverage|coverage-mapping|(cs-)?profile-(arcs|gen|instr))"
)
# CMake's precompiled headers hold file times, so their contents are not hashed. The preprocessor
# reads the header that they are made from.
_CMAKES_PRECOMPILED = re.compile(r"cmake_pch\w*\.\w+\.[gp]ch$")


class UntrackedInputSigns:
    """The signs of hidden inputs that were found in a compile's sources and command line."""

    def __init__(self) -> None:
        self.lookups: set[tuple[str | None, str]] = set()
        """`__has_include` may ask for these headers. They are like `PreprocessorPass.lookups`."""
        self.is_open_ended = False
        """If true, the preprocessor's output may change though no known file does."""

    def read_source(self, path: str, text: bytes) -> None:
        """Look for signs in the text of one source file or header."""
        self._read(text)
        if b"has_include" in text or b"HAS_INCLUDE" in text:
            joined = text.replace(b"\r", b"").replace(b"\\\n", b"")
            for line in _DIRECTIVE.findall(joined):
                self._read_tests(line, os.path.dirname(path))

    def read_command_line(self, text: bytes) -> None:
        """Look for signs in a command line, or in the compiler's verbose echo of one."""
        self._read(text)
        # What `native` means depends on the machine, and machines may share a cache.
        self.is_open_ended |= bool(_TEST.search(text)) or b"=native" in text

    def _read(self, text: bytes) -> None:
        self.is_open_ended |= any(sign in text for sign in _OPEN_ENDED)
        self.is_open_ended |= b"embed" in text and bool(_EMBED.search(text))

    def _read_tests(self, line: bytes, directory: str) -> None:
        """Collect the headers that one preprocessor directive tests with `__has_include`."""
        body, has_parameters = b"", False
        wrapper = _WRAPPER.match(line)
        if wrapper and wrapper[2]:
            line = _PASSED_ON.sub(b"", line[wrapper.end() :])
            body, has_parameters = line, True
        elif defined := _DEFINITION.match(line):
            body, has_parameters = defined[2], bool(defined[1])
        headers = _TEST.findall(line)
        # Where a macro is used decides what its parameters are, and where a quoted name is sought.
        is_movable = any(has_parameters or header[:1] == b'"' for header in _TEST.findall(body))
        # The uses of an alias for __has_include are found only if it is named like a wrapper.
        is_disguised = not wrapper and bool(_ALIAS.match(body))
        self.is_open_ended |= not all(headers) or is_movable or is_disguised
        for header in filter(None, headers):
            self.lookups.add((directory if header[:1] == b'"' else None, os.fsdecode(header[1:-1])))


def has_untrusted_flag(flags: list[str]) -> bool:
    """Say whether a flag gives the compile inputs or outputs that a scan cannot see."""
    return any(map(_UNTRUSTED_FLAG.match, flags))


def has_hidden_input(preprocessed: bytes) -> bool:
    """Say whether the code belongs to or imports a module, or has the assembler read a file."""
    may_have_modules = b"import" in preprocessed or b"module" in preprocessed
    return bool(
        (may_have_modules and _MODULE.search(preprocessed)) or _ASSEMBLER_INPUT.search(preprocessed)
    )


def pieces_of(flag: str) -> list[str]:
    """Return the flag, and the parts of one such as -Wp,-include,FILE that holds several."""
    return [*dict.fromkeys([flag, *re.split("[=,]", flag)])]


def paths_in(flags: list[str]) -> Iterator[str]:
    """Yield each piece of the flags that may name a file to read, such as a list of exceptions."""
    for flag in flags:
        if not flag.startswith("-D") and not _CMAKES_PRECOMPILED.search(flag):
            yield from (piece.removeprefix("@") for piece in pieces_of(flag))
        if flag.startswith("-B"):
            yield os.path.join(flag[2:], "as")


def is_projects_precompiled_header(path: str) -> bool:
    """Say whether a path is that of a precompiled header that CMake did not make."""
    return path.endswith((".gch", ".pch")) and not _CMAKES_PRECOMPILED.search(path)


def records_place(flags: list[str]) -> bool:
    """Say whether a flag has the object, or a file beside it, name the cell's files in code."""
    return any(map(_COVERAGE.match, (piece for flag in flags for piece in pieces_of(flag))))


def warnings_in(messages: bytes) -> list[str]:
    """Return the preprocessor's own warnings, which its output does not show."""
    return [line for line in os.fsdecode(messages).splitlines() if "warning:" in line]
