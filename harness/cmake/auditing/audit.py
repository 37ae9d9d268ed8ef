"""Checks that a configured build is what the cell's id says."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.backends import BACKENDS, DEVICE_LANGUAGES
from harness.backends.base import Backend
from harness.cmake.analysis import gpu_options, variables
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.auditing import config
from harness.cmake.auditing.deviations import AuditDeviation, deviation_by_majority
from harness.cmake.cell_dir import CellDirectory
from harness.cmake.introspect import ninja_graph
from harness.cmake.introspect.compile_commands import as_run, by_script, custom, nested
from harness.cmake.introspect.fileapi import CMakeCodeModel, TranslationUnit
from harness.cmake.introspect.vendored import OwnSourceFilter
from harness.system.process import command_line
from harness.toolchains import BuildConfig, backend_toolchain, cxx_standard_in, flag_is_in_effect

_KEEP_FLAGS = "Have the project add to CMAKE_CXX_FLAGS and CMAKE_C_FLAGS, not replace them."
_HOST = ("C", "CXX")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_OF_TESTS = re.compile(
    r"(g|unit)?test(s|ing|lib|utils?)?|g?mocks?|fakes?|bench(es|marks?)?|examples?"
)


def audit_project(
    tree: CellDirectory,
    project: CMakeCodeModel,
    build_config: BuildConfig,
    scan: CMakeProjectScan,
    owner: OwnSourceFilter,
) -> list[AuditDeviation]:
    steps = ninja_graph.ninja_steps(tree.build)
    units = list(as_run(project, steps))
    return [
        *config.audit_project_config(project, build_config),
        *config.audit_directory_configs(_own(units, owner), project, build_config, scan),
        *_host_code(units, _test_targets(project, owner), build_config, scan, owner),
        *_device_code(
            [*units, *by_script(steps), *custom(steps)], project, build_config, scan, owner
        ),
    ]


def audit_nested_builds(
    tree: CellDirectory,
    project: CMakeCodeModel,
    build_config: BuildConfig,
    scan: CMakeProjectScan,
    owner: OwnSourceFilter,
) -> list[AuditDeviation]:
    """Audit the project's own sources in the builds that its build has started."""
    outer = [u for t in project.targets.values() for u in t.units if u.language in _HOST]
    builds = list(nested(tree.build))
    if not outer and not any(each.units for each in builds):
        text = "CMake compiles no C or C++ source, so none could be audited"
        is_noted = build_config.std or build_config.cell.value("sanitizer") != "none"
        return [AuditDeviation(text, fatal=False)] if is_noted else []
    libraries = {name for each in builds for name in each.libraries}
    # Beside sources of its own, a project's nested programs are tools or samples of their own kind.
    is_superbuild = not any(map(owner.owns, outer))
    configs = {
        unit: each.config
        for each in builds
        for unit in each.units
        if owner.owns(unit) and (is_superbuild or unit.target in libraries)
    }
    way = "Have the project pass its config, compilers, standard and flags on to its nested builds."
    tests = {u.target for u in configs if u.target not in libraries or _is_test_source(u, owner)}
    found = list(
        _host_code([*configs], tests, build_config, scan, owner, way, standard=is_superbuild)
    )
    return [*config.audit_unit_configs([*configs], configs.__getitem__, build_config, way), *found]


def _host_code(
    units: Sequence[TranslationUnit],
    tests: Collection[str],
    build_config: BuildConfig,
    scan: CMakeProjectScan,
    owner: OwnSourceFilter,
    remedy: str = "",
    *,
    standard: bool = True,
) -> Iterator[AuditDeviation]:
    """`tests` names the targets that are not the library."""
    cxx = _own([unit for unit in units if unit.language == "CXX"], owner)
    host = _own([unit for unit in units if unit.language in _HOST], owner)
    device = [unit for unit in units if unit.language in DEVICE_LANGUAGES and owner.owns(unit)]
    yield from _compilers(units, build_config)
    yield from _standard(
        cxx if standard else [], build_config, remedy or _way_to_standard(build_config, scan)
    )
    for group in _judged_apart([*host, *device], tests):
        yield from _sanitizers(group, build_config, remedy or _KEEP_FLAGS)
    yield from _library(cxx, build_config, remedy or _KEEP_FLAGS)
    for group in _judged_apart(host, tests):
        yield from _options(group, build_config, remedy or _KEEP_FLAGS)
    yield from _flags(cxx, build_config)
    yield from config.audit_assertions(host, build_config)


def _test_targets(project: CMakeCodeModel, owner: OwnSourceFilter) -> set[str]:
    """Return the programs, and the libraries that hold or serve only tests."""
    return {
        target.name
        for target in project.targets.values()
        if target.type == "EXECUTABLE" or all(_is_test_source(u, owner) for u in target.units)
    }


def _is_test_source(unit: TranslationUnit, owner: OwnSourceFilter) -> bool:
    words = _WORD.findall(f"{unit.target} {owner.shortened(unit.path)}")
    return any(_OF_TESTS.fullmatch(word.lower()) for word in words)


def _judged_apart(
    units: Sequence[TranslationUnit], tests: Collection[str]
) -> list[list[TranslationUnit]]:
    """Return the library's C sources, its others, and the rest. None may vouch for another."""
    library = [unit for unit in units if unit.target not in tests]
    return [
        [unit for unit in library if unit.language == "C"],
        [unit for unit in library if unit.language != "C"],
        [unit for unit in units if unit.target in tests],
    ]


def _own(units: list[TranslationUnit], owner: OwnSourceFilter) -> list[TranslationUnit]:
    """The project's own sources, where they can be told from vendored and generated ones."""
    return list(filter(owner.owns, units)) or units


def _compilers(
    units: Sequence[TranslationUnit], build_config: BuildConfig
) -> Iterator[AuditDeviation]:
    """Of every source, vendored ones too: one program may not mix compilers."""
    for unit in (unit for unit in units if unit.is_command):
        for language, variable, command in _compiler_commands(unit):
            ours = build_config.env.get(variable)
            if language == "C" and not ours:
                yield AuditDeviation(
                    f"{unit.path.name} in {unit.target} is C, and no C compiler matches the cell's "
                    f"{build_config.compiler}. Install one beside it, or set CC to one."
                )
                return
            if ours and (other := _other_program(command, ours)):
                axis = f', or write compiler = "{other}" under [axes]' if variable == "CXX" else ""
                yield AuditDeviation(
                    f"{unit.path.name} in {unit.target} is compiled with {other}, not the cell's "
                    f"{ours}. Keep the project, its toolchain file and the defines from setting "
                    f"CMAKE_{language}_COMPILER{axis}."
                )
                return


def _compiler_commands(unit: TranslationUnit) -> Iterator[tuple[str, str, str]]:
    """Each with CMake's name for its compiler, and the variable that names the cell's."""
    if unit.language == "C":
        yield "C", "CC", unit.flags
    elif unit.language == "CXX":
        yield "CXX", "CXX", unit.flags
    elif backend := DEVICE_LANGUAGES.get(unit.language):
        yield unit.language, f"{unit.language}CXX", unit.flags
        if host := backend_toolchain(backend.kind).host_compiler_of(unit.flags):
            yield f"{unit.language}_HOST", "CXX", host


def _other_program(command: str, ours: str) -> str | None:
    """Launchers come before the compiler, and some have options of their own."""
    if f" {ours} " in f" {command} ":
        return None
    head = _words(re.split(r" (?:-(?:[DI]|isystem|MD|o |forward-unknown)|/nologo)", command)[0])
    programs = [word for word in head if not word.startswith("-")]
    found = filter(None, map(shutil.which, programs))
    return programs[-1] if programs and not any(map(Path(ours).samefile, found)) else None


def _words(text: str) -> list[str]:
    try:
        return [word.strip('"') for word in shlex.split(text, posix=os.name != "nt")]
    except ValueError:
        return text.split()


def _standard(
    units: Sequence[TranslationUnit], build_config: BuildConfig, remedy: str
) -> Iterator[AuditDeviation]:
    def standard(unit: TranslationUnit) -> str:
        # CMake gives no flag where the compiler's default will do.
        return f"C++{cxx_standard_in(unit.flags) or build_config.compiler.default_std}"

    if build_config.std is not None:
        yield from deviation_by_majority(units, standard, f"C++{build_config.std}", remedy)


def _way_to_standard(build_config: BuildConfig, scan: CMakeProjectScan) -> str:
    own = variables.own_variables(scan, variables.CXX_STANDARD)
    if given := [
        name for name in ("CMAKE_CXX_STANDARD", *own) if name in build_config.settings.defines
    ]:
        return f"Remove {given[0]} from the defines, and use the std axis."
    if "HARNESS_FORCED_STD" in build_config.defines:
        return "Even force_std cannot change that. Keep the project from adding its own -std."
    force = (
        "force_std = true under [project], which overrules the project's choice for every target"
    )
    if untried := [name for name in own if name not in build_config.defines]:
        return f'Add std_variable = "{untried[0]}" under [project]; or else {force}.'
    return f"Add {force}."


def _sanitizers(
    units: Sequence[TranslationUnit], build_config: BuildConfig, remedy: str
) -> Iterator[AuditDeviation]:
    wanted = set(build_config.cell.value("sanitizer").split("+")) - {"none"}

    def sanitizers(unit: TranslationUnit) -> str:
        active: set[str] = set()
        for off, names in re.findall(r"[-/]f(no-)?sanitize=((?:\w[\w-]*,?)+)", unit.flags):
            named = wanted if names == "all" else set(names.split(","))
            active = active - named if off else active | named
        return _named("sanitizer", active & wanted)

    yield from deviation_by_majority(units, sanitizers, _named("sanitizer", wanted), remedy)


def _library(
    units: Sequence[TranslationUnit], build_config: BuildConfig, remedy: str
) -> Iterator[AuditDeviation]:
    def library(unit: TranslationUnit) -> str:
        named: list[str] = re.findall(r"-stdlib=(lib(?:std)?c\+\+)", unit.flags)
        return named[-1] if named else build_config.compiler.stdlib

    if (wanted := build_config.cell.value("stdlib")) != "default":
        yield from deviation_by_majority(units, library, wanted, remedy)


def _options(
    units: Sequence[TranslationUnit], build_config: BuildConfig, remedy: str
) -> Iterator[AuditDeviation]:
    def shown(mark: str, unit: TranslationUnit) -> str:
        return mark if flag_is_in_effect(mark, unit.flags) else f"no {mark}"

    for mark in (mark for part in build_config.layers for mark in part.marks):
        yield from deviation_by_majority(units, partial(shown, mark), mark, remedy)


def _named(noun: str, names: Collection[str]) -> str:
    return f"{noun} {'+'.join(sorted(names))}" if names else f"no {noun}"


def _device_code(
    units: Sequence[TranslationUnit],
    project: CMakeCodeModel,
    build_config: BuildConfig,
    scan: CMakeProjectScan,
    owner: OwnSourceFilter,
) -> Iterator[AuditDeviation]:
    cell, ours = build_config.cell, build_config.cell.backend
    if on_device := _built_with(ours, units, owner):
        yield from _architectures(on_device, ours, backend_toolchain(ours.kind).targets(cell))
        return
    for other in BACKENDS.values():
        if found := _built_with(other, units, owner):
            yield AuditDeviation(
                f"a {ours.kind} cell compiles device code ({found[0].path.name} in "
                f"{found[0].target}). {gpu_options.way_off(scan, cell, other)}"
            )
    if ours.has_device_code:
        yield AuditDeviation(
            f"the project compiles no {ours.title} source in this cell. "
            + gpu_options.way_on(scan, ours),
            fatal=not gpu_options.uses_toolkit(project, ours),
        )


def _built_with(
    backend: Backend, units: Sequence[TranslationUnit], owner: OwnSourceFilter
) -> list[TranslationUnit]:
    targets_of = backend_toolchain(backend.kind).targets_of
    return _own([u for u in units if targets_of(u.language, u.flags) is not None], owner)


def _architectures(
    units: Sequence[TranslationUnit], backend: Backend, wanted: frozenset[str]
) -> Iterator[AuditDeviation]:
    def architectures(unit: TranslationUnit) -> str:
        built = backend_toolchain(backend.kind).targets_of(unit.language, unit.flags) or frozenset()
        return _named("architecture", wanted if wanted <= built else built)

    remedy = (
        "If a variable of the project's holds its architectures, set that in an [[override]] "
        f"for this backend. Else have it set CMAKE_{backend.kind.upper()}_ARCHITECTURES only "
        "where none is given."
    )
    yield from deviation_by_majority(units, architectures, _named("architecture", wanted), remedy)


def _flags(units: Sequence[TranslationUnit], build_config: BuildConfig) -> Iterator[AuditDeviation]:
    wanted = command_line(build_config.settings.flags)
    if lacking := [unit for unit in units if wanted not in unit.flags]:
        text = f"{len(lacking)} of {len(units)} sources are compiled without the matrix's {wanted}"
        yield AuditDeviation(f"{text}. {_KEEP_FLAGS}", fatal=False)
