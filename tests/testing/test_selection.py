"""--filter, labels, --fail-fast, --repeat and reruns."""

import pytest

from scripted import Prebuilt, by_case, many
from support import harness


def test_only_what_is_selected_starts(tmp_path):
    cmake = """
        set_tests_properties(t PROPERTIES LABELS "unit;quick")
        set_tests_properties(u PROPERTIES LABELS slow)
    """
    scripted = Prebuilt(tmp_path, cmake, t="A.One\nA.Two fail\nB.One", u="A.Three")
    result = scripted.run("--filter", "A.T*", "--exclude-label", "slow")
    assert result.verdicts == {("t", "A.Two"): "failed"}
    assert result.tests["t", "A.Two"]["labels"] == ["quick", "unit"]
    assert {start.case for start in scripted.starts()} == {"A.Two"}

    assert list(scripted.run("--label", "sl*").verdicts) == [("u", "A.Three")]
    assert list(scripted.run("--filter", "u").verdicts) == [("u", "A.Three")]
    result = scripted.run("--label", "none")
    assert (result.code, result.verdicts) == (3, {})


def test_a_rerun_takes_only_the_last_failures(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Good\nS.Bad fail\nS.Worse segv", u="S.Bad")
    scripted.run()
    scripted.write(t="S.Good\nS.Bad\nS.Worse segv")
    result = scripted.run("--last-failed")
    assert result.verdicts == {("t", "S.Bad"): "passed", ("t", "S.Worse"): "crashed"}

    scripted.write(t="S.Good\nS.Bad\nS.Worse")
    assert scripted.run("--failed-in", result.directory).verdicts == {("t", "S.Worse"): "passed"}
    result = scripted.run("--last-failed")
    assert (result.code, scripted.starts()) == (0, [])
    assert "nothing was run" in result.output


def test_fail_fast_ends_the_run_but_not_for_a_failure_of_our_making(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Fails fail", u=many(100, "sleep 500"))
    result = scripted.run("--fail-fast", "-j", 2, "--split")
    assert (result.code, result.cell["status"]) == (1, "failed")
    assert len(result.tests) == 101
    assert sum(test["cause"] == "interrupted" for test in result.tests.values()) > 50

    # What it never reached has not passed.
    scripted.write(t="S.Fails", u=many(100))
    assert len(scripted.run("--last-failed").tests) > 50

    scripted.write(t="S.Sets set flag\nS.Needs needs flag", u=many(4, "sleep 100"))
    result = scripted.run("--fail-fast", "-j", 2, "--split")
    assert result.code == 0
    assert set(result.verdicts.values()) <= {"passed", "flaky"}


def test_repeat_runs_every_case_again_and_keeps_the_worst(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Steady\nS.Third fails-on 3 count")
    result = scripted.run("--repeat", 4, "-j", 1)
    assert by_case(result) == {"S.Steady": "passed", "S.Third": "failed"}
    assert "in 1 of 4 repetitions" in result.tests["t", "S.Third"]["message"]
    assert len(scripted.starts("S.Steady")) == len(result.tests["t", "S.Steady"]["attempts"]) == 4


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--retries", -1], "0 or more"),
        (["--repeat", 0], "1 or more"),
        (["--confirm-budget", "nan"], "0 or more"),
        (["--last-failed"], "--failed-in RUN"),
        (["--failed-in", "nowhere"], "not a run directory"),
    ],
)
def test_bad_flags_name_the_fix(tmp_path, matrix_file, flags, said):
    done = harness("run", matrix_file(), *flags, cwd=tmp_path)
    assert done.returncode == 2
    assert said in done.stderr
