"""Directories for an upstream report."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from faulty import BOTH, CLANG, ON_CLANG, SOUND, STANDARDS, finding, library, lone, red_run, triage
from support import write

needs_cvise = pytest.mark.skipif(not shutil.which("cvise"), reason="needs C-Vise")

FILLER = "".join(f"int filler{n}(int x) {{ return x * {n}; }}\n" for n in range(60))
# The second error would do for a test that asks for any.
KEYWORD = f'#include "own.h"\n{FILLER}int old(int concept) {{ return 1; }}\nint requires;\n{SOUND}'


@pytest.fixture
def quick_crashes(monkeypatch):
    """Naming its stack's frames and saving its source take clang longer than the crash itself."""
    monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "#+-fno-crash-diagnostics")
    monkeypatch.setenv("LLVM_DISABLE_SYMBOLIZATION", "1")


def crashing(tmp_path, cells=BOTH):
    source = lone(tmp_path / "p", f'#include "own.h"\n#include <stddef.h>\n{FILLER}{SOUND}')
    write(source / "src/own.h", "#pragma once\n" + ON_CLANG.format("#pragma clang __debug crash"))
    return red_run(tmp_path, source, *cells).directory


def replayed(place):
    """What its one command says, with the project gone."""
    (line,) = (place / "command.txt").read_text().splitlines()
    done = subprocess.run(shlex.split(line), cwd=place, capture_output=True, text=True)
    assert done.returncode != 0
    return done.stderr


def path_without(program, links):
    for directory in filter(Path.is_dir, map(Path, reversed(os.get_exec_path()))):
        for file in (each for each in directory.iterdir() if each.name != program):
            (links / file.name).unlink(missing_ok=True)
            (links / file.name).symlink_to(file)
    return links


def test_without_cvise_the_directory_still_stands_alone(tmp_path, compilers):
    directory = crashing(tmp_path)
    (tmp_path / "links").mkdir()
    found = finding(directory, "--reduce", PATH=path_without("cvise", tmp_path / "links"))
    assert "C-Vise is not installed" in found["evidence"]
    for gone in ("p", "work"):
        shutil.rmtree(tmp_path / gone)
    place = directory / found["reduced"]
    assert "frontend command failed" in replayed(place)
    assert "clang version 19" in (place / "versions.txt").read_text()
    report = (place / "report.md").read_text()
    assert report.startswith("# clang 19") and "#pragma clang __debug crash" in report
    assert subprocess.run([place / "interesting.py"], cwd=place).returncode == 0
    write(place / "reduced.cpp", "another error")
    assert subprocess.run([place / "interesting.py"], cwd=place).returncode == 1


def test_nothing_is_reduced_unasked(tmp_path, clang, quick_crashes):
    assert finding(crashing(tmp_path, CLANG))["reduced"] is None


@needs_cvise
def test_a_crash_shrinks_to_what_causes_it(tmp_path, compilers, quick_crashes):
    # With more jobs, C-Vise makes attempts ahead of time, and throws most of them away.
    place = (directory := crashing(tmp_path)) / finding(directory, "--reduce", "-j", 1)["reduced"]
    text = (place / "reduced.cpp").read_text()
    assert "__debug crash" in text and len(text.splitlines()) <= 3 and "#include" not in text
    assert "frontend command failed" in replayed(place)


@needs_cvise
@pytest.mark.slow
def test_a_rejected_source_keeps_its_error_and_stays_sound_elsewhere(tmp_path, gcc):
    write((source := library(tmp_path / "p", KEYWORD)) / "src/own.h", "#pragma once\n")
    directory = red_run(tmp_path, source, "--compiler", "gcc", *STANDARDS).directory
    found = finding(directory, "--reduce")
    place = directory / found["reduced"]
    assert len((place / "reduced.cpp").read_text().splitlines()) <= 2
    assert found["title"] in replayed(place)
    subprocess.run([gcc["cxx"], "-std=c++17", "-fsyntax-only", place / "reduced.cpp"], check=True)


@needs_cvise
@pytest.mark.slow
def test_what_nvcc_rejects_is_reduced_within_the_budget(tmp_path, gcc):
    source = library(tmp_path / "p", SOUND, cmake="enable_language(CUDA)\nadd_library(k k.cu)")
    write(source / "k.cu", FILLER + '__global__ void copy() { asm("cp.async.commit_group;"); }\n')
    backends = ("--backend", "cuda-sm75", "--backend", "cuda-sm80")
    directory = red_run(tmp_path, source, "--compiler", "gcc", *backends).directory
    (found,) = triage(directory, "--reduce", "--budget", 90)["findings"]
    place = directory / found["reduced"]
    assert "filler" not in (place / "reduced.cu").read_text()
    assert "requires .target sm_80" in replayed(place)
