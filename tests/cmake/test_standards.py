"""C++98, the advice about standards, and the variables that hold one."""

import pytest

from harness import load_matrix, plan
from harness.cmake.analysis import variables
from harness.cmake.analysis.scan import scan_cmake_project
from quick import quick_project
from support import harness, project, run, write

MAIN = "int main() {}\n"


def mismatch(tmp_path, body, std):
    source = quick_project(tmp_path / "source", body, a=MAIN, b=MAIN, c=MAIN)
    cell = run(tmp_path, "--source", source, "--build-only", "--std", std).cell
    assert cell["status"] == "mismatch"
    return cell["reason"]


@pytest.mark.parametrize(
    "target", ["add_executable(t${n} a.cpp)", "add_executable(t${n} ${n}.cpp)"]
)
def test_a_target_per_standard_is_counted_and_never_forced(tmp_path, target):
    for n in (11, 14, 17, 20):
        write(tmp_path / f"source/{n}.cpp", MAIN)
    pinned = "set_target_properties(t${n} PROPERTIES CXX_STANDARD ${n})"
    reason = mismatch(tmp_path, f"foreach(n 11 14 17 20)\n{target}\n{pinned}\nendforeach()", 17)
    assert "3 of 4 sources are compiled with C++11 (1), C++14 (1), C++20 (1), not C++17" in reason
    assert "Leave std out" in reason
    assert "force_std" not in reason


def test_init_names_no_standard_for_a_project_with_a_target_for_each(tmp_path):
    body = "foreach(n 11 14 17)\nadd_executable(t${n} a.cpp)\n"
    body += "set_property(TARGET t${n} PROPERTY CXX_STANDARD ${n})\nendforeach()"
    source = quick_project(tmp_path / "source", body, a=MAIN)
    assert "mismatch" not in harness("init", source, "--compiler", "host").stdout
    assert [cell.id for cell in load_matrix(source / "matrices/default.toml").cells] == [
        "host-cxxdefault-cpu"
    ]


def test_targets_that_are_pinned_to_several_standards_are_never_forced(tmp_path):
    body = "set(CMAKE_CXX_STANDARD 11)\nadd_executable(a a.cpp)\n"
    body += "set(CMAKE_CXX_STANDARD 14)\nadd_executable(b b.cpp)"
    assert "Leave std out" in mismatch(tmp_path, body, 17)


def test_googletest_supports_cxx98(tmp_path):
    body = """
        find_package(GTest REQUIRED)
        add_executable(t t.cpp)
        target_link_libraries(t GTest::gtest GTest::gtest_main)
    """
    case = "#include <gtest/gtest.h>\nTEST(Old, Is) { EXPECT_EQ(199711L, __cplusplus); }"
    result = run(tmp_path, "--source", project(tmp_path / "source", body, t=case), "--std", 98)
    assert result.verdicts == {("t", "Old.Is"): "passed"}, result.output


@pytest.mark.parametrize(("feature", "std", "least"), [("std_20", 14, 20), ("constexpr", 98, 11)])
def test_a_standard_below_the_required_one_is_to_be_excluded(tmp_path, feature, std, least):
    body = f"add_executable(t a.cpp)\ntarget_compile_features(t PRIVATE cxx_{feature})"
    reason = mismatch(tmp_path, body, std)
    assert f'when = {{ std = "<{least}" }}' in reason
    assert "force_std" not in reason


def test_cxx98_is_built_as_such_and_force_std_and_targets_are_per_cell(tmp_path, matrix_file):
    body = """
        set(CMAKE_CXX_STANDARD 14)
        add_executable(old old.cpp)
        add_executable(modern modern.cpp)
        add_test(NAME old COMMAND old)
    """
    old = "int main() { return __cplusplus != 199711L; }\n"
    source = quick_project(tmp_path / "source", body, old=old, modern="auto main() -> int {}\n")
    rule = "[axes]\nstd = ['c++03', 17]\n[[override]]\nwhen = { std = '<11' }\n"
    result = run(tmp_path, matrix_file(f"{rule}force_std = true\ntargets = 'old'", source))
    assert [(id, cell["status"]) for id, cell in result.cells.items()] == [
        ("host-cxx98-cpu", "passed"),
        ("host-cxx17-cpu", "mismatch"),
    ]
    assert result.output.index("cxx98") < result.output.rindex("cxx17")


@pytest.mark.parametrize(
    ("selector", "matched"),
    [
        ("'>=17'", [17]),
        ("'<11'", [98]),
        ("98", [98]),
        ("'>=98'", [98, 11, 17]),
        ("'>03'", [11, 17]),
    ],
)
def test_cxx98_is_the_oldest_standard(load, selector, matched):
    text = f"[axes]\nstd = [98, 11, 17]\n[[exclude]]\nwhen = {{ std = {selector} }}"
    cells = plan(load(text), offline=True).cells
    assert [cell.axes["std"] for cell in cells if cell.status == "excluded"] == matched


def test_cxx98_has_no_device_code(load):
    axes = {"std": [98], "backend": ["cuda-sm90"]}
    (cell,) = plan(load(axes=axes), offline=True).cells
    assert (cell.status, cell.reason) == ("excluded", "CUDA needs C++11, and this cell has C++98")


PIN = "set_target_properties(${target} PROPERTIES CXX_STANDARD ${%s})"
BY_POSITION = f"function(pin target CXX_STD)\n{PIN % 'CXX_STD'}\nendfunction()\n"
BY_KEYWORD = (
    'macro(pin target)\ncmake_parse_arguments(ARG "" CXX_STANDARD "" ${ARGN})\n'
    f"{PIN % 'ARG_CXX_STANDARD'}\nendmacro()\n"
)
DECLARED = 'set(DIALECT 17 CACHE STRING "")\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{BY_POSITION}pin(a 11)\npin(b 14)", []),
        (f"{BY_POSITION}foreach(CXX_STD 11 14)\npin(a ${{CXX_STD}})\nendforeach()", []),
        (f"{BY_KEYWORD}pin(a CXX_STANDARD 11)", []),
        (f"{DECLARED}{BY_POSITION}pin(a ${{DIALECT}})", ["DIALECT"]),
        (f"{DECLARED}{BY_KEYWORD}PIN(a CXX_STANDARD ${{DIALECT}})", ["DIALECT"]),
        (f"function(pin target)\n{PIN % 'LIB_CXX_STD'}\nendfunction()", ["LIB_CXX_STD"]),
    ],
)
def test_a_parameter_is_not_the_projects_variable(tmp_path, text, expected):
    write(tmp_path / "CMakeLists.txt", f"project(Lib)\n{text}")
    assert variables.own_variables(scan_cmake_project(tmp_path), variables.CXX_STANDARD) == expected
