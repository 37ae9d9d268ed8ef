"""Translates a cell's standard, library, sanitizers and options into its compiler's flags."""

import re
from dataclasses import replace

from harness.matrix import STANDARDS
from harness.model.matrix import BuildOptions
from harness.model.versions import satisfies
from harness.toolchains import cpu_features, precedence
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_machine
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.resolve.choose_compiler import CompilerCandidate, has_libcxx
from harness.toolchains.settings import BuildSettings, MissingDependencyHint, compiling, unrunnable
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
_LTO_DEFINES = {"CMAKE_INTERPROCEDURAL_OPTIMIZATION": "ON", "CMAKE_POLICY_DEFAULT_CMP0069": "NEW"}
# cl only warns about a flag that it does not know.
_IGNORED_FLAG = re.compile(r".*\bD9002\b.*")


def supported_standards(compiler: Compiler) -> list[int]:
    """List the C++ standards that the compiler supports, the oldest first.

    If its version has too few digits to decide, count the standard as supported.
    """
    since = TABLES["standards"][compiler.family.name]["since"]
    known = ((std, f">={since[str(std)]}") for std in STANDARDS if str(std) in since)
    return [std for std, versions in known if satisfies(compiler.version, versions) is not False]


def standard(compiler: Compiler, std: int, *, is_max: bool) -> BuildSettings:
    """Return the settings that select a C++ standard. Raise CellExcluded if it is unsupported."""
    if std not in supported_standards(compiler):
        family = compiler.family.name
        first = TABLES["standards"][family]["since"].get(str(std))
        needs = f", which needs {family} {first}" if first else ""
        raise CellExcluded(f"{compiler} has no C++{std}{needs}")
    return BuildSettings(
        defines={"CMAKE_CXX_STANDARD": str(std), "CMAKE_CXX_STANDARD_REQUIRED": "ON"},
        notes=(f"the highest standard of {compiler} is C++{std}",) if is_max else (),
    )


def library(candidate: CompilerCandidate, wanted: str, host: PlanningHost) -> BuildSettings:
    """Return the settings that select a C++ standard library."""
    compiler = candidate.compiler
    if wanted in ("default", compiler.stdlib):
        return BuildSettings()
    can_switch = compiler.family.libcxx_packages(compiler.version) and compiler.system == "Linux"
    if wanted != "libc++" or not can_switch:
        raise CellExcluded(f"{compiler.family.name} cannot use {wanted}")
    if compiler.cxx and not candidate.conda_env and not has_libcxx(compiler, host):
        raise CellUnavailable(
            f"{compiler.cxx} has no libc++. Install libc++, or name the compiler by version."
        )
    libraries = (f"-L{candidate.conda_env.prefix / 'lib'}",) if candidate.conda_env else ()
    return BuildSettings(flags={"CXX": ("-stdlib=libc++",)}, link_flags=libraries)


def sanitizers(compiler: Compiler, value: str) -> BuildSettings:
    """Return the settings for a value of the sanitizer axis, such as address+undefined."""
    if value == "none":
        return BuildSettings()
    family, names = compiler.family, value.split("+")
    if "thread" in names and (other := {"address", "leak"}.intersection(names)):
        raise CellExcluded(f"the thread and {min(other)} sanitizers cannot be in one program")
    if missing := [name for name in names if name not in family.sanitizers]:
        raise CellExcluded(f"{family.name} has no {missing[0]} sanitizer that CMake can link")
    return family.sanitizing(compiler, names)


def options(compiler: Compiler, chosen: BuildOptions, host: PlanningHost) -> BuildSettings:
    """Return the settings for the matrix's build options, such as OpenMP and LTO."""
    family, layer = compiler.family, BuildSettings()
    if chosen.openmp:
        layer += family.openmp(compiler, host)
    if chosen.fast_math is not None:
        layer += family.fast_math(chosen.fast_math)
    if chosen.vector_isa:
        layer += _vector_isa(compiler, chosen.vector_isa, host)
    layer = replace(layer, marks=layer.host_code)
    # CMake adds the flags for these two, and leaves them out of its checks, which they would fail.
    if chosen.warnings_as_errors:
        defines = {"CMAKE_COMPILE_WARNING_AS_ERROR": "ON"}
        layer += BuildSettings(defines=defines, marks=(family.syntax.warnings_as_errors,))
    if chosen.lto:
        layer += BuildSettings(defines=_LTO_DEFINES, marks=(family.lto_flag,))
        layer += family.lto(compiler, host)
    return layer


def _vector_isa(compiler: Compiler, name: str, host: PlanningHost) -> BuildSettings:
    """Return the settings for a vector ISA.

    If this processor cannot run it, only build the cell.
    """
    isa, machine = TABLES["vector_isas"][name], compiler.machine or host_machine()
    if isa["machine"] != machine:
        raise CellUnavailable(
            f"{name} is for {isa['machine']}, and {compiler} compiles for {machine}. "
            "Run this cell on such a host, or give the path of a cross compiler."
        )
    if (flags := isa.get(compiler.family.name, isa.get(compiler.family.syntax.name))) is None:
        raise CellExcluded(f"{compiler.family.name} has no flag for {name}")
    if machine != host_machine() or not (why := cpu_features.why_isa_cannot_run(name, host)):
        return compiling(*flags)
    hint = MissingDependencyHint(
        pattern=r"(?i)illegal instruction",
        reason=f"the build runs a program that needs {name}. Use a processor that has {name}.",
    )
    return compiling(*flags) + unrunnable(why) + BuildSettings(hints=(hint,))


def check(compiler: Compiler, layer: BuildSettings, what: str) -> None:
    """Build a trial program with these settings, and raise CellUnavailable if that fails.

    The compiler may have no runtime library for a flag, or be too old for it. `what` names the
    settings in the message.
    """
    assert compiler.cxx
    command = compiler.family.syntax.link_command(compiler.cxx, layer, *_PROGRAM)
    env = precedence.environment_of(layer)
    result = try_compile(command, _PROGRAM, about=[compiler.cxx], env=env, versions=str(compiler))
    ignored = _IGNORED_FLAG.search(result.output)
    if ignored or not result.ok:
        detail = ignored[0].strip() if ignored else first_error(result)
        raise CellUnavailable(
            f"{compiler.cxx} cannot build a program with {what} ({detail}). "
            "Install the missing library, or use another compiler."
        )
