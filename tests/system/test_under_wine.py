"""The harness in Windows Python, under Wine."""

import re

import pytest

import wine

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not wine.is_here(), reason="needs Wine on x86-64 Linux"),
]


def passes_in(*paths, **variables):
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *paths]
    done = wine.start(wine.python(), *arguments, **variables)
    assert done.returncode == 0, done.stdout
    return int(re.findall(r"(\d+) passed", done.stdout)[-1])


def test_processes_locks_and_slots():
    assert passes_in("tests/system", "tests/cache", "tests/scheduler") >= 50


def test_what_needs_no_compiler():
    directories = [f"tests/{name}" for name in ("model", "results", "report", "matrix")]
    files = ["cmake/test_scan.py", "cmake/test_diagnostics.py", "testing/test_launchers.py"]
    directories.append("--ignore=tests/matrix/test_schema.py")  # Wine cannot load jsonschema.
    assert passes_in(*directories, *(f"tests/{file}" for file in files)) >= 150


def test_whole_runs_with_the_windows_builds_of_cmake_ninja_and_mingw():
    programs = wine.on_z(wine.packages("m2w64-gcc") / "Library/mingw-w64/bin")
    assert passes_in("tests/end_to_end/test_hosts.py", WINEPATH=programs) >= 3
