"""Builds SYCL cells with the cell's own compiler: Intel's icx, or a clang that has SYCL."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.backends.sycl import SYCL_FLAG, SyclBackend
from harness.model.results import GpuDevice
from harness.model.versions import standard_rank
from harness.toolchains import precedence
from harness.toolchains.backends.base import BackendToolchain, Sdk, SdkRequest
from harness.toolchains.backends.sycl import devices, sources
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_compilers
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings
from harness.toolchains.tables import TABLES

_FAMILIES = ("icx", "clang")
# The runtime loads these other components of oneAPI, which setvars.sh would put on the path.
_COMPONENTS = ("tbb", "tcm", "umf")


class SyclToolchain(BackendToolchain):
    """Checks that the cell's compiler has SYCL, and finds a runtime with a device."""

    runtime_variables = ("OCL_ICD_VENDORS",)

    def resolve_sdk(self, request: SdkRequest) -> Sdk:
        cell, compiler, host, std, needs = request
        _require_sycl(compiler, host)
        if host.system != "Linux":
            raise CellUnavailable("the harness builds SYCL only on Linux. Run this cell there.")
        if std and standard_rank(std) < 17:
            raise CellExcluded(f"SYCL needs C++17, and this cell has C++{std}")
        if cell.value("stdlib") == "libc++":
            raise CellExcluded(
                "the SYCL runtime is built for libstdc++, and does not link with libc++"
            )
        if not compiler.cxx:
            return Sdk(version=compiler.version)
        # CMake gives these flags to the C++ linker too.
        flags = () if re.search(SyclBackend.enabling_command, needs.cmake_text) else ("-fsycl",)
        runtime = sum(_runtime(compiler.cxx, host), BuildSettings())
        device = _fallback_device(compiler.cxx, runtime, host)
        settings = BuildSettings(flags={"CXX": flags}) + runtime + device
        return Sdk(version=compiler.version, program=compiler.cxx, settings=settings)

    def toolkits(self, host: PlanningHost) -> list[Sdk]:
        found = (each for name in _FAMILIES for each in host_compilers(host).of(FAMILIES[name]))
        return [Sdk(version=c.version, program=c.cxx) for c in found if not _why_no_sycl(c, host)]

    def devices(self, env: Mapping[str, str], host: PlanningHost) -> tuple[GpuDevice, ...]:
        return devices.visible(env)

    def listers(self, env: Mapping[str, str]) -> list[Path]:
        return [Path(found)] if (found := devices.lister(env)) else []

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return devices.selecting(uuids)

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        if language == "CXX" and re.search(SYCL_FLAG, command) and sources.includes_sycl(command):
            return frozenset()
        return None


def _require_sycl(compiler: Compiler, host: PlanningHost) -> None:
    """Reject the cell unless its compiler can compile SYCL."""
    if not (problem := _why_no_sycl(compiler, host)):
        return
    if compiler.family.name == "icx":
        raise CellUnavailable(f"{compiler.cxx} cannot compile SYCL ({problem}). Install it again.")
    raise CellExcluded(f"{compiler} has no SYCL; use icx, or a clang from intel/llvm")


def _why_no_sycl(compiler: Compiler, host: PlanningHost) -> str | None:
    """Say why the compiler cannot compile SYCL, or return None if it can."""
    family = compiler.family.name
    if family == "icx" and not compiler.cxx:
        return None
    if family not in _FAMILIES or not compiler.cxx:
        return "it was built without SYCL"
    # Any clang accepts the flag. Only one with a runtime has the headers.
    flags = ["-fsycl", "-include", "sycl/version.hpp", "-M", "-x", "c++", os.devnull]
    answer = host.ask_once([compiler.cxx, *flags], about=[compiler.cxx])
    if answer.ok:
        return None
    detail = re.search(r"error: (.*)", answer.output)
    return detail[1] if detail else answer.ending


def _runtime(cxx: Path, host: PlanningHost) -> Iterator[BuildSettings]:
    """Yield settings that let programs find the SYCL runtime without sourcing setvars.sh."""
    file = Path(host.ask(cxx, "-fsycl", "-print-file-name=libsycl.so").output.strip())
    directory = file.parent.resolve() if file.is_absolute() else cxx.resolve().parents[1] / "lib"
    yield BuildSettings(link_flags=(f"-Wl,-rpath,{directory}",))
    if directory.match("compiler/*/lib"):
        others = (directory.parents[2] / name / "latest/lib" for name in _COMPONENTS)
        for each in filter(Path.is_dir, (directory, *others)):
            yield BuildSettings(search=(("LD_LIBRARY_PATH", each),))


def _fallback_device(cxx: Path, runtime: BuildSettings, host: PlanningHost) -> BuildSettings:
    """Provide Intel's OpenCL runtime for CPUs, if the compiler's own runtime finds no device."""
    env = {**os.environ, **precedence.environment_of(runtime), "CXX": str(cxx)}
    env.pop(devices.SELECTOR, None)
    if not devices.lister(env):
        note = f"there is no sycl-ls beside {cxx} or on PATH to find devices with"
        return BuildSettings(notes=(note,))
    if devices.visible(env):
        return BuildSettings()
    conda_env = host.conda_env("OpenCL for CPUs", TABLES["sycl_runtime"]["package"], optional=True)
    if not conda_env.installed:
        return BuildSettings(installs=(conda_env,) if host.may_install(conda_env) else ())
    return BuildSettings(
        env={"OCL_ICD_VENDORS": str(conda_env.prefix / "etc/OpenCL/vendors")},
        uses=(conda_env.prefix,),
        notes=("sycl-ls finds no device, so conda-forge's OpenCL runtime for CPUs is used",),
    )
