"""Takes each regression of a pair to the commit or the release with which it began."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.compare.regression_probe import (
    NO_RESULT,
    ProbedSide,
    Regression,
    RegressionProbe,
    StepResult,
    result_of_side,
)
from harness.compare.side_builder import Checkout, SideBuilder
from harness.model.comparison import RegressionOrigin
from harness.model.findings import BisectedVersions
from harness.model.matrix import Cell
from harness.model.results import Toolchain, counted, first_few
from harness.system import git
from harness.triage import BisectVerdict, commit_of, narrow, narrow_commits, releases_between

_GOOD, _BAD = BisectVerdict.GOOD, BisectVerdict.BAD
_STEP_SUFFIX = "@bisect"
_NOT_IN_GIT = "It may depend on a file that git ignores, or on where the cell was built"
_NO_RELEASES = (
    "There is nothing to bisect, since the cells differ in more than the release of CUDA or the "
    "version of one compiler."
)


class Release(NamedTuple):
    """The cell of one side, with the toolchain that built it."""

    cell: Cell
    toolchain: Toolchain


class _BisectionSteps:
    """The commits or releases that one pair's bisection has built, with what each showed.

    Each is judged for every regression that is still open, so regressions with one cause need the
    builds of one.
    """

    def __init__(self, probe: RegressionProbe, build: Callable[[str], ProbedSide | None]) -> None:
        self._probe, self._build = probe, build
        self._results: dict[str, dict[Regression, StepResult]] = {}
        self.builds = 0

    def is_side(self, step: str, *, is_new: bool) -> None:
        """Record that a step is the pair's old or new side, which was measured already."""
        self._results[step] = {r: result_of_side(r, is_new=is_new) for r in self._probe.open}

    def result(self, step: str, regression: Regression) -> StepResult:
        """Return what a step shows of a regression, and build the step if that is not known."""
        if step not in self._results:
            self.builds += 1
            built = self._build(step)
            self._results[step] = self._probe.judge(built) if built else {}
        return self._results[step].get(regression, NO_RESULT)


class RegressionBisector:
    """Bisects the regressions of one command's pairs, a pair at a time."""

    def __init__(
        self, builder: SideBuilder, checkout: Checkout | None, say: Callable[[str], None]
    ) -> None:
        self._builder, self._checkout, self._say = builder, checkout, say
        self._suspects: set[str] = set()
        """These commits, and their parents, have explained a regression already."""

    def origins(
        self, probe: RegressionProbe, old: Release, new: Release, base: str | None
    ) -> Iterator[tuple[Regression, RegressionOrigin]]:
        """Yield each of the probe's regressions, with where it began."""
        if base and self._checkout:
            find = self._among_commits(probe, new.cell, self._checkout, base)
        else:
            find = self._among_releases(probe, old, new)
        while probe.open:
            yield probe.open[0], find(probe.open[0])
            del probe.open[0]

    def _among_commits(
        self, probe: RegressionProbe, cell: Cell, checkout: Checkout, base: str
    ) -> Callable[[Regression], RegressionOrigin]:
        def build(commit: str) -> ProbedSide | None:
            self._say(f"bisecting: {(name := f'{cell.id} at {commit[:10]}')}")
            workspace, missing_submodules = self._builder.workspace_at(checkout, commit, "history")
            if workspace and not missing_submodules:
                return self._builder.build_aside(_aside(cell, cell), name, workspace, probe.read)
            return None

        steps, head = _BisectionSteps(probe, build), commit_of(checkout.top, "HEAD")
        assert head
        steps.is_side(base, is_new=False)
        return lambda regression: self._find_commit(steps, regression, checkout.top, base, head)

    def _find_commit(
        self, steps: _BisectionSteps, regression: Regression, top: Path, base: str, head: str
    ) -> RegressionOrigin:
        def verdict(commit: str) -> BisectVerdict:
            return steps.result(commit, regression).verdict

        def origin(evidence: str, commit: str | None = None) -> RegressionOrigin:
            return RegressionOrigin(first_bad_commit=commit, builds=steps.builds, evidence=evidence)

        if verdict(head) is _GOOD:
            cause = "The cause is not committed yet" if git.describe(top).dirty else _NOT_IN_GIT
            return origin(f"A clean checkout of {head[:10]} does not have it. {cause}.")
        goods, bad = narrow_commits(top, base, head, verdict, self._suspects)
        parents = _git(top, "rev-parse", f"{bad}^@").split()
        shared = _git(top, "merge-base", "--all", base, bad).split()
        if earlier := [c for c in (bad, *parents) if c in shared and verdict(c) is _BAD]:
            return origin(
                f"{earlier[0][:10]} has it too, and the base descends from that commit. So the "
                "base has an improvement that the working tree lacks."
            )
        is_sure = verdict(head) is _BAD or not git.describe(top).dirty
        is_first = verdict(bad) is _BAD and parents and all(verdict(c) is _GOOD for c in parents)
        if not (is_sure and is_first):
            last = bad if is_sure else head
            count = len(_git(top, "rev-list", last, "--not", *goods).split())
            untracked = "" if is_sure else ", or with a change that is not committed"
            return origin(
                f"It began with one of {counted(count, 'commit')} up to {last[:10]}"
                f"{untracked}. They do not build, or their measurements do not decide."
            )
        self._suspects |= {bad, *parents}
        subject = _git(top, "log", "-1", "--no-show-signature", "--format=%s", bad).strip()
        before, after = (steps.result(each, regression).measured for each in (parents[0], bad))
        return origin(f'It began with {bad[:10]}, "{subject}": {after}, after {before}.', bad)

    def _among_releases(
        self, probe: RegressionProbe, old: Release, new: Release
    ) -> Callable[[Regression], RegressionOrigin]:
        builder = self._builder
        releases = releases_between(old.cell, new.cell, old.toolchain, new.toolchain, builder.host)
        if not releases:
            return lambda _: RegressionOrigin(builds=0, evidence=_NO_RELEASES)

        def build(name: str) -> ProbedSide | None:
            self._say(f"bisecting: {name}")
            cell = _aside(releases[name], new.cell)
            return builder.build_aside(cell, releases[name].id, builder.workspace, probe.read)

        steps, (first, *_, last) = _BisectionSteps(probe, build), releases
        steps.is_side(first, is_new=False)
        steps.is_side(last, is_new=True)
        return lambda regression: _find_release(steps, regression, [*releases])


def _find_release(
    steps: _BisectionSteps, regression: Regression, names: Sequence[str]
) -> RegressionOrigin:
    good, bad = narrow(0, len(names) - 1, lambda n: steps.result(names[n], regression).verdict)
    before, after = (steps.result(names[n], regression).measured for n in (good, bad))
    evidence = f"It began with {names[bad]}: {after}, after {before} with {names[good]}."
    if untried := names[good + 1 : bad]:
        evidence = (
            f"It began between {names[good]}, with {before}, and {names[bad]}, with {after}. "
            f"There is no answer for {first_few(untried)}."
        )
    releases = BisectedVersions(last_good=names[good], first_bad=names[bad])
    return RegressionOrigin(
        releases=releases, untried=tuple(untried), builds=steps.builds, evidence=evidence
    )


def _aside(cell: Cell, new: Cell) -> Cell:
    """Return the cell under an id whose directory all steps of a bisection take turns in."""
    return replace(cell, id=new.id + _STEP_SUFFIX)


def _git(checkout: Path, *arguments: str) -> str:
    answer = git.ask(checkout, *arguments)
    return answer.output if answer.ok else ""
