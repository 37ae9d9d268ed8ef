"""However much a test says, little of it is held."""

import sys

import pytest

from harness.model.results import CaseAttempt, Verdict
from harness.testing.ctest.properties import MATCHED_BYTES
from harness.testing.frameworks import base, catch2, xml_report
from harness.testing.frameworks import pytest as pytest_suite
from harness.testing.frameworks.catch2 import Catch2, Catch2Version2
from harness.testing.frameworks.doctest import Doctest
from harness.testing.frameworks.gtest import report
from harness.testing.frameworks.gtest.adapter import GoogleTest
from harness.testing.process.monitor import CaseBatch
from launches import launch, verdicts
from properties import floods, readers, writers
from properties.writers import Case
from support import ROOT

CASES = [Case(f"S.Case{number}") for number in range(50)]


@pytest.mark.parametrize("flood", ["lines", "one_line", "garbage", "markers"])
def test_a_flood_of_output_keeps_its_ends(tmp_path, flood):
    kept, mebibytes = floods.with_peak(getattr(floods, flood)(tmp_path, 8))
    assert (kept[:6], kept[-5:]) == ("first\n", "last\n")
    assert len(kept) < 66_000
    assert mebibytes < 2


def test_a_long_text_in_xml_keeps_its_ends(tmp_path):
    witness, mebibytes = floods.with_peak(floods.xml_text(tmp_path, 16))
    output = witness.ended["a"].output
    assert (output[:5], output[-4:]) == ("first", "last")
    assert len(output) < 66_000
    assert mebibytes < 8


def test_of_many_failures_the_first_twenty_are_kept(tmp_path):
    witness, mebibytes = floods.with_peak(floods.xml_failures(tmp_path, 15_000))
    assert witness.ended["a"].message.count("CHECK(a == b)") == 20
    assert mebibytes < 8


@pytest.mark.parametrize(
    ("framework", "write", "signal"),
    [
        (Catch2(), writers.catch2_report, b"<Expression><FatalErrorCondition/></Expression>"),
        (Doctest(), writers.doctest_report, b'<Exception crash="true">SIGSEGV</Exception>'),
    ],
)
def test_no_flood_hides_a_signal(tmp_path, framework, write, signal):
    flood = b"<Expression><Original/><Exception/></Expression><Exception/>" * 300
    report = write([Case("a", "failed")]).replace(b"<Overall", flood + signal + b"<Overall", 1)
    trace = readers.file_trace(framework, tmp_path, ["a"], report, code=-11)
    assert verdicts(trace) == {"a": "crashed"}


@pytest.mark.parametrize("endless", [b'<a b="' + b"x" * 17 * floods.MIB, b"<a>" * 20_000], ids=len)
def test_an_endless_tag_or_nesting_is_given_up(tmp_path, endless):
    assert readers.file_trace(Catch2(), tmp_path, ["a"], b"<run>" + endless).garbled


@pytest.mark.parametrize(
    ("framework", "module", "data"),
    [
        (GoogleTest(), report, writers.gtest_report(CASES)),
        (Catch2(), xml_report, writers.catch2_listing(CASES)),
        (Doctest(), xml_report, writers.doctest_listing(CASES)),
        (pytest_suite.PytestFramework(), pytest_suite, b'{"cases": ["a"], "xdist": false}'),
    ],
    ids=["gtest", "catch2", "doctest", "pytest"],
)
def test_a_listing_past_the_limit_is_refused_whole(tmp_path, monkeypatch, framework, module, data):
    monkeypatch.setattr(module, "LARGEST_REPORT", len(data))
    assert readers.listing(framework, tmp_path, data).cases
    assert readers.listing(framework, tmp_path, data + b" ") is None


def test_a_printed_listing_that_lost_its_middle_is_refused(tmp_path, monkeypatch):
    def listed():
        program = tmp_path / "list.py"
        program.write_text(f"print({writers.catch2_names(CASES).decode()!r})")
        return Catch2Version2().list_cases(launch(tmp_path, sys.executable, program))

    assert len(listed().cases) == len(CASES)
    monkeypatch.setattr(catch2, "LARGEST_REPORT", 200)
    assert listed() is None


def test_a_process_keeps_no_more_than_a_run_would(tmp_path):
    witness = Catch2().monitor(None, tmp_path, CaseBatch([]))
    for number in range(4000):
        witness.end(str(number), CaseAttempt(verdict=Verdict.FAILED, output="x" * 65_536))
    assert len(witness.ended) == 4000
    assert sum(len(each.output) for each in witness.ended.values()) < 100 * floods.MIB


def test_the_manual_states_the_limits():
    page = (ROOT / "docs/runner.md").read_text("utf-8")
    for words, limit in [("patterns judge", MATCHED_BYTES), ("listing", base.LARGEST_REPORT)]:
        assert f"{words} | {limit // floods.MIB} MiB |" in page
