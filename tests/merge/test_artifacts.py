"""A merge carries the artifacts of its inputs into the merged run."""

import pytest

from harness.merge.run import merge_runs
from harness.model.errors import UsageError
from harness.pipeline.options import ReportOptions
from harness.results.artifacts import list_artifacts, save_artifact
from runs import Nights


@pytest.fixture
def run_with(tmp_path):
    nights = Nights(tmp_path)

    def make(artifacts, *, cell="c", cases="a=passed"):
        nights({cell: cases}, commit="c1")
        directory = tmp_path / f"run{nights.day}"
        for name, content in artifacts.items():
            save_artifact(directory, cell, name, content)
        return directory

    return make


def merge(output, *inputs):
    """Return the artifacts of each cell of the merged run."""
    run = merge_runs(inputs, ReportOptions(directory=output))
    return {
        cell.id: {file.name: file.read_bytes() for file in list_artifacts(output, cell.id)}
        for cell in run.cells
    }


def test_each_cell_keeps_its_artifacts_and_no_other_file_is_copied(run_with, tmp_path):
    one, other = run_with({"a.bin": b"\0\xff"}), run_with({"a.bin": b"other"}, cell="d")
    (one / "artifacts/c/notes.txt").write_text("the user's own")
    merged = merge(tmp_path / "merged", one, other)
    assert merged == {"c": {"a.bin": b"\0\xff"}, "d": {"a.bin": b"other"}}
    assert not (tmp_path / "merged/artifacts/c/notes.txt").exists()


def test_a_taken_name_gets_a_number_and_the_red_run_keeps_its_names(run_with, tmp_path):
    green = run_with({"a.txt": b"green", "core": b"green core"})
    red = run_with({"a.txt": b"red", "a.2.txt": b"red too", "core": b"core"}, cases="a=failed")
    assert merge(tmp_path / "merged", green, red)["c"] == {
        "a.txt": b"red",
        "a.2.txt": b"red too",
        "a.3.txt": b"green",
        "core": b"core",
        "core.2": b"green core",
    }


def test_merging_again_leaves_no_artifact_of_the_earlier_merge(run_with, tmp_path):
    one, other = run_with({"a.txt": b"one"}), run_with({"a.txt": b"other"})
    merge(tmp_path / "merged", one, other)
    assert merge(tmp_path / "merged", one) == {"c": {"a.txt": b"one"}}


def test_a_merge_does_not_delete_an_artifact_that_is_its_input(run_with):
    directory = run_with({"tests.xml": b"<testsuite/>"})
    with pytest.raises(UsageError, match="which is an input"):
        merge(directory, directory / "artifacts/c/tests.xml")
    assert (directory / "artifacts/c/tests.xml").exists()
