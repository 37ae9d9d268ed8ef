"""`harness export presets`, with real CMake as the judge."""

import json
import re
import subprocess

import pytest

from harness.cmake.cell_dir import build_tool_path
from support import commit, contents, environment, harness, project, run, write

CELL = "gcc-cxx20-cpu"
KINDS = ("configurePresets", "buildPresets", "testPresets")


@pytest.fixture
def source(tmp_path, gcc):
    """It needs no compiler, and so configures at once."""
    body = "cmake_minimum_required(VERSION 3.22)\nproject(small NONE)\n"
    return write(tmp_path / "source/CMakeLists.txt", body).parent


def export(source, *arguments, code=0, **env):
    flags = ["--source", source, "--compiler", "gcc", "--work", source.parent / "work"]
    done = harness("export", "presets", *flags, *arguments, **env)
    assert done.returncode == code, done.stderr
    return done


def tool(source, name, *arguments, **env):
    command = [build_tool_path(name), *arguments]
    done = subprocess.run(
        command, cwd=source, env=environment(**env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def written(source):
    document = json.loads((source / "CMakeUserPresets.json").read_text())
    tool(source, "cmake", "--list-presets=all")
    return document


def names(document, kind="configurePresets"):
    return [preset["name"] for preset in document[kind]]


def commands(build, source):
    units = json.loads((build / "compile_commands.json").read_text())
    return sorted(u["command"].replace(str(build), "B").replace(str(source), "S") for u in units)


BODY = """
option(SMALL_BUILD_TESTS "Build the tests" OFF)
set(SMALL_CXX_STANDARD 14 CACHE STRING "")
set(CMAKE_CXX_STANDARD ${SMALL_CXX_STANDARD})
find_package(dep REQUIRED)
include(${EXTRA})
if(SMALL_BUILD_TESTS)
  find_package(GTest REQUIRED)
  add_executable(a_test EXCLUDE_FROM_ALL a.cpp)
  set_target_properties(a_test PROPERTIES CXX_STANDARD 17)
  target_compile_definitions(a_test PRIVATE SEEN=$ENV{SEEN})
  target_link_libraries(a_test dep::dep GTest::gtest_main)
  add_test(NAME a COMMAND a_test)
endif()
"""
CASE = """
#include <dep.h>
#include <gtest/gtest.h>
static_assert(__cplusplus == 202002L && SEEN == 7 && EXTRA && FLAGGED);
TEST(A, B) { EXPECT_STREQ(getenv("AT_TEST"), "yes"); }
"""
DEPENDENCY = """
add_library(dep INTERFACE)
install(FILES dep.h DESTINATION include)
install(TARGETS dep EXPORT dep INCLUDES DESTINATION include)
install(EXPORT dep NAMESPACE dep:: FILE dep-config.cmake DESTINATION lib/cmake/dep)
"""


def test_a_preset_reproduces_its_cell(tmp_path, matrix_file, clang):
    source = project(tmp_path / "source", BODY, a=CASE)
    write(source / "extra.cmake", "add_compile_definitions(EXTRA=1)")
    own = {"name": "own", "cacheVariables": {"EXTRA": "${sourceDir}/extra.cmake"}}
    write(source / "CMakePresets.json", json.dumps({"version": 3, "configurePresets": [own]}))
    dependency = project(tmp_path / "dep", DEPENDENCY, languages="NONE")
    write(dependency / "dep.h", "")
    matrix = matrix_file(
        f"""
        preset = "own"
        force_std = true
        defines = {{ CMAKE_EXPORT_COMPILE_COMMANDS = true }}
        [axes]
        compiler = "clang19"
        std = 20
        config = "Debug"
        [[override]]
        flags = ["-DFLAGGED=1"]
        env = {{ SEEN = "7" }}
        [[tests]]
        env = {{ AT_TEST = "yes" }}
        [[tests]]
        when = {{ binary = "other" }}
        env = {{ AT_TEST = "no" }}
        [dependencies.dep]
        git = "{dependency}"
        commit = "{commit(dependency)}"
        """,
        source,
    )
    done = harness("export", "presets", matrix, "--work", tmp_path / "work")
    assert done.returncode == 0, done.stderr
    (id,) = names(written(source))
    assert "ccache" not in (source / "CMakeUserPresets.json").read_text().lower()
    tool(source, "cmake", "--preset", id)
    tool(source, "cmake", "--build", "--preset", id)
    assert "100% tests passed" in tool(source, "ctest", "--preset", id)

    cell = run(tmp_path, matrix).cell
    assert (cell["id"], cell["status"]) == (id, "passed")
    home = tmp_path / "work" / id
    ours = commands((home / "build").resolve(), (home / "source/source").resolve())
    assert ours and commands(source / "build" / id, source) == ours


def test_ctest_gets_the_programs_that_the_project_does_not_register(tmp_path, matrix_file, gcc):
    body = """
        cmake_minimum_required(VERSION 3.22)
        project(small CXX)
        add_subdirectory(below)
        """
    source = write(tmp_path / "source/CMakeLists.txt", body).parent
    body = """
        find_package(GTest REQUIRED)
        add_library(cases OBJECT a.cpp)
        target_link_libraries(cases GTest::gtest_main)
        foreach(name test_plain test_launched test_bench)
          add_executable(${name} empty.cpp)
          target_link_libraries(${name} cases)
        endforeach()
        """
    write(source / "below/CMakeLists.txt", body)
    write(source / "below/empty.cpp", "")
    write(
        source / "below/a.cpp", '#include <gtest/gtest.h>\nTEST(A, B) { system("echo =$SAID="); }'
    )
    rules = """
        [[tests]]
        when = { binary = "test_launched" }
        launcher = ["env", "SAID=launched"]
        """
    export(source, matrix_file(rules), "--std", 20)
    tool(source, "cmake", "--preset", CELL)
    tool(source, "cmake", "--build", "--preset", CELL)
    said = tool(source, "ctest", "--preset", CELL, "--verbose")
    assert re.findall(r"(\w+) \.+ +Passed", said) == ["test_launched", "test_plain"]
    assert said.count("=launched=") == 1


def test_text_stays_text_and_secrets_stay_out(source, matrix_file):
    odd = "$ORIGIN ${sourceDir} $env{HOME} $vendor{x} $$ 'é' \\ \" "
    shown = ("ODD", "FLAG", "OWN_TOKEN", "URL", "TYPED")
    with (source / "CMakeLists.txt").open("a") as file:
        for name in (*(f"{{{name}}}" for name in shown), "ENV{ODD}", "ENV{PATH}"):
            print(f'file(APPEND ${{CMAKE_BINARY_DIR}}/seen "${name}\\n")', file=file)
    matrix = matrix_file(
        f"""
        [[override]]
        env = {{ ODD = {json.dumps(odd)}, DB_PASSWORD = "swordfish" }}
        defines = {{ OWN_TOKEN = "hunter22", URL = "https://me:letmein@example.invalid" }}
        """
    )
    defines = ["-D", f"ODD={odd}", "-D", "FLAG=-DX=opensesame$", "-D", "TYPED:BOOL=ON"]
    done = export(source, matrix, "--std", 20, *defines, API_KEY="opensesame", UNRELATED="plain")
    everything = json.dumps(written(source)) + done.stdout + done.stderr
    for word in ("swordfish", "hunter22", "letmein", "opensesame", "UNRELATED"):
        assert word not in everything
    assert "take API_KEY, DB_PASSWORD, OWN_TOKEN, URL from the environment" in done.stdout

    tool(source, "cmake", "--preset", CELL, API_KEY="a", OWN_TOKEN="b", URL="c", PATH="/d")
    seen = (source / "build" / CELL / "seen").read_text().splitlines()
    assert seen == [odd, "-DX=a$", "b", "c", "ON", odd, "/d"]


def test_the_file_fits_cmakes_schema(source, matrix_file):
    jsonschema = pytest.importorskip("jsonschema")
    export(source, matrix_file("targets = ['a']\n[[tests]]\nenv = { A = 1 }"), "-D", "B:BOOL=ON")
    (schema,) = build_tool_path("cmake").parents[1].glob("share/*/Help/manual/presets/schema.json")
    validator = jsonschema.Draft202012Validator(json.loads(schema.read_text()))
    validator.validate(document := written(source))
    document["testPresets"][0]["unknown"] = 1
    assert not validator.is_valid(document)


def test_what_a_person_wrote_is_kept(source):
    file = source / "CMakeUserPresets.json"
    export(source, "--std", 14, "--std", 17, "--std", 20, "--std", 23)
    document = written(source)
    edited, mine = document["configurePresets"][2], {"name": "mine", "inherits": "gcc-cxx14-cpu"}
    edited["cacheVariables"]["MINE"] = "ON"
    document["configurePresets"] += [mine]
    file.write_text(json.dumps(document | {"version": 6, "vendor": {"ide": 1}}))

    assert f"that cell's preset is named harness-{CELL}" in export(source, "--std", 20).stdout
    after = written(source)
    assert names(after) == ["gcc-cxx14-cpu", CELL, "mine", f"harness-{CELL}"]
    assert names(after, "testPresets") == ["gcc-cxx14-cpu", CELL, f"harness-{CELL}"]
    assert after["configurePresets"][1:3] == [edited, mine]
    assert (after["version"], after["vendor"]) == (6, {"ide": 1})
    export(source, "--std", 20)
    assert written(source) == after


def test_the_projects_names_are_avoided_even_hidden_and_included(source):
    export(source, "--std", 20)
    write(source / "CMakePresets.json", '{"version": 9, "include": ["${sourceDir}/more.json"]}')
    hidden = {"version": 4, "buildPresets": [{"name": CELL, "hidden": True}]}
    write(source / "more.json", json.dumps(hidden))
    export(source, "--std", 20)
    assert all(names(written(source), kind) == [f"harness-{CELL}"] for kind in KINDS)


@pytest.mark.parametrize("text", ["{ // mine", "[1]", '{"version": 3, "testPresets": [3]}'])
def test_a_file_that_is_not_understood_is_left_alone(source, text):
    file = write(source / "CMakeUserPresets.json", text)
    assert f"cannot read {file}" in export(source, code=2).stderr
    assert file.read_text() == text


def test_it_says_what_is_left_out_and_can_print_instead(source, matrix_file):
    matrix = matrix_file('[[exclude]]\nwhen = { std = 17 }\nreason = "too old"')
    before, flags = contents(source), ["--std", 17, "--std", 20, "--compiler", "gcc77", "--offline"]
    done = export(source, matrix, *flags, "--output", "-")
    assert names(json.loads(done.stdout)) == [CELL]
    assert "left out as excluded: too old\n  in gcc-cxx17-cpu" in done.stderr
    assert "Run without --offline" in done.stderr
    assert "was not written" in export(source, matrix, "--std", 17).stdout
    assert contents(source) == before


def test_a_cell_that_does_not_configure_still_gets_its_preset(source):
    with (source / "CMakeLists.txt").open("a") as file:
        print('message(FATAL_ERROR "broken")', file=file)
    assert "but it does not configure" in export(source, "--std", 20).stdout
    assert names(written(source)) == [CELL]
