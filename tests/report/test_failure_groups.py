import pytest

from harness.model.results import CompilerDiagnostic
from harness.report.analysis.failure_groups import group_failures_by_cause
from records import case, cell, run_of


def of_builds(*reasons):
    cells = (
        cell(f"gcc{n}-cxx20-cpu", status="build-failed", reason=r) for n, r in enumerate(reasons)
    )
    return group_failures_by_cause(run_of(*cells))


def of_cases(*results):
    return group_failures_by_cause(
        run_of(*(cell(f"gcc{n}-cxx20-cpu", each) for n, each in enumerate(results)))
    )


def test_compilers_word_one_error_differently():
    (fault,) = of_builds(
        "/src/fuser/src/ir.cpp:41:7: error: 'span' is not a member of 'std'",
        "/builds/7/src/ir.cpp:41:12: error: no template named 'span' in namespace 'std'",
        '../src/ir.cpp(41): error: namespace "std" has no member "span"',
        r"D:\a\my fuser\src\ir.cpp(41,8): error C2039: 'span': is not a member of 'std'",
    )
    assert (fault.stage, fault.file, fault.line) == ("build", "src/ir.cpp", 41)
    assert fault.title == "'span' is not a member of 'std'"
    assert len(fault.cells) == 4


def test_a_warning_that_is_an_error_and_a_true_error_on_its_line_are_two_causes():
    def broken(id, message, text):
        error = CompilerDiagnostic(
            severity="error", file="a.cpp", line=1, message=message, text=text
        )
        return cell(id, status="build-failed", diagnostics=(error,))

    unused = broken("gcc1-cxx17-cpu", "unused", "unused [-Werror=unused-variable]")
    run = run_of(unused, broken("gcc1-cxx20-cpu", "invalid", "invalid [-fpermissive]"))
    assert [fault.title for fault in group_failures_by_cause(run)] == ["unused", "invalid"]


def test_other_lines_and_other_files_of_one_name_stay_apart():
    places = ["a/src/util.cpp:4", "a/src/util.cpp:5", "b/src/util.cpp:4"]
    assert len(of_builds(*(f"/src/fuser/{place}:1: error: no" for place in places))) == 3


def test_linkers_agree_on_the_symbol():
    found = of_builds(
        "ir.cpp:(.text+0x1f): undefined reference to `fuser::fold(int)'",
        "ld.lld: error: undefined symbol: fuser::fold(int)",
        "ld.lld: error: undefined symbol: fuser::other()",
    )
    assert [len(fault.cells) for fault in found] == [2, 1]


def test_a_cell_is_under_each_of_its_errors_but_not_under_their_echoes():
    def broken(id, *places):
        errors = (
            CompilerDiagnostic(severity="error", file=f, line=n, message=m) for f, n, m in places
        )
        return cell(id, status="build-failed", diagnostics=tuple(errors))

    a, echo, b, same = ("a.cpp", 1, "x"), ("a.cpp", 9, "y"), ("b.cpp", 2, "z"), ("c.cpp", 3, "z")
    run = run_of(broken("gcc1-cxx20-cpu", a, echo, b, same), broken("gcc2-cxx20-cpu", b, same))
    assert {f.file: len(f.cells) for f in group_failures_by_cause(run)} == {"a.cpp": 1, "b.cpp": 2}


@pytest.mark.parametrize(
    ("reason", "titles"),
    [
        ("/src/fuser/z.cpp:4:28: error: cause [-fpermissive]", ["cause", "other"]),
        ("CMake Error at find.cmake:3 (message): aborted", ["aborted", "other", "unused"]),
    ],
)
def test_the_first_cause_is_the_cells_reason(reason, titles):
    said = ("a.cpp", 1, "other"), ("z.cpp", 4, "unused"), ("z.cpp", 4, "cause")
    errors = tuple(
        CompilerDiagnostic(severity="error", file=f, line=n, message=m) for f, n, m in said
    )
    broken = cell("gcc1-cxx20-cpu", status="build-failed", reason=reason, diagnostics=errors)
    assert [fault.title for fault in group_failures_by_cause(run_of(broken))] == titles


@pytest.mark.parametrize(
    "template",
    [
        "/w/{n}/tests/t.cpp:7\nExpected equality of these values:\n  x\n    Which is: {n}",
        'C++ exception with description "no /tmp/x{n}/k.bin at 0x7f{n}a, pid {n}, after {n} ms"',
        ">  f()\n\ntests/test_{n}.py:3: in test\nE  KeyError: {n}\n\nlib/f.py:9: KeyError",
        "exit status 1\nSUMMARY: AddressSanitizer: double-free /w{n}/src/ir.cpp:8:{n} in f()",
        "exit status 1\n/w{n}/src/ir.cpp:8:3: runtime error: {n} + 1 cannot be represented",
    ],
)
def test_what_varies_between_processes_does_not_split_a_cause(template):
    (fault,) = of_cases(*(case(f"A.b{n}", "failed", template.format(n=n)) for n in (3, 45)))
    assert [[result.case for result in each] for each in fault.cells.values()] == [
        ["A.b3"],
        ["A.b45"],
    ]


def test_other_words_are_other_causes():
    assert len(of_cases(*(case("A.b", "failed", f"CUDA error {n}") for n in (2, 700)))) == 2


@pytest.mark.parametrize(
    ("verdict", "message"),
    [
        ("crashed", "SIGSEGV"),
        ("timed-out", "no result after 5 s"),
        ("failed", "exit status 1"),
        ("failed", ""),
        ("crashed", "SIGABRT\n/usr/include/c++/12/vector:11: f(): Assertion 'n < size' failed."),
    ],
)
def test_a_bare_end_joins_a_case_across_cells_and_no_two_cases(verdict, message):
    found = of_cases(*(case(name, verdict, message) for name in ("A.b", "A.c", "A.b")))
    assert [(len(f.cells), f.title.split()[-1]) for f in found] == [(2, "A.b"), (1, "A.c")]


def test_last_words_join_crashes():
    output = "t: /src/fuser/ir.cpp:12: int f(): Assertion `n > 0' failed.\n"
    (fault,) = of_cases(*(case(name, "crashed", "SIGABRT", output=output) for name in "ab"))
    assert (fault.file, fault.line) == ("ir.cpp", 12)


def test_a_binary_that_crashes_everywhere_is_one_cause():
    crashes = (case(f"A.b{n}", "crashed", "SIGILL") for n in range(30))
    (fault,) = group_failures_by_cause(run_of(cell("gcc13-cxx20-cpu", *crashes)))
    assert fault.title == "crashed (SIGILL) in test_ir"
    assert len(fault.cells["gcc13-cxx20-cpu"]) == 30


def test_every_red_cell_and_case_has_a_cause_and_nothing_else_does():
    run = run_of(
        cell("gcc1-cxx20-cpu", case("a", "flaky"), case("b", "expected-failure")),
        cell("gcc2-cxx20-cpu", case("a", "flaky", forbidden=True)),
        cell("gcc3-cxx20-cpu", status="failed", reason="its tests cannot be listed"),
        cell("gcc4-cxx20-cpu", status="mismatch", reason="built as C++17"),
        cell("gcc5-cxx20-cpu", case("a", "failed"), status="interrupted"),
        cell("gcc6-cxx20-cpu", status="unavailable", reason="no gcc 6"),
    )
    found = {id[:4]: fault.stage for fault in group_failures_by_cause(run) for id in fault.cells}
    assert found == {"gcc2": "test", "gcc3": "test", "gcc4": "configure", "gcc5": "test"}


@pytest.mark.parametrize("command", ["message", "find_package"])
def test_a_title_is_what_cmake_said_and_not_the_command_that_said_it(command):
    (fault,) = of_builds(f"CMake Error at cmake/Find.cmake:7 ({command}):\n  no twenty")
    assert (fault.title, fault.file, fault.line) == ("no twenty", "cmake/Find.cmake", 7)
