"""Which names in [[tests]] rules get a note. tests/testing/test_rules.py has them in a real run."""

import pytest

from harness.matrix import unused_rules
from harness.matrix.selectors import written_facts

LISTED = {"test_ir": ["Ir.Fold", "test_x[1]"], "test_cpu": ["Cpu.Add"], "script": []}


@pytest.fixture
def notes(load):
    def of(when, listed=LISTED):
        matrix = load(f"[axes]\nstd = 17\n[[tests]]\nwhen = {{ {when} }}")
        rules, facts = matrix.tests, written_facts(matrix.cells[0])
        return [
            *unused_rules.unmatched_binary_notes(rules, facts, listed),
            *unused_rules.unmatched_case_notes(rules, facts, listed),
        ]

    return of


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("case = 'Ir.Flod'", "no case: 'Ir.Flod'. Did you mean 'Ir.Fold'?"),
        ("case = ['Cpu.*', 'ir.F*']", "no case: 'ir.F*'. Did you mean 'Ir.Fold'?"),
        ("binary = 'test_cpu', case = 'Ir.Fold'", "no case: 'Ir.Fold'. Choose from: Cpu.Add."),
        (
            "binary = 'script', case = '*'",
            "no case: '*'. The binary's cases are not run separately, so select by binary.",
        ),
        ("binary = 'tset_ir', case = 'Ir.Fold'", "no binary: 'tset_ir'. Did you mean 'test_ir'?"),
    ],
)
def test_a_name_that_matches_nothing_gets_one_note(notes, when, said):
    assert notes(when) == [f"tests[1] matches {said}"]


@pytest.mark.parametrize(
    "when", ["case = ['test_x[1]', 'Cpu.?dd']", "binary = 'test_*'", "std = 20, case = 'Gone'"]
)
def test_what_matches_or_is_for_other_cells_gets_none(notes, when):
    assert notes(when) == []


def test_a_case_may_be_in_a_binary_that_could_not_be_asked(notes):
    listed = {**LISTED, "test_cuda": None}
    assert notes("case = 'Cuda.Add'", listed) == []
    assert len(notes("binary = 'test_ir', case = 'Cuda.Add'", listed)) == 1


def test_many_are_counted(notes):
    said = notes(f"case = {[f'Gone.N{number}' for number in range(25)]}")
    assert said[10:] == ["and 15 more in [[tests]] rules match no case"]


@pytest.mark.parametrize(
    ("compiler", "when", "is_noted"),
    [
        ("gcc13", "compiler = 'clang'", True),
        ("gcc13", "sanitizer = 'address'", True),
        ("gcc13", "sanitizer = 'address*', compiler = 'gcc'", False),
        ("gcc", "compiler = 'gcc>=13'", False),
        ("host", "compiler = 'clang'", False),
    ],
)
def test_a_step_or_an_override_for_no_cell_is_noted(load, compiler, when, is_noted):
    axes = f"[axes]\ncompiler = '{compiler}'\nsanitizer = 'address+undefined'\n"
    line = f"when = {{ {when} }}\n"
    rules = f"[[override]]\n{line}[[step]]\nname = 'a'\nrun = 'b'\n{line}"
    subjects = [note.partition(" applies to no cell")[0] for note in load(axes + rules).notes]
    assert subjects == ["override[1]", "the step a"] * is_noted
