"""Parallel running never turns a green project red, and a red one stays red."""

from xml.etree import ElementTree

import pytest

from scripted import Scripted, by_case, many
from support import project, run

NEEDY = f"S.Prepares set ready\n{many(6, 'sleep 100')}\nZ.Needy needs ready"


def attempts(test):
    return [(attempt["way"], attempt["verdict"]) for attempt in test["attempts"]]


def test_a_case_that_needs_an_earlier_one_is_found_and_remembered(tmp_path):
    scripted = Scripted(tmp_path, t=NEEDY)
    result = scripted.run("-j", 4)
    needy = result.tests["t", "Z.Needy"]
    assert (result.code, needy["verdict"]) == (0, "flaky")
    assert needy["message"].startswith("needs earlier cases")
    assert attempts(needy)[1:] == [("alone", "failed"), ("whole", "passed")]
    assert "flaky: t Z.Needy: needs earlier cases" in result.output

    result = scripted.run("-j", 4)
    assert set(result.verdicts.values()) == {"passed"}
    assert len(scripted.processes()) == 1
    assert "t is not split" in result.output

    scripted.write(t=many(6, "sleep 100"))
    scripted.run("-j", 4)
    assert len(scripted.processes()) > 1


def test_a_needy_case_is_cleared_though_another_crashes_before_it(tmp_path):
    result = Scripted(tmp_path, t=NEEDY.replace("Many.Case3 sleep 100", "Many.Case3 segv")).run(
        "-j", 4
    )
    assert (by_case(result)["Many.Case3"], by_case(result)["Z.Needy"]) == ("crashed", "flaky")


def test_tests_that_share_a_file_pass_alone(tmp_path):
    cmake = """
        foreach(name a b c)
          add_test(NAME ${name} COMMAND sh -c "mkdir held && sleep 0.5 && rmdir held")
        endforeach()
    """
    scripted = Scripted(tmp_path, cmake, t=many(3, "own file"), u="U.One own file")
    result = scripted.run("-j", 8)
    flaky = [test for test in result.tests.values() if test["verdict"] == "flaky"]
    assert result.code == 0, result.output
    assert {test["case"] is None for test in flaky} == {True, False}
    assert all(test["message"].startswith("passes alone") for test in flaky)


def test_cells_that_share_a_file_stay_green(tmp_path):
    scripted = Scripted(tmp_path, t=many(2, "own file"))
    result = scripted.run("-j", 4, "--std", 17, "--std", 20)
    assert [cell["status"] for cell in result.cells.values()] == ["passed", "passed"]


def test_a_binary_that_cannot_start_twice_is_not_split(tmp_path):
    scripted = Scripted(tmp_path, t=many(4, "sleep 300") + "\n@running own-or-exit port")
    result = scripted.run("-j", 4)
    assert by_case(result) == {**{f"Many.Case{n}": "passed" for n in range(4)}, None: "flaky"}
    assert set(scripted.run("-j", 4).verdicts.values()) == {"passed"}


def test_discovered_cases_are_batched_until_one_minds(tmp_path):
    cmake = "gtest_discover_tests(t DISCOVERY_TIMEOUT 60)"
    script = f"S.Spoils set spoilt\nS.Minds forbids spoilt\n{many(20)}"
    scripted = Scripted(tmp_path, cmake, register=False, t=script)
    result = scripted.run("-j", 1)
    assert attempts(result.tests["t", "S.Minds"]) == [("batch", "failed"), ("alone", "passed")]
    assert (result.code, len(scripted.processes())) == (0, 2)
    assert set(scripted.run("-j", 1).verdicts.values()) == {"passed"}


def test_past_the_budget_a_failure_is_unconfirmed(tmp_path):
    result = Scripted(tmp_path, t=NEEDY).run("-j", 4, "--confirm-budget", 0.4)
    needy = result.tests["t", "Z.Needy"]
    assert (result.code, needy["verdict"], needy["unconfirmed"]) == (1, "failed", True)
    assert "Raise --confirm-budget" in result.output


def test_what_fails_as_the_project_runs_it_is_not_tried_again(tmp_path):
    scripted = Scripted(tmp_path, t="S.Once fails-on 1 count\nS.Steady")
    result = scripted.run("-j", 1)
    assert by_case(result) == {"S.Once": "failed", "S.Steady": "passed"}
    assert len(scripted.starts("S.Once")) == 1


def test_retries_keep_every_attempt(tmp_path):
    script = "S.Third fails-on 1,2 count\nS.Never fail"
    result = Scripted(tmp_path, t=script).run("-j", 1, "--retries", 2)
    third, never = result.tests.values()
    assert (third["verdict"], never["verdict"]) == ("flaky", "failed")
    assert [verdict for _, verdict in attempts(third)] == ["failed", "failed", "passed"]
    cases = ElementTree.parse(result.folder / "junit.xml").iter("testcase")
    assert [[child.tag for child in case if child.tag != "system-out"] for case in cases] == [
        ["flakyFailure", "flakyFailure"],
        ["failure", "rerunFailure", "rerunFailure"],
    ]


def test_the_matrix_can_forbid_flaky_cases(tmp_path):
    scripted = Scripted(tmp_path, t="S.Once fails-on 1 count")
    result = scripted.run("--retries", 1, rules="[[tests]]\nallow_flaky = false")
    assert (result.code, result.cell["reason"]) == (1, "1 case flaky")
    assert ElementTree.parse(result.folder / "junit.xml").getroot().get("failures") == "1"


def test_each_process_has_a_temporary_folder_of_its_own(tmp_path):
    scripted = Scripted(tmp_path, t=many(8, "sleep 100"))
    scripted.run("-j", 4)
    assert len({start.temporary for start in scripted.starts()}) == len(scripted.processes()) > 1


def test_the_process_that_clears_one_case_may_fail_another(tmp_path):
    result = Scripted(tmp_path, t=NEEDY + "\nZ.Spoilt if ready segv").run("-j", 8)
    assert (by_case(result)["Z.Needy"], by_case(result)["Z.Spoilt"]) == ("flaky", "crashed")


def test_a_main_that_checks_after_all_cases_gets_them_all(tmp_path):
    result = Scripted(tmp_path, t="S.A set ran\nS.B\nS.C\n@/main unless ran exit 1").run("-j", 4)
    assert (result.code, by_case(result)[None]) == (0, "flaky")


def test_a_known_failure_has_not_passed_until_it_does_as_the_project_runs_it(tmp_path):
    rules = "[[tests]]\nwhen = { case = 'S.B' }\nknown_failure = true"
    result = Scripted(tmp_path, t="S.A set spoilt\nS.B forbids spoilt").run("-j", 4, rules=rules)
    assert by_case(result) == {"S.A": "passed", "S.B": "expected-failure"}


@pytest.mark.parametrize(("jobs", "file"), [(4, "data"), (1, "$TMPDIR/data")])
def test_plain_tests_that_rely_on_their_order_get_it(tmp_path, jobs, file):
    body = f"""
        add_test(NAME make COMMAND sh -c "sleep 0.3 && touch {file}")
        add_test(NAME use COMMAND sh -c "test -f {file}")
        add_test(NAME clear COMMAND sh -c "sleep 0.6 && rm -f {file}")
    """
    result = run(tmp_path, "--source", project(tmp_path / "source", body), "-j", jobs)
    assert list(result.verdicts.values()) == ["passed", "flaky", "passed"]
    assert "needs earlier tests" in result.output
