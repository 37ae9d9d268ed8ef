"""Defines the unpack stage, which makes a cell of an extracted archive ready for its tests."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from harness.archive.cell_cmake import provide_cmake
from harness.archive.manifest import LIBRARIES, ArchivedBuild, PackedCell, system_name
from harness.archive.relocate import CellRelocator, TempPathRestorer
from harness.archive.secrets import read_built_in_secrets
from harness.cache import eviction, fetch, layout
from harness.cmake import SourcePathMapper
from harness.model.errors import HostError
from harness.model.results import CellStatus
from harness.pipeline import (
    TEST_STAGES,
    BuiltCell,
    CellOutcome,
    CellRun,
    RunContext,
    adopt_build,
    emulator_of,
    provide_libraries,
    run_cell,
    with_unpacked_coverage,
)
from harness.system.files import real
from harness.toolchains import CachedDownload, why_isa_cannot_run, wine_settings


@dataclass(frozen=True)
class ExtractedArchive:
    """An archive that is extracted in `directory`, whose cells were built on `system`."""

    directory: Path
    system: str
    context: RunContext
    restorer: TempPathRestorer
    may_install: bool
    """If true, a cell's own CMake and its steps' tools are installed if this host lacks them."""

    def run_cell(self, cell: PackedCell) -> None:
        """Unpack and test one of the archive's cells, which has a build."""
        build = cell.build
        assert build
        run = CellRun(build.built_cell.cell, self.context)
        run.may_install = self.may_install
        run.stage_results.adopt(cell.stage_results)
        run_cell(run, (lambda run: self._unpack(run, build), *TEST_STAGES))

    def _unpack(self, run: CellRun, build: ArchivedBuild) -> CellOutcome:
        if self.system != system_name():
            built_on = f"the cell was built on {self.system}, and this host is {system_name()}"
            return CellOutcome(CellStatus.UNAVAILABLE, f"{built_on}. Test it on a matching host.")
        directory, tree = self.directory / run.id, build.built_cell.tree
        cmake, version = tree.cmake, tree.cmake_version
        if cmake and not (cmake := provide_cmake(run, cmake, version)):
            lack = f"the cell's tests need CMake {version}, which is not on this host"
            advice = "Check the network and HARNESS_CHANNEL, so that it can be installed."
            return CellOutcome(CellStatus.UNAVAILABLE, f"{lack}. {advice}")
        with run.context.jobserver.hold():
            run.begin("unpack")
            built = self._relocate(run, build, directory, cmake)
            built = _with_libraries(built, directory / "loaded")
            if why := _missing_library(build, built, directory / LIBRARIES):
                return CellOutcome(CellStatus.UNAVAILABLE, why)
        built = with_unpacked_coverage(run, build.built_cell, built)
        return adopt_build(run, _for_this_host(run, built))

    def _relocate(
        self, run: CellRun, build: ArchivedBuild, directory: Path, cmake: Path | None
    ) -> BuiltCell:
        """Rewrite the paths in the cell's files, and note what its tests may miss here."""
        packed, relocator = build.built_cell, CellRelocator(build, directory, run.held, cmake)
        to_sources = SourcePathMapper(layout.work_of(packed.tree.home), packed.original)
        self.restorer.append(lambda text: to_sources(relocator.to_old_paths(text)))
        try:
            run.context.directory.redactor.learn(read_built_in_secrets(build, directory))
            built = _resolved(relocator.relocate())
        except ValueError as error:
            raise HostError(f"the archive is damaged ({error}). Pack it again.") from None
        for program in relocator.missing_programs:
            if program not in packed.compilers:
                run.note(f"tests may need {Path(program).name}, which is not on this host")
        for name in build.withheld_variables:
            if name not in os.environ:
                run.note(f"{name} may be secret, and was not packed. Set it here.")
        if relocator.has_stale_paths:
            run.note("the cell's programs still name directories of the machine that built them")
        return built.with_variables(dict(_search_paths(packed, built)))


def _search_paths(packed: BuiltCell, moved: BuiltCell) -> Iterator[tuple[str, str]]:
    """Yield each search path, with this host's directories in place of the packing host's."""
    for name, inherited in packed.inherited.items():
        old, new = (each.tree.variables.get(name, "").split(os.pathsep) for each in (packed, moved))
        pairs = zip(old, new, strict=False)
        added = [after for before, after in pairs if before not in inherited.split(os.pathsep)]
        yield name, os.pathsep.join(filter(None, [*added, os.getenv(name)]))


def _with_libraries(built: BuiltCell, directory: Path) -> BuiltCell:
    """Put the directory for the archive's libraries on the loader's search path."""
    name = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
    entry, separator = str(directory), os.pathsep
    if built.under_wine:
        name, entry, separator = "WINEPATH", f"Z:{directory}", ";"
    rest = built.tree.variables.get(name, os.getenv(name))
    variables = {name: separator.join(filter(None, [entry, rest]))}
    if name != "PATH":  # A program that lists devices may be among the libraries.
        path = built.tree.variables.get("PATH", os.getenv("PATH", os.defpath))
        variables["PATH"] = f"{path}{os.pathsep}{directory}"
    return structs.replace(built.with_variables(variables), libraries=directory)


def _missing_library(build: ArchivedBuild, built: BuiltCell, store: Path) -> str | None:
    """Provide the libraries that the programs load. If one is not available, return why."""
    for library, version in provide_libraries(built, build.libraries, store).items():
        if version.startswith("GLIBC_"):
            why = f"the cell needs {version}, and this host's {library} is older"
            return f"{why}. Build the cell on an older system."
        if library in build.host_libraries:
            why = f"the cell needs {library}{version and f' with {version}'}"
            return f"{why}, which is not on this host. Install it, or do not --leave it out."
    return None


def _for_this_host(run: CellRun, built: BuiltCell) -> BuiltCell:
    """Decide whether this host can run the cell's code, and start Wine if that is needed."""
    host, stop = run.context.host, run.context.stop
    native = built.vector_isa and (built.under_wine or not built.emulator)
    cannot_run = why_isa_cannot_run(built.vector_isa or "", host) if native else ""
    if not built.under_wine:
        return structs.replace(built, cannot_run=cannot_run)
    settings = wine_settings(host)
    for entry in settings.uses:
        eviction.use(entry, run.held, stop)
    for install in (each for each in settings.installs if isinstance(each, CachedDownload)):
        fetch.fill(install.prefix, install.filler, stop)
    for service in settings.services:
        run.held.enter_context(service(stop))
    built, cannot_run = built.with_variables(settings.env), settings.cannot_run or cannot_run
    return structs.replace(built, cannot_run=cannot_run, emulator=emulator_of(settings.defines))


def _resolved(built: BuiltCell) -> BuiltCell:
    """Resolve the links in a cell's program paths, since test discovery uses real paths."""
    targets = {
        name: replace(target, artifact=target.artifact and real(target.artifact))
        for name, target in built.project.targets.items()
    }
    project = replace(built.project, targets=targets)
    return structs.replace(built, project=project, fresh=tuple(map(real, built.fresh)))
