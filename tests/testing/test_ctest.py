from pathlib import Path

import pytest

from harness.system.process import Outcome
from harness.testing import ctest
from harness.testing.binary import Binary
from support import FIXTURES, project, run, write


def test_registered_tests_run_as_ctest_would_run_them(tmp_path, matrix_file):
    source = FIXTURES / "registered"
    result = run(tmp_path, "--source", source, "-j", 4)
    assert result.verdicts == {
        ("once", "Setting.File"): "passed",
        ("once", "Setting.Variable"): "passed",
        ("twice_file", "Setting.File"): "passed",
        ("twice_inverted", None): "passed",
        ("discovered", "Setting.File"): "passed",
        ("discovered", "Setting.Variable"): "passed",
        ("forgotten", "Setting.File"): "not-run",
        ("forgotten", "Setting.Variable"): "not-run",
        ("plain_passes", None): "passed",
        ("plain_fails", None): "failed",
        ("plain_skips", None): "skipped",
        ("plain_disabled", None): "disabled",
        ("plain_slow", None): "timed-out",
        ("plain_needs_file", None): "failed",
        ("plain_missing", None): "failed",
        ("store_setup", None): "passed",
        ("store_user", None): "passed",
        ("store_cleanup", None): "passed",
        ("broken_setup", None): "failed",
        ("broken_user", None): "not-run",
        ("lock_a", None): "passed",
        ("lock_b", None): "passed",
    }
    assert result.tests["forgotten", "Setting.File"]["cause"] == "unregistered"
    assert result.tests["broken_user", None]["cause"] == "fixture"

    # A filter brings along the fixtures that it needs.
    result = run(tmp_path, "--source", source, "--filter", "store_user")
    assert result.code == 0
    assert {name for name, _ in result.verdicts} == {"store_setup", "store_user", "store_cleanup"}

    rule = "[[tests]]\nwhen = { binary = 'forgotten' }\nrun = true\nenv = { COLOUR = 'blue' }"
    result = run(tmp_path, matrix_file(rule, source), "--filter", "*.Variable")
    assert result.verdicts["forgotten", "Setting.Variable"] == "passed"


def test_tests_that_share_a_name_are_both_reported(tmp_path):
    source = project(tmp_path / "source", "add_test(NAME t COMMAND true)\nadd_subdirectory(sub)")
    (source / "sub").mkdir()
    (source / "sub/CMakeLists.txt").write_text("add_test(NAME t COMMAND false)")
    assert sorted(run(tmp_path, "--source", source).verdicts.values()) == ["failed", "passed"]


def test_a_filter_brings_along_what_a_test_depends_on(tmp_path):
    body = """
        add_test(NAME make COMMAND touch file)
        add_test(NAME use COMMAND rm file)
        add_test(NAME other COMMAND false)
        set_tests_properties(use PROPERTIES DEPENDS make)
    """
    source = project(tmp_path / "source", body)
    result = run(tmp_path, "--source", source, "--filter", "use")
    assert result.verdicts == {("make", None): "passed", ("use", None): "passed"}

    result = run(tmp_path, "--source", source, "--filter", "us")
    assert result.code == 3
    assert "incomplete: no case matches --filter" in result.output


def test_tests_that_ctest_cannot_reach_are_mentioned(tmp_path):
    top = "cmake_minimum_required(VERSION 3.22)\nproject(p NONE)\nadd_subdirectory(sub)"
    write(tmp_path / "source/CMakeLists.txt", top)
    write(tmp_path / "source/sub/CMakeLists.txt", "enable_testing()\nadd_test(NAME t COMMAND true)")
    result = run(tmp_path, "--source", tmp_path / "source")
    assert "CTest cannot see the tests in sub/" in result.output


def binary(**properties):
    return Binary(name="t", ctest_name="t", command=("t",), cwd=Path(), properties=properties)


@pytest.mark.parametrize(
    ("properties", "code", "output", "verdict"),
    [
        ({"WILL_FAIL": True}, 0, "", "failed"),
        ({"WILL_FAIL": True}, -11, "", "crashed"),
        ({"PASS_REGULAR_EXPRESSION": ["a.*b"]}, 1, "a\nb", "passed"),
        ({"PASS_REGULAR_EXPRESSION": ["ok$"]}, 0, "ok\n", "failed"),
        ({"PASS_REGULAR_EXPRESSION": [r"x{2} \d [0-9]+"]}, 0, "x{2} d 42", "passed"),
        ({"FAIL_REGULAR_EXPRESSION": ["[^a-z]ERROR"]}, 0, " ERROR", "failed"),
        ({"SKIP_REGULAR_EXPRESSION": ["no gpu"], "WILL_FAIL": True}, 0, "no gpu", "skipped"),
    ],
)
def test_properties_decide_a_verdict(properties, code, output, verdict):
    assert ctest.judge(binary(**properties), Outcome(code=code, output=output)).verdict == verdict


def test_environment_modifications_follow_the_environment():
    changes = ["P=path_list_prepend:/x", "A=set:2", "A=reset:", "GONE=unset:", "S=string_append:!"]
    test = binary(ENVIRONMENT=["A=1=1"], ENVIRONMENT_MODIFICATION=changes)
    assert ctest.environment(test, {"P": "/bin", "GONE": "x"}) == {
        "A": "1=1",
        "P": "/x:/bin",
        "S": "!",
    }


def test_a_cycle_is_reported():
    other = Binary(name="u", ctest_name="u", command=(), cwd=Path(), properties={"DEPENDS": ["t"]})
    with pytest.raises(ctest.BadRegistration, match="depend on each other"):
        ctest.in_order([binary(DEPENDS=["u"]), other])
