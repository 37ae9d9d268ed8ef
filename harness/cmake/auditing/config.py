"""Checks that a build has its cell's config, and notes where `assert()` is unexpectedly off."""

import re
from collections.abc import Callable

from harness.cmake.auditing.deviations import (
    AuditDeviation,
    Deviations,
    Units,
    deviation_by_majority,
)
from harness.cmake.configure import injected_scripts
from harness.cmake.configure.incremental import CellConfigurator
from harness.cmake.introspect.fileapi import CMakeCodeModel, TranslationUnit
from harness.model.results import first_few
from harness.toolchains import BuildConfig

_CONFIGS = ("RelWithDebInfo", "MinSizeRel", "Release", "Debug")
_ONE_CONFIG = "Keep the project and the defines from setting CMAKE_BUILD_TYPE, or drop the axis."


def audit_project_config(project: CMakeCodeModel, build_config: BuildConfig) -> Deviations:
    """Check the config that CMake reports for the whole project."""
    wanted = build_config.cell.value("config")
    if project.config.lower() == wanted.lower():
        return
    text = f"built as {project.config or 'no config'}, not {wanted}"
    if "config" in build_config.cell.axes:
        yield AuditDeviation(f"the project would be {text}. {_ONE_CONFIG}")
    else:
        yield AuditDeviation(text, fatal=False)


def audit_dir_configs(units: Units, project: CMakeCodeModel, cell: CellConfigurator) -> Deviations:
    """Check for directories that set a build type of their own, which only their flags show."""

    def config(unit: TranslationUnit) -> str:
        given = {n: project.cache.get(f"CMAKE_{unit.language}_FLAGS_{n.upper()}") for n in _CONFIGS}
        found = [name for name, flags in given.items() if flags and f" {flags} " in unit.flags]
        # Debug's flags are only -g, which a project may add to any config.
        is_unclear = not found or (found == ["Debug"] and " -O" in unit.flags)
        return project.config if is_unclear or project.config in found else found[0]

    if any(call.name == "set" and call.first == "CMAKE_BUILD_TYPE" for call in cell.scan.own):
        yield from audit_unit_configs(units, config, cell.build_config, _ONE_CONFIG)


def audit_unit_configs(
    units: Units, config: Callable[[TranslationUnit], str], build_config: BuildConfig, remedy: str
) -> Deviations:
    """Check the config of each source, if the cell names one."""
    wanted = build_config.cell.value("config")

    def shown(unit: TranslationUnit) -> str:
        name = wanted if config(unit).lower() == wanted.lower() else config(unit)
        return f"config {name}" if name else "no config"

    if "config" in build_config.cell.axes:
        yield from deviation_by_majority(units, shown, f"config {wanted}", remedy)


def audit_assertions(units: Units, build_config: BuildConfig) -> Deviations:
    """Note the targets in which `assert()` is off, although the user has named no config."""

    def is_off(unit: TranslationUnit) -> bool:
        return re.findall(r"\s[-/]([DU]) ?NDEBUG\b", unit.flags)[-1:] == ["D"]

    if injected_scripts.keeps_assertions(build_config) and (off := list(filter(is_off, units))):
        targets = first_few(list(dict.fromkeys(unit.target for unit in off)))
        text = f"assert() is off in {targets}, for which NDEBUG is defined"
        yield AuditDeviation(text, fatal=False)
