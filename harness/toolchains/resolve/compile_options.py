"""Spells a cell's standard, library, sanitizers and options as its compiler takes them."""

import re
from dataclasses import replace

from harness.matrix import STANDARDS
from harness.model.matrix import BuildOptions
from harness.model.versions import satisfies
from harness.toolchains import cpu_features, precedence
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_machine
from harness.toolchains.host import PlanningHost
from harness.toolchains.resolve.choose_compiler import CompilerCandidate, has_libcxx
from harness.toolchains.settings import (
    BuildSettings,
    CellExcluded,
    CellUnavailable,
    MissingDependencyHint,
    compiling,
    unrunnable,
)
from harness.toolchains.tables import TABLES
from harness.toolchains.try_compile import first_error, try_compile

_PROGRAM = {
    "trial.cpp": """
#ifdef _OPENMP
#include <omp.h>
int main() { return omp_get_thread_num(); }
#else
int main() {}
#endif
"""
}
# cl only warns of a flag that it does not know.
_IGNORED_FLAG = re.compile(r".*\bD9002\b.*")


def supported_standards(compiler: Compiler) -> list[int]:
    """Those that it has, or may have if its version is too coarse to tell."""
    since = TABLES["standards"][compiler.family.name]["since"]
    known = ((std, f">={since[str(std)]}") for std in STANDARDS if str(std) in since)
    return [std for std, versions in known if satisfies(compiler.version, versions) is not False]


def standard(compiler: Compiler, std: int, *, is_max: bool) -> BuildSettings:
    if std not in supported_standards(compiler):
        family = compiler.family.name
        first = TABLES["standards"][family]["since"].get(str(std))
        needs = f", which needs {family} {first}" if first else ""
        raise CellExcluded(f"{compiler} has no C++{std}{needs}")
    return BuildSettings(
        defines={"CMAKE_CXX_STANDARD": str(std), "CMAKE_CXX_STANDARD_REQUIRED": "ON"},
        notes=(f"the highest standard of {compiler} is C++{std}",) if is_max else (),
    )


def library(choice: CompilerCandidate, wanted: str, host: PlanningHost) -> BuildSettings:
    compiler = choice.compiler
    if wanted in ("default", compiler.stdlib):
        return BuildSettings()
    can_switch = compiler.family.libcxx_packages(compiler.version) and compiler.system == "Linux"
    if wanted != "libc++" or not can_switch:
        raise CellExcluded(f"{compiler.family.name} cannot use {wanted}")
    if compiler.cxx and not choice.bundle and not has_libcxx(compiler, host):
        raise CellUnavailable(
            f"{compiler.cxx} has no libc++. Install that, or name the compiler by version."
        )
    libraries = (f"-L{choice.bundle.prefix / 'lib'}",) if choice.bundle else ()
    return BuildSettings(flags={"CXX": ("-stdlib=libc++",)}, link_flags=libraries)


def sanitizers(compiler: Compiler, value: str) -> BuildSettings:
    if value == "none":
        return BuildSettings()
    names = value.split("+")
    if "thread" in names and (other := {"address", "leak"}.intersection(names)):
        raise CellExcluded(f"the thread and {min(other)} sanitizers cannot be in one program")
    if lacking := [name for name in names if name not in compiler.family.sanitizers]:
        raise CellExcluded(
            f"{compiler.family.name} has no {lacking[0]} sanitizer that CMake can link"
        )
    return compiler.family.dialect.sanitizers(names)


def options(compiler: Compiler, chosen: BuildOptions, host: PlanningHost) -> BuildSettings:
    family, part = compiler.family, BuildSettings()
    if chosen.openmp:
        part += family.openmp(compiler, host)
    if chosen.fast_math is not None:
        part += family.fast_math(chosen.fast_math)
    if chosen.vector_isa:
        part += _vector_isa(compiler, chosen.vector_isa, host)
    part = replace(part, marks=part.host_code)
    # CMake spells these two, and so keeps them from its own checks, which they would fail.
    if chosen.warnings_as_errors:
        defines = {"CMAKE_COMPILE_WARNING_AS_ERROR": "ON"}
        part += BuildSettings(defines=defines, marks=(family.dialect.warnings_as_errors,))
    if chosen.lto:
        defines = {
            "CMAKE_INTERPROCEDURAL_OPTIMIZATION": "ON",
            "CMAKE_POLICY_DEFAULT_CMP0069": "NEW",
        }
        part += BuildSettings(defines=defines, marks=(family.lto_flag,)) + family.lto(
            compiler, host
        )
    return part


def _vector_isa(compiler: Compiler, name: str, host: PlanningHost) -> BuildSettings:
    isa, machine = TABLES["vector_isas"][name], compiler.machine or host_machine()
    if isa["machine"] != machine:
        raise CellUnavailable(
            f"{name} is for {isa['machine']}, and {compiler} compiles for {machine}. "
            "Run this cell on such a host, or give the path of a cross compiler."
        )
    if (flags := isa.get(compiler.family.name, isa.get(compiler.family.dialect.name))) is None:
        raise CellExcluded(f"{compiler.family.name} has no flag for {name}")
    if machine != host_machine() or not (why := cpu_features.why_isa_cannot_run(name, host)):
        return compiling(*flags)
    tool = MissingDependencyHint(
        pattern=r"(?i)illegal instruction",
        reason=f"its build runs a program that needs {name}. Run it on a processor that has that.",
    )
    return compiling(*flags) + unrunnable(why) + BuildSettings(lacks=(tool,))


def check(compiler: Compiler, part: BuildSettings, what: str) -> None:
    """A compiler may lack a runtime library, or be too old for a flag. `what` names the variant."""
    assert compiler.cxx
    command = compiler.family.dialect.link_command(compiler.cxx, part, *_PROGRAM)
    outcome = try_compile(
        command, _PROGRAM, about=[compiler.cxx], env=precedence.of(part), versions=str(compiler)
    )
    ignored = _IGNORED_FLAG.search(outcome.output)
    if ignored or not outcome.ok:
        said = ignored[0].strip() if ignored else first_error(outcome)
        raise CellUnavailable(
            f"{compiler.cxx} cannot build a program with {what} ({said}). "
            "Install what it lacks, or use another compiler."
        )
