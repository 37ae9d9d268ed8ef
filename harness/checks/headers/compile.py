"""Compiles a source that does nothing but include some headers."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from harness.checks.context import CheckContext
from harness.cmake import CompileTemplate, DiagnosticParser, located_in
from harness.model.results import CompilerDiagnostic
from harness.system.files import text_if_readable
from harness.system.process import CommandResult

_SUFFIXES = {"C": ".c", "CXX": ".cpp", "CUDA": ".cu", "HIP": ".hip"}
_NOT_FOUND = re.compile(
    r"'(.+)' file not found|(\S+): No such file or directory"
    r"""|[Cc]annot open (?:include|source) file:? ['"](.+?)['"]"""
)
_DEPENDENCY = re.compile(r"(?:\\[ #]|[^\s\\]|\\(?!\r?\n))+")


@dataclass(frozen=True)
class HeaderCompile:
    """How a compile of some headers ended."""

    command: CompileTemplate
    ended: CommandResult
    error: CompilerDiagnostic | None
    """This is the first error, if the compile failed."""
    read: frozenset[Path]
    """A compile that succeeded read these files, as far as the compiler lists them."""

    @property
    def ok(self) -> bool:
        return self.ended.ok

    @property
    def missing_include(self) -> str:
        """Return the name of the header that the compiler did not find, or ""."""
        found = _NOT_FOUND.search(self.error.message) if self.error else None
        return found[found.lastindex or 0] if found else ""

    def explained(self, why: str) -> str:
        """Return a result's message: the first error at its location, and what it means."""
        return f"{at_its_location(self.error) if self.error else self.ended.ending}\n{why}"


def at_its_location(error: CompilerDiagnostic) -> str:
    """Return an error's message, after its file and line if it has them."""
    place = f"{error.file}:{error.line}: " if error.file and error.line else ""
    return f"{place}{error.message}"


def first_error_in(output: str, directory: Path) -> CompilerDiagnostic | None:
    """Return the first error that a compiler or a linker printed."""
    found: list[CompilerDiagnostic] = []
    parser = DiagnosticParser(found.append)
    for line in output.splitlines():
        parser.feed(line)
    parser.close()
    error = next((each for each in found if each.severity == "error"), None)
    return error and structs.replace(error, file=error.file and located_in(directory, error.file))


def compile_headers(
    context: CheckContext, command: CompileTemplate, headers: Sequence[Path]
) -> HeaderCompile:
    """Compile a source that includes the headers in order. Warnings are no failure here."""
    stem, syntax = context.new_path("include"), context.config.compiler.family.syntax
    source, output = stem.with_suffix(_SUFFIXES[command.language]), stem.with_suffix(".o")
    lines = (f'#include "{header.as_posix()}"\n' for header in headers)
    source.write_bytes(os.fsencode("".join([*lines, "typedef int harness_is_not_empty;\n"])))
    if command.language in ("C", "CXX"):
        quick = [syntax.no_warnings, "/Zs" if syntax.name == "microsoft" else "-fsyntax-only"]
    else:
        quick = ["-w"]
    words = [*command.for_files(str(source), str(output)), *quick]
    ended = context.run(words, command.directory, {**context.env, "LC_ALL": "C"})
    error = None if ended.ok else first_error_in(ended.output, command.directory)
    names = _DEPENDENCY.findall(text_if_readable(stem.with_suffix(".o.d")) if ended.ok else "")
    paths = (command.directory / re.sub(r"\\([ #])", r"\1", name) for name in names)
    return HeaderCompile(command, ended, error, frozenset(Path(os.path.normpath(p)) for p in paths))


def commands_for(
    header: Path, commands: Mapping[str, CompileTemplate], languages: set[str]
) -> Iterator[CompileTemplate]:
    """Yield the commands in whose language a header may be, the likeliest first.

    `languages` are those of its library's own sources.
    """
    order = ["CXX", *sorted(languages & {"CUDA", "HIP"})]
    if header.suffix == ".cuh":
        order = ["CUDA", "HIP"]
    elif header.suffix == ".h" and "CXX" not in languages:
        order = ["C", *order] if languages == {"C"} else [*order, "C"]
    elif header.suffix == ".h" and "C" in languages:
        order.append("C")
    if not languages and header.suffix != ".cuh":
        order += ["CUDA", "HIP"]
    return (commands[language] for language in order if language in commands)
