import pytest

from harness.model.changes import MAX_DIAGNOSTICS
from harness.model.results import CompilerDiagnostic, GpuDevice
from harness.results.history.compare import compare_runs
from harness.triage.bisect.search import BisectVerdict
from harness.triage.experiments.experiment import ExperimentResult
from harness.triage.matchers import BrokenCellMatcher
from runs import Cell, Nights, news


@pytest.fixture
def night(tmp_path):
    return Nights(tmp_path)


def said(file, line, message="odd", severity="warning", quote="int x;"):
    text = f"{file}:{line}:1: {severity}: {message}\n  {line} | {quote}"
    return CompilerDiagnostic(severity=severity, file=file, line=line, message=message, text=text)


def broken(*errors, top="/src"):
    found = tuple(said(f"{top}/{name}.cpp", 1, severity="error") for name in errors)
    return Cell(status="build-failed", reason=found[0].text, diagnostics=found)


def test_each_kind_of_change_in_cases(night):
    first = night("a=passed b=failed c=failed d=passed e=failed f=flaky g=passed:1 h=failed")
    assert (news(first), first.changes.since) == ({"new_failures": "b c e h"}, None)
    run = night(
        "a=crashed b=passed c=timed-out d=flaky f=flaky g=passed:3 h=unexpected-pass i=failed"
    )
    assert news(run) == {
        "new_failures": "a h i",
        "fixed": "b",
        "still_failing": "c",
        "newly_flaky": "d",
        "vanished": "e",
        "slower_cases": "g",
    }
    assert (run.changes.since, run.changes.commit) == (first.started, "commit1")
    assert [each.before for each in run.changes.new_failures] == ["passed", "failed", None]
    assert compare_runs(first, run) == run.changes


@pytest.mark.parametrize(
    ("middle", "flags"),
    [
        ("a=skipped b=passed", {}),
        ("a=disabled b=not-run", {}),
        ("-=not-run", {}),
        ("-=crashed", {}),
        ("b=passed", {"narrowed": True}),
        (Cell(status="built"), {"build_only": True}),
        (Cell("b=passed", status="interrupted"), {"signal": 2}),
        (Cell(status="interrupted"), {"signal": 2}),
        (Cell(status="unavailable"), {}),
        (Cell(status="configure-failed", reason="no"), {}),
        (broken("x"), {}),
    ],
)
def test_a_run_that_says_nothing_of_a_case_leaves_it_as_it_stood(night, middle, flags):
    night("a=failed b=passed")
    found = news(night(middle, **flags))
    assert found["unresolved"] == "a"
    assert not found.keys() & {"fixed", "vanished"}
    found = news(night("a=failed b=failed"))
    assert (found["still_failing"], found["new_failures"]) == ("a", "b")


def test_a_failure_that_is_only_tolerated_is_not_fixed(night):
    night("a=failed b=failed c=passed")
    found = news(night("a=expected-failure b=flaky c=forbidden"))
    assert found == {"unresolved": "a b", "newly_flaky": "b c", "new_failures": "c"}


def test_each_cell_has_its_own_baseline(night):
    night({"one": "a=failed", "two": "b=failed"})
    assert news(night({"two": "b=passed"})) == {"fixed": "b"}
    run = night({"one": "a=failed", "two": "b=failed", "three": "c=passed"})
    assert news(run) == {"still_failing": "a", "new_failures": "b"}
    assert run.changes.first_seen == ("three",)


@pytest.mark.parametrize("flags", [{"narrowed": True}, {"signal": 15}])
def test_a_partial_run_cannot_make_a_failure_old_for_a_whole_one(night, flags):
    night("a=passed b=failed")
    partial = night("a=failed b=passed", **flags)
    assert news(partial) == {"new_failures": "a", "fixed": "b"}
    assert news(night("a=failed", narrowed=True)) == {"still_failing": "a"}
    whole = night("a=failed b=failed")
    assert news(whole) == {"new_failures": "a b"}
    assert [each.case for each in compare_runs(partial, whole).still_failing] == ["a"]


def test_a_binary_that_ends_well_again_is_fixed_and_has_not_vanished(night):
    night("a=passed -=crashed")
    assert news(night("a=passed")) == {"fixed": "t"}
    assert news(night(Cell(status="built"))) == {"vanished": "a"}


def test_a_broken_cell_is_new_only_with_an_error_that_it_did_not_have(night):
    night(broken("x", "y"))
    assert news(night(broken("y", "x", top="/else"), source="/else")) == {"still_failing": "c"}
    (added,) = night(broken("x", "z")).changes.new_failures
    assert added.message == "/src/z.cpp:1: odd"
    assert news(night(broken("x"))) == {"still_failing": "c"}
    for reason, expected in [
        ("CMake Error at /a/CMakeLists.txt:3 (message): no zlib", "new_failures"),
        ("CMake Error at /b/c/CMakeLists.txt:9 (message): no zlib", "still_failing"),
        ("CMake Error at /b/c/CMakeLists.txt:9 (message): no png", "new_failures"),
    ]:
        assert news(night(Cell(status="configure-failed", reason=reason))) == {expected: "c"}
    assert news(night(Cell(status="built"), build_only=True)) == {"fixed": "c"}


def test_a_mismatch_is_known_by_its_finding_and_not_by_its_advice(night):
    finding = "2 of 2 sources are compiled with C++14, not C++17 (in a)"
    first = night(Cell(status="mismatch", reason=f"{finding}. Set force_std."))
    reworded = night(Cell(status="mismatch", reason=f"{finding}. Try force_std = true."))
    assert (len(reworded.changes.still_failing), reworded.changes.new_failures) == (1, ())
    other = night(Cell(status="mismatch", reason=f"{finding.replace('14', '11')}. Set force_std."))
    assert len(other.changes.new_failures) == 1

    matcher = BrokenCellMatcher(stage="configure", reason=first.cells[0].reason)
    seen = (
        ExperimentResult(status=c.status, reason=c.reason) for c in reworded.cells + other.cells
    )
    assert [*map(matcher.judge, seen)] == [BisectVerdict.BAD, BisectVerdict.OTHER]


def test_a_red_cell_with_no_red_case_is_never_excused_as_nothing_new(night):
    night("a=passed")
    bad = Cell(status="failed", reason="ctest cannot list the tests")
    assert night(bad, fail_on_new=True).exit_code == 1
    assert news(night(Cell(status="built"), build_only=True)) == {"unresolved": "c"}


def test_a_warning_is_new_only_if_its_file_has_more_of_its_kind(night):
    def warned(top, shift, *more):
        found = (
            *more,
            said(f"{top}/a.cpp", 5 + shift, f"unused (lambda at {top}/a.cpp:{5 + shift}:3)"),
            said(f"{top}/b.cpp", 5 + shift),
            said(f"{top}/w{shift}/gcc-cxx20-cpu/build/made.cpp", 1),
            said(f"/cache{shift}/include/vector", 1),
        )
        return night(Cell("a=passed", diagnostics=found), source=top)

    assert news(warned("/src", 0)) == {}
    assert news(warned("/my checkout", 7)) == {}
    night(broken("x"))
    run = warned("/src", 9, said("/src/b.cpp", 12, quote="int y;"), said("/src/sub/b.cpp", 5))
    messages = [each.message for each in run.changes.new_warnings]
    assert messages == ["/src/b.cpp:12: odd", "/src/sub/b.cpp:5: odd"]


def test_a_warning_that_was_cut_from_the_last_list_is_not_new(night):
    many = [said(f"/src/{n:04}.cpp", 1) for n in range(MAX_DIAGNOSTICS + 2)]
    night(Cell(diagnostics=tuple(many[:MAX_DIAGNOSTICS])))
    run = night(Cell(diagnostics=(said("/src/0000.cpp", 2, "other"), *many[3:])))
    assert [each.message for each in run.changes.new_warnings] == ["/src/0000.cpp:2: other"]


def test_slowness_is_of_like_with_like_and_ignores_noise(night):
    night(Cell("a=passed:0.01 b=passed:10 c=failed", compiled={"a.o": 10, "b.o": 0.1}))
    noisy = Cell("a=passed:0.9 b=passed:15 c=passed:9", compiled={"b.o": 1, "new.o": 99})
    assert news(night(noisy)) == {"fixed": "c"}
    slower = night(Cell(compiled={"a.o": 30, "b.o": 1})).changes.slower_builds
    assert [(each.message, each.before, each.after) for each in slower] == [
        ("2 objects", "11.0 s", "31.0 s"),
        ("a.o", "10.0 s", "30.0 s"),
    ]


def test_toolchains_and_drivers(night):
    night(Cell(devices=(GpuDevice(name="H100", uuid="1", driver="570"),)))
    assert news(night(Cell(), build_only=True)) == {}
    run = night(Cell(version="13.2", devices=(GpuDevice(name="H100", uuid="2", driver="580"),)))
    assert [(each.message, each.before, each.after) for each in run.changes.toolchains] == [
        ("compiler", "gcc 13.1", "gcc 13.2"),
        ("driver", "570", "580"),
    ]
