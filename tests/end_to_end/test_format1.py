"""What a user stored in format 1 opens whole. Never make these files again.

They are two nights of a small project. The second was killed, resumed and triaged.
"""

import json
import platform
import shutil

import pytest

from support import FIXTURES, harness, needs_linux, show

STORED = FIXTURES / "format1"
SHOWN = json.loads((STORED / "show.json").read_text("utf-8"))
FOR_EVER = "--history-days=36500"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def as_far_as(known, found):
    """Without the fields that were added since."""
    if isinstance(known, dict) and isinstance(found, dict):
        return {key: as_far_as(known[key], found[key]) for key in found if key in known}
    if isinstance(known, list) and isinstance(found, list) and len(known) == len(found):
        return [*map(as_far_as, known, found)]
    return found


def test_a_run_directory(stored):
    found = show(stored / "run")
    assert as_far_as(SHOWN, found) == SHOWN | {"folder": found["folder"]}
    assert len(found["triage"]["findings"]) == 4
    assert "Tally.Carries" in harness("show", stored / "run").stdout


def test_a_history(stored):
    """The second night is compared with the first once more."""
    flags = ["--history", stored / "history.sqlite", FOR_EVER, "--report", stored / "merged"]
    assert harness("merge", stored / "run", *flags).returncode == 1
    changes = show(stored / "merged")["changes"]
    assert {change["case"] for change in changes["new_failures"]} == {"Tally.Carries"}
    assert as_far_as(SHOWN["changes"], changes) == SHOWN["changes"]


@needs_linux("to run its programs")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="its programs are for x86-64")
def test_an_archive(stored):
    assert harness("test", stored / "cells.tar.gz", "--report", stored / "tested").returncode == 1
    built, broken = (
        cell for cell in show(stored / "tested")["cells"] if cell["id"].startswith("gcc12")
    )
    verdicts = {test["binary"]: test["verdict"] for test in built["tests"]}
    assert verdicts == {"right": "passed", "wrong": "failed", "known": "expected-failure"}
    assert broken["status"] == "build-failed"
    assert "requires" in (stored / "tested/logs" / broken["id"] / "build.log").read_text("utf-8")


def test_a_matrix(stored):
    (stored / "CMakeLists.txt").write_text("project(tally CXX)\n")
    cells = json.loads(harness("plan", stored / "matrix.toml", "--json", "--offline").stdout)
    assert {cell["id"]: cell["axes"] for cell in cells["cells"]} == {
        cell["id"]: cell["axes"] for cell in SHOWN["cells"]
    }
