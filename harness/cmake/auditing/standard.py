"""Checks that the project's sources are compiled with the cell's C++ standard."""

import re
from collections import defaultdict
from pathlib import Path

from harness.cmake.analysis import variables
from harness.cmake.auditing.deviations import Deviations, Units, deviation_by_majority
from harness.cmake.configure.incremental import CellConfigurator
from harness.cmake.introspect.fileapi import TranslationUnit
from harness.model.versions import standard_rank
from harness.toolchains import cxx_standard_in

LEAVE_STD_OUT = "Leave std out of the matrix and the command"


def audit_standard(units: Units, cell: CellConfigurator, remedy: str) -> Deviations:
    """Check the standard of C++ sources, if the cell names one. `remedy` replaces the advice."""

    def standard(unit: TranslationUnit) -> int:
        # CMake gives no flag where the compiler's default will do.
        return cxx_standard_in(unit.flags) or cell.build_config.compiler.default_std or 0

    if (wanted := cell.build_config.std) is not None:
        remedy = remedy or _advice(wanted, {unit: standard(unit) for unit in units}, cell)
        yield from deviation_by_majority(
            units, lambda unit: f"C++{standard(unit)}", f"C++{wanted}", remedy
        )


def _advice(wanted: int, standards: dict[TranslationUnit, int], cell: CellConfigurator) -> str:
    """Return advice on what to do about sources that have another standard than the cell."""
    defines, from_matrix = cell.build_config.defines, cell.build_config.settings.defines
    own = variables.own_variables(cell.scan, variables.CXX_STANDARD)
    if given := [name for name in ("CMAKE_CXX_STANDARD", *own) if name in from_matrix]:
        return f"Remove {given[0]} from the defines, and use the std axis."
    least = _required_standard(wanted, set(standards.values()), cell)
    if _has_target_per_standard(wanted, standards) and not least:
        return f"The project has targets for several standards, and so tests each. {LEAVE_STD_OUT}."
    if least:
        return (
            f"The project requires C++{least} or later. Leave C++{wanted} off the std axis, or "
            f'add an [[exclude]] with when = {{ std = "<{least}" }}.'
        )
    if "HARNESS_FORCED_STD" in defines:
        return "Even force_std cannot change that. Keep the project from adding its own -std."
    force = "force_std = true under [project], which overrides the standard of every target"
    if untried := [name for name in own if name not in defines]:
        return f'Add std_variable = "{untried[0]}" under [project]; or else {force}.'
    return f"Add {force}."


def _has_target_per_standard(wanted: int, standards: dict[TranslationUnit, int]) -> bool:
    """Say whether the project itself gives its targets, or one source, several standards."""
    by_source: defaultdict[Path, set[int]] = defaultdict(set)
    pinned, named = set(standards.values()) - {wanted}, set()
    for unit, std in standards.items():
        by_source[unit.path].add(std)
        if re.search(rf"(?<!\d){std}(?!\d)", unit.target):
            named.add(std)
    return any(len(each) > 1 for each in (pinned, named, *by_source.values()))


def _required_standard(wanted: int, found: set[int], cell: CellConfigurator) -> int | None:
    """Return the later standard to which a compile feature has raised the sources, if one has."""
    features = " ".join(c.text for c in cell.scan.calls if c.name == "target_compile_features")
    required = {int(std) for std in re.findall(r"\bcxx_std_(\d\d)\b", features)}
    # CMake names single features, such as cxx_constexpr, only for these two standards.
    required |= {11, 14} if re.search(r"\bcxx_(?!std_)", features) else set()
    others = found - {wanted}
    is_raised = all(standard_rank(std) > standard_rank(wanted) for std in others)
    return min(others) if len(others) == 1 and is_raised and others <= required else None
