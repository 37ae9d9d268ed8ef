"""The unpack stage, which makes a cell of an extracted archive ready for its tests here."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from harness.archive import secrets
from harness.archive.manifest import LIBRARIES, ArchivedBuild, system_name
from harness.archive.relocate import CellRelocator
from harness.cache import eviction, fetch
from harness.cmake import SourcePathMapper
from harness.model.errors import HostError
from harness.model.results import CellStatus
from harness.pipeline import (
    LIBRARY_PATH_VARIABLE,
    TEST_STAGES,
    BuiltCell,
    CellOutcome,
    CellRun,
    RunContext,
    adopt_build,
    emulator_of,
    provide_libraries,
    run_cell,
)
from harness.system.files import real
from harness.toolchains import CachedDownload, why_isa_cannot_run, wine_settings

PathRewrites = list[Callable[[str], str]]
"""Functions that map unpacked paths back to source paths, for messages."""


def run_archived_cell(
    build: ArchivedBuild, system: str, extracted: Path, context: RunContext, renamings: PathRewrites
) -> None:
    """Unpack and test a cell that was built on `system`, and add to `renamings` for it."""
    run = CellRun(build.built_cell.cell, context)
    directory = extracted / run.id
    first = partial(_unpack, build=build, system=system, directory=directory, renamings=renamings)
    run_cell(run, (first, *TEST_STAGES))


def _unpack(
    run: CellRun, build: ArchivedBuild, system: str, directory: Path, renamings: PathRewrites
) -> CellOutcome:
    if system != system_name():
        built_on = f"it was built on {system}, and this is {system_name()}"
        return CellOutcome(CellStatus.UNAVAILABLE, f"{built_on}. Test it on such a host.")
    with run.context.jobserver.hold():
        run.begin("unpack")
        built = _with_libraries(_relocate(run, build, directory, renamings), directory / "loaded")
        if why := _missing_library(build, built, directory):
            return CellOutcome(CellStatus.UNAVAILABLE, why)
    return adopt_build(run, _for_this_host(run, built))


def _relocate(
    run: CellRun, build: ArchivedBuild, directory: Path, renamings: PathRewrites
) -> BuiltCell:
    """Rewrite the paths in the cell's files, and note what its tests may miss here."""
    relocation = CellRelocator(build, directory, run.held)
    originals = SourcePathMapper(build.built_cell.tree.home.parent, build.built_cell.original)
    renamings.append(lambda text: originals(relocation.back(text)))
    try:
        run.context.directory.redactor.learn(secrets.read_built_in_secrets(build, directory))
        built = _resolved(relocation.settle())
    except ValueError as error:
        raise HostError(f"the archive is damaged ({error}). Pack it again.") from None
    for program in relocation.absent:
        if program not in build.built_cell.compilers:
            run.note(f"tests may need {Path(program).name}, which is not on this host")
    for name in build.withheld:
        if name not in os.environ:
            run.note(f"{name} may be secret, and was not packed. Set it here.")
    if relocation.unmoved:
        run.note("paths that were compiled into its programs could not be moved here")
    return _with_variables(built, _search_paths(build, built))


def _with_libraries(built: BuiltCell, directory: Path) -> BuiltCell:
    """Put the directory for the archive's libraries on the loader's search path."""
    name, entry, separator = _loader_path(built, directory)
    rest = built.tree.variables.get(name, os.getenv(name))
    built = _with_variables(built, {name: separator.join(filter(None, [entry, rest]))})
    if name != "PATH":  # A program that lists devices may be among them.
        path = built.tree.variables.get("PATH", os.getenv("PATH", os.defpath))
        built = _with_variables(built, {"PATH": f"{path}{os.pathsep}{directory}"})
    return structs.replace(built, libraries=directory)


def _missing_library(build: ArchivedBuild, built: BuiltCell, directory: Path) -> str | None:
    """Provide the libraries that the programs load. Return why one cannot be had, if so."""
    artifacts = (t.artifact for t in built.project.targets.values() if t.type != "STATIC_LIBRARY")
    programs = [path for path in artifacts if path and path.is_file() and not built.under_wine]
    store, loaded = directory / LIBRARIES, directory / "loaded"
    missing = provide_libraries(build.libraries, store, loaded, programs, built.tree.env)
    for library, version in missing.items():
        if version.startswith("GLIBC_"):
            why = f"it needs {version}, and this host's {library} is older"
            return f"{why}. Build it on an older system."
        if library in build.left:
            why = f"it needs {library}{version and f' with {version}'}, which this host lacks"
            return f"{why}. Install that, or do not --leave it out."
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
    return structs.replace(
        _with_variables(built, settings.env),
        cannot_run=settings.cannot_run or cannot_run,
        emulator=emulator_of(settings.defines),
    )


def _resolved(built_cell: BuiltCell) -> BuiltCell:
    """Discovery knows programs by their real paths."""
    targets = {
        name: replace(target, artifact=target.artifact and real(target.artifact))
        for name, target in built_cell.project.targets.items()
    }
    project = replace(built_cell.project, targets=targets)
    return structs.replace(built_cell, project=project, fresh=tuple(map(real, built_cell.fresh)))


def _search_paths(cargo: ArchivedBuild, built_cell: BuiltCell) -> dict[str, str]:
    """What the cell added to each, and then this host's directories in place of the other's."""
    paths = {}
    for name, theirs in cargo.built_cell.inherited.items():
        pairs = zip(
            *(
                k.tree.variables.get(name, "").split(os.pathsep)
                for k in (cargo.built_cell, built_cell)
            ),
            strict=False,
        )
        added = [new for old, new in pairs if old not in theirs.split(os.pathsep)]
        paths[name] = os.pathsep.join(filter(None, [*added, os.getenv(name)]))
    return paths


def _loader_path(built_cell: BuiltCell, directory: Path) -> tuple[str, str, str]:
    """The variable, the directory as it is written there, and the separator."""
    if built_cell.under_wine:
        return "WINEPATH", f"Z:{directory}", ";"
    names = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}
    return names.get(sys.platform, LIBRARY_PATH_VARIABLE), str(directory), os.pathsep


def _with_variables(built_cell: BuiltCell, variables: Mapping[str, str]) -> BuiltCell:
    return structs.replace(
        built_cell,
        tree=replace(built_cell.tree, variables={**built_cell.tree.variables, **variables}),
    )


def rewrite_paths(renamings: PathRewrites, text: str) -> str:
    for rename in renamings if re.search(r"[/\\]", text) else ():
        text = rename(text)
    return text
