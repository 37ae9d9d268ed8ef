"""Tries further versions of a compiler: conda-forge's and the host's, or the user's own builds."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from harness.matrix import values
from harness.matrix.axes import varied
from harness.model.errors import HostError, UsageError
from harness.model.findings import Kind, Pair
from harness.model.matrix import Cell, CompilerRequest
from harness.model.results import Status, first_few
from harness.model.versions import release
from harness.toolchains import conda, pins
from harness.toolchains.compilers import host_compilers
from harness.toolchains.families import FAMILIES
from harness.toolchains.host import Host
from harness.toolchains.parts import Refusal
from harness.triage import condition
from harness.triage.bisect.search import narrow, spread
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

Versions = dict[str, CompilerRequest]
"""By the names that the user knows them by, the oldest first."""

_OLDER = 2
"""How many majors to go back from the oldest that the run has."""
_OF_THE_COMPILER = (Kind.COMPILER_CRASH, Kind.WRONG_CODE)
_OF_THE_PROJECT = (Kind.UNDEFINED_BEHAVIOUR, Kind.BEHAVIOUR_DIFFERS)


def listed(texts: Sequence[str], host: Host) -> Versions:
    versions = {}
    for number, text in enumerate(texts, 1):
        try:
            request = values.compiler(text, {}, Path())
            if request.program:
                host_compilers(host).at(request.program)
                # Builds of one compiler share a name, and need not be the version that it says.
                request = CompilerRequest(name=f"own{number}", program=request.program)
        except (ValueError, Refusal) as error:
            raise UsageError(f"--compiler: {error}") from None
        versions[text] = request
    return versions


def bisect_versions(inquiry: Inquiry, lead: Lead, given: Versions) -> None:
    if given:
        _Search(inquiry, lead, lead.example, given, {}).of_a_list()
    elif condition.needs_a_compiler(inquiry, lead) or lead.kind in _OF_THE_COMPILER:
        _try_majors(inquiry, lead)


def _try_majors(inquiry: Inquiry, lead: Lead) -> None:
    step = condition.first_step(inquiry, lead)
    first_bad = (c for c in inquiry.red_cells(lead) if step and c.compiler.name == step.first_bad)
    cell, is_thorough = next(first_bad, lead.example), lead.kind not in _OF_THE_PROJECT
    if (step or is_thorough) and (versions := _majors(inquiry, cell, newer=is_thorough)):
        search = _Search(inquiry, lead, cell, versions, condition.by_compiler(inquiry, lead))
        search.around(step, is_thorough)


def _majors(inquiry: Inquiry, cell: Cell, *, newer: bool) -> Versions:
    """The run's versions of the cell's family, among the majors that it lacks."""
    if not (family := inquiry.family(cell.id)):
        return {}
    found = {
        each.compiler.name: (release(toolchain.version), each.compiler)
        for id, each in inquiry.cells.items()
        if (toolchain := inquiry.results[id].toolchain) and toolchain.compiler == family
    }
    had = {version[0] for version, _ in found.values()}
    there = {release(each.version)[0] for each in host_compilers(inquiry.host).of(FAMILIES[family])}
    floor = release(inquiry.setting.matrix.minimum.get(family, "1"))[0]
    newest = max(*had, *there, _newest(family, inquiry.host) if newer else 0)
    for major in {*range(max(floor, min(had) - _OLDER), newest + 1), *there} - had:
        if major >= floor and (request := values.named_compiler(f"{family}{major}")):
            found.setdefault(request.name, ((major,), request))
    return {name: request for name, (_, request) in sorted(found.items(), key=lambda e: e[1][0])}


def _newest(family: str, host: Host) -> int:
    specs = () if host.offline else FAMILIES[family].packages("1", host.system)
    with suppress(HostError):
        for spec in specs[:1]:
            bundle = conda.Bundle(name=family, specs=(pins.package_name(spec),))
            return release(conda.offered_version(bundle) or "0")[0]
    return 0


class _Search:
    def __init__(
        self, inquiry: Inquiry, lead: Lead, cell: Cell, versions: Versions, known: dict[str, Answer]
    ) -> None:
        self._inquiry, self._lead, self._cell = inquiry, lead, cell
        self._versions, self._names = versions, [*versions]
        self._known = known
        self._tried: dict[int, Answer] = {}
        self._statuses: dict[int, Status] = {}

    def of_a_list(self) -> None:
        """Its ends may both be good, with a bad stretch between them."""
        count = len(self._names)
        bad = self._first(spread(count), Answer.BAD)
        if bad is not None:
            self._left_of(bad)
            good = self._first(range(count - 1, bad, -1), Answer.GOOD, Answer.BAD)
            if good is not None:
                self._fixed(*narrow(good, bad, self._probe))
        self._tell()

    def around(self, step: Pair | None, is_thorough: bool) -> None:
        bad, last = self._names.index(self._cell.compiler.name), len(self._names) - 1

        def older() -> None:
            if step:
                self._pair(*narrow(self._names.index(step.last_good), bad, self._probe), known=step)
            else:
                self._left_of(bad)

        def newer() -> None:
            answers = enumerate(map(self._known.get, self._names[bad:]), bad)
            after = (place for place, answer in answers if answer is Answer.GOOD)
            if (good := next(after, None)) is not None:
                self._fixed(*narrow(good, bad, self._probe))
            else:
                self._first(islice(range(last, bad, -1), _OLDER), Answer.GOOD, Answer.BAD)

        sides: list[Callable[[], None]] = [older, newer] if is_thorough else [older]
        self._inquiry.lab.each(lambda side: side(), sides)
        self._tell()

    def _left_of(self, bad: int) -> None:
        if (good := self._first(range(bad), Answer.GOOD, Answer.BAD)) is not None:
            self._pair(*narrow(good, bad, self._probe))

    def _first(
        self, places: Iterable[int], wanted: Answer, last: Answer | None = None
    ) -> int | None:
        """It gives up at `last`."""
        found = next((n for n in places if self._probe(n) in (wanted, last)), None)
        return found if found is not None and self._probe(found) is wanted else None

    def _probe(self, place: int) -> Answer:
        name, lead = self._names[place], self._lead
        if name in self._known:
            return self._known[name]
        goals = (lead.job.output,) if lead.job and lead.job.source else ()
        seen = self._inquiry.lab.observe(lead.experiment(self._cell_at(place), goals=goals))
        self._tried[place], self._statuses[place] = lead.judge(seen), seen.status
        return self._tried[place]

    def _cell_at(self, place: int) -> Cell:
        return varied(self._cell, {"compiler": self._versions[self._names[place]]})

    def _pair(self, good: int, bad: int, known: Pair | None = None) -> None:
        pair = Pair(last_good=self._names[good], first_bad=self._names[bad])
        self._lead.bisected = None if pair == known else pair
        self._lead.untried = self._names[good + 1 : bad]

    def _fixed(self, good: int, bad: int) -> None:
        fixed, broken = self._names[good], self._names[bad]
        where = f"in {fixed}, after {broken}"
        if untried := self._names[bad + 1 : good]:
            where = f"between {broken} and {fixed}; {first_few(untried)} could not be tried"
        self._inquiry.note(self._lead, f"It is gone again {where}.")

    def _tell(self) -> None:
        words = {Answer.GOOD: "passes", Answer.BAD: "fails", Answer.OTHER: "fails in another way"}
        said = (
            f"{self._names[place]} {words.get(answer, f'is {self._statuses[place]}')}"
            for place, answer in sorted(self._tried.items())
        )
        good = sorted(place for place, answer in self._tried.items() if answer is Answer.GOOD)
        self._lead.good_versions = [*map(self._cell_at, good)]
        if self._tried:
            self._inquiry.note(self._lead, f"Of other compilers, {', '.join(said)}.")
