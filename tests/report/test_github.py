import re
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

from harness.model.changes import RunChange, RunChanges
from harness.model.results import CompilerDiagnostic, SourceRevision
from harness.report.github import report_to_github
from records import case, cell, run_of
from support import write

ODD = "100%0A, a::b\r\n::stop-commands::x\n\n</pre></code><script>\n\n[a](b) ![c](d) ``` | \x1b"


@pytest.fixture
def announced(tmp_path, monkeypatch, capsys):
    """The summary, and each annotation as the runner would read it."""
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path / "work"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    write(tmp_path / "work/fuser/src/a,b.cpp", "")

    def call(*cells, source=tmp_path / "work/fuser", **more):
        report_to_github(run_of(*cells, source=SourceRevision(path=str(source)), **more))
        annotations = []
        for line in capsys.readouterr().out.splitlines():
            level, given, message = re.fullmatch(r"::(error|warning) ?([^:]*)::(.*)", line).groups()
            pairs = (each.split("=", 1) for each in given.split(",") if each)
            fields = {name: unquote(value) for name, value in pairs}
            annotations.append({"level": level, "message": unquote(message), **fields})
        return (tmp_path / "summary.md").read_text("utf-8"), annotations

    return call


@pytest.mark.parametrize("elsewhere", [None, "D:\\a\\repo\\fuser", "/other/runner/fuser"])
def test_a_cause_is_annotated_once_at_its_line(announced, tmp_path, elsewhere):
    source = elsewhere or tmp_path / "work/fuser"
    failure = case("Ir.Fold", "failed", f"{source}/src/a,b.cpp:7: Failure\n50% is not 1")
    warnings = tuple(
        CompilerDiagnostic(severity="warning", file=file, line=3, message="unused", flag="-Wunused")
        for file in (f"{source}/src/a,b.cpp", __file__)
    )
    cells = [cell(f"gcc{n}-cxx20-cpu", failure, diagnostics=warnings) for n in (13, 14)]
    changes = RunChanges(
        since=1.0, fixed=(RunChange(cell=cells[0].id, binary="t", case="Was.Red"),)
    )
    summary, (error, warning) = announced(*cells, source=source, changes=changes)
    assert (error["level"], error["file"], error["line"]) == ("error", "fuser/src/a,b.cpp", "7")
    assert (warning["file"], warning["line"]) == ("fuser/src/a,b.cpp", "3")
    command = "harness run matrix.toml -k gcc13-cxx20-cpu --filter Ir.Fold"
    for text in (summary, error["message"]):
        assert all(part in text for part in ("50% is not 1", "gcc14-cxx20-cpu", command))
    assert all(part in summary for part in ("Failed", "1 cause", "gcc14 cpu", "Was.Red"))


def test_text_from_tests_stays_text(announced):
    odd = cell("gcc13-cxx20-cpu", case(ODD, "failed", ODD, binary=ODD, output=ODD))
    changes = RunChanges(since=1.0, commit=ODD, fixed=(RunChange(cell=ODD, case=ODD, message=ODD),))
    absent = cell(f"gcc9-cxx20-{ODD}", status="unavailable", reason=ODD)
    summary, annotations = announced(odd, absent, errors=(ODD,), changes=changes)
    assert [each["message"].startswith("100%0A, a::b\n::stop") for each in annotations] == [
        True
    ] * 2
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(summary)
    assert "script" not in tags
    # Markdown is read outside HTML blocks, which end at </pre>, or else at an empty line.
    blocks = re.sub(r"(?ms)^<pre>.*?</pre>$", "", summary).split("\n\n")
    markdown = [b for b in blocks if not re.match(r"<(p|h4|table|details)\b", b)]
    assert "[a](b)" in summary
    assert "[a](b)" not in "".join(markdown)


def test_the_limits_hold_whatever_the_runs(announced):
    def failure(n):
        return case(f"A.{n}", "failed", f"a{n}.cpp:1: Failure\n" + "&\U0001f600" * 5000)

    warnings = tuple(
        CompilerDiagnostic(severity="warning", file="src/a,b.cpp", line=n, message="w")
        for n in range(30)
    )
    cells = [cell(f"gcc{n}-cxx20-cpu", failure(n), diagnostics=warnings) for n in range(300)]
    for _ in range(3):
        summary, annotations = announced(*cells)
        assert len(summary.encode()) < 2**20
    assert "The rest does not fit" in summary
    assert [each["level"] for each in annotations] == ["error"] * 10 + ["warning"] * 10
    assert annotations[9]["message"] == "And 291 more causes of failure."
    assert max(len(each["message"]) for each in annotations) <= 4096


def test_elsewhere_nothing_is_said(monkeypatch, capsys):
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    report_to_github(run_of(cell("gcc13-cxx20-cpu", case("A.a", "failed"))))
    assert capsys.readouterr().out == ""


def test_changes_count_once_and_a_new_cell_is_named(announced):
    warnings = tuple(RunChange(cell=id, message=f"my a.cpp:3: says {id}") for id in ("one", "two"))
    summary, _ = announced(
        changes=RunChanges(since=1.0, new_warnings=warnings, first_seen=("three",))
    )
    assert all(each in summary for each in ("New warnings: 1", "one, two", "<code>three</code>"))


def test_a_run_of_some_cases_is_not_headed_as_a_pass(announced):
    summary, _ = announced(cell("gcc13-cxx20-cpu", case("A.a")), narrowed=True)
    assert summary.startswith("## ⚠️ Passed in part\n\n<p>Only some of the cases")
