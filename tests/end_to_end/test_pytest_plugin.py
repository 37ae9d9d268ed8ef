import json
import re
import subprocess
import sys

from scripted import Scripted
from support import environment, show

AXES = "[axes]\nstd = [17, 20]\n"


def pytest(scripted, *arguments, rules=AXES):
    """The outcome of each item, by what follows the file in its id."""
    (scripted.scripts / "log").write_text("")
    scripted.matrix(rules)
    directories = ["--harness-work=work", "--harness-report=run"]
    # Rewriting the assertions of every plugin would take half of pytest's start-up.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "--assert=plain", *directories, *arguments],
        cwd=scripted.directory,
        env=environment(SCRIPTS=scripted.scripts),
        capture_output=True,
        text=True,
    )
    outcomes = {}
    for line in done.stdout.splitlines():
        item, word = re.search(r"toml::(\S+)", line), re.search(r"PASSED|FAILED|SKIPPED", line)
        if item and word:
            outcomes[item[1]] = word[0].lower()
    return done, outcomes


def test_a_matrix_is_collected_as_cells_and_cases(tmp_path):
    scripted = Scripted(tmp_path, t="S.Good\nS.Bad fail\nS.Skips skip\nOther.Case")
    done, outcomes = pytest(scripted, "matrix.toml", "-n", "2", "-k", "not Other")
    assert done.returncode == 1, done.stdout
    expected = {"build": "passed", "t::S.Good": "passed", "t::S.Bad": "failed"}
    expected["t::S.Skips"] = "skipped"
    cells = ["host-cxx17-cpu", "host-cxx20-cpu"]
    assert outcomes == {f"{c}::{item}": word for c in cells for item, word in expected.items()}
    assert "as scripted" in done.stdout
    assert not scripted.starts("Other.Case")
    assert [len(cell["tests"]) for cell in show(tmp_path / "run")["cells"]] == [3, 3]
    for cell in cells:
        assert (tmp_path / "work" / cell / "build/.ninja_log").read_text().count(
            "scripted.cpp.o"
        ) == 1

    scripted.write(t="S.Good\nS.Bad\nS.Skips skip\nOther.Case")
    done, outcomes = pytest(scripted, "matrix.toml", "-n", "2", "--lf")
    assert outcomes == {f"{cell}::t::S.Bad": "passed" for cell in cells}
    assert [start.case for start in scripted.starts()] == ["S.Bad", "S.Bad"]
    assert json.loads((tmp_path / ".pytest_cache/v/cache/lastfailed").read_text()) == {}


def test_cells_that_the_selection_rules_out_are_not_built(tmp_path):
    scripted = Scripted(tmp_path, t="S.One\nS.Two")
    _, outcomes = pytest(scripted, "matrix.toml", "-k", "cxx20 and Two")
    assert outcomes == {"host-cxx20-cpu::t::S.Two": "passed"}
    _, outcomes = pytest(scripted, "matrix.toml::host-cxx20-cpu::t::S.One")
    assert outcomes == {"host-cxx20-cpu::t::S.One": "passed"}
    assert not (tmp_path / "work/host-cxx17-cpu").exists()


def test_what_has_no_item_still_fails(tmp_path):
    scripted = Scripted(tmp_path, t="S.One\n@main abort-at-exit")
    rules = AXES + "[[override]]\nwhen = { std = 17 }\nflags = '-include no_such_header.h'"
    done, outcomes = pytest(scripted, "matrix.toml", "-k", "One", rules=rules)
    assert outcomes == {"host-cxx17-cpu::build": "failed", "host-cxx20-cpu::t::S.One": "failed"}
    assert "no_such_header.h" in done.stdout
    assert "SIGABRT" in done.stdout


def test_a_fixture_that_was_not_selected_still_fails(tmp_path):
    cmake = """
        add_test(NAME prepare COMMAND false)
        set_tests_properties(prepare PROPERTIES FIXTURES_SETUP data)
        set_tests_properties(t PROPERTIES FIXTURES_REQUIRED data)
    """
    done, _ = pytest(Scripted(tmp_path, cmake, t="S.One"), "matrix.toml", "-k", "One", rules="")
    assert done.returncode == 1
    assert "failed: prepare" in done.stdout


def test_a_bad_matrix_is_one_clear_error(tmp_path):
    done, _ = pytest(Scripted(tmp_path, t="S.One"), "matrix.toml", rules="[axis]")
    assert done.returncode == 2
    assert "Did you mean 'axes'?" in done.stdout
    assert "Traceback" not in done.stdout


def test_checks_and_steps_are_items(tmp_path):
    steps = (f"[[step]]\nname = '{w}'\nrun = '{w}'\nafter = 'test'\n" for w in ("true", "false"))
    rules = "[[override]]\nchecks = 'package'\n" + "".join(steps)
    _, outcomes = pytest(Scripted(tmp_path, t="S.One"), "matrix.toml", rules=rules)
    failed = {item.partition("::")[2] for item, word in outcomes.items() if word == "failed"}
    assert (failed, len(outcomes)) == ({"(package)", "false"}, 5)
