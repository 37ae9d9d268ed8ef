"""A cell's CMake is the version that its id says, and the harness's settings hold in it."""

import shutil

import pytest

from harness.toolchains.build_tools import own_cmake
from harness.toolchains.deps.cmake import declared_minimum
from support import harness, needs_linux, planned, run, write

pytestmark = needs_linux("conda-forge's builds for Linux")
VERSION_TESTS = """
add_test(NAME command COMMAND ${CMAKE_COMMAND} --version)
add_test(NAME on_path COMMAND sh -c "ctest --version")
set_tests_properties(command on_path PROPERTIES PASS_REGULAR_EXPRESSION "version ${CMAKE_VERSION}")
"""


def declaring(directory, minimum, body="", languages="NONE"):
    head = f"cmake_minimum_required(VERSION {minimum})\nproject(p {languages})\nenable_testing()\n"
    return write(directory / "CMakeLists.txt", head + body).parent


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cmake_minimum_required(VERSION 3.16...3.28 FATAL_ERROR)", "3.16"),
        ("set(OLDEST 3.14.2)\ncmake_minimum_required(VERSION ${OLDEST})", "3.14.2"),
        ("cmake_minimum_required(VERSION 3.10)\ncmake_minimum_required(VERSION 3.9)", "3.9"),
        (
            "cmake_minimum_required(VERSION 3.20)\nproject(p)\ncmake_minimum_required(VERSION 3.1)",
            "3.20",
        ),
        ("cmake_minimum_required(VERSION ${UNKNOWN})", None),
        ("project(p)", None),
    ],
)
def test_the_minimum_is_the_top_files(text, expected):
    assert declared_minimum(text) == expected


@pytest.mark.parametrize(
    ("minimum", "generator"), [("3.10", "Ninja"), ("3.10", "Makefiles"), ("3.20", "Ninja")]
)
def test_the_declared_minimum_builds_with_assertions_and_the_forced_standard(
    tmp_path, minimum, generator
):
    body = f"""
        if(NOT CMAKE_VERSION MATCHES "^{minimum}")
          message(FATAL_ERROR "another CMake")
        endif()
        set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG" CACHE STRING "" FORCE)
        set(CMAKE_CXX_STANDARD 11)
        add_subdirectory(sub)
    """
    source = declaring(tmp_path / "p", f"{minimum}...3.30", body + VERSION_TESTS, "CXX")
    sub = "add_executable(a.b EXCLUDE_FROM_ALL a.cpp)\nadd_test(NAME program COMMAND a.b)"
    write(source / "sub/CMakeLists.txt", sub)
    text = "#if defined NDEBUG || __cplusplus != 201402\n#error\n#endif\nint main() {}\n"
    write(source / "sub/a.cpp", text)
    settings = f'source = "p"\nforce_std = true\ngenerator = "{generator}"'
    axes = 'std = [14]\ncmake = ["minimum"]\n[[override]]\noptions.warnings_as_errors = true'
    matrix = write(tmp_path / "m.toml", f"format = 1\n[project]\n{settings}\n[axes]\n{axes}")
    result = run(tmp_path, matrix)
    assert result.cell["status"] == "passed", result.output
    assert [*result.verdicts.values()] == ["passed"] * 3
    assert f"the cell uses CMake {minimum}." in result.output


def test_a_cmake_without_the_file_api_is_still_audited(tmp_path):
    body = "set(CMAKE_CXX_STANDARD 11)\nadd_library(a a.cpp)"
    write(declaring(tmp_path / "p", "3.10", body, "CXX") / "a.cpp", "")
    result = run(tmp_path, "--source", tmp_path / "p", "--axis", "cmake=3.10", "--std", "14")
    assert result.cell["status"] == "mismatch"
    assert "C++11" in result.cell["reason"]


def test_a_minimum_that_is_too_low_is_red(tmp_path):
    source = declaring(tmp_path / "p", "3.10", "add_link_options(-s)\n" + VERSION_TESTS)
    result = run(tmp_path, "--source", source, "--axis", "cmake=minimum", "--axis", "cmake=default")
    assert [cell["status"] for cell in result.cells.values()] == ["configure-failed", "passed"]


def test_a_property_that_the_cells_ctest_ignores_is_ignored(tmp_path):
    body = """
        add_test(NAME t COMMAND sh -c "echo later; false")
        set_tests_properties(t PROPERTIES SKIP_REGULAR_EXPRESSION later)
    """
    result = run(
        tmp_path, "--source", declaring(tmp_path / "p", "3.10", body), "--axis", "cmake=3.10"
    )
    assert result.verdicts == {("t", None): "failed"}


def test_a_download_option_that_the_cells_cmake_lacks_fails_the_cell(tmp_path, server):
    write(tmp_path / "thing/word", "")
    shutil.make_archive(tmp_path / "served/thing", "zip", tmp_path / "thing")
    body = f"""
        include(FetchContent)
        FetchContent_Declare(thing URL {server}/thing.zip DOWNLOAD_EXTRACT_TIMESTAMP TRUE)
        FetchContent_MakeAvailable(thing)
        add_test(NAME t COMMAND true)
    """
    source = declaring(tmp_path / "p", "3.20", body)
    result = run(tmp_path, "--source", source, "--axis", "cmake=minimum", "--axis", "cmake=default")
    assert [cell["status"] for cell in result.cells.values()] == ["configure-failed", "passed"]


def test_a_project_finds_nothing_that_came_with_its_cmake(tmp_path):
    body = """
        find_path(HEADER rhash.h)
        find_path(OTHER zlib.h)
        find_library(LIBRARY z)
        find_program(PROGRAM openssl)
        get_filename_component(prefix "${CMAKE_COMMAND}/../.." ABSOLUTE)
        string(FIND "${HEADER}${OTHER}${LIBRARY}${PROGRAM}" "${prefix}" at)
        add_test(NAME none COMMAND test ${at} = -1)
    """
    source = declaring(tmp_path / "p", "3.20", body)
    assert run(tmp_path, "--source", source, "--axis", "cmake=3.20").cell["status"] == "passed"


def test_an_old_cmakes_trace_shows_a_file_that_the_copy_lacks(tmp_path):
    write(tmp_path / "top/beside/data", "")
    body = 'string(TOLOWER BESIDE name)\nif(EXISTS "${CMAKE_SOURCE_DIR}/../${name}/data")\nendif()'
    source = declaring(tmp_path / "top/p", "3.10", body)
    result = run(tmp_path, "--source", source, "--axis", "cmake=3.10")
    assert "beside/data, which is missing from the cell's copy" in result.cell["reason"]
    assert "string(" not in result.log("configure")


def test_selectors_see_the_real_version(tmp_path):
    declaring(tmp_path / "p", "3.20")
    text = f"""
        format = 1
        project.source = "p"
        axes.cmake = ["minimum", "default", "3.10"]
        exclude = [
          {{ when = {{ cmake = ">=3.20.1,<3.24" }}, reason = "old" }},
          {{ when = {{ cmake = "{own_cmake().version}" }}, reason = "ours" }},
        ]
    """
    reasons = [cell["reason"] for cell in planned(write(tmp_path / "m.toml", text)).values()]
    assert reasons == ["old", "ours", "CMake 3.10 is below the project's minimum, 3.20"]


@pytest.mark.parametrize(
    ("minimum", "flags", "status", "reason"),
    [
        ("2.8.12", [], "unavailable", "the harness works with 3.5 or newer"),
        ("${WHO_KNOWS}", [], "unavailable", "gives no plain version"),
        ("3.99", [], "unavailable", "conda-forge has no such version"),
        ("3.98", ["--offline"], "unavailable", "Run without --offline to install it"),
        ("3.10", ["--std", "20"], "excluded", "has no C++20, which needs CMake 3.12"),
    ],
)
def test_no_other_cmake_stands_in_for_the_minimum(tmp_path, minimum, flags, status, reason):
    source = declaring(tmp_path / "p", minimum)
    (cell,) = planned("--source", source, "--axis", "cmake=minimum", *flags).values()
    assert cell["status"] == status
    assert reason in cell["reason"]


def test_an_archive_is_tested_with_its_own_cmake(tmp_path):
    archive = tmp_path / "cells.tar.gz"
    declaring(tmp_path / "p", "3.20", VERSION_TESTS)
    write(tmp_path / "m.toml", 'format = 1\nproject = {source = "p", generator = "Makefiles"}')
    built = run(tmp_path, tmp_path / "m.toml", "--axis", "cmake=3.20", "--build-only")
    packed = harness("pack", built.directory, "-o", archive)
    assert packed.returncode == 0, packed.stderr
    tested = harness("test", archive, "--report", tmp_path / "tested")
    assert "2 passed" in tested.stdout, tested.stdout + tested.stderr
