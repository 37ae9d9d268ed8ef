"""An object is compiled again when it has to be, and only then. See also tests/differential."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.cmake import build_tool_path
from harness.cmake.ninja import launchers
from harness.launcher import storage
from harness.launcher.settings import (
    LAUNCHER_SETTINGS_VARIABLE,
    MICROSOFT,
    CompilerLauncherSettings,
)
from harness.toolchains.deps import ccache
from harness.toolchains.host import PlanningHost
from quick import bare_project, quick_project
from support import environment, needs_linux, run, script, write

pytestmark = needs_linux("conda-forge's ccache, and gcc's flags")

BODY = (
    "add_executable(a a.cpp b.cpp)\nadd_test(NAME a COMMAND a)\ninclude_directories(first second)\n"
)


def source_with(tmp_path, more=""):
    write(tmp_path / "source/second/v.h", "#define V 0")
    main = "#include <v.h>\nint main() { return V; }"
    return quick_project(tmp_path / "source", BODY + more, a=main, b="#include <cstddef>")


def compiled(result):
    return sorted(name.rpartition("/")[2] for name in result.cell["compiled"])


def test_without_ccache_a_cell_still_compiles_only_what_a_change_reaches(tmp_path, gcc):
    source = source_with(tmp_path)
    old = script(tmp_path / "bin/ccache", '[ "$1" = --version ] && echo ccache version 4.13.6')
    env = {"HARNESS_CACHE": tmp_path / "cache", "PATH": f"{old.parent}:{os.environ['PATH']}"}

    def again():
        result = run(tmp_path, "--source", source, "--compiler", gcc["cxx"], "--offline", **env)
        return result.code, compiled(result)

    assert again() == (0, ["a.cpp.o", "b.cpp.o"])
    write(source / "first/new.h", "")
    quick_project(source, f"{BODY}add_compile_definitions(UNREAD)")
    assert again() == (0, [])
    write(source / "first/v.h", "#define V 1")
    assert again() == (1, ["a.cpp.o"])
    for kept in tmp_path.glob("work/*/.harness-objects/" + "?" * 32):
        kept.write_bytes(bytes(kept.stat().st_size))
    assert again() == (1, ["a.cpp.o", "b.cpp.o"])


@pytest.mark.parametrize(
    ("version", "is_used"), [("4.7.5", False), ("4.14", True), ("5.0.1", True)]
)
def test_a_ccache_that_is_too_old_is_replaced(tmp_path, monkeypatch, version, is_used):
    own = script(tmp_path / "bin/ccache", f"echo ccache version {version}")
    monkeypatch.setenv("PATH", str(own.parent))
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    part = ccache.ccache_settings(PlanningHost(offline=False))
    installs = [each.name for each in part.installs]
    assert (part.ccache, installs) == ((own, []) if is_used else (None, ["ccache"]))


@pytest.mark.parametrize(
    "setting",
    [
        "set_property(TARGET a PROPERTY CXX_COMPILER_LAUNCHER",
        "set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE",
    ],
)
def test_a_projects_own_ccache_reuses_objects_and_never_an_old_one(tmp_path, installed, setting):
    source = source_with(tmp_path, f"{setting} {installed('ccache') / 'bin/ccache'})")
    write(source / "first/keep", "")
    assert run(tmp_path, "--source", source, CCACHE_DIR=tmp_path / "ccache").code == 0
    write(source / "first/v.h", "#define V 1")
    result = run(tmp_path, "--source", source, CCACHE_DIR=tmp_path / "ccache")
    assert (result.code, compiled(result)) == (1, ["a.cpp.o"])


def test_cells_share_objects_whatever_flags_the_preprocessor_had_no_use_for(tmp_path, matrix_file):
    rules = "[axes]\ntaste = ['a', 'b']\n[[override]]\nwhen = { taste = 'b' }\n"
    rules += f"flags = ['-DUNREAD', '-isystem', '{tmp_path}']"
    matrix = matrix_file(rules, source_with(tmp_path))
    result = run(tmp_path, matrix, "-j1", CCACHE_DIR=tmp_path / "ccache")
    assert (result.code, sorted(len(c["compiled"]) for c in result.cells.values())) == (0, [0, 2])


@pytest.mark.parametrize(
    ("flag", "file"),
    [
        ("--coverage", "CMakeFiles/a.dir/a.cpp.gcno"),
        ("-fopt-info-all=said.txt", "said.txt"),
        ("-Wa,--MD,said.txt", "said.txt"),
    ],
)
def test_what_a_compile_writes_beside_its_object_is_there_each_time(tmp_path, flag, file):
    more = f"add_test(NAME has COMMAND test -e {file})"
    source = source_with(tmp_path, more)
    for idle in ("1", "2"):
        write(source / "idle", idle)
        result = run(
            tmp_path,
            "--source",
            source,
            "--compiler",
            "gcc",
            CXXFLAGS=flag,
            CCACHE_DIR=tmp_path / "ccache",
        )
        assert result.code == 0, result.output


def test_a_project_can_pass_the_launcher_on(tmp_path):
    body = """
        add_custom_target(by_hand ALL COMMAND sh -c
          "${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} ${CMAKE_SOURCE_DIR}/a.cpp" VERBATIM)
        add_test(NAME a COMMAND ./a.out)
    """
    assert (
        run(tmp_path, "--source", quick_project(tmp_path / "source", body, a="int main() {}")).code
        == 0
    )


def test_a_define_of_the_cells_directory_names_each_cells_own(tmp_path):
    body = """
        add_executable(a a.cpp)
        target_compile_options(a PRIVATE -D HERE="${CMAKE_BINARY_DIR}")
        add_test(NAME a COMMAND a ${CMAKE_BINARY_DIR})
    """
    main = "#include <cstring>\nint main(int, char** v) { return std::strcmp(v[1], HERE); }"
    source = quick_project(tmp_path / "source", body, a=main)
    assert (
        run(tmp_path, "--source", source, "--axis", "taste=a", "--axis", "taste=b", "-j1").code == 0
    )


def test_code_that_asks_for_the_time_is_compiled_again(tmp_path):
    body = "add_executable(a a.cpp)\nadd_test(NAME a COMMAND a)"
    source = quick_project(tmp_path / "source", body, a="int main() { return __TIME__[7] != '0'; }")
    assert [run(tmp_path, "--source", source, SOURCE_DATE_EPOCH=n).code for n in (0, 1)] == [0, 1]
    assert "no work" not in run(tmp_path, "--source", source, SOURCE_DATE_EPOCH=1).log("build")


def test_a_program_that_hides_a_tests_is_found(tmp_path):
    source = bare_project(tmp_path / "source", "add_test(NAME t COMMAND checker)")
    script(tmp_path / "second/checker", "exit 0")
    (tmp_path / "first").mkdir()
    path = f"{tmp_path}/first:{tmp_path}/second:{os.environ['PATH']}"
    assert run(tmp_path, "--source", source, PATH=path).code == 0
    script(tmp_path / "first/checker", "exit 1")
    assert run(tmp_path, "--source", source, PATH=path).code == 1


def test_microsofts_headers_are_known_whatever_the_language_of_showincludes(
    tmp_path, installed, clang
):
    """clang's own cl mode stands in for a German cl."""
    translating = script(
        tmp_path / "cl",
        f'{clang["cxx"]} --driver-mode=cl "$@" > $0.said; code=$?\n'
        "sed 's/^Note: including file:/Hinweis: Einlesen der Datei:/' $0.said; exit $code",
    )
    home = write(tmp_path / "cell/a.cpp", '#include "v.h"\nint v = V;').parent
    settings = CompilerLauncherSettings(
        home=str(home),
        top="",
        cache=str(tmp_path / "cache"),
        scans=str(tmp_path / "scans"),
        compilers={str(translating): (MICROSOFT, "cl")},
        wrappers={},
        ccache=[
            str(installed("ccache") / "bin/ccache"),
            str(build_tool_path("ninja")),
            "--version",
        ],
        ccache_variables={"CCACHE_DIR": str(tmp_path / "ccache")},
        recompile=False,
    )
    storage.save(str(tmp_path / "settings"), vars(settings))
    command = [
        *launchers.launcher_command(),
        translating,
        "/nologo",
        "/showIncludes",
        "/Foa.obj",
        "-c",
        "a.cpp",
    ]
    env, objects = environment(**{LAUNCHER_SETTINGS_VARIABLE: tmp_path / "settings"}), []
    for value in (1, 2, 1):
        write(home / "v.h", f"#define V {value}")
        assert b"Hinweis" in subprocess.check_output(command, cwd=home, env=env)
        objects.append((home / "a.obj").read_bytes())
    assert objects[0] == objects[2] != objects[1]
    sources = [line.split()[0] for line in Path(settings.log).read_text().splitlines()]
    assert sources == ["compiled", "compiled", "reused"]
