import os

import pytest

from harness.cmake.analysis.scan import scan_cmake_project
from harness.cmake.workspace.snapshot import take_source_snapshot
from quick import bare_project, quick_project
from support import commit, contents, git, project, run, script, write

PASSES, FAILS = "int main() {}\n", "int main() { return 1; }\n"
ONE_TEST = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)\n"


def view(tmp_path, *within):
    return tmp_path.joinpath("work/host-cxxdefault-cpu/source", *within)


def test_cells_that_write_into_their_sources_disturb_nothing(tmp_path):
    body = """
        file(APPEND ${CMAKE_SOURCE_DIR}/tracked.txt "${CMAKE_CXX_STANDARD}")
        file(WRITE ${CMAKE_SOURCE_DIR}/absolute_link/std.h "#define STD ${CMAKE_CXX_STANDARD}")
        add_custom_target(touching ALL COMMAND touch ${CMAKE_SOURCE_DIR}/data/input.txt)
        add_executable(a a.cpp)
        add_test(NAME a COMMAND a WORKING_DIRECTORY /)
    """
    main = """
        #include <cstdio>
        #include <cstring>
        #include "data/std.h"
        static_assert(STD == __cplusplus / 100 % 100);
        std::FILE* open_here(const char* name, const char* mode) {
          char path[4096] = __FILE__;
          std::strcpy(path + sizeof __FILE__ - sizeof "a.cpp", name);
          return std::fopen(path, mode);
        }
        int main() {
          char input[16] = {};
          int tracked = 0;
          std::fscanf(open_here("data/input.txt", "r"), "%15s", input);
          std::fscanf(open_here("tracked.txt", "r"), "%d", &tracked);
          bool was_clean = !open_here("litter", "r");
          open_here("litter", "w");
          std::fputs("spoilt", open_here("data/input.txt", "w"));
          return !(was_clean && !std::strcmp(input, "fresh") && tracked == STD);
        }
    """
    source = quick_project(tmp_path / "my source", body, a=main)
    write(source / "data/input.txt", "fresh")
    write(source / "tracked.txt", "")
    (source / "absolute_link").symlink_to(source / "data")
    before = contents(source)
    for _ in range(2):
        result = run(tmp_path, "--source", source, "--std", 17, "--std", 20)
        assert [cell["status"] for cell in result.cells.values()] == ["passed"] * 2, result.output
    assert contents(source) == before
    assert "was not run" in result.log("configure", "host-cxx17-cpu")
    assert result.cells["host-cxx17-cpu"]["compiled"] == {}


def test_a_view_follows_edits_and_copies_nothing_else(tmp_path):
    source = quick_project(tmp_path / "source", f"{ONE_TEST}file(GLOB all *.txt)", a=FAILS)
    write(source / "old/gone.txt", "")
    kept = write(source / "kept.bin", "kept")
    assert run(tmp_path, "--source", source).code == 1
    copy = view(tmp_path, "source/kept.bin")
    first = copy.stat()
    held = copy.open()  # So that no new file can get its inode.
    assert (first.st_nlink, copy.is_symlink()) == (1, False)

    os.utime(write(source / "a.cpp", PASSES), (1, 1))  # As when an older file is put back.
    (source / "old/gone.txt").unlink()
    (source / "old").rmdir()
    write(source / "old", "now a file")
    kept.touch()
    assert run(tmp_path, "--source", source).code == 0
    assert view(tmp_path, "source/old").read_text() == "now a file"
    with held:
        assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == (
            first.st_ino,
            kept.stat().st_mtime_ns,
        )


def test_a_header_that_a_test_destroyed_is_made_again(tmp_path):
    body = """
        file(WRITE ${CMAKE_SOURCE_DIR}/made.h "")
        add_test(NAME t COMMAND rm made.h WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    """
    source = bare_project(tmp_path / "source", body)
    assert [run(tmp_path, "--source", source).code for _ in range(2)] == [0, 0]


def test_work_directories_reports_and_build_trees_are_left_out(tmp_path):
    source = quick_project(tmp_path / "source", ONE_TEST, a=PASSES)
    for tree in (source / "cmake-build-debug", source / "out"):
        write(tree / "CMakeCache.txt", f"CMAKE_CACHEFILE_DIR:INTERNAL={tree}\n")
    write(source / "out/notes/README", "tracked, in a build tree")
    for environment in ("env", "sample"):
        write(source / environment / "bin/python", "")
    write(source / "env/pyvenv.cfg", "")
    write(source / "build/script.sh", "a directory of that name is not yet a build tree")
    write(source / "sample/pyvenv.cfg", "tracked, and so the project's own")
    git(source, "init", "-q")
    git(source, "add", "sample", "out/notes")
    (source / "compile_commands.json").symlink_to("cmake-build-debug/CMakeCache.txt")
    os.mkfifo(source / "pipe")
    write(source / os.fsdecode(b"caf\xe9.txt"), "")
    for _ in range(2):
        result = run(source, "--source", source)
    assert "was not run" in result.log("configure")
    assert sorted(os.fsencode(path.name) for path in view(source, "source").iterdir()) == [
        b".git",
        b"CMakeLists.txt",
        b"a.cpp",
        b"build",
        b"caf\xe9.txt",
        b"out",
        b"sample",
    ]
    assert [path.name for path in view(source, "source/out").rglob("*")] == ["notes", "README"]


@pytest.mark.parametrize(
    "name",
    ["journal.jsonl", "CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG", "conda-meta/x", ".tox/x"],
)
def test_a_name_alone_leaves_no_directory_out(tmp_path, name):
    write(tmp_path / "data" / name, '{"op":"put"}')
    assert (
        f"data/{name}"
        in take_source_snapshot(scan_cmake_project(project(tmp_path, "")), None, []).entries
    )


def test_a_directory_of_sources_in_which_cmake_was_run_stays(tmp_path):
    write(tmp_path / "tests/CMakeCache.txt", f"CMAKE_CACHEFILE_DIR:INTERNAL={tmp_path}/tests\n")
    write(tmp_path / "tests/a.cpp", "")
    entries = take_source_snapshot(
        scan_cmake_project(project(tmp_path, "file(GLOB all tests/*.cpp)")), None, []
    ).entries
    assert [name for name in entries if name.startswith("tests/")] == ["tests/a.cpp"]


@pytest.mark.parametrize("names", ["beside", "IN LISTS names"])
def test_an_optional_directory_beside_the_project_is_never_passed_over(tmp_path, names):
    body = f"""
        set(names beside)
        add_test(NAME good COMMAND ${{CMAKE_COMMAND}} -E true)
        foreach(name {names})
          if(EXISTS ${{CMAKE_SOURCE_DIR}}/../${{name}}/CMakeLists.txt)
            add_subdirectory(../${{name}} ${{name}})
          endif()
        endforeach()
    """
    write(
        tmp_path / "beside/CMakeLists.txt", "add_test(NAME bad COMMAND ${CMAKE_COMMAND} -E false)"
    )
    result = run(tmp_path, "--source", bare_project(tmp_path / "source", body))
    expected = "1 case failed" if names == "beside" else f"looks for {tmp_path / 'beside'}"
    assert (result.code, expected in result.cell["reason"]) == (1, True)


def test_a_tracked_file_is_never_left_out(tmp_path):
    write(tmp_path / "kept/journal.jsonl", '{"event":"RunStarted"}')
    write(tmp_path / "__pycache__/kept", "")
    write(tmp_path / "work/kept", "")
    (tmp_path / "linked").symlink_to("ours/journal.jsonl")
    (tmp_path / "dangling").symlink_to("/no/such/file")
    commit(project(tmp_path, ""))
    write(tmp_path / "ours/journal.jsonl", '{"event":"RunStarted"}')
    write(tmp_path / "__pycache__/other", "")
    entries = take_source_snapshot(scan_cmake_project(tmp_path), None, [tmp_path / "work"]).entries
    files = {name for name, entry in entries.items() if not entry.is_dir}
    assert files == set(git(tmp_path, "ls-files").split())


DESCRIBES = """
    execute_process(COMMAND git describe --tags --dirty OUTPUT_VARIABLE said
                    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
    message("described as ${said}")
    execute_process(COMMAND git tag -f scribble HEAD~1 WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
"""


@pytest.mark.parametrize("kind", ["top", "subdirectory", "worktree", "submodule"])
@pytest.mark.slow
def test_git_describes_a_view_as_it_does_the_checkout(tmp_path, kind):
    origin = tmp_path / "origin"
    source = project(
        origin / "cpp" if kind == "subdirectory" else origin, DESCRIBES, languages="NONE"
    )
    write(origin / "README", "")
    commit(origin)
    commit(origin)
    git(origin, "tag", "v1")
    if kind == "worktree":
        git(origin, "worktree", "add", source := tmp_path / "further")
    elif kind == "submodule":
        commit(write(tmp_path / "outer/README", "").parent)
        git(tmp_path / "outer", "submodule", "add", origin, "inner")
        source = tmp_path / "outer/inner"

    def check():
        expected = git(source, "describe", "--tags", "--dirty")
        before = contents(origin), contents(source)
        log = run(tmp_path, "--source", source, "--build-only").log("configure")
        assert f"described as {expected}\n" in log
        assert (contents(origin), contents(source)) == before

    check()
    git(source, "commit", "--allow-empty", "-m", "later")
    check()
    write(source / "CMakeLists.txt", (source / "CMakeLists.txt").read_text() + "\n")
    check()


def test_what_the_project_names_outside_its_directory_comes_along(tmp_path, matrix_file):
    body = """
        get_filename_component(top ${CMAKE_SOURCE_DIR} DIRECTORY)
        include_directories(${top})
        add_executable(a ${top}/common/a.cpp)
        file(TOUCH ${top}/common/made)
    """
    source = quick_project(tmp_path / "top/lib", body)
    write(source / "own.h", "")
    write(tmp_path / "top/unnamed/far.h", "")
    main = write(tmp_path / "top/common/a.cpp", f'#include "lib/own.h"\n{PASSES}')
    assert run(tmp_path, "--source", source, "--build-only").code == 0
    assert not (tmp_path / "top/common/made").exists()

    write(main, f'#include "../unnamed/far.h"\n{PASSES}')
    result = run(tmp_path, "--source", source, "--build-only")
    assert result.cell["status"] == "build-failed"
    assert "set root under [project]" in result.output
    assert run(tmp_path, matrix_file("root = 'top'", source), "--build-only").code == 0


@pytest.mark.parametrize("mention", ["", "// __FILE__"])
def test_failures_name_the_users_files(tmp_path, mention):
    body = """
        find_package(GTest REQUIRED)
        add_compile_options(-O0)
        add_executable(t t.cpp)
        target_link_libraries(t GTest::gtest_main)
        add_executable(bad bad.cpp)
    """
    cases = f"#include <gtest/gtest.h>\nTEST(A, B) {{ FAIL(); }} {mention}\n"
    source = project(tmp_path / "a source", body, t=cases, bad="int x = y;")
    result = run(tmp_path, "--source", source)
    assert result.cell["reason"].startswith(f"{source}/bad.cpp:1:")
    assert f"{source}/t.cpp:2" in result.tests["t", "A.B"]["message"]
    assert f"\n{source}/bad.cpp:1:" in result.log("build")


def test_a_matrix_can_build_in_place(tmp_path, matrix_file):
    source = project(
        tmp_path / "source", "add_test(NAME t COMMAND ${CMAKE_SOURCE_DIR}/t.sh)", languages="NONE"
    )
    script(source / "t.sh", 'touch "$(dirname "$0")/ran"')
    assert run(tmp_path, matrix_file("in_place = true", source)).code == 0
    assert (source / "ran").exists()
    assert not view(tmp_path).exists()


def test_a_link_that_is_turned_to_an_older_file_is_followed(tmp_path):
    source = quick_project(tmp_path / "source", ONE_TEST, passes=PASSES, fails=FAILS)
    for name, code in (("passes.cpp", 0), ("fails.cpp", 1)):
        (source / "a.cpp").unlink(missing_ok=True)
        (source / "a.cpp").symlink_to(name)
        assert run(tmp_path, "--source", source).code == code


def test_a_header_in_a_linked_directory_includes_its_own_neighbour(tmp_path):
    program = '#include "sdk/api.h"\nint main() { return RESULT; }\n'
    source = quick_project(tmp_path / "source", ONE_TEST, a=program)
    write(source / "result.h", "#define RESULT 0\n")
    write(tmp_path / "outside/sdk/api.h", '#include "../result.h"\n')
    (source / "sdk").symlink_to("../outside/sdk")
    for code in (1, 0):
        write(tmp_path / "outside/result.h", f"#define RESULT {code}\n")
        assert run(tmp_path, "--source", source).code == code
