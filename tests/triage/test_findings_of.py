"""Findings of leads that no experiment has followed, as after a short budget."""

import pytest

from harness.model.results import Toolchain
from harness.report.causes import faults
from harness.report.findings import facts_of as shown
from harness.triage.findings import findings_of
from harness.triage.grouping import facts_of, leads_of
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
    facts = facts_of(run, faults(run), ())
    (finding,) = findings_of(facts, leads_of(facts, faults(run)))
    assert [each for each in shown(finding) if each[0] in ("since", "between")] == [(label, words)]
