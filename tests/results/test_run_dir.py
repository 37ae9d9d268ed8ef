"""A run replaces an earlier run's files, and nothing else."""

import os
import shutil

import pytest

from harness.model.errors import UsageError
from harness.report.html.write import write_html_report
from harness.report.junit.split import write_junit_parts
from harness.results.journal import read_run
from harness.results.run_dir import (
    LATEST,
    cell_logs,
    check_triage_can_write,
    mark_as_latest,
    remove_earlier_run,
    remove_reports,
)
from support import FIXTURES, contents, harness, needs_posix, write

CELL = "gcc12-cxx17-cpu"
REDUCTION = "triage/a-0123456789ab"


@pytest.fixture
def earlier(tmp_path):
    directory = shutil.copytree(FIXTURES / "format1/run", tmp_path / "run")
    write_html_report(read_run(directory), (), directory / "index.html")
    write_junit_parts(read_run(directory), directory / "junit")
    for name in ("reduced.cpp", "original.cpp", "report.md", "command.txt"):
        write(directory / REDUCTION / name, "g++ -c reduced.cpp -o /dev/null")
    return directory


def assert_refused(directory, naming, act=lambda directory: remove_earlier_run(directory, ["new"])):
    before = contents(directory.parent)
    with pytest.raises(UsageError, match=naming):
        act(directory)
    assert contents(directory.parent) == before


def test_all_of_an_earlier_run_goes(earlier):
    remove_earlier_run(earlier, [CELL])
    assert [path.name for path in earlier.iterdir()] == ["journal.jsonl"]


def test_what_was_put_among_its_files_stays(earlier):
    names = ["notes.md", "logs/server.log", f"logs/{CELL}/gdb.log", "logs/mine/build.log"]
    names += ["junit/other.xml", "triage/notes.md", f"{REDUCTION}/notes.md"]
    names += [f"logs/{CELL}/build.1.log", f"{REDUCTION}/reduced.c", "triage/experiments.jsonl"]
    theirs = {write(earlier / name, "mine") for name in names}
    assert not theirs.intersection(cell_logs(earlier, CELL))
    theirs.add(write(earlier / f"logs/{CELL}/build.2.log", "mine"))
    remove_earlier_run(earlier, [CELL])
    assert {path for path in earlier.rglob("*") if path.is_file()} == {
        *theirs,
        earlier / "journal.jsonl",
    }


@pytest.mark.parametrize("text", ["", '{"op":"put"}\n', '{"event":"RunStarted","job":7}\n'])
def test_another_programs_journal_makes_no_run_directory(tmp_path, text):
    write(tmp_path / "data/journal.jsonl", text)
    write(tmp_path / "data/logs/new/build.log", "mine")
    assert_refused(tmp_path / "data", "is not a run directory, and its journal.jsonl")


@pytest.mark.parametrize(
    "name", ["index.html", "junit.xml", "junit/part-7.xml", "logs/new/build.log", "logs/new"]
)
def test_a_file_that_the_run_would_overwrite_is_named(earlier, name):
    write(earlier / name, "mine")
    assert_refused(earlier, f"{name.rpartition('/')[2]} is not part of the earlier run")


def test_resuming_keeps_a_page_that_is_not_the_runs(earlier):
    write(earlier / "index.html", "mine")
    assert_refused(earlier, "index.html", remove_reports)


@pytest.mark.parametrize("name", ["index.html", "triage/experiments.jsonl"])
def test_triage_refuses_a_file_that_is_not_the_runs(earlier, name):
    check_triage_can_write(earlier)
    write(earlier / name, "mine")
    before = contents(earlier)
    done = harness("triage", earlier)
    assert (done.returncode, contents(earlier)) == (2, before)
    assert f"{name.rpartition('/')[2]} is not part of the run" in done.stderr


def test_pack_replaces_nothing_but_an_archive(earlier):
    before = contents(earlier)
    done = harness("pack", earlier, "--output", earlier / "journal.jsonl")
    assert (done.returncode, contents(earlier)) == (2, before)
    assert "journal.jsonl is not an archive" in done.stderr


@needs_posix("symbolic links and named pipes")
def test_links_and_pipes_are_not_taken_for_a_runs_files(earlier, tmp_path):
    (earlier / "logs").symlink_to((earlier / "logs").rename(tmp_path / "elsewhere"))
    assert_refused(earlier, "logs is not part of the earlier run")
    (earlier / "journal.jsonl").unlink()
    os.mkfifo(earlier / "journal.jsonl")
    assert_refused(earlier, "is not a run directory")


def test_a_file_of_the_users_is_not_taken_for_the_link_to_the_latest_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(LATEST, "my figures")
    mark_as_latest(LATEST.with_name("20260101-000000"))
    assert LATEST.read_text() == "my figures"
