"""Builds a dependency from source, once for each toolchain."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.cache import eviction, integrity, layout
from harness.cmake.analysis.gpu_options import mentions_backend
from harness.cmake.analysis.inference import OLD_MINIMUM
from harness.cmake.analysis.scan import CMakeProjectScan, scan_cmake_project
from harness.cmake.analysis.test_options import switches_against_tests
from harness.cmake.cell_dir import CellDirectory, load_record, save_record
from harness.cmake.configure.injected_scripts import cross_prefix_settings
from harness.cmake.configure.invoke import run_cmake
from harness.cmake.native_build import BuildObserver, BuildResources
from harness.cmake.ninja.launchers import CompilerLaunchers, launcher_settings
from harness.cmake.ninja.run import NinjaBuild
from harness.cmake.reuse.outside_files import FileStates, first_changed_path
from harness.launcher.settings import is_in_cell
from harness.system import locks
from harness.system.files import remove_tree
from harness.system.verbose import VERBOSE_LOG
from harness.toolchains import (
    BuildConfig,
    BuildSettings,
    CMakeGenerator,
    CompilerIdentity,
    SourceDependency,
    settings_for_prefix,
)

_TOOLCHAIN_DEFINE = re.compile(
    r"CMAKE_(?!PROJECT_\w*INCLUDE$|\w+_OUTPUT_DIRECTORY|INSTALL_).*|HARNESS_.*|Python3?_EXECUTABLE",
    re.I,
)
_DEFAULT_DEFINES = {
    "CMAKE_POSITION_INDEPENDENT_CODE": "ON",
    "gtest_force_shared_crt": "ON",  # Else GoogleTest alone links Microsoft's runtime statically.
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "ON",
    OLD_MINIMUM.name: str(OLD_MINIMUM.value),
}


class DependencyBuildError(Exception):
    """A dependency did not configure or build. The message has its first error."""


def dependencies_to_build(build_config: BuildConfig) -> list[SourceDependency]:
    """Return the dependencies that have to be built from source for this cell."""
    return [each for part in build_config.layers for each in part.builds if each.source.installed]


def build_dependencies(
    build_config: BuildConfig,
    compilers: Sequence[CompilerIdentity],
    held: ExitStack,
    build_resources: BuildResources,
    observer: Callable[[str], BuildObserver],
) -> BuildConfig:
    """Build the dependencies, and return the build config with their prefixes added.

    `observer` is called with the name of each stage.
    """
    for each in dependencies_to_build(build_config):
        stage = observer(f"build {each.name}")
        settings = _provide_one(each, build_config, compilers, held, build_resources, stage)
        build_config = build_config.plus(settings)
    return build_config


def _provide_one(
    wanted: SourceDependency,
    build_config: BuildConfig,
    compilers: Sequence[CompilerIdentity],
    held: ExitStack,
    build_resources: BuildResources,
    observer: BuildObserver,
) -> BuildSettings:
    """Build one dependency unless the cache has it, and return the settings that find it.

    It can use the dependencies that the build config has so far.
    """
    name = wanted.name
    found = scan_cmake_project(wanted.source.prefix / wanted.subdirectory)
    toolchain = dependency_build_config(build_config, found)
    defines = _DEFAULT_DEFINES | switches_against_tests(found) | dependency_defines(toolchain)
    defines |= wanted.defines
    env = toolchain.env
    identity = [wanted.source.prefix, wanted.subdirectory, defines, env, str(build_config.compiler)]
    used = [each for each in compilers if each.path.as_posix() in defines.values()]
    identity += [_toolchain_file_digest(defines, found.source), [each.digest for each in used]]
    home = layout.dependency(f"{name} for {build_config.compiler}", identity)
    prefix, marker = home / "prefix", home / ".complete"
    eviction.use(home, held, build_resources.stop)
    with locks.hold(locks.beside(home), build_resources.stop):
        why = _why_rebuild(load_record(marker, FileStates), prefix)
        decision = f"is built, because {why}" if why else "is reused, because nothing changed"
        VERBOSE_LOG.debug("The dependency %s %s.", name, decision)
        if why:
            remove_tree(home)
            held.callback(eviction.forget_size, home)
            # The build may write to its sources, which other toolchains use too.
            shutil.copytree(wanted.source.prefix, home / "source", symlinks=True)
            source, scans = home / "source" / wanted.subdirectory, home / "scans"
            tree = CellDirectory(home=home, source=source, variables=env)
            defines["CMAKE_INSTALL_PREFIX"] = prefix.as_posix()
            launchers = CompilerLaunchers(tree, build_config, used, scans=scans, top=None)
            ninja = NinjaBuild(tree, ["install"], launchers, build_resources, observer)
            if error := _install(ninja, defines):
                raise DependencyBuildError(f"the dependency {name} does not build: {error}")
            if build_resources.was_refused_a_download():
                raise DependencyBuildError(f"the dependency {name} was built without a download")
            read = (each for scan in launchers.scans().values() for each in scan.files.items())
            headers = {path: state for path, state in read if not is_in_cell(path)}
            for leftover in (tree.build, scans, Path(launchers.settings.objects)):
                remove_tree(leftover)
            integrity.record_files(prefix)
            save_record(marker, headers)
    settings = settings_for_prefix(prefix, wanted.variable)
    return settings.on_default_paths(prefix) if wanted.on_default_paths else settings


def _why_rebuild(headers: FileStates | None, prefix: Path) -> str | None:
    """Say why an installed dependency cannot be reused, or return None if it can."""
    if headers is None:
        return "the cache has no build of it with this toolchain and these settings"
    if changed := first_changed_path(headers):
        return f"{changed} changed"
    return None if integrity.is_intact(prefix) else "its installed files were changed"


def dependency_build_config(build_config: BuildConfig, dependency: CMakeProjectScan) -> BuildConfig:
    """Return a dependency's build config, without the scripts that are meant for the project.

    If the dependency shows no sign of the cell's backend, it gets only the host's toolchain, so
    that one build serves every backend.
    """
    has_device_code = mentions_backend(dependency, build_config.cell.backend)
    toolchain = build_config if has_device_code else build_config.on_host
    # Built for coverage, a dependency would write its counts into the cache.
    layers = tuple(layer for layer in toolchain.layers if not (layer.scripts or layer.gcov))
    toolchain = replace(toolchain, layers=layers)
    return toolchain.plus(launcher_settings(), cross_prefix_settings(build_config))


def _toolchain_file_digest(defines: Mapping[str, str], source: Path) -> str | None:
    """Return a digest of the toolchain file and of what it includes, if there is one."""
    file = defines.get("CMAKE_TOOLCHAIN_FILE") or os.getenv("CMAKE_TOOLCHAIN_FILE")
    return scan_cmake_project(source, source / file).digest if file else None


def dependency_defines(toolchain: BuildConfig) -> dict[str, str]:
    """Return the toolchain's defines that apply to a dependency, with warnings off."""
    given, own = toolchain.defines, toolchain.cell.backend.toolchain_defines
    defines = {n: v for n, v in given.items() if n in own or _TOOLCHAIN_DEFINE.fullmatch(n)}
    # The project's flags may turn warnings into errors, which must not fail a dependency.
    quiet = toolchain.compiler.family.syntax.no_warnings
    defines["CMAKE_CXX_FLAGS"] = f"{defines.get('CMAKE_CXX_FLAGS', '')} {quiet}"
    defines.pop("CMAKE_COMPILE_WARNING_AS_ERROR", None)
    return defines


def _install(ninja: NinjaBuild, defines: Mapping[str, str]) -> str | None:
    """Configure, build and install a dependency. Return the first error, if there is one."""
    with ninja.resources.jobserver.hold():
        ninja.observer.started()
        log, stop = ninja.observer.log, ninja.resources.stop
        ended = run_cmake(
            ninja.tree, CMakeGenerator(), defines, ninja.resources.variables, log, stop
        )
    ninja = replace(ninja, observer=replace(ninja.observer, started=lambda: None))
    return ended.error or ninja.run((), {"DESTDIR": "", "CMAKE_INSTALL_MODE": "COPY"}).error
