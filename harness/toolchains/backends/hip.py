"""HIP for AMD GPUs. A clang compiles the HIP sources, and the cell's compiler all others."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.model.matrix import Cell
from harness.model.results import Device
from harness.toolchains import hosting
from harness.toolchains.backends import hip_devices, hip_rocm
from harness.toolchains.backends.base import Backend, Demands, Equipment
from harness.toolchains.backends.hip_rocm import Rocm
from harness.toolchains.compilers import Compiler
from harness.toolchains.families import FAMILIES
from harness.toolchains.families.dialects import draft_name
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Lack, Part, Unavailable
from harness.toolchains.tables import TABLES

_HOST_COMPILERS = ("gcc", "clang", "icx")
_GCC_SANITIZERS = "asan;lsan;tsan;ubsan"
# icx's own spellings, and what would need a second OpenMP runtime in one program.
_ONLY_THEIRS = ("-fp-model", "-qopenmp", "-fopenmp")
# The standard headers are those that an old clang most often fails to read in a new library.
_HEADERS = ("hip/hip_runtime.h", "algorithm", "chrono", "memory", "string", "vector")
_LINKING = (
    Lack(
        pattern=r"(?s)HIP compiler.*(cannot find -lomp|-qopenmp)",
        reason=(
            "CMake links with the HIP compiler, which does not have this cell's OpenMP. Install "
            "libomp for that clang and use gcc or clang, or turn openmp off for HIP cells."
        ),
    ),
    Lack(
        pattern=r"undefined reference to .main'|file format not recognized",
        reason="CMake links with the HIP compiler, which may not read this compiler's LTO objects",
        certain=False,
    ),
)


class Hip(Backend):
    kind = "hip"
    title = "HIP"

    def equip(
        self, cell: Cell, compiler: Compiler, std: int | None, demands: Demands, host: Host
    ) -> Equipment:
        if host.system != "Linux":
            raise Unavailable("the harness builds HIP only on Linux. Run this cell there.")
        if compiler.family.name not in _HOST_COMPILERS:
            raise Excluded(f"{compiler.family.name} cannot link with ROCm, which is for Linux")
        if demands.lto and compiler.family.name != "clang":
            raise Excluded(
                f"HIP's clang links, and cannot read {compiler.family.name}'s objects for lto"
            )
        job = _Job(
            rocm=hip_rocm.chosen(),
            architectures=tuple(sorted(self.targets(cell))),
            std=std,
            library=_library(cell, compiler, host),
        )
        as_cxx = _compiles_hip_as_cxx(demands.cmake_text)
        equipment = _with_own(compiler, job, host) if as_cxx else _with_compiler(job, host)
        return replace(equipment, parts=(*equipment.parts, _settings(job, demands)))

    def forwarding(self, flags: Sequence[str], cuda_compiler: str) -> Part:
        shared = (flag for flag in flags if not flag.startswith(_ONLY_THEIRS))
        return Part(flags={"HIP": tuple(word for f in shared for word in ("-Xarch_host", f))})

    def toolkits(self, host: Host) -> list[Equipment]:
        return [
            Equipment(version=rocm.version, program=next(iter(rocm.compilers()), None))
            for rocm in hip_rocm.installed()
        ]

    def devices(self, env: Mapping[str, str], host: Host) -> tuple[Device, ...]:
        return hip_devices.visible(env)

    def can_run(self, cell: Cell, device: Device) -> bool:
        return device.architecture in self.targets(cell)

    def selecting(self, uuids: Sequence[str]) -> dict[str, str]:
        return hip_devices.selecting(uuids)

    def targets(self, cell: Cell) -> frozenset[str]:
        return frozenset(re.findall(r"gfx\w+", cell.value("backend")))

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        as_hip = language == "CXX" and re.search(r"-x ?hip\b|\bhipcc ", command)
        if language != "HIP" and not as_hip:
            return None
        options = re.findall(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(\S+)", command)
        return frozenset(re.findall(r"gfx\w+", " ".join(options)))


@dataclass(frozen=True, kw_only=True)
class _Job:
    """What a HIP compiler has to be able to do."""

    rocm: Rocm
    architectures: tuple[str, ...]
    std: int | None
    library: Part
    """What gives it the C++ library of the cell's compiler."""


def _library(cell: Cell, compiler: Compiler, host: Host) -> Part:
    """The HIP compiler also links, so objects of both compilers must agree on the library."""
    if not compiler.cxx:
        return Part()
    libcxx = ("-stdlib=libc++",) if cell.value("stdlib") == "libc++" else ()
    search = host.ask(compiler.cxx, *libcxx, "-v", "-dM", "-E", "-x", "c++", os.devnull).output
    folders = re.findall(r"^ (/.*/c\+\+(?:/.*)?)$", search.partition("#include <")[2], re.MULTILINE)
    headers = [f"-stdlib++-isystem{os.path.realpath(folder)}" for folder in folders]
    name = "libc++.so" if libcxx else "libstdc++.so"
    file = Path(host.ask(compiler.cxx, f"-print-file-name={name}").output.strip())
    linking = [f"-L{file.parent.resolve()}"] if file.is_absolute() else []
    linking += [] if "#define __PIE__" in search else ["-no-pie"]
    # CMake gives the same flags to compile and to link.
    flags = (
        "--start-no-unused-arguments",
        *libcxx,
        *headers,
        *linking,
        "--end-no-unused-arguments",
    )
    # A program may have only one runtime for sanitizers, and the HIP compiler links its own.
    theirs = {f"CMAKE_{x}_IMPLICIT_LINK_LIBRARIES_EXCLUDE": _GCC_SANITIZERS for x in ("C", "CXX")}
    return Part(flags={"HIP": flags}, env=theirs, lacks=_LINKING)


def _compiles_hip_as_cxx(text: str) -> bool:
    return "hip::device" in text and not re.search(r"(project|enable_language)\(.*\bHIP\b", text)


def _with_own(compiler: Compiler, job: _Job, host: Host) -> Equipment:
    why = "the project links hip::device, so the cell's compiler has to compile HIP"
    if compiler.family.name != "clang":
        raise Excluded(f"{why}, which only clang can")
    libraries = job.rocm.device_libraries
    if compiler.cxx and (fault := _fault(compiler.cxx, libraries, job, host)):
        raise Unavailable(f"{why}. That is {fault}. Give the path of ROCm's own clang++.")
    own = Part(env={"HIP_DEVICE_LIB_PATH": str(libraries)} if libraries else {})
    return Equipment(version=job.rocm.version, program=compiler.cxx, parts=(own,))


def _with_compiler(job: _Job, host: Host) -> Equipment:
    """The one that HIPCXX names; else ROCm's own, if that can do the job; else conda-forge's."""
    libraries = job.rocm.device_libraries
    if named := os.getenv("HIPCXX"):
        clang = Path(shutil.which(named) or named).absolute()
        if fault := _fault(clang, libraries, job, host):
            raise Unavailable(f"HIPCXX names {fault}. Name a clang that can, or unset it.")
        return _equipment(clang, libraries, job)
    faults = []
    for clang in job.rocm.compilers():
        if not (fault := _fault(clang, libraries, job, host)):
            return _equipment(clang, libraries, job)
        faults.append(fault)
    return _from_conda(job, f"{job.rocm} has {faults[0] if faults else 'no clang'}", host)


def _from_conda(job: _Job, why: str, host: Host) -> Equipment:
    table, family = TABLES["hip_compiler"], FAMILIES["clang"]
    title, remedy = f"clang {table['clang']} for HIP", "set ROCM_PATH to a newer ROCm"
    if unknown := set(job.architectures).difference(table["architectures"].split()):
        raise Unavailable(
            f"{why}, and conda-forge's {title} does not know {min(unknown)}. "
            f"Check the name, or {remedy}."
        )
    bundle = host.bundle(
        name=title,
        specs=(*family.packages(table["clang"], host.system), *table["packages"]),
        finish=partial(hosting.adopt, family, host.libc) if host.libc else None,
    )
    note = f"{why}, so conda-forge's {title} is used, with that runtime"
    if not bundle.installed:
        try:
            host.offer(bundle, remedy)
        except Unavailable as error:
            raise Unavailable(f"{why}; {error}") from None
        return Equipment(version=job.rocm.version, parts=(Part(installs=(bundle,), notes=(note,)),))
    clang, libraries = bundle.prefix / "bin/clang++", bundle.prefix / "lib/amdgcn/bitcode"
    if fault := _fault(clang, libraries, job, host):
        raise Unavailable(
            f"{why}, and conda-forge has {fault}. Use an older compiler or standard, or {remedy}."
        )
    return _equipment(clang, libraries, job, Part(uses=(bundle.prefix,), notes=(note,)))


def _equipment(clang: Path, libraries: Path | None, job: _Job, *parts: Part) -> Equipment:
    own = Part(
        defines={"CMAKE_HIP_COMPILER": str(clang)},
        env={"HIPCXX": str(clang)},
        flags={"HIP": tuple(_paths(job.rocm, libraries))},
    )
    return Equipment(version=job.rocm.version, program=clang, parts=(own, job.library, *parts))


def _paths(rocm: Rocm, libraries: Path | None) -> Iterator[str]:
    yield f"--rocm-path={rocm.root}"
    if libraries:
        yield f"--rocm-device-lib-path={libraries}"


def _fault(clang: Path, libraries: Path | None, job: _Job, host: Host) -> str | None:
    """The compiler and what it cannot do, in its own words. Two questions, which cells share."""
    targets = [f"--offload-arch={name}" for name in job.architectures]
    std = [f"-std=c++{draft_name(job.std)}"] if job.std else []
    headers = [*job.library.flags.get("HIP", ()), *(f"-include{name}" for name in _HEADERS)]
    questions = {
        f"build for {'+'.join(job.architectures)}": [*targets, "-nogpuinc", "-c", "-o", os.devnull],
        "read this cell's headers": [*std, *headers, "--cuda-host-only", "-fsyntax-only"],
    }
    for task, flags in questions.items():
        common = [*_paths(job.rocm, libraries), "-x", "hip", os.devnull]
        about = [clang, job.rocm.root / "include/hip", *filter(None, [libraries])]
        answer = host.ask_once([clang, *flags, *common], about=about)
        if not answer.ok:
            said = re.search(r"error: ([^;\n]*)", answer.output)
            return f"{clang}, which cannot {task} ({said[1] if said else answer.ending})"
    return None


def _settings(job: _Job, demands: Demands) -> Part:
    root, architectures = str(job.rocm.root), ";".join(job.architectures)
    defines = {
        # Where there is an nvcc, HIP would take that.
        "CMAKE_HIP_PLATFORM": "amd",
        "CMAKE_HIP_COMPILER_ROCM_ROOT": root,
        "CMAKE_HIP_ARCHITECTURES": architectures,
    }
    if job.std:
        defines |= {"CMAKE_HIP_STANDARD": str(job.std), "CMAKE_HIP_STANDARD_REQUIRED": "ON"}
    if re.search(r"find_package\((hip|HIP)\b", demands.cmake_text):
        # hip::device takes its architectures from the first, and in older releases the second.
        defines |= dict.fromkeys(("GPU_TARGETS", "AMDGPU_TARGETS"), architectures)
    return Part(
        defines=defines,
        env={"HIP_PLATFORM": "amd", "ROCM_PATH": root},
        flags={"HIP": ("-ffast-math",) if demands.fast_math else ()},
        search=(("CMAKE_PREFIX_PATH", job.rocm.packages),),
    )
