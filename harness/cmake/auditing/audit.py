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
from harness.cmake.analysis import gpu_options
from harness.cmake.auditing import config
from harness.cmake.auditing.deviations import (
    AuditDeviation,
    Deviations,
    Units,
    deviation_by_majority,
)
from harness.cmake.auditing.standard import audit_standard
from harness.cmake.configure.incremental import CellConfigurator
from harness.cmake.introspect import compile_commands, ninja_graph
from harness.cmake.introspect.fileapi import CMakeCodeModel, TranslationUnit
from harness.cmake.introspect.vendored import OwnSourceFilter
from harness.model.device_faults import host_sanitizers_in
from harness.system.process import command_line
from harness.toolchains import BuildConfig, backend_toolchain, flag_is_in_effect

_KEEP_FLAGS = "Make the project append to CMAKE_CXX_FLAGS and CMAKE_C_FLAGS, and not replace them."
_PASS_ON = "Pass the project's config, compilers, standard and flags on to its nested builds."
_HOST = ("C", "CXX")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TEST_WORD = re.compile(
    r"(g|unit)?test(s|ing|lib|utils?)?|g?mocks?|fakes?|bench(es|marks?)?|examples?"
)


def audit_project(cell: CellConfigurator, project: CMakeCodeModel) -> list[AuditDeviation]:
    """Return the ways in which the commands of a configured build differ from the cell."""
    steps = ninja_graph.ninja_steps(cell.tree.build)
    units = list(compile_commands.units_as_run(project, steps))
    others = [*compile_commands.scripted_units(steps), *compile_commands.custom_units(steps)]
    return [
        *config.audit_project_config(project, cell.build_config),
        *config.audit_dir_configs(_own(units, cell.owner), project, cell),
        *_host_code(units, _test_targets(project, cell.owner), cell),
        *_matrix_link_flags(steps, project, cell.build_config),
        *_device_code([*units, *others], project, cell),
    ]


def audit_nested_builds(cell: CellConfigurator, project: CMakeCodeModel) -> list[AuditDeviation]:
    """Audit the project's own sources in the nested builds that the cell's build has started."""
    build_config, owner = cell.build_config, cell.owner
    outer = [u for t in project.targets.values() for u in t.units if u.language in _HOST]
    builds = list(compile_commands.nested_builds(cell.tree.build))
    if not outer and not any(each.units for each in builds):
        text = "CMake compiles no C or C++ source, so none could be audited"
        is_noted = build_config.std or build_config.cell.value("sanitizer") != "none"
        return [AuditDeviation(text, fatal=False)] if is_noted else []
    libraries = {name for each in builds for name in each.libraries}
    # If the outer build has sources of its own, nested programs are taken for tools or samples,
    # which may have other settings.
    is_superbuild = not any(map(owner.owns, outer))
    configs = {
        unit: each.config
        for each in builds
        for unit in each.units
        if owner.owns(unit) and (is_superbuild or unit.target in libraries)
    }
    tests = {u.target for u in configs if u.target not in libraries or _is_test_source(u, owner)}
    units = list(configs)
    return [
        *config.audit_unit_configs(units, configs.__getitem__, build_config, _PASS_ON),
        *_host_code(units, tests, cell, _PASS_ON, with_std=is_superbuild),
    ]


def _host_code(
    units: Units, tests: set[str], cell: CellConfigurator, remedy: str = "", with_std: bool = True
) -> Deviations:
    """Check the compilers, the standard, the sanitizers, the standard library and the flags.

    `tests` names the targets that are not part of the project's library. `remedy` replaces the
    usual advice.
    """
    build_config, owner = cell.build_config, cell.owner
    cxx = _own([unit for unit in units if unit.language == "CXX"], owner)
    host = _own([unit for unit in units if unit.language in _HOST], owner)
    device = [unit for unit in units if unit.language in DEVICE_LANGUAGES and owner.owns(unit)]
    yield from _compilers(units, build_config)
    if with_std:
        yield from audit_standard(cxx, cell, remedy)
    for group in _groups([*host, *device], tests):
        yield from _sanitizers(group, build_config, remedy or _KEEP_FLAGS)
    yield from _standard_library(cxx, build_config, remedy or _KEEP_FLAGS)
    for group in _groups(host, tests):
        yield from _required_flags(group, build_config, remedy or _KEEP_FLAGS)
    yield from _matrix_flags([*cxx, *(u for u in host if u.language == "C"), *device], build_config)
    yield from config.audit_assertions(host, build_config)


def _test_targets(project: CMakeCodeModel, owner: OwnSourceFilter) -> set[str]:
    """Return the names of the executables, and of the libraries that have only test sources."""
    return {
        target.name
        for target in project.targets.values()
        if target.type == "EXECUTABLE" or all(_is_test_source(u, owner) for u in target.units)
    }


def _is_test_source(unit: TranslationUnit, owner: OwnSourceFilter) -> bool:
    """Return whether the target's name or the source's path suggests a test, mock or example."""
    words = _WORD.findall(f"{unit.target} {owner.shortened(unit.path)}")
    return any(_TEST_WORD.fullmatch(word.lower()) for word in words)


def _groups(units: Units, tests: Collection[str]) -> Iterator[Units]:
    """Yield the library's C sources, its other sources, and the sources of the tests.

    Each group is judged by its own majority, so that many tests cannot outvote a small library.
    """
    library = [unit for unit in units if unit.target not in tests]
    yield [unit for unit in library if unit.language == "C"]
    yield [unit for unit in library if unit.language != "C"]
    yield [unit for unit in units if unit.target in tests]


def _own(units: Units, owner: OwnSourceFilter) -> Units:
    """Return the project's own sources, or all sources if every one looks vendored or generated."""
    return list(filter(owner.owns, units)) or units


def _compilers(units: Units, build_config: BuildConfig) -> Deviations:
    """Check the compiler of every source, even a vendored one. A program may not mix compilers."""
    for unit in (unit for unit in units if unit.is_command):
        for language, variable, command in _compiler_commands(unit):
            ours = build_config.env.get(variable)
            if language == "C" and not ours:
                yield AuditDeviation(
                    f"{unit.path.name} in {unit.target} is C, and no C compiler matches the cell's "
                    f"{build_config.compiler}. Install its C compiler, or set CC to one."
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
    """Yield CMake's language, the environment variable and the command of each compiler used.

    A device source may use two: the device compiler, and the host compiler that it runs.
    """
    if unit.language in _HOST:
        yield unit.language, "CC" if unit.language == "C" else "CXX", unit.flags
    elif backend := DEVICE_LANGUAGES.get(unit.language):
        yield unit.language, f"{unit.language}CXX", unit.flags
        if host := backend_toolchain(backend.kind).host_compiler_of(unit.flags):
            yield f"{unit.language}_HOST", "CXX", host


def _other_program(command: str, ours: str) -> str | None:
    """Return the compiler that the command runs, or None if that is the cell's compiler, `ours`.

    Launchers may come before the compiler, and some of them have options of their own.
    """
    if f" {ours} " in f" {command} ":
        return None
    head = _words(re.split(r" (?:-(?:[DI]|isystem|MD|o |forward-unknown)|/nologo)", command)[0])
    programs = [word for word in head if not word.startswith("-")]
    found = filter(None, map(shutil.which, programs))
    return programs[-1] if programs and not any(map(Path(ours).samefile, found)) else None


def _words(text: str) -> list[str]:
    """Split a command as the shell would, or at spaces if its quotes do not match."""
    try:
        return [word.strip('"') for word in shlex.split(text, posix=os.name != "nt")]
    except ValueError:
        return text.split()


def _sanitizers(units: Units, build_config: BuildConfig, remedy: str) -> Deviations:
    """Check that the sources are compiled with all of the cell's sanitizers."""
    wanted = set(host_sanitizers_in(build_config.cell.value("sanitizer")).split("+")) - {"none"}

    def sanitizers(unit: TranslationUnit) -> str:
        active: set[str] = set()
        for off, names in re.findall(r"[-/]f(no-)?sanitize=((?:\w[\w-]*,?)+)", unit.flags):
            named = wanted if names == "all" else set(names.split(","))
            active = active - named if off else active | named
        return _named("sanitizer", active & wanted)

    yield from deviation_by_majority(units, sanitizers, _named("sanitizer", wanted), remedy)


def _standard_library(units: Units, build_config: BuildConfig, remedy: str) -> Deviations:
    """Check that the sources are compiled with the cell's standard library, if it names one."""

    def library(unit: TranslationUnit) -> str:
        named: list[str] = re.findall(r"-stdlib=(lib(?:std)?c\+\+)", unit.flags)
        return named[-1] if named else build_config.compiler.stdlib

    if (wanted := build_config.cell.value("stdlib")) != "default":
        yield from deviation_by_majority(units, library, wanted, remedy)


def _required_flags(units: Units, build_config: BuildConfig, remedy: str) -> Deviations:
    """Check that the flags which the cell's compile options call for are in effect."""

    def shown(mark: str, unit: TranslationUnit) -> str:
        return mark if flag_is_in_effect(mark, unit.flags) else f"no {mark}"

    for mark in (mark for part in build_config.layers for mark in part.marks):
        yield from deviation_by_majority(units, partial(shown, mark), mark, remedy)


def _named(noun: str, names: Collection[str]) -> str:
    """Return a phrase such as "sanitizer address+undefined" or "no sanitizer"."""
    return f"{noun} {'+'.join(sorted(names))}" if names else f"no {noun}"


def _device_code(units: Units, project: CMakeCodeModel, cell: CellConfigurator) -> Deviations:
    """Check that the build compiles device code for the cell's backend and architectures."""
    planned, ours = cell.build_config.cell, cell.build_config.cell.backend
    if on_device := _built_with(ours, units, cell.owner):
        yield from _architectures(on_device, cell.build_config)
        return
    for other in BACKENDS.values():
        if found := _built_with(other, units, cell.owner):
            source = f"{found[0].path.name} in {found[0].target}"
            advice = gpu_options.advice_to_turn_off(cell.scan, planned, other)
            yield AuditDeviation(f"a {ours.kind} cell compiles device code ({source}). {advice}")
    if ours.has_device_code:
        advice = gpu_options.advice_to_turn_on(cell.scan, ours)
        text = f"the project compiles no {ours.title} source in this cell. {advice}"
        yield AuditDeviation(text, fatal=not gpu_options.uses_toolkit(project, ours))


def _built_with(backend: Backend, units: Units, owner: OwnSourceFilter) -> Units:
    """Return the sources that are compiled as this backend's device code."""
    targets_of = backend_toolchain(backend.kind).targets_of
    return _own([u for u in units if targets_of(u.language, u.flags) is not None], owner)


def _architectures(units: Units, build_config: BuildConfig) -> Deviations:
    """Check that the device sources are compiled for at least the cell's architectures."""
    kind = build_config.cell.backend_kind
    toolchain = backend_toolchain(kind)
    wanted, stand_ins, others = toolchain.targets(build_config.cell), {}, []

    def architectures(unit: TranslationUnit) -> str:
        built = toolchain.targets_of(unit.language, unit.flags) or frozenset()
        built |= toolchain.targets_of_set(unit.flags, build_config.env)
        served = {each: toolchain.stand_in(each, unit.flags) for each in wanted - built}
        if not built.issuperset(served.values()):
            others.append(built)
            return _named("architecture", built)
        stand_ins.update(served)
        return _named("architecture", wanted)

    found = {unit: architectures(unit) for unit in units}
    remedy = (
        "If the project has its own variable for architectures, set it in an [[override]] for "
        f"this backend. Otherwise make the project set CMAKE_{kind.upper()}_ARCHITECTURES "
        "only when it is not defined yet"
    )
    if named := next(filter(None, (toolchain.set_named_in(unit.flags) for unit in units)), None):
        remedy = f"That is what the project's {named} means on this host. {remedy}"
    common = frozenset.intersection(*others) if others else ()
    if names := [name for name in common if not name.startswith("ptx")]:
        newest = max(names, key=lambda name: (len(name), name))
        remedy += f', or name what it builds: backend = "{kind}-{newest}" under [axes]'
        remedy += f" or --backend {kind}-{newest}"
    yield from deviation_by_majority(
        units, found.__getitem__, _named("architecture", wanted), f"{remedy}."
    )
    for target, other in sorted(stand_ins.items()):
        text = f"the project builds one architecture of each family, so {target} runs {other} code"
        yield AuditDeviation(text, fatal=False)


def _matrix_flags(units: Units, build_config: BuildConfig) -> Deviations:
    """Note the sources that are compiled without the matrix's flags for their language."""
    for language in dict.fromkeys(unit.language for unit in units):
        wanted = command_line(build_config.settings.flags_for(language))
        own = [unit for unit in units if unit.language == language]
        if missing := [unit for unit in own if wanted not in unit.flags]:
            counts = f"{len(missing)} of {len(own)} sources"
            remedy = f"Make the project append to CMAKE_{language}_FLAGS, and not replace it."
            text = f"{counts} are compiled without the matrix's {wanted}. {remedy}"
            yield AuditDeviation(text, fatal=False)


def _matrix_link_flags(
    steps: Sequence[ninja_graph.NinjaStep], project: CMakeCodeModel, build_config: BuildConfig
) -> Deviations:
    """Note the programs that are linked without the matrix's link flags."""
    if not (flags := build_config.settings.link_flags):
        return
    programs = project.executables()
    links = [step for step in steps if project.directories[0] / step.output in programs]
    if missing := [s for s in links if not set(flags) <= set(_words(s.command))]:
        counts = f"{len(missing)} of {len(links)} programs"
        remedy = "Make the project append to CMAKE_EXE_LINKER_FLAGS, and not replace it."
        text = f"{counts} are linked without the matrix's {command_line(flags)}. {remedy}"
        yield AuditDeviation(text, fatal=False)
