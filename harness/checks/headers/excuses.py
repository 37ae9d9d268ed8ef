"""Decides whether a header that does not compile alone was never meant to, in this cell."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.checks.context import CheckContext
from harness.checks.headers.compile import HeaderCompile, compile_headers
from harness.checks.headers.include_lines import IncludeLine, has_include_guard, include_lines
from harness.checks.headers.names import other_platform_in
from harness.checks.headers.public import PublicHeader
from harness.cmake import OBJECT_SUFFIXES, CompileCommand, NinjaStep, ninja_steps
from harness.toolchains import host_machine

_ERROR_DIRECTIVE = re.compile(r"#\s*error\b")
_FORBIDS_INCLUDING = re.compile(r"direct|includ|internal|private|instead", re.IGNORECASE)
_LIKE_A_TYPO = 0.9


class HeaderExcuses:
    """The judge of a cell's failed headers. `reached` has the files that the sound ones include."""

    def __init__(
        self, context: CheckContext, headers: Sequence[PublicHeader], reached: Collection[Path]
    ) -> None:
        self._context, self._headers, self._reached = context, headers, reached

    def excuse(self, header: PublicHeader, failed: HeaderCompile) -> str:
        """Say why the failure is no fault of the header, or return "" if it is one."""
        if missing := failed.missing_include:
            if not self._is_within_reach(missing, header):
                return f"it needs {missing}, which neither the project nor this cell has"
        elif failed.error and _ERROR_DIRECTIVE.search(failed.error.text):
            message = failed.error.message
            if _FORBIDS_INCLUDING.search(message) or not self.compiles_in_library(header, failed):
                return f"it refuses to be compiled like this: {message}"
        is_reached = header.path in self._reached
        if not is_reached and (word := other_platform_in(header.spelling, self._platforms)):
            return f"it is for another platform, going by '{word}' in its path"
        includers = self._includers(header.path)
        if includers and not is_reached and all(line.is_conditional for _, line in includers):
            return "other files include it only under a condition that does not hold in this cell"
        if has_include_guard(header.path):
            # A test or an example may include any header late, and that makes it no fragment.
            late = [line.follows_code for file, line in includers if file not in self._programs]
        else:
            late = [line.follows_code or line.follows_define for _, line in includers]
        if late and all(late):
            return "it is a fragment, which other files include only in the middle of their code"
        return ""

    def compiles_in_library(self, header: PublicHeader, failed: HeaderCompile) -> bool:
        """Say whether a header compiles with the private flags of a library that offers it."""
        context, language = self._context, failed.command.language
        for library in header.libraries:
            target = context.model.targets.get(library.name)
            units = {u.path.name for u in target.units if u.language == language} if target else ()
            for step in self._compiles:
                if (
                    f"{library.name}.dir" in Path(step.output).parts
                    and Path(step.file).name in units
                ):
                    command = CompileCommand.of(step, context.tree.build, language)
                    bare = command.from_program(failed.command.words[0])
                    return compile_headers(context, bare, [header.path]).ok
        return False

    def _is_within_reach(self, name: str, header: PublicHeader) -> bool:
        """Say whether a missing header is the project's, or one that the build itself finds."""
        context, path = self._context, PurePosixPath(name)
        directories = {*context.model.includes, *header.libraries[0].include_dirs}
        if any((directory / name).is_file() for directory in directories):
            return True
        own = [header.path.parent, *filter(context.is_own, directories)]
        if path.parts[1:]:
            return any((directory / path.parts[0]).is_dir() for directory in own)
        siblings = [each.name for each in header.path.parent.iterdir() if each != header.path]
        names = {file.name for file in self._files if file != header.path}
        return name in names or bool(get_close_matches(name, siblings, cutoff=_LIKE_A_TYPO))

    def _includers(self, header: Path) -> list[tuple[Path, IncludeLine]]:
        lines = ((file, line) for file, own in self._lines.items() for line in own)
        return [(file, line) for file, line in lines if file != header and line.may_name(header)]

    @cached_property
    def _programs(self) -> set[Path]:
        """Return the sources of the project's executables."""
        return {unit.path for t in self._context.model.executables().values() for unit in t.units}

    @cached_property
    def _compiles(self) -> list[NinjaStep]:
        steps = ninja_steps(self._context.tree.build)
        return [step for step in steps if step.output.endswith(OBJECT_SUFFIXES)]

    @cached_property
    def _files(self) -> set[Path]:
        """Return the project's own sources, with the headers beside them and the public ones."""
        context = self._context
        units = (unit for target in context.model.targets.values() for unit in target.units)
        sources = {unit.path for unit in units if context.owner.owns(unit)}
        beside = (file for each in {s.parent for s in sources} for file in each.glob("*.h*"))
        return {*sources, *beside, *(header.path for header in self._headers)}

    @cached_property
    def _lines(self) -> dict[Path, list[IncludeLine]]:
        return {file: [*include_lines(file)] for file in self._files}

    @cached_property
    def _platforms(self) -> set[str]:
        config = self._context.config
        processor = "arm" if re.match("arm|aarch", host_machine()) else "x86"
        return {config.compiler.system, config.cell.backend_kind, processor}
