"""Which targets outside `all` are built for the tests."""

import json
import re

from quick import quick_project
from support import needs_posix, run, write

pytestmark = needs_posix("sh")
MAIN = "int main() {}\n"
HELPERS = """
    function(program name file)
      add_executable(${name} EXCLUDE_FROM_ALL ${file}.c)
    endfunction()
"""


def small(directory, body):
    write(directory / "good.c", MAIN)
    write(directory / "bad.c", "#error it must not compile\n")
    return quick_project(directory, HELPERS + body, languages="C")


def targets(result):
    return set(json.loads(re.search(r"inferred targets = (\[.*?\])", result.output, re.S)[1]))


def test_what_the_tests_name_is_built_and_what_must_not_compile_is_not(tmp_path):
    body = r"""
    foreach(name in_shell in_variable relative on_path in_script)
      program(${name} good)
    endforeach()
    add_library(versioned SHARED EXCLUDE_FROM_ALL good.c)
    set_target_properties(versioned PROPERTIES VERSION 1.2)
    add_library(plugin MODULE EXCLUDE_FROM_ALL good.c)
    set_target_properties(plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY addons)
    set_target_properties(on_path PROPERTIES RUNTIME_OUTPUT_DIRECTORY tools)
    add_test(NAME shell COMMAND sh -c "$<TARGET_FILE:in_shell>>/dev/null && ./relative")
    add_test(NAME variable COMMAND sh -c "$HELPER && on_path")
    set_tests_properties(variable PROPERTIES ENVIRONMENT HELPER=$<TARGET_FILE:in_variable>
      ENVIRONMENT_MODIFICATION PATH=path_list_prepend:$<TARGET_FILE_DIR:on_path>)
    file(GENERATE OUTPUT drive.sh CONTENT $<TARGET_FILE:in_script>)
    add_test(NAME script COMMAND sh drive.sh)
    add_test(NAME library COMMAND test -f $<TARGET_FILE:versioned>)
    add_test(NAME plugins COMMAND sh -c "ls $0/*.so" $<TARGET_FILE_DIR:plugin>)

    # These look like test programs.
    add_library(gtest_like STATIC good.c)
    foreach(name inverted matched negated scripted hidden off other_config)
      program(${name}_test bad)
      target_link_libraries(${name}_test gtest_like)
    endforeach()
    set(build ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR})
    add_test(NAME inverted COMMAND ${build} --target=inverted_test)
    add_custom_target(through DEPENDS hidden_test)
    add_test(NAME through COMMAND ${build} -t through)
    set_tests_properties(inverted through PROPERTIES WILL_FAIL ON)
    add_test(NAME matched COMMAND sh -c "cmake --build . --target matched_test")
    set_tests_properties(matched PROPERTIES PASS_REGULAR_EXPRESSION "must not compile")
    add_test(NAME negated COMMAND sh -c "! ninja negated_test")
    file(WRITE ${CMAKE_BINARY_DIR}/refuse.cmake
      [[execute_process(COMMAND cmake --build . -t ${T})]])
    add_test(NAME scripted COMMAND ${CMAKE_COMMAND} -DT=scripted_test -P refuse.cmake)
    set_tests_properties(inverted through matched negated scripted PROPERTIES RESOURCE_LOCK tree)
    add_test(NAME off COMMAND off_test)
    set_tests_properties(off PROPERTIES DISABLED ON)
    program(word bad)
    add_test(NAME word COMMAND echo word)
    set_target_properties(other_config_test PROPERTIES LINK_LIBRARIES "")
    add_test(NAME other_config COMMAND other_config_test CONFIGURATIONS Nightly)
    add_custom_target(check COMMAND ${CMAKE_CTEST_COMMAND} DEPENDS matched_test off_test)
    """
    result = run(tmp_path, "--source", small(tmp_path / "source", body))
    assert result.code == 0, result.output
    named = {"in_shell", "in_variable", "relative", "on_path", "in_script", "versioned", "plugin"}
    assert targets(result) == {"all", *named}
    assert sorted(result.verdicts.values()) == ["disabled", *["passed"] * 11]


def test_what_a_check_target_needs_is_built_but_no_target_that_runs_tests(tmp_path):
    body = r"""
    program(secret good)
    program(inner_test good)
    program(speed bad)
    add_custom_target(samples COMMAND touch sample.txt)
    add_custom_target(inner COMMAND inner_test COMMAND false DEPENDS inner_test)
    add_custom_target(again COMMAND ${CMAKE_CTEST_COMMAND} -R none --no-tests=error)
    add_custom_target(lint COMMAND false)
    add_custom_command(OUTPUT table.txt COMMAND touch table.txt)
    add_custom_command(OUTPUT inner.passed COMMAND inner_test COMMAND false DEPENDS inner_test)
    add_custom_target(verify COMMAND ${CMAKE_CTEST_COMMAND} COMMAND false)
    add_custom_target(quick COMMAND ${CMAKE_CTEST_COMMAND}
      DEPENDS inner_test table.txt inner.passed good.c)
    add_dependencies(verify secret samples inner again lint)
    add_custom_target(benchmarks COMMAND ${CMAKE_CTEST_COMMAND} -L speed DEPENDS speed)
    add_test(NAME finds COMMAND sh -c "test -f sample.txt -a -f table.txt && ./sec*t")
    """
    result = run(tmp_path, "--source", small(tmp_path / "source", body))
    assert result.verdicts == {("finds", None): "passed"}, result.output
    assert targets(result) == {"all", "secret", "samples", "inner_test", "table.txt"}


def test_rules_add_a_plain_program_and_spare_a_skipped_one(tmp_path, matrix_file):
    body = """
    program(selfcheck good)
    program(broken bad)
    add_executable(tool good.c)
    add_test(NAME broken COMMAND broken)
    """
    rules = """
    [[tests]]
    run = true
    [[tests]]
    when = { binary = "self*" }
    run = true
    [[tests]]
    when = { binary = "broken" }
    skip = "not ported"
    """
    result = run(tmp_path, matrix_file(rules, small(tmp_path / "source", body)))
    assert result.verdicts == {("selfcheck", None): "passed", ("broken", None): "skipped"}
    assert (result.code, targets(result)) == (0, {"all", "selfcheck"})


def test_a_step_below_check_is_judged_by_what_it_does(tmp_path):
    body = r"""
    program(reader good)
    program(gen_testdata good)
    program(by_command good)
    add_library(compiles OBJECT EXCLUDE_FROM_ALL good.c)
    add_custom_target(recovery_tests DEPENDS compiles)
    add_custom_target(install_test_data COMMAND sh -c "touch a")
    add_custom_target(format_them COMMAND ${CMAKE_COMMAND} -E touch b DEPENDS reader)
    add_custom_target(unittest_tables COMMAND gen_testdata)
    add_custom_target(install_files COMMAND ${CMAKE_COMMAND} --install . COMMAND false)
    add_custom_target(check COMMAND ${CMAKE_COMMAND} --build . --target by_command
      COMMAND ${CMAKE_CTEST_COMMAND})
    add_dependencies(check recovery_tests install_test_data format_them unittest_tables)
    add_dependencies(check install_files)
    add_test(NAME reader COMMAND reader)
    """
    result = run(tmp_path, "--source", small(tmp_path / "source", body))
    steps = {"recovery_tests", "install_test_data", "format_them", "unittest_tables"}
    assert (result.code, targets(result)) == (0, {"all", "reader", "by_command", *steps})


def test_a_script_builds_only_what_it_gives_to_cmake(tmp_path):
    body = r"""
    program(test_refused bad)
    program(tool good)
    add_test(NAME refused COMMAND sh ${CMAKE_SOURCE_DIR}/refuse.sh refused)
    add_test(NAME tool COMMAND sh ${CMAKE_SOURCE_DIR}/use.sh $<TARGET_FILE:tool>)
    set_tests_properties(tool PROPERTIES PASS_REGULAR_EXPRESSION worked)
    add_custom_target(check COMMAND ${CMAKE_CTEST_COMMAND} DEPENDS test_refused)
    """
    write(tmp_path / "source/refuse.sh", "! cmake --build . --target test_$1")
    write(tmp_path / "source/use.sh", "tool=$1; $tool --build-type debug && echo worked")
    result = run(tmp_path, "--source", small(tmp_path / "source", body))
    assert (result.code, targets(result)) == (0, {"all", "tool"}), result.output


def test_a_test_that_the_preset_leaves_out_is_not_built(tmp_path, matrix_file):
    body = """
    program(fine good)
    program(vendor_test bad)
    add_test(NAME fine COMMAND fine)
    add_test(NAME vendor COMMAND vendor_test)
    set_tests_properties(vendor PROPERTIES LABELS sdk)
    """
    test = {"name": "ci", "configurePreset": "ci", "filter": {"exclude": {"label": "sdk"}}}
    presets = {"version": 3, "configurePresets": [{"name": "ci"}], "testPresets": [test]}
    write(tmp_path / "source/CMakePresets.json", json.dumps(presets))
    result = run(tmp_path, matrix_file("preset = 'ci'", small(tmp_path / "source", body)))
    assert (result.code, result.verdicts) == (0, {("fine", None): "passed"}), result.output
