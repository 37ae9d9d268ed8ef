"""Checks that a build has its cell's config, and notes where `assert()` is unexpectedly off."""

import re
from collections.abc import Callable, Iterator, Sequence

from harness.cmake import additions
from harness.cmake.deviations import Deviation, by_majority
from harness.cmake.fileapi import Configured, Unit
from harness.cmake.survey import Survey
from harness.model.results import first_few
from harness.toolchains.recipe import Recipe

_CONFIGS = ("RelWithDebInfo", "MinSizeRel", "Release", "Debug")
_ONE_CONFIG = "Keep the project and the defines from setting CMAKE_BUILD_TYPE, or drop the axis."


def of_project(project: Configured, recipe: Recipe) -> Iterator[Deviation]:
    """Check the config that CMake reports for the whole project."""
    wanted = recipe.cell.value("config")
    if project.config.lower() == wanted.lower():
        return
    text = f"built as {project.config or 'no config'}, not {wanted}"
    if "config" in recipe.cell.axes:
        yield Deviation(f"the project would be {text}. {_ONE_CONFIG}")
    else:
        yield Deviation(text, fatal=False)


def of_folders(
    units: Sequence[Unit], project: Configured, recipe: Recipe, survey: Survey
) -> Iterator[Deviation]:
    """Check for directories that set a build type of their own, which only their flags show."""

    def config(unit: Unit) -> str:
        given = {n: project.cache.get(f"CMAKE_{unit.language}_FLAGS_{n.upper()}") for n in _CONFIGS}
        found = [name for name, flags in given.items() if flags and f" {flags} " in unit.flags]
        # Debug's flags are only -g, which a project may add to any config.
        is_unclear = not found or (found == ["Debug"] and " -O" in unit.flags)
        return project.config if is_unclear or project.config in found else found[0]

    if any(call.name == "set" and call.first == "CMAKE_BUILD_TYPE" for call in survey.own):
        yield from of_units(units, config, recipe, _ONE_CONFIG)


def of_units(
    units: Sequence[Unit], config: Callable[[Unit], str], recipe: Recipe, remedy: str
) -> Iterator[Deviation]:
    """Check the config of each source, if the cell names one."""
    wanted = recipe.cell.value("config")

    def shown(unit: Unit) -> str:
        name = wanted if config(unit).lower() == wanted.lower() else config(unit)
        return f"config {name}" if name else "no config"

    if "config" in recipe.cell.axes:
        yield from by_majority(units, shown, f"config {wanted}", remedy)


def assertions(units: Sequence[Unit], recipe: Recipe) -> Iterator[Deviation]:
    """Note the targets in which `assert()` is off, although the user has named no config."""

    def is_off(unit: Unit) -> bool:
        return re.findall(r"\s[-/]([DU]) ?NDEBUG\b", unit.flags)[-1:] == ["D"]

    if additions.keeps_assertions(recipe) and (off := list(filter(is_off, units))):
        targets = first_few(list(dict.fromkeys(unit.target for unit in off)))
        yield Deviation(f"assert() is off in {targets}, for which NDEBUG is defined", fatal=False)
