"""The same registrations, run by serial CTest and by the harness."""

import json
import random
import subprocess
from xml.etree import ElementTree

from harness.cmake.cell_dir import build_tool_path
from harness.testing.ctest import regex
from support import needs_posix, project, run, write

pytestmark = needs_posix("sh and printf")

CHECK = """
    function(check name command)
      add_test(NAME ${name} COMMAND sh -c "${command}")
      set_tests_properties(${name} PROPERTIES LABELS plain ${ARGN})
    endfunction()
"""


def by_ctest(build):
    report = build / "ctest.xml"
    command = [build_tool_path("ctest"), "-C", "Release", "--output-junit", report]
    subprocess.run(command, cwd=build, capture_output=True, check=False)

    def verdict(case):
        if case.get("status") == "run":
            return "passed"
        skip = case.find("skipped")
        return "skipped" if skip is not None and "SKIP_" in skip.get("message") else "failed"

    return {case.get("name"): verdict(case) for case in ElementTree.parse(report).iter("testcase")}


def by_both(tmp_path, body):
    result = run(tmp_path, "--source", project(tmp_path / "source", CHECK + body, languages="NONE"))
    ours = {name: verdict for (name, _), verdict in result.verdicts.items()}
    assert ours == by_ctest(tmp_path / "work" / result.cell["id"] / "build")
    return result


def test_patterns_match_what_cmakes_do(tmp_path):
    chance = random.Random(1)
    words = [*"ab-^$.*+?|()[]\\{", "é", "a", "b", "[^", "(a|b)", "[a-b]", "(a*)", "a-c-e", "\n"]
    samples = [
        (
            "".join(chance.choices(words, k=chance.randint(1, 6))),
            "".join(chance.choices("aaabbd-]\\é", k=chance.randint(1, 5))),
        )
        for _ in range(600)
    ]
    # A property is a list, which brackets and backslashes would split differently.
    samples = [(p, text) for p, text in samples if not p.endswith("\\") and p[0] != "\n"]
    samples += [("(a)?" * 9, "a"), ("(a)?" * 32, "a"), ("a|" + "b" * 65_535, "a")]
    lines = (
        f"add_test({n} printf %s [=[{text}]=])\n"
        f"set_tests_properties({n} PROPERTIES PASS_REGULAR_EXPRESSION [=[{pattern}]=])\n"
        for n, (pattern, text) in enumerate(samples)
    )
    (tmp_path / "CTestTestfile.cmake").write_text("".join(lines), "utf-8")
    theirs = [verdict == "passed" for verdict in by_ctest(tmp_path).values()]
    assert 50 < sum(theirs) < 500
    ours = [regex.regex_matches(pattern, f"{text}\n".encode()) for pattern, text in samples]
    assert [s for s, one, other in zip(samples, ours, theirs, strict=True) if one != other] == []


def test_properties_at_their_edges(tmp_path):
    body = r"""
        check(two_bytes "echo aéb" PASS_REGULAR_EXPRESSION a..b)
        check(no_utf8 "printf 'a\\351b'" PASS_REGULAR_EXPRESSION a.b)
        check(lazy "echo ab" PASS_REGULAR_EXPRESSION a.*?b)
        check(stars "echo ***Failed" FAIL_REGULAR_EXPRESSION ***Failed)
        check(returns "printf 'b\\r\\r\\n'" PASS_REGULAR_EXPRESSION "b\n")
        check(told "test $CTEST_INTERACTIVE_DEBUG_MODE$CMAKE_CONFIG_TYPE = 1Release")
        check(no_colon true ENVIRONMENT_MODIFICATION X=set)
        check(empty_entry "test $X = a:" ENVIRONMENT X=a
          ENVIRONMENT_MODIFICATION X=path_list_append:)
        check(negative "sleep 0.1" TIMEOUT -1)
        check(half_a_line "printf go && sleep 0.5")
        set_property(TEST half_a_line PROPERTY TIMEOUT_AFTER_MATCH 0.2 go)
    """
    result = by_both(tmp_path, body)
    assert {name for (name, _), v in result.verdicts.items() if v != "passed"} == {
        "lazy",
        "no_colon",
    }
    assert "cannot compile the pattern ***Failed of stars" in "".join(result.cell["notes"])


def test_a_program_that_a_set_up_makes_is_judged_by_ctest(tmp_path):
    body = """
        check(make "cp ${CMAKE_SOURCE_DIR}/script made && chmod +x made" FIXTURES_SETUP made)
        foreach(code 0 1 77)
          add_test(NAME ends_${code} COMMAND ./made ${code} CONFIGURATIONS Release)
          set_tests_properties(ends_${code} PROPERTIES FIXTURES_REQUIRED made SKIP_RETURN_CODE 77)
        endforeach()
    """
    write(tmp_path / "source/script", "#!/bin/sh\necho '***Skipped (Skipped)'\nexit $1")
    verdicts = by_both(tmp_path, body).verdicts
    assert [verdicts[f"ends_{n}", None] for n in (0, 1, 77)] == ["passed", "failed", "skipped"]


def test_a_pattern_sees_what_a_tests_children_print_after_it(tmp_path):
    body = """
        check(bad "(sleep 0.3 && echo ERROR) &" FAIL_REGULAR_EXPRESSION ERROR)
        check(good "(sleep 0.3 && echo OK) &" PASS_REGULAR_EXPRESSION OK)
        check(quiet "sleep 20 >/dev/null 2>&1 & echo OK" PASS_REGULAR_EXPRESSION OK TIMEOUT 10)
    """
    verdicts = by_both(tmp_path, body).verdicts
    assert [name for (name, _), verdict in verdicts.items() if verdict != "passed"] == ["bad"]


RESOURCES = {"gpus": [{"id": "0", "slots": 2}, {"id": "1", "slots": 4}], "ports": [{"id": "a"}]}
SPEC = json.dumps({"version": {"major": 1, "minor": 0}, "local": [RESOURCES]})


def test_tests_get_the_resources_that_ctest_gives_them(tmp_path):
    body = """
        set(CTEST_RESOURCE_SPEC_FILE ${CMAKE_SOURCE_DIR}/spec.json)
        set(G CTEST_RESOURCE_GROUP)
        check(none "test $${G}_COUNT = 0")
        check(large "test $${G}_COUNT/$${G}_0/$${G}_0_GPUS = 1/gpus,ports/id:1,slots:3"
          RESOURCE_GROUPS gpus:3,ports:1)
        check(packed "test $${G}_COUNT = 3" RESOURCE_GROUPS 3,gpus:2)
        check(too_much true RESOURCE_GROUPS gpus:5)
        check(unknown true RESOURCE_GROUPS disks:1)
        foreach(n 1 2)
          check(port_${n} "mkdir held && sleep 0.1 && rmdir held" RESOURCE_GROUPS ports:1)
        endforeach()
    """
    write(tmp_path / "source/spec.json", SPEC)
    result = by_both(tmp_path, body)
    failed = [name for (name, _), verdict in result.verdicts.items() if verdict != "passed"]
    assert failed == ["too_much", "unknown"]
    assert "need 5 slots of gpus, and the resource file has 2 + 4" in result.output

    write(tmp_path / "source/spec.json", "{}")
    result = run(tmp_path, "--source", tmp_path / "source")
    assert result.code == 1 and "spec.json cannot be used" in result.output


def test_a_fixture_may_write_the_resource_file(tmp_path):
    body = """
        check(detect "cp ${CMAKE_SOURCE_DIR}/spec.json ." FIXTURES_SETUP spec
          GENERATED_RESOURCE_SPEC_FILE ${CMAKE_BINARY_DIR}/spec.json)
        check(use "test $CTEST_RESOURCE_GROUP_0_PORTS = id:a,slots:1"
          RESOURCE_GROUPS ports:1 FIXTURES_REQUIRED spec)
    """
    write(tmp_path / "source/spec.json", SPEC)
    assert set(by_both(tmp_path, body).verdicts.values()) == {"passed"}


def test_variables_that_ctests_scripts_set_reach_the_tests(tmp_path):
    body = """
        configure_file(custom.cmake CTestCustom.cmake COPYONLY)
        add_subdirectory(sub)
        check(ignored false)
        check(strict "test $STRICT$MORE != yes12")
        check(own "test $STRICT = no" ENVIRONMENT STRICT=no)
    """
    source = tmp_path / "source"
    write(source / "custom.cmake", "set(CTEST_CUSTOM_TESTS_IGNORE ignored)\nset(ENV{STRICT} yes)")
    write(source / "sub/more.cmake", "set(ENV{MORE} 1)\nset(ENV{MORE} $ENV{MORE}2)")
    included = f"set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES {source}/sub/more.cmake)"
    write(source / "sub/CMakeLists.txt", included)
    assert by_both(tmp_path, body).verdicts == {("strict", None): "failed", ("own", None): "passed"}


def test_the_commands_around_all_tests_run_and_count(tmp_path):
    custom = """
        set(CTEST_CUSTOM_PRE_TEST "touch 'a b'" "mv 'a b' ready")
        set(CTEST_CUSTOM_POST_TEST "test ! -e leak.log")
    """
    write(tmp_path / "source/custom.cmake", custom)
    body = 'configure_file(custom.cmake CTestCustom.cmake)\ncheck(leaks "mv ready leak.log")'
    result = run(tmp_path, "--source", project(tmp_path / "source", CHECK + body, languages="NONE"))
    assert {name: verdict for (name, _), verdict in result.verdicts.items()} == {
        "CTEST_CUSTOM_PRE_TEST": "passed",
        "CTEST_CUSTOM_PRE_TEST (2)": "passed",
        "leaks": "passed",
        "CTEST_CUSTOM_POST_TEST": "failed",
    }

    project(
        tmp_path / "source",
        f"{CHECK}{body}\nfile(TOUCH ${{CMAKE_BINARY_DIR}}/beside.cmake)",
        languages="NONE",
    )
    write(tmp_path / "source/custom.cmake", "include(beside.cmake)")
    result = run(tmp_path, "--source", tmp_path / "source")
    assert result.code == 1 and "${CMAKE_CURRENT_LIST_DIR}" in result.cell["reason"]
