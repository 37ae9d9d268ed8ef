"""Turns triaged failures into findings, however far the triage of each has got."""

from collections.abc import Sequence

from harness.model.findings import Finding, Kind, Pair
from harness.model.versions import release
from harness.report.causes import title_of
from harness.report.failures import reproduction
from harness.triage import condition
from harness.triage.joining import have_one_cause, joined
from harness.triage.lab.experiment import case_of
from harness.triage.lead import Facts, Lead

_STAGES = ("configure", "build", "test")


def findings_of(facts: Facts, leads: Sequence[Lead]) -> tuple[Finding, ...]:
    """Return one finding for each cause, ordered by stage and then by the most cells."""
    found = (_finding(facts, lead) for lead in joined(leads, [*facts.results], have_one_cause))
    return tuple(sorted(found, key=lambda each: (_STAGES.index(each.stage), -len(each.cells))))


def _finding(facts: Facts, lead: Lead) -> Finding:
    when, is_exact = condition.when_of(facts, lead)
    step = condition.first_step(facts, lead)
    words = [condition.in_words(facts, each) for each in condition.alternatives(facts, lead)]
    inexact = "No single condition on the axes separates the failing cells from all passing cells."
    kind = _kind(facts, lead)
    return Finding(
        stage=lead.stage,
        kind=kind,
        title=title_of(_title(lead, kind)),
        message=title_of(lead.title),
        cells=tuple(lead.cells),
        cases=tuple(lead.names),
        when=when,
        condition="; or ".join(words) or None,
        file=lead.file,
        line=lead.line,
        last_good=step.last_good if step else None,
        first_bad=step.first_bad if step else None,
        bisected=lead.bisected,
        untried=tuple(_majors_within(facts, step) if lead.untried is None else lead.untried),
        first_bad_commit=lead.commit,
        evidence=(*lead.evidence, *[inexact] * (not is_exact)),
        reproduce=_reproduction(facts, lead),
        reduced=lead.reduced,
    )


def _title(lead: Lead, kind: Kind) -> str:
    """Name the cause. A build error is its own cause, but a failed check is only a symptom."""
    if lead.stage != "test":
        return lead.title
    cases = "".join(lead.names[:1]) + " and others" * bool(lead.names[1:])
    if kind is Kind.SOURCE_CHANGE and lead.commit:
        return f"commit {lead.commit[:10]} breaks {cases}: {lead.commit_subject}"
    if kind is Kind.SOURCE_CHANGE:
        return f"a change to the sources breaks {cases}"
    if kind is Kind.FLAKY:
        return f"{cases} can pass or fail with nothing changed"
    return lead.explanation or lead.title


def _majors_within(facts: Facts, step: Pair | None) -> list[str]:
    """Name the major versions that lie between two of the run's compilers."""
    if not step:
        return []
    toolchains = {c.axes.get("compiler"): c.toolchain for c in facts.run.cells if c.toolchain}
    good, bad = toolchains[step.last_good], toolchains[step.first_bad]
    majors = range(release(good.version)[0] + 1, release(bad.version)[0])
    return [f"{bad.compiler}{major}" for major in majors]


def _kind(facts: Facts, lead: Lead) -> Kind:
    """Decide whether the finding is a source change, or keeps the kind that experiments gave it.

    A commit that breaks every cell is itself the cause. A commit that breaks only some cells has
    merely exposed the cause. A compiler crash is never the fault of the source.
    """
    is_unexplained = lead.kind in (None, Kind.UNKNOWN) or not facts.good_ids(lead)
    if lead.is_source_change and is_unexplained and lead.kind is not Kind.COMPILER_CRASH:
        return Kind.SOURCE_CHANGE
    return lead.kind or Kind.UNKNOWN


def _reproduction(facts: Facts, lead: Lead) -> str | None:
    """Return the command that reproduces the failure."""
    id = lead.seen_again.id if lead.seen_again else lead.cells[0]
    own = (facts.seen[id].result(case_of(each)) for each in lead.results)
    red = next((result for result in own if result and result.is_red), None)
    return reproduction(facts.run, facts.results[id], red)
