"""Decides whether a header that does not compile alone was never meant to, in this cell."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.checks.context import CheckContext
from harness.checks.headers.compile import HeaderCompile, compile_headers
from harness.checks.headers.include_lines import code_of, has_include_guard
from harness.checks.headers.includers import IncluderIndex
from harness.checks.headers.names import other_platform_in
from harness.checks.headers.public import PublicHeader
from harness.cmake import OBJECT_SUFFIXES, CompileTemplate, NinjaStep, ninja_steps
from harness.toolchains import host_machine

_ERROR_DIRECTIVE = re.compile(r"#\s*error\b")
_FORBIDS_INCLUDING = re.compile(r"direct|includ|internal|private|instead", re.IGNORECASE)
_CXX = re.compile(r"^\s*(namespace\b|class \w+|template\s*<)", re.MULTILINE)
_LIKE_A_TYPO = 0.85


class HeaderExcuses:
    """The judge of a cell's failed headers. `reached` has the files that the sound ones include."""

    def __init__(
        self, context: CheckContext, includers: IncluderIndex, reached: Collection[Path]
    ) -> None:
        self._context, self._includers, self._reached = context, includers, reached

    def excuse(self, header: PublicHeader, failed: HeaderCompile) -> str:
        """Say why the failure is no fault of the header, or return "" if it is one."""
        if missing := failed.missing_include:
            if not self._is_within_reach(missing, header, failed):
                return f"it needs {missing}, which neither the project nor this cell has"
        elif failed.error and _ERROR_DIRECTIVE.search(failed.error.text):
            message = failed.error.message
            if _FORBIDS_INCLUDING.search(message) or not self.compiles_in_library(header, failed):
                return f"it refuses to be compiled like this: {message}"
        is_used = header.path in self._reached or self._includers.languages_using(header.path)
        if not is_used and (why := self._why_unused(header)):
            return why
        if self._is_fragment(header.path):
            return "it is a fragment, which other files include only in the middle of their code"
        return ""

    def _why_unused(self, header: PublicHeader) -> str:
        """Say why this cell has no use for a header that it has not compiled, if anything shows."""
        if header.is_withheld:
            return "this cell neither installs it nor compiles it"
        if word := other_platform_in(header.spelling, self._platforms):
            return f"it is for another platform, going by '{word}' in its path"
        includers = self._includers.of(header.path)
        if includers and all(each.line.is_conditional for each in includers):
            return "other files include it only under a condition"
        if "CXX" not in header.libraries[0].commands and _CXX.search(code_of(header.path)):
            return "it is C++, which the project does not enable"
        return ""

    def _is_fragment(self, header: Path) -> bool:
        includers = self._includers.of(header)
        if has_include_guard(header):
            # A source may include any header late, and that makes it no fragment.
            late = [each.line.follows_code for each in includers if not each.language]
        else:
            words = {*re.findall(r"\w+", code_of(header))}
            late = [e.line.follows_code or e.line.after_defining in words for e in includers]
        return bool(late) and all(late)

    def compiles_in_library(self, header: PublicHeader, failed: HeaderCompile) -> bool:
        """Say whether a header compiles with the private flags of a library that offers it."""
        context, language = self._context, failed.command.language
        for library in header.libraries:
            target = context.model.targets.get(library.name)
            units = {u.path.name for u in target.units if u.language == language} if target else ()
            own = (s for s in self._compiles if f"{library.name}.dir" in Path(s.output).parts)
            if step := next((each for each in own if Path(each.file).name in units), None):
                command = CompileTemplate.of(step, context.tree.build, language)
                bare = command.from_program(failed.command.words[0])
                return compile_headers(context, bare, [header.path]).ok
        return False

    def _is_within_reach(self, name: str, header: PublicHeader, failed: HeaderCompile) -> bool:
        """Say whether a missing header is the project's, or one that the build itself finds."""
        context, path = self._context, PurePosixPath(name)
        directories = {*context.model.includes, *header.libraries[0].include_dirs}
        if any((directory / name).is_file() for directory in directories):
            return True
        own = [header.path.parent, *filter(context.is_own, directories)]
        if path.parts[1:]:
            return any((directory / path.parts[0]).is_dir() for directory in own)
        # The headers of systems and SDKs, which some write in quotes, all end in .h.
        is_quoted = bool(failed.error and f'"{name}"' in failed.error.text)
        if is_quoted and path.suffix == header.path.suffix != ".h":
            return True
        siblings = [each.name for each in header.path.parent.iterdir() if each != header.path]
        names = {file.name for file in self._includers.files if file != header.path}
        return name in names or bool(get_close_matches(name, siblings, cutoff=_LIKE_A_TYPO))

    @cached_property
    def _compiles(self) -> list[NinjaStep]:
        steps = ninja_steps(self._context.tree.build)
        return [step for step in steps if step.output.endswith(OBJECT_SUFFIXES)]

    @cached_property
    def _platforms(self) -> set[str]:
        config = self._context.config
        processor = "arm" if re.match("arm|aarch", host_machine()) else "x86"
        return {config.compiler.system, config.cell.backend_kind, processor}
