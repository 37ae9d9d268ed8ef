"""Finds the commit that introduced a failure. Only that same failure makes a commit bad."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.model.changes import PastCell, PastRun
from harness.model.errors import UsageError
from harness.model.results import CaseResult, CellStatus, Run, Verdict, counted, first_few
from harness.report import case_name
from harness.results import (
    HISTORY_READ_ERRORS,
    MAX_HISTORY_RUNS,
    VERDICT_CODES,
    HistoryStore,
    cell_records,
    open_history,
)
from harness.system import git
from harness.triage.bisect.commit_search import narrow_commits
from harness.triage.bisect.search import BAD, GOOD, OTHER, UNKNOWN, BisectVerdict
from harness.triage.confirm import confirm_pass
from harness.triage.experiments.clone import commit_of
from harness.triage.experiments.experiment import Experiment, ExperimentResult, case_of
from harness.triage.experiments.original_run import OriginalRun
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.matchers import BuildErrorMatcher, FailedCaseMatcher

_IN_A_CLEAN_CHECKOUT = {
    GOOD: "the failure does not occur",
    OTHER: "the cell fails in another way",
    UNKNOWN: "the build does not get that far",
}
_BUILT = (CellStatus.BUILT, CellStatus.PASSED, CellStatus.FAILED)


def resolve_good_commit(revision: str | None, original: OriginalRun) -> str | None:
    """Resolve `--good` to a commit, and check that it is not newer than the run's."""
    if revision is None:
        return None
    if not original.checkout:
        source = original.matrix.project.source
        raise UsageError(f"--good: {source} is not in a git checkout. Give one with --source.")
    if not (commit := commit_of(original.checkout, revision)):
        raise UsageError(
            f"--good: {original.checkout} has no commit '{revision}'. Correct it, or fetch it."
        )
    tested = original.commit or "HEAD"
    later = git.ask(original.checkout, "rev-list", "-1", tested, "--not", commit).output.strip()
    if later or commit == commit_of(original.checkout, tested):
        return commit
    raise UsageError(f"--good: {revision} is newer than the run's commit. Give an older one.")


def past_runs(run: Run, file: Path) -> Sequence[PastRun]:
    """Return the earlier runs in the history file, oldest first, or none if it cannot be read."""
    with suppress(sqlite3.Error, OSError, UsageError, *HISTORY_READ_ERRORS):
        if file.is_file():
            with open_history(file) as db:
                return HistoryStore(db).past(cell_records(run), MAX_HISTORY_RUNS)
    return ()


def last_green(
    triage: TriageContext, failure: TriagedFailure, past: Sequence[PastRun]
) -> str | None:
    """Return the commit of the last run in which the example cell did not have this failure."""
    id = failure.example.id

    def was_green(cell: PastCell) -> bool:
        if failure.stage != "test":
            return cell.status in _BUILT
        verdicts = dict(zip(cell.cases, cell.verdicts, strict=False))
        own = {verdicts.get(case_of(result)) for result in failure.results}
        passed_without_cases = own == {None} and cell.status == CellStatus.PASSED
        return own == {VERDICT_CODES[Verdict.PASSED]} or passed_without_cases

    green = (run.commit for run in reversed(past) if id in run.cells and was_green(run.cells[id]))
    changes = triage.run.changes
    is_new = changes and any(change.cell == id for change in changes.new_failures)
    return next(filter(None, green), changes.commit if changes and is_new else None)


def bisect_commits(triage: TriageContext, failure: TriagedFailure, good: str) -> None:
    """Search the commits after `good` for the one that introduced the failure."""
    checkout = triage.original.checkout
    if not (checkout and commit_of(checkout, good)):
        return triage.note(failure, f"The checkout lacks the last green commit. Fetch {good[:10]}.")
    bad = triage.original.commit or commit_of(checkout, "HEAD")
    assert bad
    return _CommitBisector(triage, failure, checkout).run(good, bad)


class _CommitBisector:
    """One bisection of the commit history, for one failure."""

    def __init__(self, triage: TriageContext, failure: TriagedFailure, checkout: Path) -> None:
        self._triage, self._failure, self._checkout = triage, failure, checkout
        self._answers: dict[str, BisectVerdict] = {}
        self._without_case: set[str] = set()
        self._confirmed: set[str] = set()
        self._confirms_all = False
        """If true, a streak of passes has misled once, so every pass has to be confirmed."""
        seen = triage.seen[failure.example.id]
        self._matcher = min(failure.matchers, key=lambda each: each.judge(seen) is not BAD)
        if isinstance(self._matcher, BuildErrorMatcher):
            # Lines move between commits, so only the error's wording can identify it.
            self._matcher = replace(self._matcher, locations=frozenset())
            if failure.step and failure.step.lists_every_symbol:
                # The symbols of one link went missing with the first of them.
                links = [each for each in failure.matchers if isinstance(each, BuildErrorMatcher)]
                own = [each for each in links if each.outputs & self._matcher.outputs]
                wordings = frozenset(wording for each in own for wording in each.wordings)
                self._matcher = replace(self._matcher, wordings=wordings)

    def run(self, good: str, head: str) -> None:
        """Bisect between a good commit and `head`, and record the conclusion."""
        # Any later commit that passes makes a build of `good` needless, unless that is in doubt.
        goods, bad = [good], head
        is_in_doubt = self._confirms_all or self._toolchain_changes()
        if not (is_in_doubt and self._probe(good) is BAD):
            goods, bad = narrow_commits(self._checkout, good, head, self._probe)
        if not goods[1:] and self._probe(good) is BAD:
            evidence = f"{good[:10]} has the failure too, so no later commit caused it."
            return self._note(evidence + self._toolchain_changes())
        passes = self._decisive_passes(goods, bad)
        doubtful = next((each for each in passes if self._confirm(each, bad) is not GOOD), None)
        if not doubtful:
            return self._conclude(goods, bad)
        if self._failure.reproduces and self._answers[doubtful] is BAD:
            self._answers = {c: v for c, v in self._answers.items() if v is not GOOD}
            self._confirms_all = True
            return self.run(good, doubtful)
        return None

    def _decisive_passes(self, goods: Sequence[str], bad: str) -> list[str]:
        """Return the commits on whose passing the conclusion would rest."""
        if (answer := self._probe(bad)) is not BAD:
            return [bad] * (answer is GOOD)
        parents = self._git("rev-parse", f"{bad}^@").split()
        if parents and all(self._probe(each) is GOOD for each in parents):
            return parents
        return [each for each in goods if self._answers.get(each) is GOOD][-1:]

    def _confirm(self, commit: str, suspect: str | None = None) -> BisectVerdict:
        """Confirm that a commit passes, and return its verdict after that."""
        if commit not in self._confirmed | self._without_case:
            subject, experiment = f"Commit {commit[:10]}", self._experiment(commit)
            if suspect not in (None, commit):
                subject += f", before the suspect {str(suspect)[:10]},"
            verdict = confirm_pass(
                self._triage, self._failure, experiment, subject, self._matcher.judge
            )
            self._answers[commit] = verdict
            self._confirmed |= {commit} if verdict is GOOD else set()
        return self._answers[commit]

    def _conclude(self, goods: Sequence[str], bad: str) -> None:
        """Verify that `bad` is the first bad commit, or record why no commit can be named."""
        failure = self._failure
        if self._probe(bad) is not BAD:
            if self._answers[bad] is GOOD and self._triage.run.source.dirty:
                failure.is_source_change = True
                return self._note(f"{bad[:10]} passes, so the cause is a change not committed yet.")
            outcome = _IN_A_CLEAN_CHECKOUT[self._answers[bad]]
            return self._note(
                f"In a clean checkout of {bad[:10]} {outcome}, so no commit can be named. "
                "Does the failure depend on a file that git ignores?"
            )
        parents = self._git("rev-parse", f"{bad}^@").split()
        if not parents or any(self._probe(each) is not GOOD for each in parents):
            failure.is_source_change = GOOD in self._answers.values()
            count = len(self._git("rev-list", bad, "--not", *goods).split())
            return self._note(
                f"The failure began in one of {counted(count, 'commit')} up to {bad[:10]}. The "
                "earlier ones do not build, or fail in another way."
            )
        if self._without_case.issuperset(parents) and (former := self._former_name(parents[0])):
            self._note(f"Before {bad[:10]}, the case was named {case_name(former)}.")
            self._matcher = FailedCaseMatcher.of(former)
            self._answers.clear()
            self._without_case.clear()
            return self.run(goods[0], parents[0])
        return self._blame(bad, parents)

    def _blame(self, bad: str, parents: Sequence[str]) -> None:
        """Record `bad` as the commit that introduced the failure."""
        failure = self._failure
        failure.commit, failure.is_source_change = bad, True
        subject = self._git("log", "-1", "--no-show-signature", "--format=%s", bad).strip()
        failure.commit_subject = subject
        before = "Its parents pass" if parents[1:] else "Its parent passes"
        if any(failure.how_it_passes(self._observe(each)) != "passes" for each in parents):
            before = "Before it there are only other errors"
        before = "That commit adds the case" if self._without_case.issuperset(parents) else before
        builds = counted(len(self._answers), "build")
        self._note(f'The failure began with {bad[:10]}, "{subject}". {before} ({builds}).')
        lists = (self._git("diff-tree", "-r", "-z", "--name-only", each, bad) for each in parents)
        changed = [*{name: None for each in lists for name in each.split("\0")[:-1]}]
        if len(changed) == 1 and not failure.file:
            failure.file = self._triage.files.own(changed[0])
        self._note(f"That commit changes {first_few(changed) or 'no file'}.")

    def _probe(self, commit: str) -> BisectVerdict:
        if commit not in self._answers:
            self._answers[commit] = self._judge(commit, self._observe(commit))
            if self._confirms_all and self._answers[commit] is GOOD:
                self._confirm(commit)
        return self._answers[commit]

    def _experiment(self, commit: str) -> Experiment:
        failure, matcher = self._failure, self._matcher
        own = [matcher.case] if isinstance(matcher, FailedCaseMatcher) else []
        cases = tuple(dict.fromkeys([*failure.cases, *own]))
        return failure.experiment(failure.example, commit=commit, cases=cases)

    def _observe(self, commit: str, *, all_cases: bool = False) -> ExperimentResult:
        failure, experiment = self._failure, self._experiment(commit)
        whole = replace(experiment, all_cases=True, timeout=0)
        return self._triage.observe(failure, whole if all_cases else experiment)

    def _judge(self, commit: str, seen: ExperimentResult) -> BisectVerdict:
        """Return a commit's verdict. A commit that does not have the case yet counts as good."""
        matcher = self._matcher
        has_no_case = isinstance(matcher, FailedCaseMatcher) and not seen.result(matcher.case)
        if has_no_case and seen.status in _BUILT:
            self._without_case.add(commit)
            return GOOD
        answer = matcher.judge(seen)
        is_undecided = seen.jobs and answer is not BAD
        if isinstance(matcher, BuildErrorMatcher) and is_undecided and self._has_no_source(commit):
            # The file may have had another name.
            wordings = {words for each in seen.jobs for _, words in each.wordings()}
            is_same = not wordings.isdisjoint(words for _, words in matcher.wordings)
            return BAD if is_same else UNKNOWN
        return answer

    def _has_no_source(self, commit: str) -> bool:
        """Return whether the source that fails to compile does not exist at a commit."""
        source = self._failure.step and self._triage.files.own(self._failure.step.source)
        directory = self._triage.original.matrix.project.source
        return bool(source) and not git.ask(directory, "cat-file", "-e", f"{commit}:./{source}").ok

    def _former_name(self, commit: str) -> CaseResult | None:
        """Find the case under a former name: one that fails alike at `commit`, and is gone now."""
        matcher, cell = self._matcher, self._failure.example
        assert isinstance(matcher, FailedCaseMatcher)
        present = {case_of(each) for each in self._triage.results[cell.id].tests}
        seen = self._observe(commit, all_cases=True)
        gone = (each for each in seen.results if case_of(each) not in present)
        same = (r for r in gone if replace(matcher, case=case_of(r)).judge(seen) is BAD)
        return next(same, None)

    def _toolchain_changes(self) -> str:
        """Describe how the cell's toolchain has changed since the previous run."""
        changes, cell = self._triage.run.changes, self._failure.example
        own = [c for c in (changes.toolchains if changes else ()) if c.cell == cell.id]
        return "".join(f" The {c.message} went from {c.before} to {c.after}." for c in own)

    def _git(self, *arguments: str) -> str:
        answer = git.ask(self._checkout, *arguments)
        return answer.output if answer.ok else ""

    def _note(self, evidence: str) -> None:
        self._triage.note(self._failure, evidence)
