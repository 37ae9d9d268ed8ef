"""What --last-failed chooses, after runs that are made of events alone."""

import pytest

from harness.engine.planning import plan_as_written
from harness.engine.rerun import last_run, only_failures
from harness.record.folder import REPORTS, make_latest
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
        make_latest(REPORTS / f"run{nights.day}")

    return record


@pytest.fixture
def chosen(load):
    """Gives each chosen cell with its cases, or with None if it is to run whole."""
    whole = plan_as_written(load("[axes]\nstd = [17, 20]"), (), offline=True)

    def choose(report=None, look_back=True):
        plan, named = only_failures(whole, last_run(report), look_back=look_back)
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
    # The run that this folder held before is lost.
    assert chosen(REPORTS / "run2") == {OLD: None, NEW: None}
