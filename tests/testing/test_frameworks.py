"""Catch2 and doctest, with real programs."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.testing.frameworks import FRAMEWORKS, xml_report
from harness.testing.process.monitor import CaseBatch
from launches import launch, verdicts
from support import FIXTURES, Finished, harness, run

PASSES = 'passes, with "odd" <signs> & a star *'
VERDICTS = {
    PASSES: "passed",
    "fails": "failed",
    "segfaults": "crashed",
    "quits": "crashed",
    "hangs": "timed-out",
    "Scenario: story": "failed",
    "forks": "passed",
    "last": "passed",
}


@dataclass
class Built:
    package: str
    result: Finished
    odd: Path

    @property
    def framework(self):
        return next(each for each in FRAMEWORKS if each.is_linked(self.odd))

    def registered(self, directory, *, catch2, doctest):
        return launch(directory, self.odd, *(doctest if self.package == "doctest" else catch2))

    def group(self, directory, name):
        return self.registered(directory, catch2=[f"[{name}]"], doctest=[f"--test-suite={name}"])


@pytest.fixture(scope="module", params=["catch2>=3", "catch2<3", "doctest"])
def built(request, tmp_path_factory, installed):
    package, directory = request.param, tmp_path_factory.mktemp("others")
    framework = "doctest" if package == "doctest" else "Catch2"
    defines = ["-D", f"FRAMEWORK={framework}", "-D", f"CMAKE_PREFIX_PATH={installed(package)}"]
    limits = ["--timeout", 2, "--confirm-budget", 0, "-j", 3]
    # Clang compiles the frameworks that are all in a header in half the time.
    compiler = [] if package == "catch2>=3" else ["--compiler", "clang19"]
    result = run(directory, "--source", FIXTURES / "others", *compiler, *defines, *limits)
    (odd,) = (directory / "work").glob("*/build/odd")
    return Built(package, result, odd)


def test_each_case_gets_its_verdict(built):
    result, skips = built.result, built.package != "catch2<3"

    def of(binary):
        return {case.strip(): v for (name, case), v in result.verdicts.items() if name == binary}

    assert of("whole") == VERDICTS | ({"skips": "skipped"} if skips else {})
    assert of("narrowed") == {PASSES: "passed", "last": "passed"}
    # doctest's discovery leaves out what is skipped.
    assert {**of("discovered"), "skips": None} == {**VERDICTS, "skips": None}
    assert "2 == 3" in result.tests["whole", "fails"]["message"]
    assert "its own words" in result.tests["whole", "fails"]["output"]
    assert result.tests["whole", "hangs"]["message"].startswith("no result after 2 s")


def test_a_case_with_an_odd_name_can_be_asked_for_alone(built, tmp_path):
    listing = built.framework.list_cases(built.group(tmp_path, "names"))
    assert len(listing.cases) == 4
    for case in listing.cases:
        trace = built.framework.run(built.group(tmp_path, "names"), CaseBatch([case]))
        assert verdicts(trace) == {case: "passed"}


def test_a_name_that_no_filter_can_spell_leaves_the_binary_whole(built, tmp_path):
    listing = built.framework.list_cases(built.group(tmp_path, "unspeakable"))
    assert (listing is not None) == (built.package == "doctest")


def test_a_name_with_a_byte_that_is_no_text(built, tmp_path):
    listing = built.framework.list_cases(built.group(tmp_path, "bytes"))
    if built.package == "catch2<3":
        assert listing is None  # Its listing and its report spell it differently.
        return
    trace = built.framework.run(built.group(tmp_path, "bytes"), CaseBatch(listing.cases))
    assert verdicts(trace) == {r"byte \xFF": "passed"}


def test_neither_a_message_nor_a_locale_spoils_the_report(built, tmp_path):
    batch = CaseBatch(["says odd things", "sets a locale", "should have failed"])
    trace = built.framework.run(built.group(tmp_path, "unruly"), batch)
    assert verdicts(trace) == dict(zip(batch.cases, ["failed", "passed", "failed"], strict=True))
    assert "]]>\ufffd\ufffd and on" in trace.ended["says odd things"].message
    assert "the context" in trace.ended["says odd things"].message
    assert 0.02 <= trace.ended["sets a locale"].seconds < 600
    assert "no assertion failed" in trace.ended["should have failed"].message


@pytest.mark.parametrize(
    ("catch2", "doctest"),
    [
        (["-sa"], ["--abort-after=1"]),
        (["-x", "1", "-v", "high"], ["-q", "--no-exitcode"]),
        (["--benchmark-no-analysis", "--reporter", "junit", "-o:x.xml"], ["-r=junit", "-d=no"]),
        (["--filenames-as-tags", "", "--reporter junit"], ["--dt-success", "---out=x.xml"]),
    ],
)
@pytest.mark.parametrize("everything", [False, True])
def test_no_registered_flag_costs_a_verdict(built, tmp_path, catch2, doctest, everything):
    def registered():
        return built.registered(tmp_path, catch2=[*catch2, "[row]"], doctest=[*doctest, "-ts=row"])

    expected = {"one fails": "failed", "two fails": "failed", "three passes": "passed"}
    assert set(built.framework.list_cases(registered()).cases) == set(expected)
    trace = built.framework.run(registered(), CaseBatch(list(expected), everything=everything))
    assert (verdicts(trace), trace.problem) == (expected, None)


def test_a_registered_part_is_listed_and_can_be_split(built, tmp_path):
    if built.package == "catch2<3":
        pytest.skip("it has no shards")

    def registered():
        shard = ["[row]", "--order", "decl", "--shard-count", "2", "--shard-index", "1"]
        return built.registered(tmp_path, catch2=shard, doctest=["-ts=row", "--first=3"])

    assert built.framework.list_cases(registered()).cases == ["three passes"]
    for everything in (False, True):
        trace = built.framework.run(
            registered(), CaseBatch(["three passes"], everything=everything)
        )
        assert verdicts(trace) == {"three passes": "passed"}


def test_a_test_that_only_asks_a_question_is_not_listed(built, tmp_path):
    registered = built.registered(tmp_path, catch2=["--list-tests"], doctest=["--count"])
    assert built.framework.list_cases(registered) is None


def test_names_that_overflow_a_command_line_are_still_selected(built, tmp_path):
    absent = [f"{number} {'long ' * 200}" for number in range(199)]
    trace = built.framework.run(built.group(tmp_path, "row"), CaseBatch([*absent, "three passes"]))
    assert verdicts(trace) == {"three passes": "passed"}


def test_a_case_that_never_stops_failing_is_ended(built, tmp_path, monkeypatch):
    monkeypatch.setattr(xml_report, "LARGEST_REPORT", 2**20)
    trace = built.framework.run(built.group(tmp_path, "unruly"), CaseBatch(["fails for ever"]))
    assert verdicts(trace) == {"fails for ever": "failed"}
    assert trace.ended["fails for ever"].message == "the case wrote over 1 MiB of XML"


def test_a_shell_runs_one_case_with_the_frameworks_own_output(built):
    def status(case):
        cell, directory = built.result.cell["id"], built.result.directory
        arguments = ["--report", directory, "--binary", "whole", "--case", case, "--", "env"]
        done = harness("shell", cell, *arguments)
        assert re.search(r"1 test case|test cases: +1 ", done.stdout), done.stdout + done.stderr
        return done.returncode

    assert (status(PASSES), bool(status("fails"))) == (0, True)
