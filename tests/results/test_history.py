import shutil
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest

from harness.model.errors import UsageError
from harness.model.results import Verdict
from harness.pipeline import run_lifecycle
from harness.results.history import store
from harness.results.journal import read_run
from runs import Cell, Nights, a_week_of, news


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path)


@pytest.fixture
def past(monkeypatch):
    """What the page was given by the latest run."""
    given = []

    def write_page(run, past, path):
        given[:] = past

    monkeypatch.setattr(run_lifecycle, "write_html_report", write_page)
    return given


def execute(file, statement):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(statement).fetchall()


def test_only_what_is_new_fails_a_run(night):
    nights = "a=failed b=passed", "a=failed b=passed", "a=failed b=failed"
    runs = [night(cases, fail_on_new=True) for cases in nights]
    assert [run.exit_code for run in runs] == [1, 0, 1]
    assert read_run(night.directory / "run2") == runs[1]
    assert night(nights[2]).exit_code == 1


@pytest.mark.parametrize("red", ["a=failed", Cell(status="configure-failed")])
def test_a_failure_stays_new_for_the_commit_that_brought_it(night, red):
    night("a=passed", commit="good")
    commits = "bad", "bad", "bad", "next", "next", "bad"
    runs = [night(red, commit=commit, fail_on_new=True) for commit in commits]
    assert [run.exit_code == 1 for run in runs] == [True, True, True, False, False, True]
    assert [change.before for change in runs[2].changes.new_failures] == ["passed"]
    assert not runs[2].changes.still_failing


@pytest.mark.parametrize("red", ["a=failed", Cell(status="configure-failed")])
@pytest.mark.parametrize("green", ["fix", "good"])
def test_a_failure_stays_new_for_its_commit_after_another_has_brought_it_too(night, red, green):
    for cell, commit in (("a=passed", "good"), (red, "bad"), ("a=passed", green), (red, "other")):
        night(cell, commit=commit)
    commits = "bad", "other", "next", "bad"
    runs = [night(red, commit=commit, fail_on_new=True) for commit in commits]
    assert [run.exit_code == 1 for run in runs] == [True, True, False, True]


def test_running_a_commit_again_keeps_old_failures_old(night):
    night("a=failed b=passed", commit="one")
    night("a=failed b=failed", commit="two")
    assert news(night("a=failed b=failed", commit="two")) == {"still_failing": "a b"}
    again = night("b=failed", commit="two", narrowed=True, fail_on_new=True)
    assert news(again) == {"new_failures": "b", "unresolved": "a"}
    mended = night("a=failed b=passed", commit="two", fail_on_new=True)
    assert (mended.exit_code, news(mended)) == (0, {"fixed": "b", "still_failing": "a"})


def test_a_first_commit_stays_red_and_runs_without_one_are_not_alike(night):
    for cell, commit, codes in (("one", "first", [1, 1]), ("two", None, [1, 0])):
        runs = [night({cell: "a=failed"}, commit=commit, fail_on_new=True) for _ in codes]
        assert [run.exit_code for run in runs] == codes


def test_the_page_gets_the_last_fourteen_runs_with_their_lists_shared(night, past):
    for _ in range(16):
        night({"one": "a=passed b=forbidden", "two": "a=skipped b=failed"})
    assert [run.commit for run in past] == [f"commit{day}" for day in range(2, 16)]
    one, two = past[0].cells["one"], past[-1].cells["two"]
    assert one.cases is two.cases
    assert (one.status, one.cases) == ("failed", (("t", "a"), ("t", "b")))
    assert [[*Verdict][code] for code in one.verdicts] == ["passed", "flaky"]


def test_the_codes_of_verdicts_are_those_in_existing_files():
    assert " ".join(Verdict) == (
        "passed skipped disabled flaky expected-failure unexpected-pass "
        "failed crashed timed-out not-run"
    )


def test_a_run_that_is_added_again_is_not_compared_with_itself(night, past):
    night("a=passed")
    for lead in (0, 0, 600.0004):  # With another shard, a merged run may begin earlier.
        assert news(night("a=failed", day=400, lead=lead)) == {"new_failures": "a"}
    assert news(night("a=failed")) == {"still_failing": "a"}
    assert len(past) == 1


def test_an_old_run_is_compared_with_those_before_it(night):
    for day, cases in ((1, "a=passed"), (3, "a=failed"), (4, "a=failed"), (5, "a=passed")):
        night(cases, day=day)
    assert news(night("a=failed", day=2)) == {"new_failures": "a"}
    assert news(night("a=passed", day=6)) == {}


def test_old_runs_go_and_the_file_shrinks_but_baselines_stay(night, past):
    night({"rare": "a=failed", "c": "a=failed"})
    for day in range(5):
        night(" ".join(["a=skipped", *(f"{hash((day, n))}=passed" for n in range(2000))]))
    size = night.history.stat().st_size
    night("a=skipped", day=500, history_days=2)
    night("a=skipped", history_days=2)
    night("a=skipped", history_days=2)
    assert [run.commit for run in past] == ["commit500", "commit501"]
    assert night.history.stat().st_size < size / 2
    assert news(night({"rare": "a=failed", "c": "a=failed"})) == {"still_failing": "a a"}


def test_the_count_is_capped_and_a_cell_that_left_is_forgotten(night, past, monkeypatch):
    monkeypatch.setattr(store, "MAX_HISTORY_RUNS", 3)
    monkeypatch.setattr(store, "MAX_ABSENCES", 5)
    night({"left": "a=passed"}, day=-100)
    for day in range(6):
        night("a=passed", day=day)
    assert len(past) == 3
    assert night({"left": "a=passed"}).changes.first_seen == ("left",)


def test_the_one_file_can_be_carried_elsewhere(night, tmp_path):
    night.history.touch()
    night("a=failed")
    assert [path.name for path in tmp_path.glob("*history*")] == ["history.sqlite"]
    other = Nights(tmp_path / "other")
    other.directory.mkdir()
    shutil.move(night.history, other.history)
    assert news(other("a=failed", day=2, source="/else")) == {"still_failing": "a"}


def test_runs_side_by_side_lose_nothing(night, tmp_path):
    cells = ["one", "two", "three"]
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        list(pool.map(a_week_of, cells, [tmp_path] * 3))
    assert news(night(dict.fromkeys(cells, "a=failed"), day=9)) == {"still_failing": "a a a"}
    assert execute(night.history, "SELECT count(*) FROM records WHERE NOT is_summary") == [(24,)]


def truncated(night):
    night("a=passed")
    night.history.write_bytes(night.history.read_bytes()[:5000])


def newer(night):
    night("a=passed")
    execute(night.history, "PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda night: night.history.write_text("x"), "is not a history"),
        (lambda night: execute(night.history, "CREATE TABLE theirs (x)"), "is not a history"),
        (newer, "newer format"),
        (truncated, "is damaged. Delete it"),
    ],
)
def test_a_file_that_cannot_serve_is_refused_first_and_left_alone(night, spoil, expected):
    spoil(night)
    content = night.history.read_bytes()
    with pytest.raises(UsageError, match=expected):
        night("a=passed", day=9)
    assert night.history.read_bytes() == content
    assert not (night.directory / "run9").exists()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_text("something else"),
        lambda file: execute(file, "UPDATE records SET rest = x'00'"),
        lambda file: execute(file, "DELETE FROM lists"),
    ],
)
def test_trouble_at_the_end_costs_no_report_and_excuses_nothing(night, spoil):
    night("a=failed")
    run = night("a=failed", fail_on_new=True, during=lambda: spoil(night.history))
    assert (run.exit_code, run.changes, run.seconds) == (4, None, 1)
    assert "not added to its history" in run.errors[0]
    assert "<failure" in (night.directory / "run2/junit.xml").read_text()
