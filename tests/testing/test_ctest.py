import os
import sys
from pathlib import Path

import pytest

from harness.system import process
from harness.system.process import CommandResult
from harness.testing.binary import Binary, InvalidTestRegistration
from harness.testing.ctest import properties, tests
from scripted import Scripted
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


PLAIN = """
    function(plain name command)
      add_test(NAME ${name} COMMAND sh -c "${command}")
      set_tests_properties(${name} PROPERTIES LABELS plain ${ARGN})
    endfunction()
"""


def test_constraints_keep_apart_only_what_they_must(tmp_path):
    # The first two pass only side by side, and the others only apart.
    body = """
        plain(left "touch l && until [ -e r ]\ndo sleep 0.01\ndone" RESOURCE_LOCK one)
        plain(right "touch r && until [ -e l ]\ndo sleep 0.01\ndone" RESOURCE_LOCK two)
        foreach(name a b c)
          plain(wide_${name} "flock -n wide sleep 0.2" PROCESSORS 3)
          plain(busy_${name} "flock -ns host sleep 0.2")
        endforeach()
        plain(serial "flock -n host sleep 0.2" RUN_SERIAL ON)
    """
    result = run(
        tmp_path, "--source", project(tmp_path / "source", PLAIN + body, languages="NONE"), "-j", 4
    )
    assert list(result.verdicts.values()) == ["passed"] * 9


def test_a_fixtures_server_and_files_last_until_its_clean_up(tmp_path):
    body = """
        plain(start "sleep 600 >/dev/null 2>&1 & echo $! > $TMPDIR/pid" FIXTURES_SETUP server)
        plain(use "grep -q sleeping /proc/`cat $TMPDIR/pid`/status" FIXTURES_REQUIRED server)
        plain(other "true" FIXTURES_REQUIRED server)
        plain(stop "kill `cat $TMPDIR/pid`" FIXTURES_CLEANUP server)
    """
    source = project(tmp_path / "source", PLAIN + body, languages="NONE")
    result = run(tmp_path, "--source", source, "--filter", "use", "--repeat", 2)
    assert result.verdicts == {(name, None): "passed" for name in ("start", "use", "stop")}


def test_a_set_up_may_make_the_program_and_leave_a_child_that_prints(tmp_path):
    body = """
        plain(make "(sleep 0.5 && echo hello && touch beat) & echo true > made && chmod +x made"
          FIXTURES_SETUP made)
        add_test(NAME "made (late)" COMMAND ${CMAKE_BINARY_DIR}/made)
        set_tests_properties("made (late)" PROPERTIES FIXTURES_REQUIRED made)
        plain(waits "until [ -e beat ]\ndo sleep 0.01\ndone" FIXTURES_REQUIRED made TIMEOUT 30)
    """
    source = project(tmp_path / "source", PLAIN + body, languages="NONE")
    # The second time, the program is there from the start. It has no #! line.
    for _ in range(2):
        assert list(run(tmp_path, "--source", source).verdicts.values()) == ["passed"] * 3


def test_time_limits_are_ctests(tmp_path):
    body = """
        plain(unlimited "sleep 2" TIMEOUT 0)
        plain(after "sleep 0.2 && echo go && sleep 600" TIMEOUT 600)
        set_property(TEST after PROPERTY TIMEOUT_AFTER_MATCH 0.5 "^go")
    """
    result = run(
        tmp_path,
        "--source",
        project(tmp_path / "source", PLAIN + body, languages="NONE"),
        "--timeout",
        1,
    )
    assert list(result.verdicts.values()) == ["passed", "timed-out"]


@pytest.mark.slow
def test_a_binary_behind_an_emulator_keeps_its_cases(tmp_path):
    before = "set(CMAKE_CROSSCOMPILING_EMULATOR env EMULATED=1)"
    scripts = {"whole": "S.A has EMULATED\nS.B segv", "each": "S.A has EMULATED\nS.B"}
    cmake = "add_test(NAME any COMMAND whole)\ngtest_discover_tests(each DISCOVERY_TIMEOUT 60)"
    scripted = Scripted(tmp_path, cmake, register=False, before=before, **scripts)
    assert scripted.run("-D", "CMAKE_SYSTEM_NAME=Linux").verdicts == {
        ("each", "S.A"): "passed",
        ("each", "S.B"): "passed",
        ("whole", "S.A"): "passed",
        ("whole", "S.B"): "crashed",
    }


def test_a_kept_list_of_tests_never_hides_a_change(tmp_path):
    body = """
        file(GLOB scripts *.sh)
        foreach(script ${scripts})
          get_filename_component(name ${script} NAME_WE)
          add_test(NAME ${name} COMMAND sh ${script})
        endforeach()
    """
    source = project(tmp_path / "source", body, languages="NONE")

    def names(**env):
        return [name for name, _ in run(tmp_path, "--source", source, **env).verdicts]

    write(source / "first.sh", "true")
    assert names() == names() == ["first"]
    assert "was not run" in (tmp_path / "run/logs/host-cxxdefault-cpu/configure.log").read_text()
    write(source / "second.sh", "true")
    assert names() == ["first", "second"]

    write(source / "late.cmake", f"file(READ {tmp_path}/name name)\nadd_test(${{name}} true)")
    project(
        source,
        f"set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES {source}/late.cmake)",
        languages="NONE",
    )
    for name in ("early", "late"):
        write(tmp_path / "name", name)
        assert names() == [name]


def test_tests_that_share_a_name_are_both_reported(tmp_path):
    source = project(
        tmp_path / "source",
        "add_test(NAME t COMMAND true)\nadd_subdirectory(sub)",
        languages="NONE",
    )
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
    source = project(tmp_path / "source", body, languages="NONE")
    result = run(tmp_path, "--source", source, "--filter", "use")
    assert result.verdicts == {("make", None): "passed", ("use", None): "passed"}

    result = run(tmp_path, "--source", source, "--filter", "us")
    assert result.code == 3
    assert "incomplete: no case matches --filter" in result.output


def binary(name="t", **given):
    return Binary(name=name, ctest_names=(name,), command=("t",), cwd=Path(), properties=given)


@pytest.mark.parametrize(
    ("given", "code", "output", "verdict"),
    [
        ({"WILL_FAIL": True}, 0, "", "failed"),
        ({"WILL_FAIL": True}, -11, "", "crashed"),
        ({"PASS_REGULAR_EXPRESSION": ["a.*b"]}, 1, "a\nb", "passed"),
        ({"PASS_REGULAR_EXPRESSION": ["ok$"]}, 0, "ok\n", "failed"),
        ({"PASS_REGULAR_EXPRESSION": [r"x{2} \d [0-9]+"]}, 0, "x{2} d 42", "passed"),
        ({"FAIL_REGULAR_EXPRESSION": ["ERROR\n"]}, 0, "ERROR\r\n", "failed"),
        ({"FAIL_REGULAR_EXPRESSION": ["[^a-z]ERROR"]}, 0, " ERROR", "failed"),
        ({"SKIP_REGULAR_EXPRESSION": ["no gpu"], "WILL_FAIL": True}, 0, "no gpu", "skipped"),
    ],
)
def test_properties_decide_a_verdict(given, code, output, verdict):
    assert (
        properties.judge(binary(**given), CommandResult(code=code, output=output)).verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ({"FAIL_REGULAR_EXPRESSION": ["middle"]}, "failed"),
        ({"PASS_REGULAR_EXPRESSION": ["middle"], "WILL_FAIL": True}, "failed"),
        ({"PASS_REGULAR_EXPRESSION": ["last"]}, "passed"),
        ({}, "passed"),
    ],
)
def test_output_that_a_pattern_could_not_see_is_no_pass(given, verdict):
    code = "print('first', 'x' * 999, 'middle', 'x' * 999, 'last')"
    attempt = properties.judge(
        binary(**given), process.run_process([sys.executable, "-c", code], keep=99)
    )
    assert attempt.verdict == verdict
    assert ("cannot see all of it" in attempt.message) == (verdict == "failed")


def test_environment_modifications_follow_the_environment():
    changes = ["P=path_list_prepend:/x", "A=set:2", "A=reset:", "GONE=unset:", "S=string_append:!"]
    test = binary(ENVIRONMENT=["A=1=1"], ENVIRONMENT_MODIFICATION=changes)
    assert properties.environment(test, {"P": "/bin", "GONE": "x"}) == {
        "A": "1=1",
        "P": f"/x{os.pathsep}/bin",
        "S": "!",
    }


def test_a_cycle_is_reported():
    with pytest.raises(InvalidTestRegistration, match="depend on each other"):
        tests.prerequisites([binary(DEPENDS=["u"]), binary("u", DEPENDS=["t"])])
