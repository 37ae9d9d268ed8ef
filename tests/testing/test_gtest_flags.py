"""GoogleTest under the flags, variables and locales that a project or a user may give it."""

import pytest

from harness.testing.frameworks.gtest.adapter import GoogleTest
from harness.testing.process.monitor import CaseBatch
from launches import launch, verdicts
from scripted import Prebuilt, by_case

GTEST = GoogleTest()


@pytest.fixture(scope="module")
def discovered(tmp_path_factory):
    """A project that lists its cases as it is built, by a user who has a filter set."""
    cmake = "gtest_discover_tests(t)"
    project = Prebuilt(tmp_path_factory.mktemp("flags"), cmake, register=False, t="S.A\nS.B fail")
    return project, project.run("--confirm-budget", 0, GTEST_FILTER="S.A")


@pytest.fixture
def registered(discovered, tmp_path):
    (program,) = (discovered[0].directory / "work").glob("*/build/t")

    def make(script, *flags, **env):
        (tmp_path / "t.txt").write_text(f"{script}\n", "utf-8")
        return launch(tmp_path, program, *flags, SCRIPTS=tmp_path, **env)

    return make


def test_the_users_filter_does_not_reach_discovery(discovered):
    assert by_case(discovered[1]) == {"S.A": "passed", "S.B": "failed"}


@pytest.mark.parametrize(
    ("flags", "variable", "runs"),
    [
        ([], "0", False),
        ([], "false", True),
        (["--gtest_also_run_disabled_tests=1"], "0", True),
        (["--gtest_also_run_disabled_tests=false"], "1", False),
        (["--gtest_also_run_disabled_tests", "--gtest_also_run_disabled_tests=0"], "0", False),
    ],
)
def test_what_is_listed_as_disabled_is_what_does_not_run(registered, flags, variable, runs):
    script = "S.DISABLED_A\nS.b.DISABLED_C\nP/DISABLED_S.D\nS.NOT_DISABLED_E"
    env = {"GTEST_ALSO_RUN_DISABLED_TESTS": variable}
    listing = GTEST.list_cases(registered(script, *flags, **env))
    trace = GTEST.run(registered(script, *flags, **env), CaseBatch(listing.cases, everything=True))
    assert list(trace.ended) == listing.cases
    assert listing.disabled == ([] if runs else ["S.DISABLED_A", "P/DISABLED_S.D"])


@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--gtest_fail_fast", "--gtest_brief=1"], {}), ([], {"GTEST_FAIL_FAST": 1})],
)
def test_fail_fast_does_not_turn_a_batch_into_skips(registered, flags, env):
    script = "S.A fail\nS.B print said fail\nS.C"
    trace = GTEST.run(registered(script, *flags, **env), CaseBatch(["S.A", "S.B", "S.C"]))
    assert verdicts(trace) == {"S.A": "failed", "S.B": "failed", "S.C": "passed"}
    assert trace.ended["S.B"].output.startswith("said\n")


@pytest.mark.parametrize("flag", ["--gtest_print_time=0", "--gtest_color=yes"])
def test_output_is_cut_into_cases_however_it_is_printed(registered, flag):
    trace = GTEST.run(
        registered("S.A print a\nS.B\nS.C print c", flag), CaseBatch(["S.A", "S.B", "S.C"])
    )
    assert [attempt.output for attempt in trace.ended.values()] == ["a\n", "", "c\n"]


def test_a_failure_is_not_undone_by_a_later_repetition(registered):
    script = "S.A fails-on 1 counter\nS.B skip"
    trace = GTEST.run(registered(script, "--gtest_repeat=2"), CaseBatch(["S.A", "S.B"]))
    assert verdicts(trace)["S.A"] == "failed"


def test_a_programs_locale_and_properties_do_not_spoil_its_report(registered):
    script = "S.A locale sleep 20 fail\nS.B records failures skip\nS.C"
    trace = GTEST.run(registered(script), CaseBatch(["S.A", "S.B", "S.C"]))
    assert verdicts(trace) == {"S.A": "failed", "S.B": "skipped", "S.C": "passed"}
    assert not trace.unsure
    assert "as scripted" in trace.ended["S.A"].message
    assert trace.ended["S.A"].seconds >= 0.02


def test_endless_long_failures_do_not_hold_off_the_time_limit(registered):
    trace = GTEST.run(registered("S.A rants", limit=0.3), CaseBatch(["S.A"]))
    assert verdicts(trace) == {"S.A": "timed-out"}
