"""Whole runs with the host's own compiler, of projects that need nothing of any one system."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import WINDOWS, is_gone, project, run, show, write

PYTHON = Path(sys.executable).as_posix()


@pytest.fixture
def matrix(tmp_path, matrix_file):
    def make(body, **sources):
        return matrix_file("", project(tmp_path / "my source", body, **sources))

    return make


def test_a_project_is_built_tested_and_kept_up_to_date(tmp_path, matrix):
    body = """
        add_subdirectory(lib)
        foreach(name uses_library exits crashes aborts)
          add_executable(${name} ${name}.cpp)
          target_link_libraries(${name} answer)
          add_test(NAME ${name} COMMAND ${name})
        endforeach()
    """
    file = matrix(
        body,
        uses_library="int answer();\nint main() { return answer(); }",
        exits="int main() { return 3; }",
        crashes="int* volatile nowhere;\nint main() { *nowhere = 1; }",
        aborts="#undef NDEBUG\n#include <cassert>\nint main() { assert(false); }",
    )
    library = write(tmp_path / "my source/lib/answer.cpp", "int answer() { return 0; }")
    write(library.with_name("CMakeLists.txt"), "add_library(answer STATIC answer.cpp)")
    result = run(tmp_path, file, "--offline", "--confirm-budget", 0)
    assert {name: verdict for (name, _), verdict in result.verdicts.items()} == {
        "uses_library": "passed",
        "exits": "failed",
        "crashes": "crashed",
        "aborts": "crashed",
    }, result.output
    crash = "access violation (0xC0000005)" if WINDOWS else "SIGSEGV"
    assert result.tests["crashes", None]["message"].startswith(crash)

    result = run(tmp_path, file, "--offline", "--filter", "uses_library")
    assert "was not run" in result.log("configure")
    assert "no work to do" in result.log("build")

    write(library, "int answer() { return nothing; }")
    result = run(tmp_path, file, "--offline", "--filter", "exits")
    assert (result.cell["status"], result.tests) == ("build-failed", {})
    assert result.cell["reason"].replace("\\", "/").startswith(library.as_posix())


def test_a_fixtures_server_lasts_for_its_users_and_no_longer(tmp_path, matrix):
    pid = tmp_path / "pid"
    start = f"""
        import subprocess, sys
        server = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        open(r"{pid}", "w").write(str(server.pid))
    """
    use = f'import psutil; assert psutil.Process(int(open(r"{pid}").read())).status() != "zombie"'
    body = f"""
        add_test(NAME start COMMAND "{PYTHON}" "{write(tmp_path / "start.py", start).as_posix()}")
        add_test(NAME use COMMAND "{PYTHON}" "{write(tmp_path / "use.py", use).as_posix()}")
        add_test(NAME hangs COMMAND "{PYTHON}" -c "__import__('time').sleep(600)")
        set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
        set_tests_properties(use PROPERTIES FIXTURES_REQUIRED server)
        set_tests_properties(hangs PROPERTIES TIMEOUT 1)
    """
    result = run(tmp_path, matrix(body), "--offline", "--confirm-budget", 0)
    assert list(result.verdicts.values()) == ["passed", "passed", "timed-out"], result.output
    assert is_gone(int(pid.read_text()))


PRESSES_CTRL_C = """
import ctypes, os, runpy, signal, sys, threading, time

def press():
    while not (os.path.exists("pid") and os.path.getsize("pid")):
        time.sleep(0.01)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        ctypes.windll.kernel32.GenerateConsoleCtrlEvent(0, 0)
    else:
        os.kill(os.getpid(), signal.SIGINT)

threading.Thread(target=press, daemon=True).start()
runpy.run_module("harness", run_name="__main__")
"""


def test_ctrl_c_ends_the_tests_and_leaves_a_report(tmp_path, matrix):
    code = f'import os, time; open(r"{tmp_path / "pid"}", "w").write(str(os.getpid()))'
    slow = write(tmp_path / "slow.py", f"{code}; time.sleep(600)")
    file = matrix(f'add_test(NAME slow COMMAND "{PYTHON}" "{slow.as_posix()}")')
    command = [sys.executable, "-c", PRESSES_CTRL_C, "run", file, "--offline", "--work", "work"]
    own_console = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {}
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300, **own_console)
    assert done.returncode == 130, done
    assert is_gone(int((tmp_path / "pid").read_text()))
    assert show(tmp_path / "reports/latest")["cells"][0]["status"] == "interrupted"
