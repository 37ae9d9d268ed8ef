import pytest

from harness.matrix import rules
from harness.matrix.selectors import AxisValue, written_facts
from harness.pipeline import plan_as_written

AXES = """
[axes]
compiler = ["gcc12", "gcc14", "clang16", "clang19"]
std = [17, 23]
backend = ["cpu", "cuda-sm90", "cuda-sm90a"]
"""


def excluded(matrix):
    return {cell.id for cell in plan_as_written(matrix, (), offline=True).cells if cell.reason}


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        (
            'compiler = "clang<17", std = 23, backend = "cpu"',
            {"clang16-cxx23-cpu"},
        ),
        (
            'compiler = "gcc", std = ">17", backend = "cuda-sm90"',
            {"gcc12-cxx23-cuda-sm90", "gcc14-cxx23-cuda-sm90"},
        ),
        (
            'compiler = "g++-12", std = "c++17", backend = "cuda-*"',
            {"gcc12-cxx17-cuda-sm90", "gcc12-cxx17-cuda-sm90a"},
        ),
        (
            'compiler = ["gcc>=13", "clang19"], std = 17, backend = "cpu", config = "Release"',
            {"gcc14-cxx17-cpu", "clang19-cxx17-cpu"},
        ),
        ('config = "Debug"', set()),
        ('backend = "cpu", cuda_compiler = "nvcc"', set()),
    ],
)
def test_selectors(load, when, expected):
    assert excluded(load(f"{AXES}[[exclude]]\nwhen = {{ {when} }}")) == expected


def test_an_include_is_spared_the_excludes_but_not_the_floor(load):
    matrix = load("""
        [axes]
        std = [17, 20]
        [[exclude]]
        when = { std = "*" }
        [[include]]
        cell = { std = 20 }
        [[include]]
        cell = { compiler = "gcc10" }
    """)
    assert excluded(matrix) == {"host-cxx17-cpu", "gcc10-cxxdefault-cpu"}


def test_a_version_that_is_too_coarse_waits_for_the_real_one(load):
    matrix = load("[axes]\ncompiler = 'gcc11'")
    (cell,) = matrix.cells
    assert excluded(matrix) == set()
    facts = written_facts(cell) | {"compiler": AxisValue("gcc11", "gcc", "11.3.0")}
    assert "below the minimum, 11.4" in rules.CellRules(matrix).exclusion_by_default(facts)


def test_later_overrides_win_and_the_command_line_wins_over_all(load):
    text = """
        defines = { A = true, B = 1, C = ["x", "y"], D = "file" }
        [[override]]
        defines = { B = 2, D = "rule" }
        flags = "-Wall '-DX=a b'"
        [[override]]
        when = { backend = "cpu" }
        defines = { B = 3 }
        flags = ["-O1"]
        [[override]]
        when = { backend = "cuda" }
        defines = { B = 4 }
    """
    matrix = load(text, defines={"D": "flag"})
    settings = rules.CellRules(matrix).given(written_facts(matrix.cells[0])).settings
    assert settings.defines == {"A": "ON", "B": "3", "C": "x;y", "D": "flag"}
    assert settings.flags == ("-Wall", "-DX=a b", "-O1")


def test_test_rules_merge_setting_by_setting(load):
    matrix = load("""
        [[tests]]
        when = { binary = "test_*" }
        gpus = 2
        timeout = 5
        env = { A = "1" }
        [[tests]]
        when = { case = "Host.*" }
        gpus = 0
        env = { B = "2" }
    """)
    facts = written_facts(matrix.cells[0])
    rule = rules.CaseRules(matrix.tests, facts, "test_a").of("Host.Parses")
    assert (rule.gpus, rule.timeout, rule.env) == (0, 5, {"A": "1", "B": "2"})
    assert rules.CaseRules(matrix.tests, facts, "test_a").of(None).gpus == 2
    assert rules.CaseRules(matrix.tests, facts, "other").of("Device.Runs").gpus is None
