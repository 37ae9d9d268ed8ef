"""Checks that a library's headers work as installed, wherever they work in the build tree."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.checks.context import CheckContext
from harness.checks.headers.compile import HeaderCompile, commands_for, compile_headers
from harness.checks.headers.include_lines import include_lines
from harness.checks.headers.public import PublicHeader, PublicHeaderFinder
from harness.checks.package.failure import PackageFault
from harness.checks.package.prefix import MovedPrefix
from harness.cmake import CompileTemplate, ProbedLibrary
from harness.model.results import first_few
from harness.model.steps import HEADERS

_GENERATED = re.compile(r"(?i)export|config|version")
_FOR_TESTS = re.compile(r"(?i)(?<![a-z])(test|mock|fake|bench)")
_LINE_OF_THE_SOURCE = re.compile(r"[/\\]include\d+\.\w+[:(](\d+)")


@dataclass(frozen=True)
class SuspectHeader:
    """A header that does not compile as installed. That is a fault if it does in the build tree."""

    header: PublicHeader
    library: ProbedLibrary
    failed: HeaderCompile


class InstalledHeaders:
    """The public headers of a moved package. Make it before the sources are hidden."""

    def __init__(self, context: CheckContext, prefix: MovedPrefix) -> None:
        self._context, self._prefix = context, prefix
        finder = PublicHeaderFinder(context)
        self._headers = [header for header in finder.find() if not header.why_skipped]
        self._places = {
            header.path: max(places, key=lambda place: place.match(header.spelling.as_posix()))
            for header in self._headers
            if (
                places := [
                    *filter(None, map(prefix.place_of, finder.installed.get(header.path, ())))
                ]
            )
        }
        names = {file.name for file in prefix.files}
        directories = {d for each in context.libraries for d in finder.own_include_dirs(each)}
        self._private_dirs = [*filter(context.is_own, context.model.includes)]
        self._left_out = {
            header.relative_to(directory).as_posix(): header
            for directory in directories
            for header in finder.headers_in(directory)
            if header.name not in names
        }
        """This maps the spelling of each of the project's headers that the package lacks."""
        for_users = [*filter(finder.is_for_users, directories)]
        public = [h for h in self._headers if {*h.path.parents}.intersection(for_users)]
        self._forgotten = {
            header: _is_missed(header, finder)
            for header in public
            if header.path.name not in names and not _FOR_TESTS.search(header.spelling.as_posix())
        }
        """These public headers are not installed. Each says whether users are sure to miss it."""
        self._spelt_by_users = {
            header
            for header in self._headers
            if (header in public and header.path.name in names)
            or (
                any(header.path in library.declared_headers for library in header.libraries)
                and header.spelling.as_posix()
                in (e.line.name for e in finder.includers.of(header.path))
            )
        }
        """Users include these by the path that they have below their include directory."""

    def note_left_out(self) -> None:
        """Add a note about the public headers that may have been left out on purpose."""
        if names := [header.case for header, is_fault in self._forgotten.items() if not is_fault]:
            self._context.note(f"the package does not install {first_few(names)}")

    def try_with(
        self,
        libraries: Sequence[ProbedLibrary],
        commands: Mapping[str, CompileTemplate],
        *,
        needs_headers: bool,
    ) -> list[SuspectHeader]:
        """Compile the libraries' installed headers as a consumer does. Return any that fail.

        With `needs_headers`, it is a fault if the consumer is given none of them.
        """
        owners = {
            h: own[0]
            for h in self._headers
            if (own := [*filter(libraries.__contains__, h.libraries)])
        }
        offered = [h for h, own in owners.items() if {*own.include_dirs} & {*h.path.parents}]
        installed = {h: self._places[h.path] for h in owners if h.path in self._places}
        if needs_headers and (names := [h.case for h in offered if self._forgotten.get(h)]):
            raise PackageFault(f"the package does not install {first_few(names)}. Install it too.")
        directories = {d for command in commands.values() for d in command.include_dirs}
        reachable = {h: file for h, file in installed.items() if directories & {*file.parents}}
        if needs_headers and not reachable and (lost := [h for h in offered if h in installed]):
            raise PackageFault(
                f"no include directory leads to {self._prefix.name_of(installed[lost[0]])}. Give "
                "the target one with $<INSTALL_INTERFACE:...>, or a .pc file one under Cflags."
            )
        for header in (h for h in offered if h in reachable and h in self._spelt_by_users):
            self._require_same_spelling(header, owners[header], directories)
        groups: defaultdict[CompileTemplate, list[PublicHeader]] = defaultdict(list)
        for header in reachable:
            languages = self._context.languages_of(owners[header])
            for command in [*commands_for(header.path, commands, languages)][:1]:
                groups[command].append(header)
        failures = (
            each for command, own in groups.items() for each in self._failures(command, own)
        )
        return [SuspectHeader(header, owners[header], failed) for header, failed in failures]

    def _require_same_spelling(
        self, header: PublicHeader, library: ProbedLibrary, directories: Collection[Path]
    ) -> None:
        """Raise PackageFault if the `#include` that works in the build tree no longer does.

        A header with a bare name may be installed into a directory of the project's name.
        """
        file = self._places[header.path]
        before, now = (
            {path.relative_to(each) for each in roots if each in path.parents}
            for path, roots in ((header.path, library.include_dirs), (file, directories))
        )
        is_nested = any(each.parts[0] == "include" for each in now)
        if before.isdisjoint(now) and (header.spelling.parts[1:] or is_nested):
            raise PackageFault(
                f"<{header.spelling.as_posix()}> is installed as {self._prefix.name_of(file)}, "
                f"where users would have to write <{min(now).as_posix()}>. Correct its "
                "DESTINATION, or the include directory."
            )

    def _failures(
        self, command: CompileTemplate, headers: Sequence[PublicHeader]
    ) -> Iterator[tuple[PublicHeader, HeaderCompile]]:
        """Compile the headers together, which is quick, and look closer only at one that fails."""
        while headers:
            end = compile_headers(self._context, command, [self._places[h.path] for h in headers])
            if end.ok:
                self._require_own_copies(end)
                return
            if not headers[1:]:
                yield headers[0], end
                return
            line = _LINE_OF_THE_SOURCE.search(end.ended.output)
            at = min(int(line[1]), len(headers)) if line else 1
            yield from self._failures(command, [headers[at - 1]])
            headers = headers[at:]

    def _require_own_copies(self, end: HeaderCompile) -> None:
        """Raise PackageFault if another copy of the project, on this host, made up for a header."""
        own = {file for file in end.read if file.is_relative_to(self._prefix.path)}
        for file in sorted(own) if self._left_out else ():
            for name in {line.name for line in include_lines(file)} & self._left_out.keys():
                if "/" in name and any(f.as_posix().endswith(f"/{name}") for f in end.read - own):
                    raise PackageFault(
                        f"{self._prefix.name_of(file)} includes {name}, which is not installed. It "
                        "was found only because this host has another copy. Install it too."
                    )

    def confirm(self, suspects: Sequence[SuspectHeader]) -> None:
        """Raise PackageFault for the first suspect that is a fault. Nothing may be hidden."""
        for each in suspects:
            name, failed = each.header.spelling.as_posix(), each.failed
            command = each.library.commands.get(failed.command.language)
            if self._is_left_out(failed.missing_include, each.header):
                why = f"includes {failed.missing_include}, which is not installed. Install it too."
            elif command and compile_headers(self._context, command, [each.header.path]).ok:
                why = (
                    "compiles in the build tree, but not as installed. The package lacks a header, "
                    "an include directory, a define or a standard that it has there."
                )
            else:
                self._note_unusable(each)
                continue
            raise PackageFault(failed.explained(f"{name} {why}"), failed.ended.output)

    def _is_left_out(self, name: str, header: PublicHeader) -> bool:
        """Say whether an included name is that of a project's file which the package lacks."""
        files = (directory / name for directory in (header.path.parent, *self._private_dirs))
        is_installed = any(file.name == Path(name).name for file in self._prefix.files)
        return (
            bool(name)
            and not is_installed
            and (name in self._left_out or any(map(Path.is_file, files)))
        )

    def _note_unusable(self, suspect: SuspectHeader) -> None:
        if HEADERS not in self._context.config.settings.checks.enabled:
            self._context.note(
                f"{suspect.header.case} compiles neither as installed nor in the build tree. "
                "--check headers says whether it should."
            )


def _is_missed(header: PublicHeader, finder: PublicHeaderFinder) -> bool:
    """Say whether leaving a header out of the package is a fault, and no choice.

    It is if no real header is installed at all, or if a program uses this one and its neighbours
    are installed. An amalgamation, or the headers of a tool, have no installed neighbours.
    """
    if all(_GENERATED.search(path.stem) for path in finder.installed):
        return True
    tree = header.path.parents[max(0, len(header.spelling.parts) - 2)]
    has_neighbours = any(tree in path.parents for path in finder.installed)
    return has_neighbours and finder.includers.is_used_by_a_program(header.path)


def with_standard_of(
    commands: Mapping[str, CompileTemplate], library: ProbedLibrary
) -> dict[str, CompileTemplate]:
    """Return the commands with a library's standard, which a .pc file leaves to its user."""

    def standard(language: str) -> list[str]:
        words = library.commands[language].words if language in library.commands else ()
        return [word for word in words if re.match(r"-std=|[-/]std:", word)]

    return {name: replace(c, words=(*c.words, *standard(name))) for name, c in commands.items()}
