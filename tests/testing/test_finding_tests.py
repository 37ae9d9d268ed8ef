"""Tests that plain CTest, started in the top directory, would not run."""

import pytest

from harness.testing.discovery.mangled_names import real_names
from quick import quick_project
from support import project, run, write

HEAD = "cmake_minimum_required(VERSION 3.22)\nproject({} NONE)\n"
PASSES = "enable_testing()\nadd_test(NAME {} COMMAND ${{CMAKE_COMMAND}} -E true)\n"
CASES = """
    #include <fstream>
    TEST_CASE("read; write") { CHECK(1 == 2); }
    TEST_CASE("open [0, 1)") {}
    TEST_CASE("plain") {}
    TEST_CASE("a b") {}
    TEST_CASE("a,b") { std::ofstream("skipped.ran") << 1; }
"""
NAMES = """
    #include <cstdio>
    static int greeted = std::puts("banner");
    TEST_CASE("in; out") {}
    TEST_CASE("in;put") { CHECK(false); }
    TEST_CASE("sound") {}
"""
FRAMEWORKS = {
    "doctest": ("doctest", "DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN", "doctest/doctest.h", "doctest"),
    "catch2<3": ("Catch2", "CATCH_CONFIG_MAIN", "catch2/catch.hpp", "Catch"),
}


def test_tests_that_only_subdirectories_enable_are_run(tmp_path):
    source = tmp_path / "source"
    directories = ("lib/checks", "tests", "third_party/other")
    added = "".join(f"add_subdirectory({each})\n" for each in directories)
    write(source / "CMakeLists.txt", HEAD.format("top") + added)
    for each in directories:
        write(source / each / "CMakeLists.txt", PASSES.format(each.replace("/", "_")))
    result = run(tmp_path, "--source", source)
    assert result.verdicts == {("lib_checks", None): "passed", ("tests", None): "passed"}
    assert "testing is enabled only in lib/checks/, tests/" in " ".join(result.cell["notes"])


def test_a_project_of_tests_is_named_with_its_flag(tmp_path):
    source = tmp_path / "source"
    write(source / "CMakeLists.txt", HEAD.format("top"))
    write(source / "tests/CMakeLists.txt", HEAD.format("tests") + PASSES.format("own"))
    result = run(tmp_path, "--source", source)
    assert result.code == 3
    assert f"--source {source / 'tests'}" in result.output
    assert run(tmp_path, "--source", source / "tests").verdicts == {("own", None): "passed"}


@pytest.mark.parametrize("package", FRAMEWORKS)
def test_unregistered_binaries_and_mangled_names(tmp_path, installed, matrix_file, package):
    name, main, header, module = FRAMEWORKS[package]
    body = f"""
        find_package({name} REQUIRED)
        include({module})
        add_compile_options(-O0)
        link_libraries({name}::{name})
        add_library(shared OBJECT main.cpp)
        add_executable(loose cases.cpp $<TARGET_OBJECTS:shared>)
        if(REGISTER)
          add_executable(found names.cpp $<TARGET_OBJECTS:shared>)
          {module.lower()}_discover_tests(found)
          add_executable(wrapped cases.cpp $<TARGET_OBJECTS:shared>)
          add_test(NAME shell COMMAND sh -c "$<TARGET_FILE:wrapped> --help")
        endif()
    """
    include = f"#include <{header}>\n"
    files = {
        "main": f"#define {main}\n{include}",
        "cases": include + CASES,
        "names": include + NAMES,
    }
    source = quick_project(tmp_path / "source", body, **files)
    flags = ["--compiler", "clang19", "-D", f"CMAKE_PREFIX_PATH={installed(package)}"]
    loose = {"read; write": "failed", "open [0, 1)": "passed", "plain": "passed", "a b": "passed"}
    rule = '[[tests]]\nwhen = { case = "a,b" }\nskip = "it is slow"\n'

    def of(result, binary):
        return {case: each for (name, case), each in result.verdicts.items() if name == binary}

    result = run(tmp_path, matrix_file(rule, source), *flags)
    assert of(result, "loose") == loose | {"a,b": "skipped"}, result.output
    assert result.tests["loose", "a,b"]["message"] == "skipped by a rule: it is slow"
    assert list((tmp_path / "work").rglob("skipped.ran")) == []

    result = run(tmp_path, matrix_file("", source), *flags, "-D", "REGISTER=ON")
    assert {binary for binary, _ in result.verdicts} == {"loose", "found", "shell"}
    assert of(result, "loose") == dict.fromkeys([*loose, "a,b"], "not-run")
    assert result.tests["loose", "plain"]["cause"] == "unregistered"
    found = {"banner": "skipped", "in; out": "passed", "in;put": "failed", "sound": "passed"}
    assert of(result, "found") == found

    rule = '[[tests]]\nwhen = { binary = "loose" }\nrun = true\n'
    result = run(tmp_path, matrix_file(rule, source), *flags, "-D", "REGISTER=ON")
    assert of(result, "loose") == loose | {"a,b": "passed"}


def test_an_application_that_embeds_doctest_is_never_started(tmp_path, installed):
    body = """
        find_package(doctest REQUIRED)
        add_executable(server server.cpp)
        target_compile_options(server PRIVATE -O0)
        target_link_libraries(server doctest::doctest)
    """
    server = """
        #define DOCTEST_CONFIG_IMPLEMENT
        #include <doctest/doctest.h>
        #include <fstream>
        TEST_CASE("inside") {}
        int main(int argc, char** argv) {
          std::ofstream(STARTED) << 1;
          return doctest::Context(argc, argv).run();
        }
    """.replace("STARTED", f'"{(tmp_path / "started").as_posix()}"')
    source = quick_project(tmp_path / "source", body, server=server)
    flags = ["--compiler", "clang19", "-D", f"CMAKE_PREFIX_PATH={installed('doctest')}"]
    assert run(tmp_path, "--source", source, *flags).verdicts == {("server", None): "not-run"}
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("registered", "listed", "expected"),
    [
        (["a", " b"], ["a; b"], {"a": ["a; b"], " b": ["a; b"]}),
        (["x [0;y;z"], ["x [0", "y", "z"], {"x [0;y;z": ["x [0", "y", "z"]}),
        (['"#1"', "ab"], ["#1", "a\\b"], {'"#1"': ["#1"], "ab": ["a\\b"]}),
        (["ab"], ["a\\", "b"], {"ab": ["a\\", "b"]}),
        (["a", "b"], ["a", "a;b"], {"b": ["a;b"]}),
        (["a", "hidden"], ["a", "hidden;other", "undiscovered"], {}),
    ],
)
def test_a_mangled_name_stands_for_the_cases_that_it_has_pieces_of(registered, listed, expected):
    assert real_names(registered, listed, ()) == expected


def test_a_subdirectory_with_a_copy_of_the_licence_keeps_its_tests(tmp_path):
    fails = "enable_testing()\nadd_test(NAME %s COMMAND ${CMAKE_COMMAND} -E false)"
    top = "cmake_minimum_required(VERSION 3.22)\nproject(top NONE)\n"
    write(tmp_path / "s/CMakeLists.txt", f"{top}add_subdirectory(core)\nadd_subdirectory(zlib)")
    for name, licence in (("core", "ours"), ("zlib", "theirs")):
        write(tmp_path / "s" / name / "CMakeLists.txt", f"project({name} NONE)\n{fails % name}")
        write(tmp_path / "s" / name / "LICENSE", licence)
    write(tmp_path / "s/LICENSE", "ours")
    assert run(tmp_path, "--source", tmp_path / "s").verdicts == {("core", None): "failed"}


def test_a_project_of_tests_is_named_beside_other_tests(tmp_path):
    source = project(tmp_path / "s", "add_test(NAME style COMMAND true)", languages="NONE")
    write(source / "tests/CMakeLists.txt", "project(checks)\nfind_package(small REQUIRED)")
    (note,) = run(tmp_path, "--source", source).cell["notes"]
    assert f"--source {source / 'tests'} -D CMAKE_PREFIX_PATH=" in note


def test_a_binary_that_a_script_runs_is_not_run_without_it(tmp_path):
    body = """
        find_package(GTest REQUIRED)
        add_executable(db_test t.cpp)
        target_compile_options(db_test PRIVATE -O0)
        target_link_libraries(db_test GTest::gtest_main)
        add_test(NAME db COMMAND sh ${CMAKE_SOURCE_DIR}/run.sh)
    """
    case = '#include <gtest/gtest.h>\nTEST(Db, Opens) { ASSERT_TRUE(getenv("DB")); }'
    write(project(tmp_path / "s", body, t=case) / "run.sh", "DB=memory exec ./db_test")
    result = run(tmp_path, "--source", tmp_path / "s")
    assert result.verdicts == {("db", None): "passed", ("db_test", "Db.Opens"): "not-run"}
