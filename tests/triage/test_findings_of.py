"""Findings of leads that no experiment has followed, as after a short budget."""

import pytest

from harness.model.results import Toolchain
from harness.report.analysis.failure_groups import group_failures_by_cause
from harness.report.terminal.findings import finding_facts
from harness.triage.findings import findings_of
from harness.triage.group_failures import facts_of, failures_of
from records import case, cell, run_of


@pytest.mark.parametrize(
    ("good", "label", "words"),
    [
        (13, "since", "gcc14; gcc13 passes"),
        (11, "between", "gcc11, which passes, and gcc14; gcc12, gcc13 could not be tried"),
    ],
)
def test_a_first_bad_version_is_named_only_if_the_one_before_it_passed(good, label, words):
    def with_gcc(major, verdict):
        toolchain = Toolchain(compiler="gcc", version=f"{major}.1.0")
        return cell(f"gcc{major}-cxx20-cpu", case("A.b", verdict), toolchain=toolchain)

    run = run_of(with_gcc(good, "passed"), with_gcc(14, "failed"))
    facts = facts_of(run, group_failures_by_cause(run), ())
    (finding,) = findings_of(facts, failures_of(facts, group_failures_by_cause(run)))
    assert [each for each in finding_facts(finding) if each[0] in ("since", "between")] == [
        (label, words)
    ]
