"""Configures and builds a CMake project against the moved package, with the cell's toolchain."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from harness.checks.context import CheckContext
from harness.checks.headers.compile import at_its_location, first_error_in
from harness.checks.package.failure import NotCheckedHere, PackageFault, first_cmake_error
from harness.checks.package.prefix import MovedPrefix
from harness.cmake import CellDirectory, build_tool_path, cmake_command, dependency_defines
from harness.system.files import real, text_if_readable
from harness.system.process import CommandResult
from harness.toolchains import VISUAL_STUDIO, CMakeGenerator

_NOT_FOR_CONSUMERS = re.compile(
    r"HARNESS_.*|CMAKE_PROJECT_.*|CMAKE_(MODULE_PATH|INSTALL_PREFIX)|CMAKE_\w+_RPATH"
    r"|CMAKE_\w+_(LAUNCHER|OUTPUT_DIRECTORY|CLANG_TIDY|CPPCHECK|CPPLINT|INCLUDE_WHAT_YOU_USE)"
)
_TOOL_COMPLAINS = re.compile(r"ninja: error|\S*\bld(\.\w+)?: ")
_NOT_FOUND = re.compile(r'(?:provided by|Could NOT find) "?([\w.+-]+)')


@dataclass(frozen=True)
class ConsumerBuilder:
    """The builder of consumers, for use while the cell's sources and build tree are hidden."""

    context: CheckContext
    prefix: MovedPrefix
    packages: Collection[str]
    """These are the names of the CMake packages in the prefix."""
    now_at: Callable[[Path], Path]
    """This returns where a hidden path is."""
    env: Mapping[str, str]

    def configure(self, source: Path, defines: Mapping[str, str] | None = None) -> CellDirectory:
        """Configure a consumer in a new tree. Only the harness's own is given `defines`."""
        home = self.context.new_path("consumer")
        tree = replace(self.context.tree, home=home, source=source)
        tree.build.mkdir(parents=True)
        known = {} if defines is None else self._copy_what_cmake_knows_of_compilers(tree)
        given = {**self._defines, **known, **(defines or {})}
        words = [*cmake_command(tree, CMakeGenerator(), given), "--no-warn-unused-cli"]
        if not (ended := self.context.run(words, tree.build, self.env, self.context.timeout)).ok:
            for name in _NOT_FOUND.findall(" ".join(ended.output.split()))[:1]:
                self.excuse_if_built_with_the_project(name)
            raise PackageFault(first_cmake_error(ended), ended.output)
        return tree

    def require_ours(self, package: str, directory: str) -> None:
        """Raise PackageFault if a consumer found a package elsewhere than in the moved prefix."""
        if package and not real(Path(directory)).is_relative_to(real(self.prefix.path)):
            raise PackageFault(
                f"find_package({package}) does not find the installed package, but another in "
                f"{directory}. Install its config file to lib/cmake/{package}, with a version file "
                "if users ask for a version."
            )

    def excuse_if_built_with_the_project(self, dependency: str) -> None:
        """Raise NotCheckedHere if the package rightly asks for something that this host lacks."""
        built = {n.lower().removesuffix("_binary_dir") for n in self._cache if "_BINARY_DIR" in n}
        built |= {
            n.lower().rpartition("_dir_")[2] for n in self._cache if "CONTENT_SOURCE_DIR_" in n
        }
        own = {*map(str.lower, self.packages), self._cache.get("CMAKE_PROJECT_NAME", "").lower()}
        if dependency.lower() in built - own:
            raise NotCheckedHere(
                f"the package needs {dependency}, which the project builds for itself and does not "
                "install. To try the package, give an installed one under [dependencies]."
            )

    def build(self, tree: CellDirectory, *targets: str) -> CommandResult:
        """Build as much of a consumer as can be built."""
        words: list[str | Path] = [build_tool_path("ninja"), "-k0", *targets]
        return self.context.run(words, tree.build, {**self.env, "LC_ALL": "C"})

    @cached_property
    def _cache(self) -> dict[str, str]:
        """Return all of the cell's CMake cache, with the internal entries that its model lacks."""
        text = text_if_readable(self.now_at(self.context.tree.build) / "CMakeCache.txt")
        return dict(re.findall(r"^([\w.+-]+):\w+=(.*?)\r?$", text, re.MULTILINE))

    @cached_property
    def _defines(self) -> dict[str, str]:
        """Return the cell's toolchain and the places of its dependencies, but none of its options.

        A package that works only if its user sets the build's options is faulty.
        """
        config, home = self.context.config, self.context.tree.home
        config = replace(config, layers=tuple(each for each in config.layers if not each.scripts))
        given = config.defines.items()
        paths = {
            n: v for n, v in given if Path(v).is_absolute() and not Path(v).is_relative_to(home)
        }
        defines = {**paths, **dict(self._found_packages()), **dependency_defines(config)}
        defines |= {name: value for name, value in self._cache.items() if name.startswith("VCPKG_")}
        defines = {n: v for n, v in defines.items() if not _NOT_FOR_CONSUMERS.match(n)}
        for name in defines.keys() & {"CMAKE_TOOLCHAIN_FILE", "VCPKG_INSTALLED_DIR"}:
            defines[name] = self.now_at(Path(defines[name])).as_posix()
        prefixes = [self.prefix.path.as_posix(), defines.get("CMAKE_PREFIX_PATH")]
        roots = [self.prefix.path.as_posix(), defines.get("CMAKE_FIND_ROOT_PATH")]
        return defines | {
            "CMAKE_PREFIX_PATH": ";".join(filter(None, prefixes)),
            "CMAKE_FIND_ROOT_PATH": ";".join(filter(None, roots)),
            "CMAKE_FIND_PACKAGE_NO_PACKAGE_REGISTRY": "ON",
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
            "VCPKG_MANIFEST_MODE": "OFF",
        }

    def _found_packages(self) -> list[tuple[str, str]]:
        """Return the directory in which the build found each package of another project."""
        own = {*map(str.lower, self.packages)}
        found = ((n, self.now_at(Path(v))) for n, v in self.context.model.cache.items() if v)
        return [
            (name, directory.as_posix())
            for name, directory in found
            if name.endswith("_DIR")
            and name[:-4].lower() not in own
            and directory.is_absolute()
            and {"pkgRedirects", "_deps"}.isdisjoint(directory.parts)
            and any(directory.glob("*[Cc]onfig.cmake"))
        ]

    def _copy_what_cmake_knows_of_compilers(self, tree: CellDirectory) -> dict[str, str]:
        """Spare CMake its trial builds, which take longer than all the rest of a consumer.

        Return the defines that go with the copy.
        """
        known = self.now_at(self.context.tree.build).glob("CMakeFiles/*/CMakeSystem.cmake")
        has_toolchain_file = self._cache.get(
            "CMAKE_TOOLCHAIN_FILE", os.getenv("CMAKE_TOOLCHAIN_FILE")
        )
        if has_toolchain_file or self.context.config.generator.kind == VISUAL_STUDIO:
            return {}
        for system in known:
            (directory := tree.build / "CMakeFiles" / system.parent.name).mkdir(parents=True)
            for file in system.parent.glob("*.cmake"):
                shutil.copyfile(file, directory / file.name)
        kept = re.compile(r"CMAKE_(EXECUTABLE_FORMAT|PLATFORM_INFO_INITIALIZED|\w+_ARCHITECTURES)")
        return {name: value for name, value in self._cache.items() if kept.fullmatch(name)}


def build_fault(ended: CommandResult, tree: CellDirectory, what: str) -> PackageFault:
    """Return the fault that a consumer's failed build shows. `what` says what failed."""
    error = first_error_in(ended.output, tree.build)
    lines = (line for line in ended.output.splitlines() if _TOOL_COMPLAINS.match(line))
    text = at_its_location(error) if error else next(lines, ended.ending)
    return PackageFault(f"{text}\n{what}", ended.output)
