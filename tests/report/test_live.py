import io

from rich.console import Console

from harness.model import events
from harness.model.results import CaseResult, CellStatus, ResourceWait, Verdict
from harness.report.terminal.live import live_view

FAILED = CaseResult(binary="b", case="[bold]S.\x1b]0;x\x07", verdict=Verdict.FAILED)
EVENTS = [
    events.StageStarted(cell="c", stage="test"),
    events.CasesListed(cell="c", binary="b", cases=(FAILED.case, "S.B")),
    events.CasesFinished(cell="c", results=(FAILED,)),
]


def shown(happenings, *, terminal):
    file = io.StringIO()
    console = Console(file=file, force_terminal=terminal, force_interactive=terminal, _environ={})
    with live_view(console) as view:
        for event in happenings:
            view(event)
    return file.getvalue()


def test_without_a_terminal_there_are_plain_lines():
    finished = events.CellFinished(cell="c", status=CellStatus.FAILED)
    lines = shown([*EVENTS, finished], terminal=False).splitlines()
    assert lines[:2] == ["c: test", r"c: b [bold]S.\x1b]0;x\x07 failed"]
    assert lines[2].startswith("c: failed")


def test_a_terminal_gets_a_table_with_progress_and_no_control_from_tests():
    text = shown(EVENTS, terminal=True)
    assert "test 1/2" in text
    assert "\x1b]0;x" not in text


def test_a_cells_waits_are_told_apart_from_its_work():
    waited = events.WaitsRecorded(cell="c", waits=(ResourceWait(start=0, seconds=100),))
    finished = events.CellFinished(cell="c", status=CellStatus.PASSED)
    text = shown([EVENTS[0], waited, EVENTS[0], finished], terminal=False)
    assert text.endswith("c: passed (0 s, and 100 s waiting for cores)\n")
