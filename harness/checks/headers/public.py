"""Decides which headers are public, and to which libraries each may belong."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path, PurePath

from harness.checks.context import CheckContext
from harness.checks.headers.includers import IncluderIndex
from harness.checks.headers.names import (
    FRAGMENT_SUFFIXES,
    HEADER_SUFFIXES,
    is_beside_the_library,
    why_not_alone,
)
from harness.checks.imported_targets import imported_targets, library_behind
from harness.cmake import ProbedLibrary
from harness.system.files import relative

_SUFFIXES = HEADER_SUFFIXES + FRAGMENT_SUFFIXES
_THIRD_PARTY = re.compile(r"(third|3rd)[-_]?party|vendor(ed)?|externals?|_?deps", re.IGNORECASE)
_INCLUDE_DIRECTORY = re.compile(r"includes?|inc", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class PublicHeader:
    """A header that the project offers to its users."""

    path: Path
    case: str
    """This is its path from the source directory."""
    spelling: PurePath
    """This is its path below the include directory."""
    libraries: tuple[ProbedLibrary, ...]
    """It may belong to any of these. The likeliest is first."""
    is_added: bool
    """If true, the matrix asks for it, so nothing excuses a failure."""
    is_withheld: bool
    """If true, the project installs other headers, and not this one."""
    why_skipped: str


class PublicHeaderFinder:
    """The finder of one cell's public libraries and headers."""

    def __init__(self, context: CheckContext) -> None:
        self._context, self._source = context, context.tree.source
        self._base, *every = context.libraries
        self._own = [library for library in every if context.is_own(library.directory)]
        self.includers = IncluderIndex(context)
        self.headers_in = cache(self._headers_in)
        """This returns the project's own headers below a directory."""

    @cached_property
    def libraries(self) -> list[ProbedLibrary]:
        """Return the libraries that the project installs, or else all but those of its tests."""
        context = self._context
        sources = {each.source for each in context.installed}
        names = (name for file in sources for name in imported_targets(file))
        exported = {library_behind(name, self._own) for name in names}
        targets = context.model.targets
        built = {name for name, target in targets.items() if target.artifact in sources}
        installed = [each for each in self._own if each in exported or each.name in built]
        return installed or [
            each
            for each in self._own
            if each.is_in_all and not is_beside_the_library(self._from_source(each.directory))
        ]

    @cached_property
    def installed(self) -> dict[Path, list[Path]]:
        """Map each header that the project's own rules install to its destinations."""
        files = (each for each in self._context.installed if self._context.is_own(each.declared_in))
        destinations: dict[Path, list[Path]] = {}
        for file in (each for each in files if _is_installed_header(each.destination)):
            destinations.setdefault(file.source, []).append(file.destination)
        return destinations

    def owns(self, header: Path) -> bool:
        """Say whether a header is the project's own.

        Below the project's `include`, a name such as `ext` or `contrib` is no sign that it is not.
        """
        root = next((p for p in header.parents if _INCLUDE_DIRECTORY.fullmatch(p.name)), None)
        if not (root and self._context.is_own(root)):
            return self._context.owner.owns_file(header)
        return not any(map(_THIRD_PARTY.fullmatch, header.relative_to(root).parts[:-1]))

    def own_include_dirs(self, library: ProbedLibrary) -> list[Path]:
        """Return those of a library's include directories that hold the project's own sources."""
        return [each for each in library.include_dirs if self._context.is_own(each)]

    def find(self) -> list[PublicHeader]:
        """Return the public headers, in the order of their paths."""
        settings, paths = self._context.config.settings.checks, {*self.installed}
        for library in self.libraries or [self._base]:
            paths.update(library.declared_headers or self._undeclared(library))
        added = {path for glob in settings.added_headers for path in self._added_by(glob)}
        headers = (self._describe(path, is_added=path in added) for path in {*paths, *added})
        return sorted(headers, key=lambda header: header.case)

    def _undeclared(self, library: ProbedLibrary) -> Iterator[Path]:
        """Yield the public headers of a library that lists none, from its include directories."""
        for directory in self.own_include_dirs(library):
            if self.is_for_users(directory):
                yield from self.headers_in(directory)
            elif library.name and not self.installed:
                # Private headers may lie here too. Those that other targets include are not.
                has_sources = any(directory in each.parents for each in self._library_sources)
                headers = self.headers_in(directory)
                yield from (h for h in headers if not has_sources or self._is_used(h, library))

    def is_for_users(self, directory: Path) -> bool:
        """Say whether an include directory is set aside for public headers, as `include` is."""
        is_named = any(map(_INCLUDE_DIRECTORY.fullmatch, self._from_source(directory).parts))
        return is_named and not any(directory in each.parents for each in self._library_sources)

    def _is_used(self, header: Path, library: ProbedLibrary) -> bool:
        is_its_own = header.stem == library.name.removeprefix("lib")
        return is_its_own or self.includers.is_used_by_a_program(header)

    @cached_property
    def _library_sources(self) -> set[Path]:
        targets = (t for t in self._context.model.targets.values() if t.type != "EXECUTABLE")
        paths = (unit.path for target in targets for unit in target.units)
        return {path for path in paths if not is_beside_the_library(self._from_source(path.parent))}

    def _headers_in(self, directory: Path) -> list[Path]:
        found = []
        for top, below, names in os.walk(directory):
            # Below `include`, a directory such as `testing` is a part of the library.
            is_mixed = Path(top) == directory and not self.is_for_users(directory)
            below[:] = [n for n in below if not (is_mixed and is_beside_the_library(PurePath(n)))]
            found += [Path(top, name) for name in names if name.endswith(_SUFFIXES)]
        return [path for path in found if path.is_file() and self.owns(path)]

    def _added_by(self, glob: str) -> list[Path]:
        matches = [*self._source.glob(glob)]
        files = [path for path in matches if path.is_file()]
        files += (path for each in matches if each.is_dir() for path in self.headers_in(each))
        if not files:
            self._context.note(f"`add` under `headers` matches no file: '{glob}'. Check the path.")
        return files

    def _describe(self, path: Path, *, is_added: bool) -> PublicHeader:
        tree, everything = self._context.tree, self.libraries or [self._base]
        is_generated = path.is_relative_to(tree.build)
        case = relative(path, tree.build if is_generated else self._source)
        case = f"(build)/{case}" if is_generated else case
        declaring = [each for each in everything if path in each.declared_headers]
        offering = [each for each in everything if {*each.include_dirs} & {*path.parents}]
        roots = [
            d for each in declaring or offering for d in each.include_dirs if d in path.parents
        ]
        spelling = path.relative_to(max(roots)) if roots else PurePath(case)
        words = {*re.findall(r"[a-z0-9]+", case.lower())}

        def distance(library: ProbedLibrary) -> tuple[int, int]:
            own = {*re.findall(r"[a-z0-9]+", library.name.lower())}
            return len(own - words), -len(own & words)

        return PublicHeader(
            path=path,
            case=case,
            spelling=spelling,
            libraries=tuple(sorted(declaring or offering or everything, key=distance)),
            is_added=is_added,
            is_withheld=bool(self.installed) and path not in self.installed and not declaring,
            why_skipped=self._why_skipped(path, case, spelling, is_added=is_added),
        )

    def _why_skipped(self, path: Path, case: str, spelling: PurePath, *, is_added: bool) -> str:
        context = self._context
        if _is_matched([case, spelling.as_posix()], context.config.settings.checks.skipped_headers):
            return "the matrix lists it under `skip`"
        if is_added:
            return ""
        if not (self.owns(path) or path.is_relative_to(context.tree.build)):
            return "it belongs to another project"
        return why_not_alone(spelling)

    def _from_source(self, path: Path) -> PurePath:
        return PurePath(*(part for part in relative(path, self._source).split("/") if part != ".."))


def _is_installed_header(destination: Path) -> bool:
    """Say whether an installed file is a header for users, and not one of an example."""
    parts = destination.parts
    is_data = "share" in parts and not any(map(_INCLUDE_DIRECTORY.fullmatch, parts))
    return destination.name.endswith(_SUFFIXES) and not is_data


def _is_matched(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Say whether a glob matches one of a header's names, or a directory above it."""
    patterns = {each for glob in globs for each in (glob, glob.replace("**/", ""), f"{glob}/*")}
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
