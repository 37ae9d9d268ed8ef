import json
import re
import shlex
import subprocess
import sys

import pytest

from support import ROOT, environment, project, script, show, write

TESTS = "add_test(NAME t COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/t.cmake)"
SCRIPT = """
    if(DEFINED ENV{COMPLAINT})
      message(FATAL_ERROR "$ENV{COMPLAINT}")
    endif()
"""


def nox(cwd, *arguments, **env):
    command = [sys.executable, "-m", "nox", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(**env), capture_output=True, text=True, timeout=900
    )


@pytest.fixture
def user(tmp_path):
    write(tmp_path / "noxfile.py", "import harness.nox\nharness.nox.sessions('matrices')")
    write(project(tmp_path / "source", TESTS, languages="NONE") / "t.cmake", SCRIPT)
    head = "[project]\nsource = '../source'\n[axes]\n"
    axes = "std = [17, 20]\nbackend = ['cpu', 'cuda-sm90', 'cuda-sm90a']"
    write(tmp_path / "matrices/default.toml", head + axes)
    write(tmp_path / "matrices/weekly.toml", head + "std = 23")
    return tmp_path


def test_listing_touches_no_compiler_and_no_cache(tmp_path):
    for name in ("c++", "g++", "clang++", "nvcc"):
        script(tmp_path / "bin" / name, f"echo > {tmp_path}/touched")
    done = nox(ROOT, "-l", PATH=tmp_path / "bin", HARNESS_CACHE=tmp_path / "cache")
    for name in ("build-cpu", "build-cuda-sm90", "nightly", "clang-cxx20-cuda-sm90"):
        assert f"- {name} " in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


def test_bare_nox_starts_no_matrix_and_tags_select_exactly(user):
    assert json.loads(nox(user, "-l", "--json").stdout) == []
    listed = json.loads(nox(user, "-l", "--json", "-t", "cuda-sm90").stdout)
    assert [entry["name"] for entry in listed] == ["host-cxx17-cuda-sm90", "host-cxx20-cuda-sm90"]


@pytest.mark.parametrize(
    ("arguments", "cells"),
    [
        (["build-cpu", "--", "-k", "*cxx20*"], ["host-cxx20-cpu"]),
        (["host-cxx17-cpu", "--"], ["host-cxx17-cpu"]),
        (["weekly", "--"], ["host-cxx23-cpu"]),
    ],
)
def test_sessions_run_their_cells(user, arguments, cells):
    done = nox(user, "-s", *arguments, "--work", "work")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [cell["id"] for cell in show(user / "reports/latest")["cells"]] == cells


def test_a_red_session_fails_and_is_reproduced_through_nox(user):
    done = nox(user, "-s", "host-cxx17-cpu", "--", "--work", "work", COMPLAINT="no")
    assert done.returncode == 1
    program, *command = shlex.split(re.search("reproduce: (.*)", done.stdout)[1])
    again = nox(user.parent, *command, COMPLAINT="no")
    assert (program, again.returncode, "1 cell in" in again.stdout) == ("nox", 1, True)
    assert not (user.parent / "work").exists()


@pytest.mark.slow
def test_triage_takes_the_latest_run_with_its_matrix(user):
    nox(user, "-s", "host-cxx17-cpu", "--", "--work", "work", COMPLAINT="no")
    done = nox(user, "-s", "triage", "--", "--offline", COMPLAINT="no")
    assert done.returncode == 0 and "1 finding: " in done.stdout, done.stdout + done.stderr
    assert show(user / "reports/latest")["triage"]["findings"][0]["cells"] == ["host-cxx17-cpu"]


def test_a_session_invents_no_cell(user):
    done = nox(user, "-s", "build-cuda-sm90", "--", "--backend", "cpu")
    assert done.returncode == 1
    assert "leave no cell of cuda-sm90" in done.stderr


def test_a_projects_own_harness_is_not_run_in_our_place(user):
    write(user / "harness.py", "")
    # Not `python -m nox`, which would put this directory on its own path.
    command = [sys.executable, "-P", "-m", "nox", "-s", "build-cpu", "--", "--no-such-flag"]
    env = environment(UV=user / "absent")
    done = subprocess.run(command, cwd=user, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "--no-such-flag" in done.stderr
    assert "uv binary not found" not in done.stderr or "pip install uv" in done.stderr


def test_a_bad_matrix_is_an_error_not_a_traceback(user):
    write(user / "matrices/default.toml", "[projcet]")
    done = nox(user, "-l")
    assert done.returncode == 2
    assert "Did you mean 'project'?" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_main_job_builds_the_fuser(tmp_path):
    directories = ["--report", tmp_path / "run", "--work", tmp_path / "work"]
    arguments = ["-s", "build-cuda-sm90", "--", "-k", "clang-cxx17-*"]
    unoptimised = ["-D", "CMAKE_CXX_FLAGS_RELEASE=-O0"]
    done = nox(ROOT, *arguments, *unoptimised, *directories, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stdout + done.stderr
    (cell,) = show(tmp_path / "run")["cells"]
    assert cell["status"] == "built"
    assert {(test["binary"], test["verdict"]) for test in cell["tests"]} == {
        *((f"test_{name}", "passed") for name in ("ir", "passes", "codegen", "cpu", "nvrtc")),
        ("test_cuda", "not-run"),
    }
