"""Merges of journals that are written here, for what real runs would need a GPU or a crash for."""

import os

import pytest

from harness import HarnessError
from harness.merge.run import merge_runs
from harness.model import events
from harness.model.errors import UsageError
from harness.model.results import (
    CellStatus,
    CompilerDiagnostic,
    MatrixShard,
    NotRunCause,
    PlannedCell,
    ResourceWait,
    SourceRevision,
)
from harness.pipeline.options import ReportOptions
from harness.pipeline.planning import plan_as_written
from harness.report.analysis.evidence import reproduce_command
from harness.results.journal import JournalWriter, read_run
from harness.results.redaction.redactor import SecretRedactor
from harness.results.run_dir import RunDirectory
from records import case
from support import needs_posix, write

ID = "host-cxxdefault-cuda-sm90"
WARNING = CompilerDiagnostic(severity="warning", message="unused")


@pytest.fixture
def directory(tmp_path):
    def make(name, status, *tests, id=ID, at=100.0, end=(), said=(), commit="c1", **more):
        """A run of one cell, ten seconds long. With `end=None` it was killed."""
        planned = PlannedCell(id=id, axes={"backend": "cuda-sm90"}, status=CellStatus.READY)
        fields = {"command": ("harness", name), "jobs": 1, "strict": False, "build_only": False}
        source = SourceRevision(path="/src", commit=commit)
        started = events.RunStarted(at=at, source=source, cells=(planned,), **fields | more)
        write(tmp_path / name / "logs" / id / "build.log", name)
        journal = JournalWriter.begin(
            RunDirectory(tmp_path / name, SecretRedactor(())), started, ()
        )
        journal.emit(events.StageStarted(at=at, cell=id, stage=name))
        for event in [*said, events.CasesFinished(at=at + 10, cell=id, results=tests)]:
            journal.emit(event)
        if end is not None:
            journal.emit(events.CellFinished(at=at + 10, cell=id, status=CellStatus(status)))
            journal.emit(events.RunFinished(at=at + 10, **dict(end)))
        journal.close()
        return tmp_path / name

    return make


@pytest.fixture
def merged(tmp_path):
    def both_ways(*directories, expected=(), **flags):
        reporting = ReportOptions(directory=tmp_path / "merged", **flags)
        backwards = merge_runs(directories[::-1], reporting, expected)
        run = merge_runs(directories, reporting, expected)
        assert run == read_run(tmp_path / "merged")
        statuses = [{cell.id: cell.status for cell in each.cells} for each in (run, backwards)]
        assert (statuses[0], run.exit_code) == (statuses[1], backwards.exit_code)
        return run

    return both_ways


def stranded(name, **more):
    return case(name, "not-run", cause=NotRunCause.NO_DEVICE, **more)


@pytest.mark.parametrize(
    "before", [(), (stranded(None),), (stranded("A.a"), stranded("A.b"), stranded("A.other"))]
)
def test_a_build_and_its_tests_give_the_tested_result(directory, merged, before):
    common = {"shard": MatrixShard(number=1, count=1, whole="w", places={ID: 0}), "strict": True}
    said = [events.BuildFinished(at=101, cell=ID, diagnostics=(WARNING,))]
    built = directory("build", "built", *before, build_only=not before, said=said, **common)
    results = case("A.a"), case("A.b", "skipped")
    run = merged(built, directory("test", "passed", *results, at=500.0, **common))
    (cell,) = run.cells
    assert (run.exit_code, cell.status, cell.tests) == (0, "passed", results)
    assert cell.diagnostics == (WARNING,)
    assert [(s.start, s.seconds) for s in cell.stages] == [(0, 10), (10, 390), (400, 10)]
    assert reproduce_command(run, cell).startswith("harness test ")


def test_a_united_cell_keeps_its_waits_and_what_never_ran(directory, merged):
    waits = (ResourceWait(start=1, seconds=8),)
    said = [
        events.WaitsRecorded(at=109, cell=ID, waits=waits),
        events.BuildLeftIncomplete(at=109, cell=ID, unbuilt=("tool",), never_ran=("t",)),
    ]
    broken = directory("build", "build-failed", said=said)
    (cell,) = merged(broken, directory("test", "passed", case("A.a"), at=500.0)).cells
    assert (cell.stages[0].waits, cell.unbuilt, cell.never_ran) == (waits, ("tool",), ("t",))


def test_tests_of_some_cases_leave_the_others_not_run(directory, merged):
    built = directory("build", "built", stranded("A.a"), stranded("A.b"), strict=True)
    first = directory("first", "passed", case("A.a"), narrowed=True)
    run = merged(built, first)
    assert (run.exit_code, run.cells[0].status) == (3, "built")
    run = merged(built, first, directory("second", "passed", case("A.b"), narrowed=True))
    assert (run.exit_code, run.cells[0].status) == (0, "passed")


def test_a_strict_run_is_judged_by_the_rule_that_its_journal_names(directory, merged):
    idle = directory("idle", "built", case("A.a", "skipped"), strict=True)
    assert (read_run(idle).exit_code, merged(idle).exit_code) == (3, 3)
    journal = idle / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"strict_needs_case":true,', b""))
    assert (read_run(idle).exit_code, merged(idle).exit_code) == (0, 0)


def test_a_build_does_not_make_up_for_a_host_that_could_not_test_it(directory, merged):
    built = directory("build", "built", build_only=True)
    assert merged(built, directory("test", "unavailable")).cells[0].status == "unavailable"


@pytest.mark.parametrize("status", ["failed", "build-failed"])
def test_a_green_duplicate_hides_no_red_one(directory, merged, tmp_path, status):
    red = directory("red", status, case("A.a", "crashed"), case("A.b"))
    other = directory("other", "failed", case("A.a"), case("A.b", "failed"))
    run = merged(directory("green", "passed", case("A.a"), case("A.b"), at=900.0), red, other)
    (cell,) = run.cells
    assert (run.exit_code, cell.status) == (1, status)
    assert {test.case: test.verdict for test in cell.tests} == {"A.a": "crashed", "A.b": "failed"}
    logs = {log.name: log.read_text() for log in tmp_path.glob("merged/logs/*/*")}
    assert (logs["build.log"], len(logs)) == ("red", 3)


@pytest.mark.parametrize(
    ("status", "how", "code"),
    [
        ("passed", {}, 0),
        ("passed", {"end": None}, 130),
        ("interrupted", {"end": {"signal": 15}}, 143),
        ("interrupted", {"end": {"failed_fast": True}}, 1),
        ("passed", {"said": [events.HostFailed(at=100, message="full")]}, 4),
        ("unavailable", {}, 0),
        ("unavailable", {"strict": True}, 3),
    ],
)
def test_how_a_run_ended_carries_over(directory, merged, status, how, code):
    good = directory("good", "passed", case("A.a"), id="other", at=300.0)
    run = merged(directory("one", status, case("A.a"), **how), good)
    assert (run.exit_code, run.seconds, run.cells[0].seconds) == (code, 210, 10)
    commands = [reproduce_command(run, cell) for cell in run.cells]
    assert commands == [f"harness one -k {ID}", "harness good -k other"]


def test_what_does_not_belong_together_is_refused(directory, merged):
    with pytest.raises(HarnessError, match="different commits, c2 and c1"):
        merged(directory("a", "passed"), directory("b", "passed", commit="c2"))
    shards = [
        directory(f"of{n}", "passed", shard=MatrixShard(number=1, count=n, whole="w"))
        for n in (2, 3)
    ]
    with pytest.raises(HarnessError, match="different splits"):
        merged(*shards)
    with pytest.raises(HarnessError, match="does not exist"):
        merged(shards[0] / "none")


def test_a_shard_has_to_bring_all_its_cells(directory, merged):
    shard = MatrixShard(number=1, count=1, whole="w", places={"lost": 0, ID: 1})
    run = merged(directory("a", "passed", case("A.a"), shard=shard))
    assert [(cell.id, cell.status) for cell in run.cells] == [
        ("lost", "interrupted"),
        (ID, "passed"),
    ]
    assert run.exit_code == 4


def test_a_matrix_says_which_cells_are_owed(directory, merged, load):
    text = "[axes]\nbackend = ['cpu', 'sycl', 'cuda-sm90']\n[[exclude]]\nwhen.backend = 'sycl'"
    expected = plan_as_written(load(text), (), offline=True).cells
    run = merged(directory("a", "passed", case("A.a")), expected=expected)
    assert [cell.status for cell in run.cells] == ["interrupted", "excluded", "passed"]
    assert (run.exit_code, "host-cxxdefault-cpu" in run.errors[0]) == (4, True)


def test_a_merge_replaces_only_the_numbered_logs_that_it_wrote(directory, merged, tmp_path):
    runs = [directory(name, "passed", case("A.a")) for name in "abc"]
    merged(*runs[:2])
    mine = write(tmp_path / "merged/logs" / ID / "build.3.log", "mine")
    with pytest.raises(UsageError, match=r"build\.3\.log is not part of the earlier run"):
        merged(*runs)
    merged(runs[0])
    assert {log.name: log.read_text() for log in mine.parent.iterdir()} == {
        "build.log": "a",
        "build.3.log": "mine",
    }


@needs_posix("symbolic links")
def test_a_link_among_the_logs_is_not_followed(directory, merged, tmp_path):
    source = directory("a", "passed")
    (source / "logs" / ID / "other.log").symlink_to(write(tmp_path / "private", "mine"))
    merged(source)
    assert [log.name for log in tmp_path.glob("merged/logs/*/*")] == ["build.log"]


def test_files_of_one_name_are_cells_of_their_own(merged, tmp_path):
    text = "<testsuite><testcase name='a'/></testsuite>"
    run = merged(*(write(tmp_path / name / "out.xml", text) for name in ("unit", "gui 1.2")))
    assert [cell.id for cell in run.cells] == ["junit-unit-out", "junit-gui_1_2-out"]
    assert run.exit_code == 0


def test_no_case_vanishes_from_a_cell_that_was_only_built(directory, merged, tmp_path):
    history = tmp_path / "history"
    merged(
        directory("earlier", "failed", case("A.a"), case("A.b", "failed"), at=1.0), history=history
    )
    others = directory("test", "passed", case("A.a"), id="other")
    changes = merged(directory("build", "built", build_only=True), others, history=history).changes
    assert (changes.vanished, [each.case for each in changes.unresolved]) == ((), ["A.b"])


def test_a_shards_build_does_not_hide_that_its_tests_are_missing(directory, merged):
    def both(n):
        own = {"id": f"c{n}", "shard": MatrixShard(number=n, count=2, whole="w")}
        built = directory(f"build{n}", "built", build_only=True, **own)
        return built, directory(f"test{n}", "passed", case("A.a"), at=500.0, **own)

    (build1, test1), (build2, test2) = both(1), both(2)
    run = merged(build1, build2, test1)
    assert (run.exit_code, "shard 2/2 is only built" in run.errors[0]) == (4, True)
    for whole in ([build1, build2], [build2, test1], [build1, build2, test1, test2]):
        assert merged(*whole).exit_code == 0


@pytest.mark.parametrize(("end", "status"), [((), "passed"), (None, "interrupted")])
def test_what_a_lost_worker_said_stays_void(directory, merged, end, status):
    said = [
        events.CasesFinished(at=101, cell=ID, results=(case("A.lost", "crashed"),)),
        events.CellFinished(at=101, cell=ID, status=CellStatus.FAILED),
        events.CellReset(at=102, cell=ID, reason="its worker was lost"),
    ]
    cluster = directory("cluster", "passed", case("A.a"), said=said, end=end)
    for others in ([], [directory("build", "built", build_only=True, at=1.0)]):
        (cell,) = merged(cluster, *others).cells
        assert (cell.status, cell.tests) == (status, (case("A.a"),))
        assert cell.notes == ("its worker was lost",)


def test_a_second_merge_of_the_same_junit_is_not_compared_with_itself(merged, tmp_path):
    file = write(tmp_path / "out.xml", "<testsuite><testcase><failure/></testcase></testsuite>")
    flags = {"history": tmp_path / "history", "fail_on_new": True}
    os.utime(file, (100, 100))
    assert merged(file, **flags).changes.since is None
    os.utime(file, (200, 200))
    assert merged(file, **flags).exit_code == 0
