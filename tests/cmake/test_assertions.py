"""assert() stays on unless the user turns it off."""

import pytest

from quick import quick_project
from support import needs_posix, run, write

pytestmark = needs_posix("gcc's flags")

BODY = """
    enable_language(C)
    add_executable(a a.cpp)
    add_test(NAME a COMMAND a)
    add_subdirectory(inner)
"""
MAIN = "#include <assert.h>\n#ifdef __OPTIMIZE__\nint main(void) { assert(1 + 1 == 3); }\n#endif\n"


def outcome(tmp_path, before, *flags):
    source = quick_project(tmp_path / "source", f"{before}\n{BODY}", a=MAIN)
    write(source / "inner/c.c", MAIN)
    write(source / "inner/CMakeLists.txt", "add_executable(c c.c)\nadd_test(NAME c COMMAND c)")
    result = run(tmp_path, "--source", source, *flags)
    assert result.cell["id"] == "host-cxxdefault-cpu"
    return [verdict == "passed" for verdict in result.verdicts.values()], result.cell["notes"]


@pytest.mark.parametrize(
    "before",
    [
        "",
        'set(CMAKE_CXX_FLAGS_RELEASE "-DNDEBUG -O2")\n'
        'set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG -g1" CACHE STRING "" FORCE)',
    ],
)
def test_with_no_config_the_code_is_optimised_and_asserts(tmp_path, before):
    assert outcome(tmp_path, before) == ([False, False], [])


@pytest.mark.parametrize(
    "flags", [("--axis", "config=Release"), ("-D", "CMAKE_BUILD_TYPE=Release")]
)
def test_a_config_that_is_named_is_cmakes(tmp_path, flags):
    assert outcome(tmp_path, "", *flags) == ([True, True], [])


def test_a_project_that_defines_ndebug_itself_is_noted(tmp_path):
    note = "assert() is off in a, c, for which NDEBUG is defined"
    assert outcome(tmp_path, "add_compile_definitions(NDEBUG)") == ([True, True], [note])


def test_a_nested_build_that_is_given_the_cells_config_asserts_too(tmp_path):
    body = """
        include(ExternalProject)
        ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner
          INSTALL_COMMAND "" CMAKE_ARGS -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE})
        add_test(NAME t COMMAND ${CMAKE_BINARY_DIR}/inner/a)
        if(CMAKE_TOOLCHAIN_FILE)
          message(FATAL_ERROR "the project itself has no toolchain file")
        endif()
    """
    source = quick_project(tmp_path / "source", body)
    quick_project(source / "inner", "add_executable(a a.cpp)", a=MAIN)
    assert run(tmp_path, "--source", source).verdicts == {("t", None): "crashed"}
