"""Directories with odd names, in any locale, with real builds."""

import json
import os
import shutil
import subprocess

import pytest

from support import FIXTURES, HARNESS, capture, environment, harness, needs_linux, project, write

pytestmark = needs_linux("file names with any bytes, and glibc's locales")

ASCII = {"LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
GLOBBING = """
    file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
    add_library(answer SHARED answer.cpp)
    add_executable(check ${tests})
    target_link_libraries(check answer)
    add_test(NAME check COMMAND check)
"""


@pytest.fixture(scope="module")
def latin1(tmp_path_factory):
    directory = tmp_path_factory.mktemp("locales")
    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", directory / "de_DE.ISO-8859-1"]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the sources of glibc's locales")
    return {"LOCPATH": directory, "LC_ALL": "de_DE.ISO-8859-1", "LANGUAGE": "de", "PYTHONUTF8": "0"}


def globbing(directory):
    write(directory / "réponse.h", "#define ANSWER 0\n")
    answer = '#include "réponse.h"\nint answer() { return ANSWER; }'
    main = "int answer();\nint main() { return answer(); }"
    return project(directory, GLOBBING, answer=answer, à_test=main)


def run_in(directory, *arguments, **env):
    """Gives the exit code, what it printed, and the cell."""
    command = [*HARNESS, "run", *arguments, "--work", directory / "w", "--report", directory / "r"]
    if "LC_ALL" in env:  # What it prints need not be UTF-8.
        done = subprocess.run(command, cwd=directory, env=environment(**env), capture_output=True)
        printed = (done.stdout + done.stderr).decode(errors="replace")
    else:
        done = capture(command, cwd=directory, env=environment(**env))
        printed = done.stdout + done.stderr
    assert "Traceback" not in printed, printed
    if done.returncode > 1:
        return done.returncode, printed, None
    (cell,) = json.loads(harness("show", directory / "r", "--json", **env).stdout)["cells"]
    return done.returncode, printed, cell


def test_spaces_quotes_brackets_and_accents_in_an_ascii_locale(tmp_path):
    directory = tmp_path / "l'été [1] (ü) $x #2 & 日本"
    source = shutil.copytree(FIXTURES / "calc", directory / 'the "calc"; é|\\')
    text = f"project.source = {json.dumps(source.name)}\naxes.saison = 'Été'"
    matrix = write(directory / "mätrix [a].toml", text)
    code, printed, cell = run_in(directory, matrix, **ASCII)
    assert (code, cell["id"]) == (0, "host-cxxdefault-cpu-saison_été"), printed
    assert ("calc_test", "Calc.Doubles") in [(t["binary"], t["case"]) for t in cell["tests"]]
    assert (directory / "w" / cell["id"] / "build/calc_test").is_file()
    assert cell["id"] in harness("plan", matrix, **ASCII).stdout


@pytest.mark.parametrize("name", ["[old]", 'a "b"; c,d:e'])
def test_a_work_directory_that_cmake_would_misread_gets_a_stand_in(tmp_path, name):
    source = globbing(tmp_path / name / name)
    code, printed, cell = run_in(tmp_path / name, "--source", source)
    assert (code, cell["status"]) == (0, "passed"), printed
    assert any("misread the path given as --work" in note for note in cell["notes"])
    write(source / "réponse.h", "#define ANSWER nothing\n")
    code, printed, cell = run_in(tmp_path / name, "--source", source)
    assert cell["status"] == "build-failed"
    assert "réponse.h:1" in cell["reason"] and "instead-of" not in cell["reason"]


@pytest.mark.parametrize("encoding", [pytest.param("utf-8", marks=pytest.mark.slow), "latin-1"])
def test_a_latin_1_locale_with_names_in_either_encoding(tmp_path, latin1, encoding):
    directory = tmp_path / os.fsdecode("größe".encode(encoding))
    source = shutil.copytree(FIXTURES / "calc", directory / directory.name)
    code, printed, cell = run_in(directory, "--source", source, **latin1)
    assert (code, cell["status"]) == (0, "passed"), printed


def test_a_name_that_the_locale_cannot_read_is_refused(tmp_path):
    source = globbing(tmp_path / os.fsdecode(b"caf\xe9"))
    code, printed, _ = run_in(tmp_path, "--source", source, LC_ALL="C.UTF-8")
    assert (code, "is not valid UTF-8" in printed) == (2, True), printed


def test_what_has_no_stand_in_is_refused(tmp_path):
    source = globbing(tmp_path / "a;b")
    matrix = write(tmp_path / "m.toml", "[project]\nsource = 'a;b'\nin_place = true")
    code, printed, _ = run_in(tmp_path, matrix)
    assert code == 2 and "the ';' in its path. Rename it, or drop in_place" in printed
    code, printed, _ = run_in(
        tmp_path, "--source", source, "--offline", HARNESS_CACHE=tmp_path / 'a"b'
    )
    assert code == 2 and "the '\"' in its path. Set HARNESS_CACHE" in printed
    cache = tmp_path / "[cache]"
    done = harness("run", "--source", source, "--offline", cwd=tmp_path, HARNESS_CACHE=cache)
    assert done.returncode == 2 and "file(GLOB) finds nothing. Give --work" in done.stderr
