"""Builds and runs a generated consumer for each target, with `scripts/consumer` as its project."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.checks.package.consumer_build import ConsumerBuilder, build_fault
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.installed_headers import (
    InstalledHeaders,
    SuspectHeader,
    with_standard_of,
)
from harness.checks.package.loading import PackageLoader, with_library_dirs
from harness.cmake import CMAKE_SCRIPTS, CellDirectory, ProbedLibrary, probe_commands
from harness.system import process
from harness.system.files import contains, text_if_readable
from harness.system.process import CommandResult

_UNDEFINED = re.compile(r"undefined (?:reference to [`'‘](.*)['’]|symbol: (.*))")  # noqa: RUF001
_NEEDED_BUT_ABSENT = re.compile(r"warning: (\S+), needed by .*, not found")
_NEEDS_A_DEVICE_LINK = b"__cudaRegisterLinkedBinary"


@dataclass(eq=False)
class GeneratedConsumer:
    """The consumer of one exported target or one .pc file, and what has come of it so far."""

    case: str
    target: str
    libraries: Sequence[ProbedLibrary]
    """The target stands for these libraries of the build tree."""
    needs_headers: bool = True
    definition: str = ""
    """For a .pc file, this CMake code defines the target."""
    archives: Sequence[Path] = ()
    library_dirs: Sequence[Path] = ()
    ending: PackageFault | NotCheckedHere | None = None
    is_defined: bool = False
    suspects: list[SuspectHeader] = field(default_factory=list)


def cmake_quoted(text: str | Path) -> str:
    """Return a text as one argument in CMake's language, in which nothing is expanded."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", os.fspath(text)) + '"'


@dataclass(frozen=True)
class GeneratedConsumers:
    """The builder and runner of generated consumers."""

    builder: ConsumerBuilder
    loader: PackageLoader
    headers: InstalledHeaders

    def configure(
        self, consumers: Sequence[GeneratedConsumer], package: str = "", component: str = ""
    ) -> CellDirectory:
        """Configure one project for the consumers. Raise PackageFault if CMake fails."""
        context = self.builder.context
        request = context.new_path("request").with_suffix(".cmake")
        request.write_bytes(os.fsencode("\n".join(self._request(consumers, package, component))))
        defines = {
            "HARNESS_REQUEST": request.as_posix(),
            "HARNESS_LANGUAGES": ";".join(context.libraries[0].commands),
        }
        tree = self.builder.configure(CMAKE_SCRIPTS / "consumer", defines)
        self.builder.require_ours(package, text_if_readable(tree.build / "found.txt"))
        for number, consumer in enumerate(consumers):
            consumer.is_defined = (tree.build / f"consumer_{number}.txt").exists()
        return tree

    def _request(
        self, consumers: Sequence[GeneratedConsumer], package: str, component: str
    ) -> Iterator[str]:
        context = self.builder.context
        yield f"set(_harness_package {cmake_quoted(package)})"
        yield f"set(_harness_components {cmake_quoted(component)})"
        yield f"set(_harness_targets {' '.join(cmake_quoted(each.target) for each in consumers)})"
        for number, each in enumerate(consumers):
            # A C program shows whether a C library names all that it needs, such as libm.
            languages = {
                name for library in each.libraries for name in context.languages_of(library)
            }
            is_c = languages == {"C"} or "CXX" not in context.libraries[0].commands
            yield f"set(_harness_language_{number} {'c' if is_c else 'cpp'})"
            yield f"set(_harness_archives_{number} {' '.join(map(cmake_quoted, each.archives))})"
            targets = filter(None, (context.model.targets.get(lib.name) for lib in each.libraries))
            files = (self.builder.now_at(target.artifact) for target in targets if target.artifact)
            is_relocatable = any(contains(file, [_NEEDS_A_DEVICE_LINK]) for file in files)
            yield f"set(_harness_is_relocatable_{number} {'ON' if is_relocatable else 'OFF'})"
            yield each.definition

    def build_and_run(self, consumers: Sequence[GeneratedConsumer], tree: CellDirectory) -> None:
        """Try each consumer of a configured tree, and leave on it how that ended."""
        context, commands = self.builder.context, probe_commands(tree.build)
        defined = {number: each for number, each in enumerate(consumers) if each.is_defined}
        failed: dict[int, CommandResult] = {}
        directories = [directory for each in consumers for directory in each.library_dirs]
        builder = replace(self.builder, env=with_library_dirs(self.builder.env, directories))
        if defined and not builder.build(tree).ok:
            ends = {n: builder.build(tree, f"consumer_{n}") for n in defined if n in commands}
            failed = {number: ended for number, ended in ends.items() if not ended.ok}

        def try_one(number: int) -> None:
            consumer = defined[number]
            kind, _, file = text_if_readable(tree.build / f"consumer_{number}.txt").partition("\n")
            env = with_library_dirs(self.loader.env, consumer.library_dirs)
            try:
                if kind == "MODULE_LIBRARY":  # Whatever opens it has loaded the package already.
                    env = with_library_dirs(env, self.builder.prefix.library_dirs)
                if kind in ("EXECUTABLE", "MODULE_LIBRARY"):
                    self.loader.load(Path(file), env)
                    return
                own, libraries = commands[number], consumer.libraries
                if consumer.definition and libraries:
                    own = with_standard_of(own, libraries[0])
                needed = consumer.needs_headers
                consumer.suspects = self.headers.try_with(libraries, own, needs_headers=needed)
                if number in failed:
                    self._raise_for_link(failed[number], tree, env)
                self.loader.run(Path(file), env)
            except (PackageFault, NotCheckedHere) as ending:
                consumer.ending = ending

        context.in_parallel(try_one, defined)

    def _raise_for_link(
        self, ended: CommandResult, tree: CellDirectory, env: Mapping[str, str]
    ) -> None:
        if absent := _NEEDED_BUT_ABSENT.search(ended.output):
            raise self.loader.judge_missing(absent[1], ended.output)
        missing = {"".join(found).strip() for found in _UNDEFINED.findall(ended.output)}
        if missing and missing <= self._symbols_of_programs(env):
            names = ", ".join(sorted(missing)[:3])
            raise NotCheckedHere(f"the library leaves it to its users to define {names}")
        raise build_fault(
            ended,
            tree,
            "a program cannot link to the installed library. If a symbol or a library is missing, "
            "the package has to hold it, or name it with find_dependency, Requires or Libs.",
        )

    def _symbols_of_programs(self, env: Mapping[str, str]) -> set[str]:
        """Return the symbols that the project's own programs define, apart from their libraries."""
        context = self.builder.context
        build = self.builder.now_at(context.tree.build)
        targets = context.model.targets.values()
        beside = {u.path.parent for t in targets if t.type != "EXECUTABLE" for u in t.units}
        # A program that compiles one of the library's sources itself only hides that it is missing.
        own = {
            (f"{target.name}.dir", f"{unit.path.name}.o")
            for target in context.model.executables().values()
            for unit in target.units
            if unit.path.parent not in beside
            or contains(self.builder.now_at(unit.path), [b"main("])
        }
        files = build.rglob("*.o")
        objects = [file for file in files if any((part, file.name) in own for part in file.parts)]
        lines: list[str] = []
        for start in range(0, len(objects), 100):
            words = ["nm", "-C", "--defined-only", "-g", *map(str, objects[start : start + 100])]
            process.run_process(words, env=env, on_line=lines.append, stop=context.resources.stop)
        return {found[1] for line in lines if (found := re.fullmatch(r"\w+ [TDBR] (.*)", line))}
