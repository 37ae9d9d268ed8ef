"""A project of tests that adds the directory above it, outside git."""

import pytest

from harness.cmake import scan_cmake_project
from harness.cmake.workspace.snapshot import take_source_snapshot
from harness.model.errors import UsageError
from quick import bare_project
from support import run, write

ADD = "add_subdirectory(${up} lib)"


def copied(tmp_path, body, name="use"):
    write(tmp_path / "lib/CMakeLists.txt", "project(lib NONE)\ninclude(../shared.cmake)")
    write(tmp_path / "lib/data", "")
    write(tmp_path / "shared.cmake", "")
    write(tmp_path / "unrelated", "")
    source = bare_project(tmp_path / "lib" / name, body)
    snapshot = take_source_snapshot(scan_cmake_project(source), None, [])
    found = {entry.rpartition("/")[2] for entry in snapshot.entries}
    return found - {"lib", name, "CMakeLists.txt"}


@pytest.mark.parametrize(
    "body",
    [
        "add_subdirectory(.. lib)",
        "add_subdirectory(${PROJECT_SOURCE_DIR}/../ lib)",
        f"get_filename_component(up ${{CMAKE_CURRENT_LIST_DIR}} DIRECTORY)\n{ADD}",
        "get_filename_component(here ${CMAKE_CURRENT_LIST_FILE} PATH)\n"
        f"cmake_path(GET here PARENT_PATH up)\n{ADD}",
        f'string(REGEX REPLACE "/use$" "" up ${{CMAKE_SOURCE_DIR}})\n{ADD}',
        f"file(REAL_PATH .. up)\n{ADD}",
        f"cmake_path(SET up NORMALIZE ${{CMAKE_SOURCE_DIR}}/..)\n{ADD}",
        "CPMAddPackage(NAME lib SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR}/..)",
        "FetchContent_Declare(lib SOURCE_DIR ${CMAKE_CURRENT_LIST_DIR}/..)",
        "set(FETCHCONTENT_SOURCE_DIR_LIB ${CMAKE_CURRENT_LIST_DIR}/..)",
        f"macro(use up)\n{ADD}\nendmacro()\nuse(..)",
    ],
)
def test_an_added_parent_is_copied_with_what_it_names(tmp_path, body):
    assert copied(tmp_path, body) == {"data", "shared.cmake"}


@pytest.mark.parametrize("body", ["include_directories(..)", "add_subdirectory(../.. no_project)"])
def test_a_parent_that_is_not_added_as_a_project_is_not_copied(tmp_path, body):
    assert copied(tmp_path, body) == set()


def test_the_parent_of_a_project_of_tests_is_copied_for_its_headers(tmp_path):
    assert copied(tmp_path, "include_directories(..)", "tests") == {"data"}


def test_a_home_directory_is_never_copied_unasked(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "lib"))
    with pytest.raises(UsageError, match="set root = "):
        copied(tmp_path, "add_subdirectory(.. lib)")


@pytest.mark.parametrize("licence", ["LICENSE", "README"])
def test_the_parent_is_the_projects_own_and_does_not_add_the_tests_again(tmp_path, licence):
    text = """
        project(lib NONE)
        option(BUILD_TESTS "" OFF)
        if(BUILD_TESTS)
          add_subdirectory(test)
        endif()
    """
    write(write(tmp_path / "lib/CMakeLists.txt", text).with_name(licence), "")
    body = "add_subdirectory(.. lib)\nadd_test(NAME t COMMAND ${CMAKE_COMMAND} -E true)"
    source = bare_project(tmp_path / "lib/test", body)
    assert scan_cmake_project(source).vendored == set()
    result = run(tmp_path, "--source", source, "--offline")
    assert result.cell["status"] == "passed", result.output
