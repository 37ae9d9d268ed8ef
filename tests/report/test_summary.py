from rich.console import Console

from harness.model.changes import RunChange, RunChanges
from harness.report.terminal.summary import print_run
from harness.report.text import make_console
from records import case, cell, run_of


def printed(run):
    console = Console(record=True, width=200)
    print_run(console, run)
    return console.export_text()


def test_a_cell_from_foreign_junit_has_a_row_and_no_command():
    foreign = cell("py-cxx0-unit", case("a", "failed", "no"), axes={}, toolchain=None)
    text = printed(run_of(cell("gcc13-cxx20-cpu", case("a[1]", "failed", "no")), foreign))
    assert text.count("py-cxx0-unit") == 2
    (command,) = [line for line in text.splitlines() if "reproduce" in line]
    assert "-k gcc13-cxx20-cpu --filter" in command
    assert "a[[]1]" in command


def test_the_last_line_names_the_page_if_there_is_one(tmp_path):
    run = run_of(cell("gcc13-cxx20-cpu"), folder=str(tmp_path))
    assert printed(run).splitlines()[-1] == f"report: {tmp_path}"
    (tmp_path / "index.html").touch()
    assert printed(run).splitlines()[-1] == f"report: {tmp_path / 'index.html'}"


def test_the_changes_come_before_the_totals_and_name_a_new_error():
    broken = cell("gcc13-cxx20-cpu", status="build-failed", reason="a.cpp:1: old")
    new = RunChange(cell=broken.id, after="build-failed", message="b.cpp:2: added")
    text = printed(run_of(broken, changes=RunChanges(since=1, new_failures=(new,))))
    assert text.index("b.cpp:2: added") < text.index("1 cell in 90 s") < text.index("report: ")


def test_a_run_that_was_killed_after_its_last_cell_says_so():
    assert "interrupted: " in printed(run_of(cell("gcc13-cxx20-cpu", case("a")), exit_code=130))


def test_no_text_of_a_test_is_a_command_to_github(monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    odd = "::error::a\n ::error::b\r::error::c ##[error]d"
    print_run(make_console(), run_of(cell("gcc13-cxx20-cpu", case(odd, "failed", odd, binary=odd))))
    text = capsys.readouterr().out
    assert ("## [error]d" in text, "##[" in text) == (True, False)
    assert not [line for line in text.splitlines() if line.lstrip().startswith("::")]


def test_a_failed_check_is_shown_however_early_and_only_once():
    output = "Error=expected\n[fail] sum [1][0]\n" + "[pass] fails politely\n" * 50
    failed = case(None, "failed", "exit status 1", output=output)
    text = printed(run_of(cell("gcc13-cxx17-cpu", failed), cell("gcc13-cxx20-cpu", failed)))
    assert text.count("[fail] sum") == text.count("as in gcc13-cxx17-cpu") == 1
    assert "Error=" not in text
