"""`harness shell`, with real builds, a real gdb and a real terminal."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from quick import bare_project, quick_project
from support import HARNESS, contents, environment, harness, needs_linux, project, run, write

pytestmark = needs_linux("gdb, sh and a pseudo-terminal")
needs_gdb = pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
CELL = "host-cxxdefault-cpu"
SHOW = [
    sys.executable,
    "-c",
    "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv[1:], dict(os.environ)]))",
]
SCRIPTED = """
    add_test(NAME open COMMAND touch ${CMAKE_BINARY_DIR}/opened)
    add_test(NAME close COMMAND rm ${CMAKE_BINARY_DIR}/opened)
    add_test(NAME uses COMMAND sh -c "test -e ../opened && exit 5" "a b")
    add_test(NAME -odd[1] COMMAND false)
    file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/inner)
    set_tests_properties(open PROPERTIES FIXTURES_SETUP door)
    set_tests_properties(close PROPERTIES FIXTURES_CLEANUP door)
    set_tests_properties(uses PROPERTIES FIXTURES_REQUIRED door ENVIRONMENT OF_TEST=1
      WORKING_DIRECTORY ${CMAKE_BINARY_DIR}/inner)
"""
RULES = """
    [[override]]
    env = { OF_CELL = 2 }
    [[tests]]
    when = { binary = "uses" }
    env = { OF_RULE = 3 }
"""


@pytest.fixture
def scripted(tmp_path, matrix_file):
    result = run(tmp_path, matrix_file(RULES, bare_project(tmp_path / "source", SCRIPTED)))
    assert result.code == 1
    return result


def shell(result, *arguments, cell=CELL, **env):
    return harness("shell", cell, "--report", result.directory, *arguments, **env)


def offered(result):
    (command,) = re.findall(r"debug: harness (.*)", result.output)
    return shlex.split(command)


def test_a_command_has_the_cells_or_the_cases_surroundings(tmp_path, scripted):
    build = (tmp_path / "work" / CELL / "build").resolve()
    cwd, words, env = json.loads(shell(scripted, "--", *SHOW, "--flag", cell="host-*").stdout)
    assert (cwd, words, env["OF_CELL"], "OF_RULE" in env) == (str(build), ["--flag"], "2", False)
    assert env["CXX"] == scripted.cell["toolchain"]["cxx"]

    cwd, words, env = json.loads(shell(scripted, "--case", "uses", "--", *SHOW).stdout)
    assert (cwd, words[1:]) == (str(build / "inner"), ["-c", "test -e ../opened && exit 5", "a b"])
    assert [env[name] for name in ("OF_TEST", "OF_CELL", "OF_RULE")] == ["1", "2", "3"]

    # The fixture is set up before the case, and cleaned up after it.
    assert shell(scripted, "--case", "uses", "--", "env").returncode == 5
    assert not (build / "opened").exists()
    assert shell(scripted, "--case", "-odd[1]", "--", "env").returncode == 1
    assert offered(scripted)[:4] == ["shell", CELL, "--report", str(scripted.directory)]


def test_mistakes_are_named(tmp_path, scripted):
    def error(*arguments, **keywords):
        done = shell(scripted, *arguments, **keywords)
        assert done.returncode == 2, done.stderr
        return done.stderr

    assert "Did you mean 'uses'?" in error("--case", "usse")
    assert f"Did you mean '{CELL}'?" in error(cell="host-cxxdefault-cpo")
    assert "is in several binaries" in error("--case", "*o*e*")
    assert "cannot start no-such-program" in error("--", "no-such-program")
    nested = shell(scripted, "--", *HARNESS, "shell", CELL, "--report", scripted.directory)
    assert (nested.returncode, "Exit it first" in nested.stderr) == (4, True)
    shutil.rmtree(tmp_path / "work")
    assert "is not on this machine. Run the cell here first: harness run" in error()


def test_the_latest_run_gets_a_shell_that_survives_ctrl_c(tmp_path):
    import pty

    source = bare_project(tmp_path / "source", "")
    harness("run", "--source", source, "--work", "work", "--build-only", cwd=tmp_path)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command, env = [*HARNESS, "shell", CELL], environment(SHELL="/bin/sh")
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, start_new_session=True, **streams
    ) as child:
        os.close(theirs)
        os.write(ours, b"test -t 0 && echo in-$HARNESS_CELL\n")
        printed = b""
        while f"in-{CELL}".encode() not in printed:
            printed += os.read(ours, 1000)
        child.send_signal(signal.SIGINT)
        os.write(ours, b"exit 7\n")
        assert child.wait(60) == 7
    os.close(ours)


@needs_gdb
def test_the_offered_command_stops_gdb_at_the_users_own_line(tmp_path):
    """The compiler is one that the harness installs, and the default config has no -g."""
    body = """
        set(CMAKE_CXX_FLAGS "")
        find_package(GTest REQUIRED)
        file(WRITE ${CMAKE_SOURCE_DIR}/made.cpp "int made() { return 41; } // made by the build")
        add_executable(t t.cpp made.cpp)
        target_link_libraries(t GTest::gtest_main)
        add_test(NAME t COMMAND t)
    """
    cases = """
        #include <gtest/gtest.h>
        int made();
        TEST(Ir, First) { puts("the first case ran"); }
        TEST(Ir, Fold) {
          EXPECT_EQ(made(), 42);
        }
    """
    source = project(tmp_path / 'my "own" source', body, t=cases)
    result = run(tmp_path, "--source", source, "--compiler", "clang20")
    before, command = contents(source), offered(result)
    assert command[-5:] == ["--case", "Ir.Fold", "--", "gdb", "--args"]
    script = ["-nx", "-batch", "-ex", "run", "-ex", "bt", "-ex", "list made"]
    done = harness(*command[:-1], *script, "--args")
    assert "SIGTRAP" in done.stdout, done.stdout + done.stderr
    assert re.search(rf"Ir_Fold_Test::TestBody .* at {re.escape(str(source))}/t.cpp:5", done.stdout)
    assert "// made by the build" in done.stdout
    assert "the first case ran" not in done.stdout

    # A gdb that is started by name within the shell has the same settings.
    inner = "gdb -nx -batch -ex 'list t.cpp:1' -ex 'info source' ./t"
    done = shell(result, "--debug-info", "--", "sh", "-c", inner, cell="clang20*")
    assert f"Located in {source}/t.cpp" in done.stdout
    assert contents(source) == before


@needs_gdb
def test_a_build_with_debug_information_is_used_as_it_is(tmp_path):
    body = "add_executable(t t.cpp)\nadd_test(NAME t COMMAND t)"
    source = project(
        tmp_path / "source", body, t="int main() {\n  return *(volatile int*)new char[1];\n}\n"
    )
    result = run(tmp_path, "--source", source, "--axis", "sanitizer=address", "--build-only")
    write(
        source / "t.cpp",
        "int main() {\n  return *(volatile int*)new char[1]; // the user's file\n}\n",
    )
    gdb = ["gdb", "-nx", "-batch", "-ex", "run", "-ex", "list t.cpp:2", "--args"]
    done = shell(result, "--case", "t", "--", *gdb, cell="*address")
    assert "building the cell" not in done.stderr
    assert "SIGABRT" in done.stdout, done.stdout + done.stderr
    assert "// the user's file" in done.stdout
    by_name = shell(result, "--", "sh", "-c", "gdb -nx -batch -ex run ./t", cell="*address")
    assert "SIGABRT" in by_name.stdout


@needs_gdb
def test_gdb_gets_the_projects_program_as_the_run_built_it(tmp_path):
    body = """
        add_executable(t t.c)
        add_test(NAME wrapped COMMAND ${CMAKE_COMMAND} -E env A=1 $<TARGET_FILE:t>)
        add_test(NAME scripted COMMAND sh -c $<TARGET_FILE:t>)
        set_tests_properties(wrapped PROPERTIES ENVIRONMENT PATH=/nowhere)
    """
    source = quick_project(tmp_path / "source", body, languages="C")
    main = '#include <stdlib.h>\nint main() {\n#ifdef X\nif (getenv("A")) abort();\n#endif\n}'
    write(source / "t.c", main)
    result = run(tmp_path, "--source", source, "-D", "API_TOKEN=0123456789abcdef", CFLAGS="-DX")
    gdb = ["-D", "API_TOKEN=0123456789abcdef", "--", "gdb", "-nx", "-batch"]
    gdb += ["-ex", "run", "-ex", "bt"]

    done = shell(result, "--case", "wrapped", *gdb, "--args", CFLAGS="-DX")
    assert f"{source}/t.c:4" in done.stdout, done.stdout + done.stderr
    # Without the run's variable, a new build would not fail.
    done = shell(result, "--case", "wrapped", *gdb, "--args")
    assert "SIGABRT" in done.stdout
    assert "other flags than that run's (-DX)" in done.stderr
    done = shell(result, "--case", "scripted", "--no-debug-info", *gdb, "--args")
    assert "the case runs sh, which is not one of the project's programs" in done.stderr
