"""Bisects compiler versions: those of conda-forge and the host, or the user's own builds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.matrix import parse_compiler, parse_named_compiler, vary_cell
from harness.model.errors import HostError, UsageError
from harness.model.findings import FindingKind
from harness.model.matrix import CompilerRequest
from harness.model.versions import release
from harness.toolchains import (
    FAMILIES,
    CellRejected,
    CondaEnv,
    PlanningHost,
    host_compilers,
    offered_version,
    package_name,
)
from harness.triage import condition
from harness.triage.bisect.releases import compiler_releases
from harness.triage.bisect.search import BAD, GOOD, spread
from harness.triage.bisect.version_search import VersionSearch, VersionTrial
from harness.triage.failure import TriageContext, TriagedFailure

CompilerVersions = dict[str, CompilerRequest]
"""The keys are the names that the user knows the compilers by, oldest first."""

_OLDER = 2
"""Triage goes back this many major versions from the oldest that the run has."""
_COMPILER_FAULTS = (FindingKind.COMPILER_CRASH, FindingKind.WRONG_CODE)
_PROJECT_FAULTS = (FindingKind.UNDEFINED_BEHAVIOUR, FindingKind.BEHAVIOUR_DIFFERS)


def parse_compilers(texts: Sequence[str], host: PlanningHost) -> CompilerVersions:
    """Parse the values of `--compiler`, and check that each program is a compiler."""
    versions = {}
    for number, text in enumerate(texts, 1):
        try:
            request = parse_compiler(text, {}, Path())
            if request.program:
                host_compilers(host).at(request.program)
                # Builds of one compiler share a name, and may report the wrong version.
                request = CompilerRequest(name=f"own{number}", program=request.program)
        except (ValueError, CellRejected) as error:
            raise UsageError(f"--compiler: {error}") from None
        versions[text] = request
    return versions


def bisect_versions(
    triage: TriageContext, failure: TriagedFailure, given: CompilerVersions
) -> None:
    """Bisect the `given` compilers, or else other versions if the compiler may matter."""
    if given:
        return _search_list(VersionSearch(triage, failure), given)
    is_of_toolkit = failure.is_in_ptxas or failure.good_toolkits
    is_of_compiler = failure.kind in _COMPILER_FAULTS and not is_of_toolkit
    if is_of_compiler or condition.needs_a_compiler(triage, failure):
        _try_majors(triage, failure)
    return None


def _search_list(search: VersionSearch, given: CompilerVersions) -> None:
    """Search the user's list. Both ends may be good, with a bad stretch between them."""
    for place, (name, request) in enumerate(given.items()):
        search.add(name, vary_cell(search.failure.example, {"compiler": request}), (place,))
    names = search.names
    if bad := next((names[n] for n in spread(len(names)) if search.probe(names[n]) is BAD), None):
        older, newer = search.around(bad)
        if good := search.first_good(older):
            search.find_start(good, bad)
        if good := search.first_good(reversed(newer)):
            search.find_end(good, bad)
    search.record_trials("compilers")


def _try_majors(triage: TriageContext, failure: TriagedFailure) -> None:
    step = condition.first_step(triage, failure)
    first_bad = (c for c in triage.red_cells(failure) if step and c.compiler.name == step.first_bad)
    cell, is_thorough = next(first_bad, failure.example), failure.kind not in _PROJECT_FAULTS
    if not ((step or is_thorough) and (family := triage.family(cell.id))):
        return
    search = _CompilerSearch(triage, failure, condition.by_compiler(triage, failure), family=family)
    for name, (version, request) in _majors(triage, family, newer=is_thorough).items():
        search.add(name, vary_cell(cell, {"compiler": request}), version)
    older, newer = search.around(bad := cell.compiler.name)

    def find_start() -> None:
        if good := step.last_good if step else search.first_good(older):
            search.find_start(good, bad, step)

    def find_end() -> None:
        if good := next((name for name in newer if search.known.get(name) is GOOD), None):
            search.find_end(good, bad)
        else:
            search.first_good(newer[::-1][:_OLDER])

    triage.runner.each(lambda side: side(), [find_start, find_end][: 1 + is_thorough])
    search.record_trials("compilers")


def _majors(
    triage: TriageContext, family: str, *, newer: bool
) -> dict[str, tuple[tuple[int, ...], CompilerRequest]]:
    """Return the run's versions of a compiler family and the majors around them, by name."""
    found = {
        each.compiler.name: (release(toolchain.version), each.compiler)
        for id, each in triage.cells.items()
        if (toolchain := triage.results[id].toolchain) and toolchain.compiler == family
    }
    in_run = {version[0] for version, _ in found.values()}
    on_host = host_compilers(triage.host).of(FAMILIES[family])
    installed = {release(each.version)[0] for each in on_host}
    floor = release(triage.original.matrix.minimum.get(family, "1"))[0]
    newest = max(*in_run, *installed, _newest(family, triage.host) if newer else 0)
    for major in {*range(max(floor, min(in_run) - _OLDER), newest + 1), *installed} - in_run:
        if major >= floor and (request := parse_named_compiler(f"{family}{major}")):
            found.setdefault(request.name, ((major,), request))
    return found


def _newest(family: str, host: PlanningHost) -> int:
    """Return the newest major version that conda-forge offers, or 0 if that is unknown."""
    specs = () if host.offline else FAMILIES[family].packages("1", host.system)
    with suppress(HostError):
        for spec in specs[:1]:
            env = CondaEnv(name=family, specs=(package_name(spec),))
            return release(offered_version(env) or "0")[0]
    return 0


@dataclass(kw_only=True)
class _CompilerSearch(VersionSearch):
    """A search among the majors of one family, which goes on to their point releases."""

    family: str

    @cached_property
    def _releases(self) -> dict[tuple[int, ...], str]:
        found = compiler_releases(self.family, self.triage.host)
        return {release(version): name for version, name in found.items()}

    def try_version(self, name: str) -> VersionTrial:
        """Try a version, and learn which release its name stands for."""
        seen = self.observe(self.cells[name])
        if seen.toolchain:
            self.ranks[name] = release(seen.toolchain.version)
        return self.trial_of(self.cells[name], seen)

    def narrow(self, good: str, bad: str) -> tuple[str, str]:
        """Narrow to two majors, and then among the releases of theirs that lie between them."""
        good, bad = super().narrow(good, bad)
        low, high = sorted([self.ranks[good], self.ranks[bad]])
        for rank, name in self._releases.items():
            if low < rank < high and rank[0] in (low[0], high[0]) and name not in self.cells:
                request = parse_named_compiler(name)
                self.add(name, vary_cell(self.cells[bad], {"compiler": request}), rank)
        return super().narrow(good, bad)

    def titles(self, one: str, other: str) -> tuple[str, str]:
        """Name two releases of one major exactly, since gcc14 says nothing beside gcc14.3."""
        ranks = self.ranks[one], self.ranks[other]
        if ranks[0][0] != ranks[1][0] or ranks[0] == ranks[1]:
            return one, other
        return self._releases.get(ranks[0], one), self._releases.get(ranks[1], other)
