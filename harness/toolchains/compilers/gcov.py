"""Finds or installs the program that reads a compiler's coverage counts: gcov or llvm-cov."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.cache import layout
from harness.model.versions import release, satisfies
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.host import CellExcluded, PlanningHost
from harness.toolchains.install.conda import CONDA_SUBDIR, CondaEnv
from harness.toolchains.search_paths import versions_in
from harness.toolchains.settings import BuildSettings, compiling

_FLAG = "--coverage"
# Without this, threads overwrite each other's counts, and gcov derives wrong ones from them.
_ATOMIC = "-fprofile-update=atomic"
_ATOMIC_SINCE = {"gcc": ">=7", "clang": ">=12"}
# If the user's environment has these, the programs write their counts somewhere else.
_IN_THE_BUILD_TREE = {"GCOV_PREFIX": "", "GCOV_PREFIX_STRIP": "0"}
_VERSION = re.compile(r"LLVM version (\d+)|^\S*gcov\S* (?:\(.*?\) )+(\d+\.\d+)", re.MULTILINE)


@dataclass(frozen=True)
class GcovRelease:
    """The release of gcov or llvm-cov that reads the files of one compiler."""

    name: str
    version: str
    """This has two numbers for gcov, whose files record both, and one for llvm-cov."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def conda_env(self, host: PlanningHost) -> CondaEnv:
        """Describe the environment from conda-forge that has the program."""
        package = f"gcc_impl_{CONDA_SUBDIR}" if self.name == "gcov" else "llvm-tools"
        return host.conda_env(str(self), f"{package}={self.version}")

    def find(self, host: PlanningHost, first: Iterable[Path] = ()) -> Path | None:
        """Return the program, looking at `first`, then on PATH, and then among the installs."""
        for program in self._candidates(host, first):
            if program.is_file():
                found = _VERSION.search(host.ask(program, "--version").output)
                if found and self.version in found.groups():
                    return program.absolute()
        return None

    def _candidates(self, host: PlanningHost, first: Iterable[Path]) -> Iterator[Path]:
        yield from first
        for directory in os.get_exec_path():
            yield from versions_in(Path(directory), [self.name])
        if (conda_env := self.conda_env(host)).installed:
            yield from sorted((conda_env.prefix / "bin").glob(f"*{self.name}"))


def gcov_release(compiler: Compiler) -> GcovRelease:
    """Return the release that goes with a compiler. Raise CellExcluded if none does."""
    family, numbers = compiler.family.name, release(compiler.version)
    if family not in _ATOMIC_SINCE or compiler.system == "Windows":
        raise CellExcluded(
            f"coverage is measured with gcc and clang for Linux and macOS, and this is {family} "
            f"for {compiler.system}. Give the rule that sets coverage a `when` for those compilers."
        )
    if family == "clang":
        return GcovRelease("llvm-cov", str(numbers[0]))
    return GcovRelease("gcov", ".".join(map(str, numbers[:2])))


def coverage_settings(compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """Return the settings that make programs count their lines, and that provide the reader."""
    wanted = gcov_release(compiler)
    is_atomic = satisfies(compiler.version, _ATOMIC_SINCE[compiler.family.name]) is not False
    layer = compiling(_FLAG, *[_ATOMIC] * is_atomic)
    layer += BuildSettings(link_flags=(_FLAG,), marks=(_FLAG,), env=_IN_THE_BUILD_TREE)
    if not compiler.cxx and wanted.name == "gcov":
        return layer  # It comes with the compiler that is about to be installed.
    program = wanted.find(host, _beside(compiler.cxx, wanted.name) if compiler.cxx else ())
    if not program:
        return layer + host.install_required(wanted.conda_env(host), f"put {wanted} on PATH")
    prefix = program.parent.parent
    uses = (prefix,) if prefix.parent == layout.CacheArea.TOOLCHAINS.path else ()
    return layer + BuildSettings(gcov=program, uses=uses)


def _beside(cxx: Path, name: str) -> Iterator[Path]:
    """Yield the names that the program may have beside a compiler, such as arm-linux-gcov-13."""
    for path in (cxx.resolve(), cxx):
        if (own := re.sub(r"(clang|g|c)\+\+", name, path.name)) != path.name:
            yield path.with_name(own)
        yield from versions_in(path.parent, [name])
