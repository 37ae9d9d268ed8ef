"""Builds a dependency from source, once for each toolchain."""

import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from harness.cmake.additions import findable_prefixes
from harness.cmake.build import Observer, Workshop, build, cache_variables
from harness.cmake.configure import configure, toolchain_file_digest
from harness.cmake.inference import OLD_MINIMUM
from harness.cmake.survey import Survey, survey
from harness.cmake.switches import switches_against_tests
from harness.cmake.tree import Tree
from harness.system import inventory, locks, usage
from harness.system.files import cache_folder, folder_name, remove_tree
from harness.toolchains.dependencies import at
from harness.toolchains.parts import Part, SourceBuild
from harness.toolchains.recipe import Recipe

_OF_TOOLCHAIN = re.compile(
    r"CMAKE_(?!PROJECT_\w*INCLUDE$|\w+_OUTPUT_DIRECTORY|INSTALL_).*|HARNESS_.*|Python3?_EXECUTABLE",
    re.I,
)
_OF_DEVICE = re.compile(r"CUDA", re.IGNORECASE)
_USUAL = {
    "CMAKE_POSITION_INDEPENDENT_CODE": "ON",
    "gtest_force_shared_crt": "ON",  # Else GoogleTest alone links Microsoft's runtime statically.
    "CMAKE_INSTALL_LIBDIR": "lib",
    "CMAKE_INSTALL_RPATH": "$ORIGIN",
    "CMAKE_INSTALL_RPATH_USE_LINK_PATH": "ON",
    OLD_MINIMUM.name: str(OLD_MINIMUM.value),
}


class DependencyFailed(Exception):
    """With its first error."""


def needed(recipe: Recipe) -> list[SourceBuild]:
    return [each for part in recipe.parts for each in part.builds if each.source.installed]


def provide(
    recipe: Recipe, held: ExitStack, workshop: Workshop, observer: Callable[[str], Observer]
) -> Recipe:
    """With all that it needs built. `observer` is given the name of each stage."""
    for each in needed(recipe):
        recipe = recipe.plus(_built(each, recipe, held, workshop, observer(f"build {each.name}")))
    return recipe


def _built(
    wanted: SourceBuild, recipe: Recipe, held: ExitStack, workshop: Workshop, observer: Observer
) -> Part:
    """Where it is installed. It sees the dependencies that the recipe has so far."""
    name = wanted.name
    found = survey(wanted.source.prefix / wanted.subdirectory)
    toolchain = _toolchain(recipe, found)
    defines = {**_USUAL, **switches_against_tests(found), **_defines(toolchain), **wanted.defines}
    env = toolchain.env
    identity = [wanted.source.prefix, wanted.subdirectory, defines, env, str(recipe.compiler)]
    identity += [toolchain_file_digest(defines, found.source, found.source)]
    home = cache_folder() / "dependencies" / folder_name(f"{name} for {recipe.compiler}", identity)
    prefix, marker = home / "prefix", home / ".complete"
    usage.use(home, held, workshop.stop)
    with locks.hold(locks.beside(home), workshop.stop):
        if not (marker.exists() and inventory.is_intact(prefix)):
            remove_tree(home)
            held.callback(usage.changed, home)
            # A copy, since it may write to its sources, which other toolchains build too.
            shutil.copytree(wanted.source.prefix, home / "source", symlinks=True)
            tree = Tree(home=home, source=home / "source" / wanted.subdirectory, variables=env)
            defines["CMAKE_INSTALL_PREFIX"] = prefix.as_posix()
            if error := _install(tree, defines, recipe, workshop, observer):
                raise DependencyFailed(f"the dependency {name} does not build: {error}")
            remove_tree(tree.build)
            inventory.take(prefix)
            marker.touch()
    part = at(prefix, wanted.variable)
    return part.on_default_paths(prefix) if wanted.on_default_paths else part


def _toolchain(recipe: Recipe, dependency: Survey) -> Recipe:
    """Without the project's scripts. Without device code, one build serves every backend."""
    toolchain = recipe if _OF_DEVICE.search(dependency.text) else recipe.on_host
    parts = tuple(part for part in toolchain.parts if not part.scripts)
    return replace(toolchain, parts=parts).plus(findable_prefixes(recipe))


def _defines(toolchain: Recipe) -> dict[str, str]:
    defines = {n: v for n, v in toolchain.defines.items() if _OF_TOOLCHAIN.fullmatch(n)}
    # Its warnings are not the project's, whose flags may make errors of them.
    quiet = toolchain.compiler.family.dialect.no_warnings
    defines["CMAKE_CXX_FLAGS"] = f"{defines.get('CMAKE_CXX_FLAGS', '')} {quiet}"
    defines.pop("CMAKE_COMPILE_WARNING_AS_ERROR", None)
    return defines


def _install(
    tree: Tree, defines: Mapping[str, str], recipe: Recipe, workshop: Workshop, observer: Observer
) -> str | None:
    with workshop.slots.hold():
        observer.started()
        ended = configure(tree, defines, variables={}, log=observer.log, stop=workshop.stop)
    if ended.error:
        return ended.error
    observer = replace(observer, started=lambda: None)
    variables = cache_variables(recipe, None) | {"DESTDIR": "", "CMAKE_INSTALL_MODE": "COPY"}
    return build(
        tree, ["install"], (), variables=variables, workshop=workshop, observer=observer
    ).error
