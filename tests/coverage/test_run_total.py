"""The total of a run, its history and its merges, from journals that are made of events alone."""

import shutil
from itertools import count

import pytest

from coverage_files import cobertura, hits
from harness.coverage.counts import FileCounts, encode_counts, merge_file
from harness.merge.run import merge_runs
from harness.model import events
from harness.model.coverage import CoverageMeasurement, percent_of
from harness.model.errors import UsageError
from harness.model.results import (
    CaseAttempt,
    CellStatus,
    NotRunCause,
    PlannedCell,
    SourceRevision,
    Verdict,
)
from harness.pipeline.options import ReportOptions
from harness.pipeline.run_lifecycle import record_run
from harness.report.markdown import as_markdown
from harness.results import SecretRedactor, read_run, save_artifact
from records import case
from runs import DAY, ORIGIN, Nights
from support import write


def file(*lines, digest="same", **more):
    return FileCounts(digest=digest, lines=dict(enumerate(lines, 1)), **more)


@pytest.fixture
def night(tmp_path):
    """Records a run. Each cell is its counts, or else the status with which it ends unmeasured."""
    days = count(1)

    def record(*, result=None, signal=None, narrowed=False, into=None, name="a.cpp", **cells):
        at = ORIGIN + (day := next(days)) * DAY
        ready = {"axes": {}, "status": CellStatus.READY, "wants_coverage": True}
        started = events.RunStarted(
            at=at,
            source=SourceRevision(path="/nowhere/src", commit="c0ffee"),
            command=(),
            jobs=1,
            strict=False,
            build_only=False,
            cells=tuple(PlannedCell(id=id, **ready) for id in cells),
        )

        def work(directory, journal, stop):
            for id, counts in cells.items():
                journal.emit(events.CasesFinished(at=at, cell=id, results=(result or case("a"),)))
                if isinstance(counts, FileCounts):
                    artifact = f"coverage-{day}.json"
                    save_artifact(directory.path, id, artifact, encode_counts({name: counts}))
                    found = CoverageMeasurement(artifact=artifact, narrowed=narrowed)
                    journal.emit(events.CoverageMeasured(at=at, cell=id, measurement=found))
                status = CellStatus("passed" if isinstance(counts, FileCounts) else counts)
                journal.emit(events.CellFinished(at=at, cell=id, status=status))
            return events.RunFinished(at=at, signal=signal)

        history = tmp_path / "history.sqlite"
        reporting = ReportOptions(directory=tmp_path / (into or f"n{day}"), history=history)
        return record_run(started, SecretRedactor([]), reporting, [], work)

    return record


def merge(tmp_path, output, *inputs):
    reporting = ReportOptions(directory=tmp_path / output, history=tmp_path / "history.sqlite")
    return merge_runs([tmp_path / name for name in inputs], reporting).coverage


def test_the_change_is_from_the_last_complete_run_of_the_same_cells(night, tmp_path):
    Nights(tmp_path)("a=passed", day=0)  # This history has no table for coverage yet.
    assert night(c=file(1, 0, 0, 0)).coverage.change is None
    assert night(c=file(1, 1, 1, 1), d=file(0, 0, 0, 0)).coverage.change is None
    assert night(c=file(0, 0, 0, 0), narrowed=True).coverage.change is None
    run = night(c=file(1, 1, 1, 0))
    assert (run.coverage.change.points, run.coverage.change.since) == (50.0, ORIGIN + DAY)
    assert read_run(tmp_path / "n4").coverage == run.coverage
    words = "75.00% of lines (3 of 4, in 1 cell), +50.00 points since the run of 2023-11-15"
    assert words in as_markdown(run, 10_000) and words in (tmp_path / "n4/index.html").read_text()
    assert merge(tmp_path, "again", "n4") == run.coverage


CRASH = CaseAttempt(verdict=Verdict.CRASHED), CaseAttempt(verdict=Verdict.PASSED)


@pytest.mark.parametrize(
    ("how", "gap"),
    [
        ({"narrowed": True}, "only some of the cases"),
        ({"signal": 15}, "cut short"),
        ({"d": "build-failed"}, "d: the status is build-failed"),
        ({"d": "unavailable"}, "d: the status is unavailable"),
        ({"d": "built"}, "d: the cell did not get as far"),
        ({"d": file(1, digest="other"), "e": "excluded"}, "a.cpp: the cells had different texts"),
        ({"result": case("a", "not-run", cause=NotRunCause.NO_DEVICE)}, "did not run"),
        ({"result": case("a", "skipped")}, "no test ran"),
        ({"result": case("a", "flaky", attempts=CRASH)}, "crashed or timed out"),
        ({"result": case("a", "expected-failure", "known failure: x\nSIGSEGV")}, "crashed"),
    ],
)
def test_a_part_is_never_shown_as_the_whole(night, how, gap):
    night(c=file(1, 0))
    run = night(c=file(1, 1), **how)
    (found,) = run.coverage.gaps
    assert gap in found and not run.coverage.complete and not run.coverage.change
    assert "Coverage:</b> 100" not in (text := as_markdown(run, 10_000)) and gap in text


def test_a_merge_counts_each_measurement_once_however_it_comes(night, tmp_path):
    night(c=file(1, 0, 0), narrowed=True), night(c=file(2, 3, 0)), night(d=file(0, 0, 0, 5))
    shutil.copytree(tmp_path / "n2", tmp_path / "copy")
    assert merge(tmp_path, "first", "n1", "n2", "copy").complete
    total = merge(tmp_path, "second", "first", "n3", "n1")
    assert (total.covered, total.lines, total.cells, total.complete) == (3, 4, ("c", "d"), True)
    assert hits(tmp_path / "second") == {"a.cpp": {1: 3, 2: 3, 3: 0, 4: 5}}


def test_a_merge_misses_counts_that_were_not_uploaded(night, tmp_path):
    night(c=file(1, 0)), night(d=file(0, 1))
    write(tmp_path / "n2/artifacts/d/coverage-2.json", "[")
    total = merge(tmp_path, "merged", "n1", "n2")
    assert total.gaps == ("d: the counts under artifacts/ are missing or damaged",)


def test_a_file_above_the_source_directory_raises_the_top(night, tmp_path):
    night(c=file(1), name="../common/a.cpp")
    checkout, files = cobertura(tmp_path / "n1")
    assert (checkout.as_posix(), [*files]) == ("/nowhere", ["common/a.cpp"])


def test_a_users_own_coverage_file_is_never_replaced(night, tmp_path):
    night(c=file(1), into="run"), night(c=file(0), into="run")
    own = write(tmp_path / "run/coverage/lcov.info", "TN:mine\n")
    with pytest.raises(UsageError, match="in the way of the run's coverage"):
        night(c=file(1), into="run")
    night(into="run")
    assert [*own.parent.iterdir()] == [own] and own.read_text() == "TN:mine\n"


def test_branches_are_added_up_only_within_one_compiler():
    one, other = (file(1, compiler="gcc", branches={1: each}) for each in ((1, 0), (0, 2)))
    clang = file(1, compiler="clang", branches={1: (0, 3)})
    assert merge_file([one, other, clang]).branches == {1: (1, 2)}
    assert merge_file([one, clang]) == merge_file([clang, one])
    assert merge_file([one, clang]).branches == {1: (1, 0)}


def test_a_percentage_is_not_rounded_to_all_or_nothing():
    assert [percent_of(n, 10**6) for n in (0, 1, 10**6 - 1, 10**6)] == [0, 0.01, 99.99, 100]
