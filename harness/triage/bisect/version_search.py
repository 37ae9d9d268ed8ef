"""Searches the versions of a compiler or a toolkit for where a failure begins and ends."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.model.findings import BisectedVersions
from harness.model.matrix import Cell
from harness.model.results import first_few
from harness.triage.bisect.search import BAD, GOOD, OTHER, BisectVerdict, narrow
from harness.triage.confirm import confirm_pass
from harness.triage.experiments.experiment import Experiment, ExperimentResult
from harness.triage.failure import TriageContext, TriagedFailure

OUTCOMES = {GOOD: "passes", BAD: "fails", OTHER: "fails in another way"}


@dataclass(frozen=True, kw_only=True)
class VersionTrial:
    """What happened when one version was tried."""

    verdict: BisectVerdict
    outcome: str
    """This follows the version's name in the evidence, which leaves out a version without one."""
    cell: Cell | None = None


@dataclass
class VersionSearch:
    """One search among versions, for one failure. Each version has a name, a cell and a rank."""

    triage: TriageContext
    failure: TriagedFailure
    known: dict[str, BisectVerdict] = field(default_factory=dict)
    """The run itself has given these verdicts."""
    cells: dict[str, Cell] = field(default_factory=dict)
    ranks: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """An older version has a lower rank."""
    trials: dict[str, VersionTrial] = field(default_factory=dict)

    def add(self, name: str, cell: Cell, rank: tuple[int, ...]) -> None:
        """Add a version to those that may be tried."""
        self.cells[name], self.ranks[name] = cell, rank

    @property
    def names(self) -> list[str]:
        """Return the names of the versions, oldest first."""
        return sorted([*self.ranks], key=self.ranks.__getitem__)

    def around(self, name: str) -> tuple[list[str], list[str]]:
        """Return the versions before this one, and those after it."""
        place = (names := self.names).index(name)
        return names[:place], names[place + 1 :]

    def between(self, older: str, newer: str) -> list[str]:
        """Return the versions that lie between two."""
        return [name for name in self.around(older)[1] if name in self.around(newer)[0]]

    def probe(self, name: str) -> BisectVerdict:
        """Return whether the failure occurs with a version, and try it if that is not known."""
        if name in self.known:
            return self.known[name]
        if name not in self.trials:
            self.trials[name] = self.try_version(name)
        return self.trials[name].verdict

    def try_version(self, name: str) -> VersionTrial:
        """Build and test one version."""
        return self.trial_of(self.cells[name], self.observe(self.cells[name]))

    def observe(self, cell: Cell) -> ExperimentResult:
        """Run the failure's experiment in a cell. For a compile error, build only that object."""
        return self.triage.observe(self.failure, self.experiment(cell))

    def experiment(self, cell: Cell) -> Experiment:
        """Return the experiment that tries a cell."""
        step = self.failure.step
        return self.failure.experiment(cell, goals=(step.output,) if step and step.source else ())

    def is_confirmed(self, name: str) -> bool:
        """Confirm a version's pass. If that fails, the version no longer counts as good."""
        trial = self.trials.get(name)
        cell = trial.cell if trial and trial.cell else self.cells[name]
        if not self.failure.reproduces:
            return False
        verdict = confirm_pass(self.triage, self.failure, self.experiment(cell), name)
        if verdict is not GOOD:
            self.known.pop(name, None)
            outcome = "fails at times" if verdict is BAD else "is not confirmed to pass"
            self.trials[name] = VersionTrial(verdict=verdict, outcome=outcome, cell=cell)
        return verdict is GOOD

    def trial_of(self, cell: Cell, seen: ExperimentResult) -> VersionTrial:
        """Judge the result of a cell."""
        verdict = self.failure.judge(seen)
        outcome = OUTCOMES.get(verdict, f"is {seen.status}")
        outcome = self.failure.how_it_passes(seen) if verdict is GOOD else outcome
        return VersionTrial(verdict=verdict, outcome=outcome, cell=cell)

    def first_good(self, names: Iterable[str]) -> str | None:
        """Return the first of these versions that is good. Give up at one that is bad."""
        found = next((name for name in names if self.probe(name) in (GOOD, BAD)), None)
        return found if found and self.probe(found) is GOOD else None

    def narrow(self, good: str, bad: str) -> tuple[str, str]:
        """Return the closest good and bad versions between these, which come in either order."""
        names = self.names
        found = narrow(names.index(good), names.index(bad), lambda place: self.probe(names[place]))
        return names[found[0]], names[found[1]]

    def titles(self, one: str, other: str) -> tuple[str, str]:
        """Return the names by which a finding calls two versions that it shows together."""
        return one, other

    def find_start(self, good: str, bad: str, known: BisectedVersions | None = None) -> None:
        """Find and record where the failure begins. The run may have shown that pair already."""
        good, bad = self.narrow(good, bad)
        if not self.is_confirmed(good):
            return
        failure, (last_good, first_bad) = self.failure, self.titles(good, bad)
        if failure.untried is None:
            pair = BisectedVersions(last_good=last_good, first_bad=first_bad)
            failure.bisected = None if pair == known else pair
            failure.untried = self.between(good, bad)
        else:  # The failure depends on the toolkit too, and the finding has room for one pair.
            self.triage.note(failure, f"The failure occurs with {first_bad}, and not {last_good}.")

    def find_end(self, good: str, bad: str) -> None:
        """Find and record the later version in which the failure is gone."""
        good, bad = self.narrow(good, bad)
        if not self.is_confirmed(good):
            return
        fixed, broken = self.titles(good, bad)
        where = f"in {fixed}, after {broken}"
        if untried := self.between(bad, good):
            where = f"between {broken} and {fixed}; {first_few(untried)} could not be tried"
        self.triage.note(self.failure, f"The failure is gone again {where}.")

    def record_trials(self, others: str) -> None:
        """Record the result of every version that was tried. `others` says what they are."""
        if not self.failure.reproduces:  # It has proved intermittent, so the passes show nothing.
            return
        trials = {name: self.trials[name] for name in self.names if name in self.trials}
        good = (each.cell for each in trials.values() if each.verdict is GOOD)
        self.failure.good_versions += filter(None, good)
        if results := [f"{name} {each.outcome}" for name, each in trials.items() if each.outcome]:
            self.triage.note(self.failure, f"Among other {others}, {', '.join(results)}.")
