"""Bisects compiler versions: those of conda-forge and the host, or the user's own builds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.matrix import parse_compiler, parse_named_compiler, vary_cell
from harness.model.errors import HostError, UsageError
from harness.model.findings import BisectedVersions, FindingKind
from harness.model.matrix import Cell, CompilerRequest
from harness.model.results import CellStatus, first_few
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
from harness.triage.bisect.search import BAD, GOOD, OTHER, BisectVerdict, narrow, spread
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
    """Bisect the `given` compilers, or else other major versions if the compiler may matter."""
    if given:
        _VersionBisector(triage, failure, failure.example, given, {}).search_list()
    elif condition.needs_a_compiler(triage, failure) or failure.kind in _COMPILER_FAULTS:
        _try_majors(triage, failure)


def _try_majors(triage: TriageContext, failure: TriagedFailure) -> None:
    step = condition.first_step(triage, failure)
    first_bad = (c for c in triage.red_cells(failure) if step and c.compiler.name == step.first_bad)
    cell, is_thorough = next(first_bad, failure.example), failure.kind not in _PROJECT_FAULTS
    if (step or is_thorough) and (versions := _majors(triage, cell, newer=is_thorough)):
        known = condition.by_compiler(triage, failure)
        _VersionBisector(triage, failure, cell, versions, known).search_around(step, is_thorough)


def _majors(triage: TriageContext, cell: Cell, *, newer: bool) -> CompilerVersions:
    """Return the run's versions of the cell's compiler family, and the majors around them."""
    if not (family := triage.family(cell.id)):
        return {}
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
    return {name: request for name, (_, request) in sorted(found.items(), key=lambda e: e[1][0])}


def _newest(family: str, host: PlanningHost) -> int:
    """Return the newest major version that conda-forge offers, or 0 if that is unknown."""
    specs = () if host.offline else FAMILIES[family].packages("1", host.system)
    with suppress(HostError):
        for spec in specs[:1]:
            env = CondaEnv(name=family, specs=(package_name(spec),))
            return release(offered_version(env) or "0")[0]
    return 0


@dataclass
class _VersionBisector:
    """One bisection of a list of compiler versions, for one failure."""

    _triage: TriageContext
    _failure: TriagedFailure
    _cell: Cell
    _versions: CompilerVersions
    _known: dict[str, BisectVerdict]
    """The run itself has given these verdicts, by the compiler's name."""

    def __post_init__(self) -> None:
        self._names = [*self._versions]
        self._tried: dict[int, BisectVerdict] = {}
        self._statuses: dict[int, CellStatus] = {}

    def search_list(self) -> None:
        """Search the user's list. Both ends may be good, with a bad stretch between them."""
        count = len(self._names)
        if (bad := next((n for n in spread(count) if self._probe(n) is BAD), None)) is not None:
            self._search_older(bad)
            if (good := self._first_good(range(count - 1, bad, -1))) is not None:
                self._record_fix(*narrow(good, bad, self._probe))
        self._record_tried()

    def search_around(self, step: BisectedVersions | None, is_thorough: bool) -> None:
        """Search the versions older than the failing one, and the newer ones if `is_thorough`."""
        bad, last = self._names.index(self._cell.compiler.name), len(self._names) - 1

        def older() -> None:
            if step:
                good = self._names.index(step.last_good)
                self._record_pair(*narrow(good, bad, self._probe), known=step)
            else:
                self._search_older(bad)

        def newer() -> None:
            answers = enumerate(map(self._known.get, self._names[bad:]), bad)
            after = (index for index, answer in answers if answer is GOOD)
            if (good := next(after, None)) is not None:
                self._record_fix(*narrow(good, bad, self._probe))
            else:
                self._first_good(range(last, bad, -1)[:_OLDER])

        sides: list[Callable[[], None]] = [older, newer] if is_thorough else [older]
        self._triage.runner.each(lambda side: side(), sides)
        self._record_tried()

    def _search_older(self, bad: int) -> None:
        """Find the version that introduced the failure, among those up to `bad`."""
        if (good := self._first_good(range(bad))) is not None:
            self._record_pair(*narrow(good, bad, self._probe))

    def _first_good(self, indices: range) -> int | None:
        """Return the first of these indices whose version is good. Give up at one that is bad."""
        found = next((n for n in indices if self._probe(n) in (GOOD, BAD)), None)
        return found if found is not None and self._probe(found) is GOOD else None

    def _probe(self, index: int) -> BisectVerdict:
        name, failure = self._names[index], self._failure
        if name in self._known:
            return self._known[name]
        goals = (failure.step.output,) if failure.step and failure.step.source else ()
        seen = self._triage.runner.observe(failure.experiment(self._cell_at(index), goals=goals))
        self._tried[index], self._statuses[index] = failure.judge(seen), seen.status
        return self._tried[index]

    def _cell_at(self, index: int) -> Cell:
        return vary_cell(self._cell, {"compiler": self._versions[self._names[index]]})

    def _record_pair(self, good: int, bad: int, known: BisectedVersions | None = None) -> None:
        """Record the last good and first bad versions, unless the run had already shown them."""
        pair = BisectedVersions(last_good=self._names[good], first_bad=self._names[bad])
        self._failure.bisected = None if pair == known else pair
        self._failure.untried = self._names[good + 1 : bad]

    def _record_fix(self, good: int, bad: int) -> None:
        """Record the later version in which the failure is gone."""
        fixed, broken = self._names[good], self._names[bad]
        where = f"in {fixed}, after {broken}"
        if untried := self._names[bad + 1 : good]:
            where = f"between {broken} and {fixed}; {first_few(untried)} could not be tried"
        self._triage.note(self._failure, f"The failure is gone again {where}.")

    def _record_tried(self) -> None:
        """Record the result of every version that was tried."""
        words = {GOOD: "passes", BAD: "fails", OTHER: "fails in another way"}
        tried = sorted(self._tried.items())
        outcomes = {n: words.get(answer, f"is {self._statuses[n]}") for n, answer in tried}
        results = (f"{self._names[n]} {outcome}" for n, outcome in outcomes.items())
        self._failure.good_versions = [self._cell_at(n) for n, answer in tried if answer is GOOD]
        if self._tried:
            self._triage.note(self._failure, f"Among other compilers, {', '.join(results)}.")
