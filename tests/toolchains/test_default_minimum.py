"""A compiler that only the default minimum version excludes must not go missing unnoticed."""

import json

import pytest

from harness import plan
from quick import bare_project
from support import harness, needs_linux, run

pytestmark = needs_linux("gcc")
AXES = "[axes]\ncompiler = ['host', 'gcc9']\n"


@pytest.fixture
def matrix(tmp_path, matrix_file):
    source = bare_project(tmp_path / "source", "add_test(NAME t COMMAND true)")
    return lambda text="": matrix_file(AXES + text, source)


def test_it_is_given_its_line_and_fails_strict(tmp_path, matrix):
    assert run(tmp_path, matrix()).code == 0
    result = run(tmp_path, matrix(), "--strict")
    assert (result.code, result.cells["gcc9-cxxdefault-cpu"]["status"]) == (3, "excluded")
    assert 'write gcc = "9" under [minimum]' in result.output
    assert "gcc9-cxxdefault-cpu has a compiler below the default minimum" in result.output


@pytest.mark.parametrize(
    "text", ["[minimum]\ngcc = '11.4'", "[[exclude]]\nwhen = { compiler = 'gcc9' }"]
)
def test_what_the_user_excludes_does_not_fail_strict(tmp_path, matrix, text):
    assert run(tmp_path, matrix(text), "--strict").code == 0


def test_a_cell_that_is_impossible_anyway_gets_that_reason(load):
    cells = plan(load(axes={"compiler": ["gcc9"], "std": [17, 23]}), offline=True).cells
    assert [cell.below_default_minimum for cell in cells] == [True, False]
    assert "has no C++23" in cells[1].reason


def test_an_export_gives_the_line_which_then_admits_it(tmp_path, matrix):
    def exported(text):
        done = harness("export", "github", matrix(text), "--json", cwd=tmp_path)
        return "gcc9" in json.dumps(json.loads(done.stdout)), 'gcc = "9"' in done.stderr

    assert exported("") == (False, True)
    assert exported('[minimum]\ngcc = "9"') == (True, False)
