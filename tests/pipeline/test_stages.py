"""A stage is one file and one entry in a list. The rules for its outcome need no compiler."""

import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from clusters import Cluster, Started
from harness.model.errors import HostError
from harness.model.results import CellStatus
from harness.pipeline import stage_list
from harness.pipeline.cell_run import HANDED_OVER, CellOutcome, CellRun
from harness.pipeline.cell_runner import run_stages
from harness.results import artifacts
from support import ROOT, needs_linux, write

TOY = '''
    """Hands back the cell's greeting, and fails the cell if that is rude."""

    import os

    from harness.pipeline.cell_run import CellOutcome
    from harness.model.results import CellStatus


    def greet(run):
        run.begin("greet")
        greeting = (run.built.tree.build / "greeting").read_text()
        run.hand_back("greeting.txt", f"{greeting} from {os.getenv('WORKER', 'here')}".encode())
        if greeting != "hello":
            return CellOutcome(CellStatus.FAILED, f"{greeting} is rude", is_final=False)
'''
PROJECT = """
    cmake_minimum_required(VERSION 3.20)
    project(greeter NONE)
    file(WRITE ${PROJECT_BINARY_DIR}/greeting ${GREETING})
    enable_testing()
    add_test(NAME polite COMMAND ${CMAKE_COMMAND} -E true)
"""
MATRIX = """
    defines = { GREETING = "hello" }
    [axes]
    config = ["Release", "Debug"]
    [[override]]
    when = { config = "Debug" }
    defines = { GREETING = "shoo" }
"""


def add_the_toy(directory):
    """Copy the package, and add the toy's file and its entry to the copy."""
    shutil.copytree(ROOT / "harness", directory / "harness")
    listing = directory / Path(stage_list.__file__).relative_to(ROOT)
    write(listing.with_name("stages") / "greet.py", TOY)
    text = listing.read_text().replace("    test,\n", "    greet,\n    test,\n")
    entry = f"from {stage_list.__package__}.stages.greet import greet\nSTAGES:"
    listing.write_text(text.replace("\nSTAGES:", entry))


@needs_linux("workers that are killed with their children")
def test_a_toy_stage_runs_locally_and_on_a_cluster(tmp_path, matrix_file, monkeypatch):
    add_the_toy(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    matrix = matrix_file(MATRIX, write(tmp_path / "greeter/CMakeLists.txt", PROJECT).parent)
    local = Started(tmp_path / "local", matrix, "--work", tmp_path / "work")
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        cluster.add("afar")
        remote = Started(tmp_path / "remote", matrix, "--cluster", cluster.address).finished()
    for result, place in ((local.finished(), "here"), (remote, "afar")):
        polite, rude = result.json["cells"]
        assert (result.code, polite["status"]) == (1, "passed"), result.output
        assert (rude["status"], rude["reason"]) == ("failed", "shoo is rude")
        for cell, word in ((polite, "hello"), (rude, "shoo")):
            assert [span["stage"] for span in cell["stages"]][-3:] == ["build", "greet", "test"]
            assert [test["verdict"] for test in cell["tests"]] == ["passed"]
            file = result.directory / "artifacts" / cell["id"] / "greeting.txt"
            assert file.read_text() == f"{word} from {place}"


def going_on(status):
    return CellOutcome(status, is_final=False)


@pytest.mark.parametrize(
    ("outcomes", "status", "stages_run"),
    [
        (
            [None, going_on(CellStatus.BUILT), going_on(CellStatus.PASSED), None],
            CellStatus.PASSED,
            4,
        ),
        ([CellOutcome(CellStatus.MISMATCH), going_on(CellStatus.PASSED)], CellStatus.MISMATCH, 1),
        (
            [going_on(CellStatus.BUILD_FAILED), going_on(CellStatus.PASSED)],
            CellStatus.BUILD_FAILED,
            2,
        ),
        (
            [going_on(CellStatus.FAILED), CellOutcome(CellStatus.UNAVAILABLE), None],
            CellStatus.FAILED,
            2,
        ),
        ([going_on(CellStatus.BUILD_FAILED), HANDED_OVER, None], CellStatus.READY, 2),
        ([None], CellStatus.INTERRUPTED, 1),
    ],
)
def test_the_status_that_stages_give(outcomes, status, stages_run):
    left = [*outcomes]
    run = CellRun(SimpleNamespace(id="cell"), context=SimpleNamespace(emit=None))
    assert run_stages(run, [lambda _: left.pop(0)] * len(outcomes)).status is status
    assert len(outcomes) - len(left) == stages_run


def test_artifacts_never_take_the_place_of_a_users_file(tmp_path):
    theirs = write(tmp_path / "artifacts/one/notes.txt", "mine")
    artifacts.save_artifact(tmp_path, "one", "a.bin", b"first")
    artifacts.save_artifact(tmp_path, "one", "a.bin", b"second")
    artifacts.save_artifact(tmp_path, "two", "b.bin", b"")
    assert [file.read_bytes() for file in artifacts.list_artifacts(tmp_path, "one")] == [b"second"]
    for name in ("notes.txt", "../escaped"):
        with pytest.raises(HostError, match="in the way"):
            artifacts.save_artifact(tmp_path, "one", name, b"ours")
    artifacts.clear_artifacts(tmp_path)
    assert sorted(tmp_path.rglob("*")) == [theirs.parents[1], theirs.parent, theirs]
    assert theirs.read_text() == "mine"
