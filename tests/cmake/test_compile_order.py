"""The longest compiles start first. The times are given, and the order is seen at -j1."""

import json
import re

import pytest

from harness.cache import layout
from harness.cmake.introspect.manifest_edges import is_nameable, ninja_paths
from harness.cmake.ninja import wrapper
from quick import quick_project
from support import needs_posix, run, write

SOURCES = {"a": "int main() {}", "b": "", "c": "", "d": ""}
BODY = """
    add_library(first STATIC b.cpp c.cpp)
    add_executable(a a.cpp)
    target_link_libraries(a first)
    add_library(left_out EXCLUDE_FROM_ALL d.cpp)
"""
TIMES = {
    "CMakeFiles/a.dir/a.cpp.o": 30,
    "CMakeFiles/first.dir/b.cpp.o": 1,
    "CMakeFiles/first.dir/c.cpp.o": 5,
    "CMakeFiles/left_out.dir/d.cpp.o": 60,
    "CMakeFiles/gone.dir/e.cpp.o": 90,
}
SLOW, REPEATED = "CMakeFiles/b.dir/b.cpp.o", "The build is repeated"

pytestmark = needs_posix("objects whose names end in .o")


def remember(source, seconds, **more):
    write(layout.compile_times(source), json.dumps({"seconds": seconds, **more}))


def remembered(source):
    return json.loads(layout.compile_times(source).read_text())


def build(tmp_path, source, *flags):
    arguments = ("--source", source, "--build-only", "-j1", *flags)
    return run(tmp_path, *arguments, CCACHE_DISABLE=1)


def order(result, cell=None):
    return "".join(re.findall(r"Building CXX object .*/(\w)\.cpp", result.log("build", cell)))


def test_times_outlast_runs_and_order_only_what_the_goals_need(tmp_path):
    source = quick_project(tmp_path / "source", BODY, **SOURCES)
    assert order(first := build(tmp_path, source)) == "bca"
    assert remembered(source)["seconds"] == first.cell["compiled"] != {}
    remember(source, TIMES)
    second = build(tmp_path, source, "--axis", "taste=other")
    assert (second.code, order(second)) == (0, "acb")
    assert re.findall(r"^\[\d+/(\d+)\]", second.log("build"), re.M) == ["5"] * 5


def test_a_build_that_generates_itself_again_drops_the_order(tmp_path):
    body = """
        file(GLOB late CONFIGURE_DEPENDS ${CMAKE_BINARY_DIR}/late/*)
        file(WRITE ${CMAKE_BINARY_DIR}/late/file "")
        if(late)
          add_library(first STATIC b.cpp d.cpp)
        else()
          add_library(first STATIC b.cpp c.cpp)
        endif()
    """
    remember(source := quick_project(tmp_path / "source", body, **SOURCES), TIMES)
    result = build(tmp_path, source)
    assert (result.code, order(result)) == (0, "bd"), result.log("build")


def test_a_check_of_globs_that_finds_nothing_keeps_the_order(tmp_path):
    body = f"file(GLOB all CONFIGURE_DEPENDS *.cpp)\n{BODY}"
    remember(source := quick_project(tmp_path / "source", body, **SOURCES), TIMES)
    result = build(tmp_path, source)
    assert (order(result), result.log("build").count("Re-checking globbed")) == ("acb", 1)


def test_a_project_that_lacks_a_dependency_keeps_ninjas_own_order(tmp_path):
    """Plain ninja makes the header in time, since the library comes first."""
    body = """
        add_custom_command(OUTPUT made.h COMMAND touch made.h)
        add_library(first STATIC b.cpp made.h)
        add_library(second STATIC c.cpp)
        add_executable(a a.cpp)
        target_link_libraries(a first)
        add_library(third STATIC d.cpp)
        target_include_directories(third PRIVATE ${CMAKE_BINARY_DIR})
    """
    source = quick_project(tmp_path / "source", body, **{**SOURCES, "d": '#include "made.h"'})
    remember(source, {"CMakeFiles/third.dir/d.cpp.o": 9})
    for flags, is_repeated in (((), True), (("--axis", "taste=other"), False)):
        result = build(tmp_path, source, *flags)
        assert (result.code, REPEATED in result.log("build")) == (0, is_repeated)
    quick_project(source, f"{body}\n        add_dependencies(third first)")
    mended = build(tmp_path, source)
    log = mended.log("build")
    assert (mended.code, wrapper.WRAPPER_DIR in log, REPEATED in log) == (0, True, False)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        # Only the remembered order makes the header before the source that does not wait for it.
        ("add_library(a SHARED a.cpp)\nadd_executable(m m.cpp)\ntarget_link_libraries(m a)\n", 1),
        # Only ninja's own order runs the second command after the first.
        ("add_library(a a.cpp a.h)\nset(first COMMAND cp a.h copy.h)\n", 0),
    ],
)
def test_the_order_changes_no_verdict(tmp_path, body, code):
    body += """
        include_directories(${CMAKE_BINARY_DIR})
        add_custom_command(OUTPUT a.h COMMAND touch a.h)
        add_custom_command(OUTPUT b.h ${first} COMMAND touch b.h)
        add_library(b b.cpp b.h)
    """
    sources = {"a": '#include "b.h"' * code, "b": "", "m": "int main() {}"}
    remember(source := quick_project(tmp_path / "source", body, **sources), {SLOW: 9})
    result = build(tmp_path, source)
    assert (result.code, REPEATED in result.log("build")) == (code, True), result.log("build")


def test_a_plain_compile_error_is_not_built_twice(tmp_path):
    source = quick_project(tmp_path / "source", BODY, **{**SOURCES, "b": "int x = y;"})
    remember(source, TIMES)
    result = build(tmp_path, source)
    assert (result.code, order(result)) == (1, "acb")


@pytest.mark.parametrize(("name", "written"), [("a b:c$d", "a$ b$:c$$d"), ("#é", "#é")])
def test_names_stay_text_in_the_manifest(name, written):
    assert (is_nameable(name), ninja_paths([name])) == (True, written)


@pytest.mark.parametrize("name", ["a|b", "a\nbuild b: phony", "a\ufffd"])
def test_a_name_that_a_manifest_cannot_hold_is_left_out(name):
    assert not is_nameable(name)
