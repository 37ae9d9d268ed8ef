"""What --last-failed chooses, after runs that are made of events alone."""

import subprocess
from pathlib import Path

import pytest

from harness.model.errors import UsageError
from harness.pipeline.last_failed import last_runs, only_failures
from harness.pipeline.planning import plan_as_written
from harness.results.run_dir import REPORTS, mark_as_latest
from runs import Cell, Nights

OLD, NEW = "host-cxx17-cpu", "host-cxx20-cpu"
BUILT = dict.fromkeys((OLD, NEW), Cell(status="built"))
ONE_FAILS = {OLD: "a=failed b=passed", NEW: "a=passed b=passed"}
ONLY_A = {"t": {"a"}}


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nights = Nights(tmp_path / REPORTS)

    def record(cells, **flags):
        nights(cells, **flags)
        mark_as_latest(REPORTS / f"run{nights.day}")

    return record


@pytest.fixture
def chosen(load):
    """Gives each chosen cell with its cases, or with None if it is to run whole."""
    whole = plan_as_written(load("[axes]\nstd = [17, 20]"), (), offline=True)

    def choose(report=None, look_back=True, source=Path("/src")):
        plan, named = only_failures(whole, last_runs(report, source), look_back=look_back)
        return {cell.id: named.get(cell.id) for cell in plan.cells}

    return choose


def test_runs_without_tests_do_not_hide_the_last_failures(night, chosen):
    night(dict.fromkeys((OLD, NEW), "a=failed b=failed"))
    night(ONE_FAILS)
    night(dict.fromkeys((OLD, NEW), "a=passed"), source="/another/project")
    night(BUILT, build_only=True)
    assert chosen() == {OLD: ONLY_A}
    assert chosen(look_back=False) == {}
    for cell in (Cell(status="unavailable"), Cell(status="interrupted"), "a=not-run"):
        night(dict.fromkeys((OLD, NEW), cell))
        assert chosen() == {OLD: ONLY_A}
    night({OLD: "a=passed"}, narrowed=True)
    night({OLD: Cell(status="built")}, build_only=True)
    assert chosen() == {}


def test_a_cell_that_has_since_failed_to_build_runs_whole(night, chosen):
    night(ONE_FAILS)
    night(BUILT | {NEW: Cell(status="build-failed")}, build_only=True)
    assert chosen() == {OLD: ONLY_A, NEW: None}


def test_a_cell_that_is_not_known_to_pass_runs_whole(night, chosen):
    night({OLD: "a=passed"})
    night(BUILT, build_only=True)
    assert chosen() == {NEW: None}
    # The run that this directory held before is lost.
    assert chosen(REPORTS / "run2") == {OLD: None, NEW: None}


def test_a_later_run_of_another_project_is_passed_over(night, chosen):
    night(dict.fromkeys((OLD, NEW), "a=failed b=failed"))
    night(ONE_FAILS)
    night(dict.fromkeys((OLD, NEW), "a=passed"), source="/another/project")
    assert chosen() == chosen(look_back=False) == {OLD: ONLY_A}
    assert chosen(source=Path("/another/project")) == {}
    for asked in ({"report": REPORTS / "run3"}, {"source": Path("/a/third")}):
        with pytest.raises(UsageError, match="is of /another/project, and not of"):
            chosen(**asked)


def test_a_run_serves_a_checkout_that_has_moved(night, chosen, tmp_path):
    git = ["git", "-C", source := tmp_path / "lib", "-c", "user.name=t", "-c", "user.email=t@t"]
    source.mkdir()
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    night(ONE_FAILS, source="/gone/lib", commit=commit)
    night({OLD: "a=passed"}, source="/gone/lib", commit="1" * 40)
    night({OLD: "a=passed"}, source="/gone/sibling", commit=commit)
    assert chosen(source=source) == {OLD: ONLY_A}
