"""Every report of a comparison shows its regressions, and calls nothing unknown fine."""

import io
import json
from pathlib import Path

import pytest
from rich.console import Console

from harness.model import events
from harness.model.comparison import (
    BenchmarkChange,
    ChangeKind,
    ComparedPair,
    CompileTime,
    KernelChange,
    RegressionOrigin,
    SpeedVerdict,
)
from harness.model.results import CellStatus, PlannedCell, SourceRevision
from harness.report import print_run, write_comparison
from harness.report.analysis.comparison import pair_tables
from harness.report.analysis.headline import run_headline
from harness.report.markdown import as_markdown
from harness.results import RunState
from harness.results.redaction.redactor import SecretRedactor

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J##[error]"


def kernel(spills, name="reduce(float*, int)", **more):
    counts = {"registers": (40, 32), "shared_bytes": (0, 0), "instructions": (212, 260)}
    named = {"name": name, "architecture": "sm90", "change": ChangeKind.CHANGED}
    return KernelChange(**named, **counts, spill_bytes=spills, **more)


def benchmark(verdict, name="Sum/4096", **more):
    measured = {"ratio": 1.21, "interval": (1.18, 1.24), "verdict": SpeedVerdict(verdict)}
    return BenchmarkChange(binary="bench_sum", name=name, **measured, **more)


def compared(*, gate=False, strict=False, finished=True, **found):
    cells = tuple(
        PlannedCell(id=f"gcc-cxx{std}-cpu", axes={"std": std}, status=CellStatus.READY)
        for std in (17, 20)
    )
    facts = {"source": SourceRevision(path="/src"), "command": (), "jobs": 1, "cells": cells}
    state = RunState(events.RunStarted(**facts, strict=strict, build_only=True), Path("run"))
    for cell in cells:
        state.apply(events.CellFinished(cell=cell.id, status=CellStatus.BUILT))
    pair = ComparedPair(old=cells[0].id, new=cells[1].id, **found)
    state.apply(events.PairCompared(pair=pair, fail_on_regression=gate))
    state.apply(events.RunFinished(signal=None if finished else 2))
    return state.result()


def printed(run):
    print_run(Console(file=(text := io.StringIO()), width=1000), run)
    return text.getvalue()


@pytest.mark.parametrize(
    ("found", "codes", "word"),
    [
        ({}, (0, 0, 0), "Compared"),
        ({"benchmarks": (benchmark("faster"), benchmark("same"))}, (0, 0, 0), "Compared"),
        ({"kernels": (kernel((96, 0)), kernel((None, 96)), kernel((8, 8)))}, (0, 0, 0), "Compared"),
        ({"benchmarks": (benchmark("slower"),)}, (0, 1, 0), "Regressed"),
        ({"kernels": (kernel((0, 96)),)}, (0, 1, 0), "Regressed"),
        ({"kernels": (kernel((8, 96)),), "errors": ("unreadable",)}, (3, 1, 3), "Regressed"),
        ({"benchmarks": (benchmark("unclear"),)}, (0, 0, 3), "Compared in part"),
        ({"errors": ("unreadable",)}, (3, 3, 3), "Incomplete"),
        ({"skipped": "it is unavailable"}, (3, 3, 3), "Incomplete"),
        ({"finished": False}, (130, 130, 130), "Interrupted"),
    ],
)
def test_the_exit_code_by_default_with_the_gate_and_when_strict(found, codes, word):
    runs = compared(**found), compared(gate=True, **found), compared(strict=True, **found)
    assert tuple(run.exit_code for run in runs) == codes
    headline = run_headline(runs[0])
    assert (headline.word, headline.tone == "green") == (word, word == "Compared")
    write_comparison(runs[0], file := io.BytesIO())
    assert json.loads(file.getvalue())["complete"] is (codes[0] == 0)


def test_the_terminal_shows_every_regression_among_many_changes():
    changed = [kernel((0, 0), f"plain{n}") for n in range(30)]
    spilling = [kernel((0, 96), f"spills{n}") for n in range(25)]
    text = printed(compared(kernels=(*changed, *spilling), kernels_compared=60))
    assert "kernels: 55 changed, 5 with the same code" in text
    assert "spills24" in text and "plain0" not in text and "and 30 more" in text
    assert "comparison: 25 regressions" in text and "built, not passed" not in text


def test_only_a_large_change_of_compile_time_gets_a_row():
    seconds = {"noise": (0.1, 0.4), "long": (20.0, 22.0), "doubled": (2.0, 4.0), "new": (None, 3.0)}
    times = tuple(CompileTime(object=name, seconds=both) for name, both in seconds.items())
    (table,) = pair_tables(ComparedPair(old="a", new="b", compile_times=times))
    assert [row.name for row in table.rows] == ["new", "doubled"]
    assert table.summary == "22.1 s -> 26.4 s for 3 objects of both sides"


@pytest.fixture
def hostile():
    origin = RegressionOrigin(builds=1, evidence=HOSTILE)
    return compared(
        kernels=(kernel((0, 96), HOSTILE, diff=f"-MOV\n\n# x\n+{HOSTILE}", origin=origin),),
        benchmarks=(benchmark("slower", HOSTILE, reason=HOSTILE),),
        notes=(HOSTILE,),
        errors=(HOSTILE,),
    )


def test_names_and_diffs_stay_text_in_the_terminal_and_the_summary(hostile):
    text, summary = printed(hostile), as_markdown(hostile, 10**6)
    assert text.count("<img") == summary.count("&lt;img") - 1 == 7
    assert "<img" not in summary and "\n# x" not in summary
    assert not any(each in text + summary for each in ("\x1b", "##[error]"))


def test_the_page_shows_the_tables_and_opens_a_diff(hostile, page_of):
    page = page_of(hostile)
    assert page.inner_text("h1").startswith("Regressed")
    assert page.locator("#comparison .tag").all_inner_texts() == ["slower", "began to spill"]
    assert not page.locator("#comparison img").count()
    assert not page.is_visible(".diff")
    page.click("#comparison td summary")
    assert page.inner_text(".diff .red") == "-MOV"
    page.click("nav >> text=Time")
    page.wait_for_selector("#comparison", state="hidden")


def test_a_secret_in_a_kernels_diff_or_origin_is_redacted():
    origin = RegressionOrigin(builds=1, evidence="since hunter2hunter2")
    changed = kernel((0, 96), diff='+"hunter2hunter2"', origin=origin)
    pair = ComparedPair(old="a", new="b", kernels=(changed,))
    event = events.PairCompared(pair=pair, fail_on_regression=False)
    (kept,) = SecretRedactor([("API_TOKEN", "hunter2hunter2")]).record(event).pair.kernels
    assert (kept.diff, kept.origin.evidence) == ('+"***"', "since ***")
