from contextlib import closing

import pytest

from harness.model import events
from harness.model.errors import UsageError
from harness.model.results import (
    CaseResult,
    CellStatus,
    NotRunCause,
    PlannedCell,
    SourceRevision,
    Verdict,
)
from harness.results.journal import JournalWriter, read_run
from harness.results.redaction.redactor import SecretRedactor
from harness.results.run_dir import JOURNAL, RunDirectory

PASSED = CaseResult(binary="b", case="S.A", verdict=Verdict.PASSED)
SKIPPED = CaseResult(binary="b", case="S.C", verdict=Verdict.SKIPPED)
TESTING = events.StageStarted(cell="c1", stage="test")


def not_run(cause):
    return CaseResult(binary="b", case="S.B", verdict=Verdict.NOT_RUN, cause=cause)


def record(directory, cells, *, strict=False, build_only=False, more=(), variables=()):
    """Journals a whole run. Each cell is its final status and its results."""
    ready = [PlannedCell(id=f"c{n}", axes={}, status=CellStatus.READY) for n in range(len(cells))]
    started = events.RunStarted(
        source=SourceRevision(path="/src"),
        command=(),
        jobs=1,
        strict=strict,
        build_only=build_only,
        cells=tuple(ready),
    )
    with closing(
        JournalWriter.begin(RunDirectory(directory, SecretRedactor(variables)), started, [])
    ) as journal:
        for cell, (status, *results) in zip(ready, cells, strict=True):
            cases = tuple(result.case for result in results)
            journal.emit(events.CasesListed(cell=cell.id, binary="b", cases=cases))
            for result in results:
                journal.emit(events.CasesFinished(cell=cell.id, results=(result,)))
            journal.emit(events.CellFinished(cell=cell.id, status=status))
        for event in (*more, events.RunFinished()):
            journal.emit(event)
    assert journal.state.result() == read_run(directory)
    return read_run(directory)


GREEN = (CellStatus.PASSED, PASSED)


@pytest.mark.parametrize(
    ("cells", "options", "code"),
    [
        ([GREEN, (CellStatus.UNAVAILABLE,)], {}, 0),
        ([GREEN, (CellStatus.UNAVAILABLE,)], {"strict": True}, 3),
        ([GREEN, (CellStatus.EXCLUDED,)], {"strict": True}, 0),
        ([(CellStatus.EXCLUDED,), (CellStatus.UNAVAILABLE,)], {"build_only": True}, 3),
        ([(CellStatus.BUILT,)], {}, 3),
        ([(CellStatus.BUILT,)], {"build_only": True}, 0),
        ([(CellStatus.BUILT, not_run(NotRunCause.NO_DEVICE))], {}, 0),
        ([(CellStatus.BUILT, not_run(NotRunCause.NO_DEVICE))], {"strict": True}, 3),
        ([(*GREEN, not_run(NotRunCause.UNREGISTERED))], {"strict": True}, 0),
        ([GREEN, (CellStatus.BUILT, SKIPPED)], {}, 0),
        ([GREEN, (CellStatus.BUILT, SKIPPED)], {"strict": True}, 3),
        ([GREEN, (CellStatus.BUILT, not_run(NotRunCause.UNREGISTERED))], {"strict": True}, 3),
        ([GREEN, (CellStatus.BUILT,)], {"strict": True, "more": [TESTING]}, 3),
        # As in a merge with a run that only built.
        ([GREEN, (CellStatus.BUILT,)], {"strict": True}, 0),
        ([(*GREEN, SKIPPED)], {"strict": True}, 0),
        ([(CellStatus.MISMATCH,), (CellStatus.UNAVAILABLE,)], {"strict": True}, 1),
        ([(CellStatus.FAILED,)], {"more": [events.HostFailed(message="full disk")]}, 4),
    ],
)
def test_exit_codes(tmp_path, cells, options, code):
    assert record(tmp_path, cells, **options).exit_code == code


def test_a_journal_cut_anywhere_opens_and_is_never_green(tmp_path):
    assert record(tmp_path, [GREEN]).exit_code == 0
    whole = (tmp_path / JOURNAL).read_bytes()
    seen = set()
    for length in range(whole.index(b"\n") + 1, len(whole)):
        (tmp_path / JOURNAL).write_bytes(whole[:length])
        run = read_run(tmp_path)
        assert run.exit_code == 130
        seen.add((run.cells[0].status, *(t.cause or t.verdict for t in run.cells[0].tests)))
    assert seen == {
        ("interrupted",),
        ("interrupted", "interrupted"),
        ("interrupted", "passed"),
        ("passed", "passed"),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"format":1', b'"format":2', "newer format"), (b'"passed"', b"???", "line 3, is damaged")],
)
def test_a_journal_that_cannot_be_trusted_is_refused(tmp_path, old, new, message):
    record(tmp_path, [GREEN])
    path = tmp_path / JOURNAL
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_run(tmp_path)


def test_secrets_are_masked_in_free_text_only(tmp_path):
    text = "hunter22 at https://me:pw@example.org/x, true"
    result = CaseResult(binary="b", case="S.hunter22", verdict=Verdict.FAILED, message=text)
    variables = [("API_TOKEN", "hunter22"), ("USE_KEY", "true"), ("HOME", "example")]
    (kept,) = record(tmp_path, [(CellStatus.FAILED, result)], variables=variables).cells[0].tests
    assert kept.message == "*** at https://***@example.org/x, true"
    assert kept.case == "S.hunter22"


@pytest.mark.parametrize("skipped", [0, 1])
def test_journals_that_were_joined_by_hand_are_refused(tmp_path, skipped):
    record(tmp_path, [(CellStatus.PASSED, PASSED)] * (1 + skipped))
    other = (tmp_path / JOURNAL).read_bytes().splitlines(keepends=True)[skipped:]
    record(tmp_path, [(CellStatus.FAILED,)])
    with (tmp_path / JOURNAL).open("ab") as file:
        file.writelines(other)
    with pytest.raises(UsageError, match="belongs to another run"):
        read_run(tmp_path)
