"""Takes one cell of an unpacked archive through its tests."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from harness.cmake.paths import Originals
from harness.engine.archive import libraries, secrets
from harness.engine.archive.manifest import LIBRARIES, Cargo, PackedCell, system_name
from harness.engine.archive.relocation import Relocation
from harness.engine.context import Bench
from harness.engine.course import Course, Ended
from harness.engine.kit import Kit, emulator_of
from harness.model.errors import HostError
from harness.model.results import Status
from harness.system import fetch, usage
from harness.system.files import real
from harness.toolchains import processor, wine
from harness.toolchains.downloads import Download

Renamings = list[Callable[[str], str]]


class Visit(Course):
    def __init__(
        self, cell: PackedCell, system: str, unpacked: Path, bench: Bench, renamings: Renamings
    ) -> None:
        """It adds to `renamings` what has messages name the user's own files."""
        super().__init__(cell.id, bench)
        assert cell.cargo
        self._cargo, self._system = cell.cargo, system
        self._folder = unpacked / cell.id
        self._renamings = renamings

    def _stages(self, held: ExitStack) -> Ended:
        if self._system != system_name():
            why = f"it was built on {self._system}, and this is {system_name()}"
            raise Ended(Status.UNAVAILABLE, f"{why}. Test it on such a host.")
        with self._bench.slots.hold():
            self._begin("unpack")
            kit = self._settle(held)
        return self._test(self._on_this_host(kit, held))

    def _settle(self, held: ExitStack) -> Kit:
        cargo = self._cargo
        relocation = Relocation(cargo, self._folder, held)
        originals = Originals(cargo.kit.tree.home.parent, cargo.kit.original)
        self._renamings.append(lambda text: originals(relocation.back(text)))
        try:
            self._bench.folder.mask.learn(secrets.read_from(cargo, self._folder))
            kit = _resolved(relocation.settle())
        except ValueError as error:
            raise HostError(f"the archive is damaged ({error}). Pack it again.") from None
        for program in relocation.absent:
            if program not in cargo.kit.compilers:
                self._note(f"tests may need {Path(program).name}, which is not on this host")
        for name in cargo.withheld:
            if name not in os.environ:
                self._note(f"{name} may be secret, and was not packed. Set it here.")
        if relocation.unmoved:
            self._note("paths that were compiled into its programs could not be moved here")
        return self._with_libraries(_with_variables(kit, _search_paths(cargo, kit)))

    def _with_libraries(self, kit: Kit) -> Kit:
        cargo, folder = self._cargo, self._folder / "loaded"
        name, entry, between = _loader_path(kit, folder)
        rest = kit.tree.variables.get(name, os.getenv(name))
        kit = _with_variables(kit, {name: between.join(filter(None, [entry, rest]))})
        if name != "PATH":  # A program that lists devices may be among them.
            path = kit.tree.variables.get("PATH", os.getenv("PATH", os.defpath))
            kit = _with_variables(kit, {"PATH": f"{path}{os.pathsep}{folder}"})
        kit = structs.replace(kit, libraries=folder)
        artifacts = (t.artifact for t in kit.project.targets.values() if t.type != "STATIC_LIBRARY")
        programs = [path for path in artifacts if path and path.is_file() and not kit.under_wine]
        store = self._folder / LIBRARIES
        amiss = libraries.provide(cargo.libraries, store, folder, programs, kit.tree.env)
        for library, version in amiss.items():
            if version.startswith("GLIBC_"):
                why = f"it needs {version}, and this host's {library} is older"
                raise Ended(Status.UNAVAILABLE, f"{why}. Build it on an older system.")
            if library in cargo.left:
                why = f"it needs {library}{version and f' with {version}'}, which this host lacks"
                raise Ended(Status.UNAVAILABLE, f"{why}. Install that, or do not --leave it out.")
        return kit

    def _on_this_host(self, kit: Kit, held: ExitStack) -> Kit:
        """Whether its code can run is for this host to say, not the one that built it."""
        host, stop = self._bench.host, self._bench.stop
        native = kit.vector_isa and (kit.under_wine or not kit.emulator)
        cannot_run = processor.lack(kit.vector_isa or "", host) if native else ""
        if not kit.under_wine:
            return structs.replace(kit, cannot_run=cannot_run)
        part = wine.part(host)
        for entry in part.uses:
            usage.use(entry, held, stop)
        for install in (each for each in part.installs if isinstance(each, Download)):
            fetch.fill(install.prefix, install.filler, stop)
        for service in part.services:
            held.enter_context(service(stop))
        return structs.replace(
            _with_variables(kit, part.env),
            cannot_run=part.cannot_run or cannot_run,
            emulator=emulator_of(part.defines),
        )


def _resolved(kit: Kit) -> Kit:
    """Discovery knows programs by their real paths."""
    targets = {
        name: replace(target, artifact=target.artifact and real(target.artifact))
        for name, target in kit.project.targets.items()
    }
    project = replace(kit.project, targets=targets)
    return structs.replace(kit, project=project, fresh=tuple(map(real, kit.fresh)))


def _search_paths(cargo: Cargo, kit: Kit) -> dict[str, str]:
    """What the cell added to each, and then this host's folders in place of the other's."""
    paths = {}
    for name, theirs in cargo.kit.inherited.items():
        pairs = zip(
            *(k.tree.variables.get(name, "").split(os.pathsep) for k in (cargo.kit, kit)),
            strict=False,
        )
        added = [new for old, new in pairs if old not in theirs.split(os.pathsep)]
        paths[name] = os.pathsep.join(filter(None, [*added, os.getenv(name)]))
    return paths


def _loader_path(kit: Kit, folder: Path) -> tuple[str, str, str]:
    """The variable, the folder as it is written there, and the separator."""
    if kit.under_wine:
        return "WINEPATH", f"Z:{folder}", ";"
    names = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}
    return names.get(sys.platform, libraries.SEARCH), str(folder), os.pathsep


def _with_variables(kit: Kit, variables: Mapping[str, str]) -> Kit:
    return structs.replace(
        kit, tree=replace(kit.tree, variables={**kit.tree.variables, **variables})
    )


def renamed(renamings: Renamings, text: str) -> str:
    for rename in renamings if re.search(r"[/\\]", text) else ():
        text = rename(text)
    return text
