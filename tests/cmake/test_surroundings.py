"""What a user may have set for CMake, ninja and ccache changes no result."""

import json

import pytest

from harness.cmake.analysis.presets import read_preset
from harness.model.errors import UsageError
from quick import quick_project
from support import commit, needs_posix, project, run, script, write

pytestmark = needs_posix("gcc's and clang's flags")

ONE_TEST = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)\n"


def test_variables_for_cmake_and_ninja(tmp_path):
    theirs = {
        "CLICOLOR_FORCE": 1,
        "CMAKE_COLOR_DIAGNOSTICS": "ON",
        "CMAKE_GENERATOR": "Visual Studio 17 2022",
        "CMAKE_GENERATOR_PLATFORM": "x64",
        "CMAKE_BUILD_TYPE": "Debug",
        "CMAKE_INTERMEDIATE_DIR_STRATEGY": "SHORT",
        "CXXFLAGS": "-std=c++17",
        "NINJA_STATUS": "%p ",
        "MAKEFLAGS": "n -j2 --jobserver-auth=3,4",
    }
    body = f"""{ONE_TEST}
        add_executable(old a.cpp)
        set_target_properties(old PROPERTIES CXX_STANDARD 14)
        add_executable(b b.cpp)
        add_test(NAME b COMMAND b)
    """
    source = project(tmp_path / "source", body, a="int main() {}", b="int main() {}")

    def cell():
        return run(tmp_path, "--source", source, "--std", 20, **theirs).cell

    assert cell()["notes"] == ["1 of 3 sources are compiled with C++14, not C++20 (in old)"]
    write(source / "b.cpp", "int main() { return y; }")
    broken = cell()
    assert "b.cpp:1" in broken["reason"]
    assert [test["binary"] for test in broken["tests"]] == ["a"]
    project(source, "message(FATAL_ERROR unwilling)")
    assert "unwilling" in cell()["reason"]


@pytest.mark.slow
def test_a_dependency_is_installed_as_copies(tmp_path, matrix_file):
    body = """
        file(WRITE ${CMAKE_BINARY_DIR}/AnswerConfig.cmake "")
        install(FILES ${CMAKE_BINARY_DIR}/AnswerConfig.cmake DESTINATION lib/cmake/Answer)
    """
    pinned = commit(project(tmp_path / "origin", body))
    source = project(tmp_path / "source", "find_package(Answer REQUIRED)")
    matrix = matrix_file(f"[dependencies.answer]\ngit = 'origin'\ncommit = '{pinned}'", source)
    assert run(tmp_path, matrix, CMAKE_INSTALL_MODE="SYMLINK").cell["status"] == "built"


def test_presets_are_read_whatever_their_names_and_colours(tmp_path, monkeypatch):
    monkeypatch.setenv("CLICOLOR_FORCE", "1")
    variables = {"A": 'x"y', "B": "two\nlines", "C d": "1", "E": ""}
    presets = [{"name": "ci", "cacheVariables": variables}]
    write(tmp_path / "CMakePresets.json", json.dumps({"version": 6, "configurePresets": presets}))
    assert read_preset(tmp_path, "ci").defines == variables
    with pytest.raises(UsageError, match="'cj': No such "):
        read_preset(tmp_path, "cj")


def test_lax_ccache_settings_hide_no_failure(tmp_path):
    idle = script(tmp_path / "idle", "exit 1")
    settings = f"""
        compiler = {idle}
        ignore_options = -DCODE=*
        ignore_headers_in_manifest = {tmp_path}
    """
    write(tmp_path / "ccache/ccache.conf", settings)
    main = '#include "more.h"\nint main() { return CODE + MORE + !__FILE__; }'
    source = quick_project(tmp_path / "source", ONE_TEST, a=main)
    for code, more in ((0, 0), (1, 0), (0, 1)):
        write(source / "more.h", f"#define MORE {more}")
        env = {"CXXFLAGS": f"-DCODE={code}", "CCACHE_DIR": tmp_path / "ccache"}
        status = run(tmp_path, "--source", source, **env).cell["status"]
        assert status == ("failed" if code or more else "passed")


@pytest.mark.slow
def test_flags_that_a_compiler_takes_from_a_variable_are_never_stale(tmp_path, clang):
    source = project(tmp_path / "source", ONE_TEST, a="int main() { return CODE; }")
    arguments = ["--source", source, "--compiler", "clang19"]
    for code in (0, 1):
        assert run(tmp_path, *arguments, CCC_OVERRIDE_OPTIONS=f"#+-DCODE={code}").code == code


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a$b", "a:b"])
def test_a_work_directory_is_no_setting_of_ccaches(tmp_path, name):
    source = project(tmp_path / "source", ONE_TEST, a="int main() {}")
    result = run(tmp_path / name, "--source", source)
    assert result.code == 0, result.output
