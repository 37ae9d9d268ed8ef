"""Turns triaged failures into findings, however far the triage of each has got."""

from harness.model.findings import BisectedVersions, FindingKind, TriageFinding
from harness.model.versions import release
from harness.report import failure_title, reproduce_command
from harness.triage import condition
from harness.triage.bisect.releases import known_cuda_between
from harness.triage.deduplicate import have_one_cause, merge_duplicates
from harness.triage.experiments.experiment import case_of
from harness.triage.experiments.repeats import CONFIDENCE
from harness.triage.failure import OriginalRunFacts, TriagedFailure

_STAGES = ("configure", "build", "test")
_OUTRANK_A_COMMIT = (
    FindingKind.COMPILER_CRASH,
    FindingKind.WRONG_CODE,
    FindingKind.UNDEFINED_BEHAVIOUR,
    FindingKind.FLAKY,
)


def findings_of(
    facts: OriginalRunFacts, failures: list[TriagedFailure]
) -> tuple[TriageFinding, ...]:
    """Return one finding for each cause, ordered by stage and then by the most cells."""
    found = (_finding(facts, each) for each in merge_duplicates(facts, failures, have_one_cause))
    return tuple(sorted(found, key=lambda each: (_STAGES.index(each.stage), -len(each.cells))))


def _finding(facts: OriginalRunFacts, failure: TriagedFailure) -> TriageFinding:
    when, is_exact = condition.when_of(facts, failure)
    step, untried = _run_step(facts, failure)
    words = [condition.in_words(facts, each) for each in condition.alternatives(facts, failure)]
    inexact = "No single condition on the axes separates the failing cells from all passing cells."
    kind = _kind(facts, failure)
    return TriageFinding(
        stage=failure.stage,
        kind=kind,
        title=failure_title(_title(failure, kind)),
        message=failure_title(failure.title),
        cells=tuple(failure.cells),
        cases=tuple(failure.names),
        when=when,
        condition="; or ".join(words) or None,
        file=failure.file,
        line=failure.line,
        kernel=failure.kernel,
        last_good=step.last_good if step else None,
        first_bad=step.first_bad if step else None,
        bisected=failure.bisected,
        untried=tuple(untried if failure.untried is None else failure.untried),
        first_bad_commit=failure.commit,
        repeats=failure.passes_needed,
        confidence=CONFIDENCE if failure.passes_needed else None,
        evidence=(*failure.evidence, *[inexact] * (not is_exact)),
        reproduce=_reproduction(facts, failure),
        reduced=failure.reduced,
    )


def _title(failure: TriagedFailure, kind: FindingKind) -> str:
    """Name the cause. A build error is its own cause, but a failed check is only a symptom."""
    if failure.stage != "test":
        return failure.title
    cases = "".join(failure.names[:1]) + " and others" * bool(failure.names[1:])
    if kind is FindingKind.SOURCE_CHANGE and failure.commit:
        return f"commit {failure.commit[:10]} breaks {cases}: {failure.commit_subject}"
    if kind is FindingKind.SOURCE_CHANGE:
        return f"a change to the sources breaks {cases}"
    if kind is FindingKind.FLAKY:
        return f"{cases} can pass or fail with nothing changed"
    return failure.explanation or failure.title


def _run_step(
    facts: OriginalRunFacts, failure: TriagedFailure
) -> tuple[BisectedVersions | None, list[str]]:
    """Return the run's own first step from good to bad, and the versions that lie within it."""
    if step := condition.first_toolkit_step(facts, failure):
        return step, known_cuda_between(step.last_good, step.first_bad)
    if not (step := condition.first_step(facts, failure)):
        return None, []
    toolchains = {c.axes.get("compiler"): c.toolchain for c in facts.run.cells if c.toolchain}
    good, bad = toolchains[step.last_good], toolchains[step.first_bad]
    majors = range(release(good.version)[0] + 1, release(bad.version)[0])
    return step, [f"{bad.compiler}{major}" for major in majors]


def _kind(facts: OriginalRunFacts, failure: TriagedFailure) -> FindingKind:
    """Decide whether the finding is a source change, or keeps the kind that experiments gave it.

    A commit that breaks every cell is itself the cause. A commit that breaks only some cells has
    merely exposed the cause, as has one that leads to a fault which an experiment has shown.
    """
    is_unexplained = failure.kind in (None, FindingKind.UNKNOWN) or not facts.good_ids(failure)
    if failure.is_source_change and is_unexplained and failure.kind not in _OUTRANK_A_COMMIT:
        return FindingKind.SOURCE_CHANGE
    return failure.kind or FindingKind.UNKNOWN


def _reproduction(facts: OriginalRunFacts, failure: TriagedFailure) -> str | None:
    """Return the command that reproduces the failure."""
    id = failure.reproduced_in.id if failure.reproduced_in else failure.cells[0]
    own = (facts.seen[id].result(case_of(each)) for each in failure.results)
    red = next((result for result in own if result and result.is_red), None)
    return reproduce_command(facts.run, facts.results[id], red)
