"""Builds a dependency from source, once for each toolchain."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.cache import eviction, integrity, layout
from harness.cmake.analysis.inference import OLD_MINIMUM
from harness.cmake.analysis.scan import CMakeProjectScan, scan_cmake_project
from harness.cmake.analysis.test_options import switches_against_tests
from harness.cmake.cell_dir import CellDirectory, load_record, save_record
from harness.cmake.configure.injected_scripts import cross_prefix_settings
from harness.cmake.configure.invoke import run_cmake
from harness.cmake.ninja.launchers import CompilerLaunchers, launcher_settings
from harness.cmake.ninja.run import BuildObserver, BuildResources, run_ninja
from harness.cmake.reuse.outside_files import FileStates, first_changed_path
from harness.launcher.settings import is_in_cell
from harness.system import locks
from harness.system.files import remove_tree
from harness.system.verbose import VERBOSE_LOG
from harness.toolchains import (
    BuildConfig,
    BuildSettings,
    CompilerIdentity,
    SourceDependency,
    settings_for_prefix,
)

_TOOLCHAIN_DEFINE = re.compile(
    r"CMAKE_(?!PROJECT_\w*INCLUDE$|\w+_OUTPUT_DIRECTORY|INSTALL_).*|HARNESS_.*|Python3?_EXECUTABLE",
    re.I,
)
_DEVICE_CODE = re.compile(r"CUDA", re.IGNORECASE)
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
    """Return the dependencies that have to be built from source for this recipe."""
    return [each for part in build_config.layers for each in part.builds if each.source.installed]


def build_dependencies(
    build_config: BuildConfig,
    compilers: Sequence[CompilerIdentity],
    held: ExitStack,
    build_resources: BuildResources,
    observer: Callable[[str], BuildObserver],
) -> BuildConfig:
    """Build the dependencies, and return the recipe with their prefixes added.

    `observer` is called with the name of each stage.
    """
    for each in dependencies_to_build(build_config):
        build_config = build_config.plus(
            _provide_one(
                each, build_config, compilers, held, build_resources, observer(f"build {each.name}")
            )
        )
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

    It can use the dependencies that the recipe has so far.
    """
    name = wanted.name
    found = scan_cmake_project(wanted.source.prefix / wanted.subdirectory)
    toolchain = _dependency_recipe(build_config, found)
    defines = {
        **_DEFAULT_DEFINES,
        **switches_against_tests(found),
        **_defines(toolchain),
        **wanted.defines,
    }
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
            tree = CellDirectory(
                home=home, source=home / "source" / wanted.subdirectory, variables=env
            )
            defines["CMAKE_INSTALL_PREFIX"] = prefix.as_posix()
            launchers = CompilerLaunchers(
                tree, build_config, used, scans=home / "scans", may_share=False
            )
            if error := _install(tree, defines, launchers, build_resources, observer):
                raise DependencyBuildError(f"the dependency {name} does not build: {error}")
            read = (each for scan in launchers.scans().values() for each in scan.files.items())
            headers = {path: state for path, state in read if not is_in_cell(path)}
            for leftover in (tree.build, home / "scans", Path(launchers.settings.objects)):
                remove_tree(leftover)
            integrity.record_files(prefix)
            save_record(marker, headers)
    part = settings_for_prefix(prefix, wanted.variable)
    return part.on_default_paths(prefix) if wanted.on_default_paths else part


def _why_rebuild(headers: FileStates | None, prefix: Path) -> str | None:
    """Say why an installed dependency cannot be reused, or return None if it can."""
    if headers is None:
        return "the cache has no build of it with this toolchain and these settings"
    if changed := first_changed_path(headers):
        return f"{changed} changed"
    return None if integrity.is_intact(prefix) else "its installed files were changed"


def _dependency_recipe(build_config: BuildConfig, dependency: CMakeProjectScan) -> BuildConfig:
    """Return the recipe for a dependency, without the scripts that are meant for the project.

    A dependency without device code gets the host's recipe, so one build serves every backend.
    """
    toolchain = build_config if _DEVICE_CODE.search(dependency.text) else build_config.on_host
    parts = tuple(part for part in toolchain.layers if not part.scripts)
    return replace(toolchain, layers=parts).plus(
        launcher_settings(), cross_prefix_settings(build_config)
    )


def _toolchain_file_digest(defines: Mapping[str, str], source: Path) -> str | None:
    """Return a digest of the toolchain file and of what it includes, if there is one."""
    file = defines.get("CMAKE_TOOLCHAIN_FILE") or os.getenv("CMAKE_TOOLCHAIN_FILE")
    return scan_cmake_project(source, source / file).digest if file else None


def _defines(toolchain: BuildConfig) -> dict[str, str]:
    """Return the toolchain's defines that apply to a dependency, with warnings off."""
    defines = {n: v for n, v in toolchain.defines.items() if _TOOLCHAIN_DEFINE.fullmatch(n)}
    # The project's flags may turn warnings into errors, which must not fail a dependency.
    quiet = toolchain.compiler.family.syntax.no_warnings
    defines["CMAKE_CXX_FLAGS"] = f"{defines.get('CMAKE_CXX_FLAGS', '')} {quiet}"
    defines.pop("CMAKE_COMPILE_WARNING_AS_ERROR", None)
    return defines


def _install(
    tree: CellDirectory,
    defines: Mapping[str, str],
    launchers: CompilerLaunchers,
    build_resources: BuildResources,
    observer: BuildObserver,
) -> str | None:
    """Configure, build and install a dependency. Return the first error, if there is one."""
    with build_resources.jobserver.hold():
        observer.started()
        ended = run_cmake(tree, defines, variables={}, log=observer.log, stop=build_resources.stop)
    if ended.error:
        return ended.error
    observer = replace(observer, started=lambda: None)
    variables = {"DESTDIR": "", "CMAKE_INSTALL_MODE": "COPY"}
    return run_ninja(
        tree,
        ["install"],
        (),
        launchers=launchers,
        variables=variables,
        build_resources=build_resources,
        observer=observer,
    ).error
