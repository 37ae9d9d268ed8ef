"""Chooses the clang that compiles a cell's HIP sources, by trying each candidate."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.toolchains.backends.base import Sdk, SdkRequest
from harness.toolchains.backends.hip.rocm import RocmInstallation
from harness.toolchains.compilers import host_libc
from harness.toolchains.compilers.flag_syntax import draft_name
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.host import CellExcluded, CellUnavailable
from harness.toolchains.settings import BuildSettings, MissingDependencyHint
from harness.toolchains.tables import TABLES

_GCC_SANITIZERS = "asan;lsan;tsan;ubsan"
# The standard headers are those that an old clang most often fails to read in a new library.
_HEADERS = ("hip/hip_runtime.h", "algorithm", "chrono", "memory", "string", "vector")
_LINKING = (
    MissingDependencyHint(
        pattern=r"(?s)HIP compiler.*(cannot find -lomp|-qopenmp)",
        reason=(
            "CMake links with the HIP compiler, which has no OpenMP runtime for this cell. Install "
            "libomp for that clang and use gcc or clang, or turn openmp off for HIP cells."
        ),
    ),
    MissingDependencyHint(
        pattern=r"undefined reference to .main'|file format not recognized",
        reason="CMake links with the HIP compiler, which may not read this compiler's LTO objects",
        certain=False,
    ),
)


@dataclass(frozen=True)
class HipCompilerChooser:
    """The search for a clang that can compile one cell's HIP sources with the host's ROCm."""

    request: SdkRequest
    rocm: RocmInstallation
    architectures: Sequence[str]
    library: BuildSettings
    """These settings give the HIP compiler the C++ library of the cell's compiler."""

    def use_cell_compiler(self) -> Sdk:
        """Check that the cell's own compiler can compile HIP, and return the SDK for that."""
        compiler, libraries = self.request.compiler, self.rocm.device_libraries
        why = "the project links hip::device, so the cell's compiler has to compile HIP"
        if compiler.family.name != "clang":
            raise CellExcluded(f"{why}, which only clang can do")
        if compiler.cxx and (problem := self._problem_with(compiler.cxx, libraries)):
            raise CellUnavailable(f"{why}, but is {problem}. Give the path of ROCm's own clang++.")
        settings = BuildSettings(env={"HIP_DEVICE_LIB_PATH": str(libraries)} if libraries else {})
        return Sdk(version=self.rocm.version, program=compiler.cxx, settings=settings)

    def choose(self) -> Sdk:
        """Choose the clang that HIPCXX names, else ROCm's own if it works, else conda-forge's."""
        libraries = self.rocm.device_libraries
        if named := os.getenv("HIPCXX"):
            clang = Path(shutil.which(named) or named).absolute()
            if problem := self._problem_with(clang, libraries):
                raise CellUnavailable(f"HIPCXX names {problem}. Name another clang, or unset it.")
            return self._sdk(clang, libraries)
        problems = []
        for clang in self.rocm.compilers():
            if not (problem := self._problem_with(clang, libraries)):
                return self._sdk(clang, libraries)
            problems.append(problem)
        return self._from_conda(f"{self.rocm} has {problems[0] if problems else 'no clang'}")

    def _from_conda(self, why: str) -> Sdk:
        """Choose conda-forge's clang. `why` says why ROCm's own cannot be used."""
        table, family, host = TABLES["hip_compiler"], FAMILIES["clang"], self.request.host
        title, remedy = f"clang {table['clang']} for HIP", "set ROCM_PATH to a newer ROCm"
        if unknown := set(self.architectures).difference(table["architectures"].split()):
            reason = f"{why}, and conda-forge's {title} does not know {min(unknown)}"
            raise CellUnavailable(f"{reason}. Check the name, or {remedy}.")
        specs = (*family.packages(table["clang"], host.system), *table["packages"])
        finish = partial(host_libc.adopt, family, host.libc) if host.libc else None
        conda_env = host.conda_env(title, *specs, finish=finish)
        note = BuildSettings(notes=(f"{why}, so conda-forge's {title} is used with that ROCm",))
        if not conda_env.installed:
            try:
                settings = host.install_required(conda_env, remedy) + note
            except CellUnavailable as error:
                raise CellUnavailable(f"{why}; {error}") from None
            return Sdk(version=self.rocm.version, settings=settings)
        prefix = conda_env.prefix
        clang, libraries = prefix / "bin/clang++", prefix / "lib/amdgcn/bitcode"
        if problem := self._problem_with(clang, libraries):
            reason = f"{why}, and conda-forge has {problem}"
            raise CellUnavailable(f"{reason}. Use an older compiler or standard, or {remedy}.")
        return self._sdk(clang, libraries, note, BuildSettings(uses=(prefix,)))

    def _sdk(self, clang: Path, libraries: Path | None, *extra: BuildSettings) -> Sdk:
        """Return the SDK that compiles HIP with this clang and these device libraries."""
        own = BuildSettings(
            defines={"CMAKE_HIP_COMPILER": str(clang)},
            env={"HIPCXX": str(clang)},
            flags={"HIP": tuple(self._path_flags(libraries))},
        )
        settings = sum(extra, own + self.library)
        return Sdk(version=self.rocm.version, program=clang, settings=settings)

    def _path_flags(self, libraries: Path | None) -> Iterator[str]:
        yield f"--rocm-path={self.rocm.root}"
        if libraries:
            yield f"--rocm-device-lib-path={libraries}"

    def _problem_with(self, clang: Path, libraries: Path | None) -> str | None:
        """Name the clang and what it fails to do, with its error, or return None if it works.

        The architectures and the headers are tried apart, so that more cells share each result.
        """
        building = [f"--offload-arch={name}" for name in self.architectures]
        building += ["-nogpuinc", "-c", "-o", os.devnull]
        reading = [f"-std=c++{draft_name(self.request.std)}"] if self.request.std else []
        reading += [*self.library.flags.get("HIP", ()), *(f"-include{name}" for name in _HEADERS)]
        reading += ["--cuda-host-only", "-fsyntax-only"]
        targets = "+".join(self.architectures)
        trials = {f"build for {targets}": building, "read this cell's headers": reading}
        common = [*self._path_flags(libraries), "-x", "hip", os.devnull]
        about = [clang, self.rocm.root / "include/hip", *filter(None, [libraries])]
        for task, flags in trials.items():
            answer = self.request.host.ask_once([clang, *flags, *common], about=about)
            if not answer.ok:
                error = re.search(r"error: ([^;\n]*)", answer.output)
                return f"{clang}, which cannot {task} ({error[1] if error else answer.ending})"
        return None


def library_settings(request: SdkRequest) -> BuildSettings:
    """Return settings that give the HIP compiler the C++ library of the cell's compiler.

    The HIP compiler also links, so the objects of both compilers must agree on the library.
    """
    cxx, host = request.compiler.cxx, request.host
    if not cxx:
        return BuildSettings()
    libcxx = ("-stdlib=libc++",) if request.cell.value("stdlib") == "libc++" else ()
    search = host.ask(cxx, *libcxx, "-v", "-dM", "-E", "-x", "c++", os.devnull).output
    directories = re.findall(r"(?m)^ (/.*/c\+\+(?:/.*)?)$", search.partition("#include <")[2])
    headers = [f"-stdlib++-isystem{os.path.realpath(directory)}" for directory in directories]
    name = "libc++.so" if libcxx else "libstdc++.so"
    file = Path(host.ask(cxx, f"-print-file-name={name}").output.strip())
    linking = [f"-L{file.parent.resolve()}"] if file.is_absolute() else []
    linking += [] if "#define __PIE__" in search else ["-no-pie"]
    # CMake gives the same flags to compile and to link, so some are always unused.
    library = [*libcxx, *headers, *linking]
    flags = ("--start-no-unused-arguments", *library, "--end-no-unused-arguments")
    # A program may have only one runtime for sanitizers, and the HIP compiler links its own.
    env = {f"CMAKE_{x}_IMPLICIT_LINK_LIBRARIES_EXCLUDE": _GCC_SANITIZERS for x in ("C", "CXX")}
    return BuildSettings(flags={"HIP": flags}, env=env, hints=_LINKING)
