"""Holds what a check is given: a built cell, the run's cores, and where to report."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from threading import Lock
from typing import TypeVar

from harness.cmake import (
    BuildResources,
    CellDirectory,
    CMakeCodeModel,
    InstalledFile,
    OwnSourceFilter,
    ProbedLibrary,
    installed_files,
    probed_libraries,
)
from harness.model.results import CaseResult, Verdict
from harness.model.steps import check_binary
from harness.system import process
from harness.system.process import CommandResult
from harness.toolchains import BuildConfig

_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True, kw_only=True)
class CheckContext:
    """One check of one cell, whose build has succeeded."""

    name: str
    tree: CellDirectory
    top: Path
    """This is the top directory of the sources that the cell was built from."""
    original_source: Path
    """This is the user's own source directory."""
    config: BuildConfig
    model: CMakeCodeModel
    owner: OwnSourceFilter
    scratch: Path
    """This empty directory lies in the cell's, and is removed afterwards."""
    resources: BuildResources
    timeout: float
    emulator: tuple[str, ...]
    pkg_config: Callable[[], Path]
    """This returns the program, and installs it first if the host has none."""
    hold_core_and_gpu: Callable[[], AbstractContextManager[Mapping[str, str] | None]]
    """This holds a core, and a GPU if the cell needs one. It gives their variables, or None."""
    wants: Callable[[str], bool]
    """This says whether the run needs the result of a case."""
    log: Callable[[str], None]
    note: Callable[[str], None]
    _numbers: "count[int]" = field(default_factory=count)
    _log_lock: Lock = field(default_factory=Lock)

    @cached_property
    def libraries(self) -> list[ProbedLibrary]:
        """Return the probe of no library, and then all libraries, vendored ones too."""
        return [*probed_libraries(self.tree.build, self.tree.source)]

    @cached_property
    def installed(self) -> list[InstalledFile]:
        return installed_files(self.tree.build)

    @cached_property
    def env(self) -> dict[str, str]:
        """Return the cell's environment, as the configure and the build had it."""
        return {**self.tree.env, **self.resources.variables}

    def is_own(self, directory: Path) -> bool:
        """Say whether a source directory is the project's own, and not vendored or fetched."""
        return self.owner.owns_file(directory / "CMakeLists.txt")

    def languages_of(self, library: ProbedLibrary) -> set[str]:
        """Return the languages of a library's own sources."""
        target = self.model.targets.get(library.name)
        return {unit.language for unit in target.units} if target else set()

    def new_path(self, stem: str) -> Path:
        """Return a path in the scratch directory that nothing else has."""
        return self.scratch / f"{stem}{next(self._numbers)}"

    def run(
        self,
        words: Sequence[str | Path],
        cwd: Path,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """Run a command on one of the run's cores, and log it with its output."""
        jobserver, stop = self.resources.jobserver, self.resources.stop
        env = {**(env or self.env), "MAKEFLAGS": jobserver.makeflags}
        with jobserver.hold():
            ended = process.run_process(words, cwd=cwd, env=env, timeout=timeout, stop=stop)
        with self._log_lock:
            for line in (
                f"$ {process.command_line([*map(str, words)])}",
                *ended.output.splitlines(),
            ):
                self.log(line)
        return ended

    def in_parallel(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Call `work` for each item, with as many at a time as there are cores."""
        with ThreadPoolExecutor(self.resources.jobserver.jobs) as pool:
            return [*pool.map(work, items)]

    def result(
        self, case: str | None, verdict: Verdict, message: str = "", output: str = ""
    ) -> CaseResult:
        """Return a result of this check."""
        return CaseResult(
            binary=check_binary(self.name),
            case=case,
            stage=self.name,
            verdict=verdict,
            message=message,
            output=output,
        )
