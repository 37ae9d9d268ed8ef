import pytest

from harness.model.results import MatrixShard, NotRunCause, StageSpan
from harness.report.analysis.headline import run_headline
from records import case, cell, run_of

GREEN = cell("gcc13-cxx20-cpu", case("A.b"))
RED = cell("gcc14-cxx20-cpu", case("A.b", "failed"))


def other(status):
    return cell("gcc15-cxx20-cpu", status=status)


@pytest.mark.parametrize(
    ("run", "tone", "word", "caveat"),
    [
        (run_of(GREEN, other("excluded")), "green", "Passed", ""),
        (run_of(GREEN, RED), "red", "Failed", ""),
        (run_of(RED, exit_code=0, fail_on_new=True), "red", "Failed", "excused 1 red cell"),
        (run_of(GREEN, exit_code=130), "amber", "Interrupted", ""),
        (run_of(RED, other("interrupted"), exit_code=143), "red", "Interrupted", "not finish"),
        (run_of(GREEN, exit_code=4, errors=("shard 2 is missing",)), "red", "Incomplete", ""),
        (run_of(other("excluded"), exit_code=3), "amber", "Incomplete", "nothing was built"),
        (run_of(other("built"), build_only=True), "amber", "Built, not passed", "1 cell built"),
        (run_of(GREEN, other("built")), "amber", "Passed in part", "1 cell built"),
        (run_of(GREEN, other("unavailable")), "amber", "Passed in part", "could not be built"),
        (run_of(GREEN, narrowed=True), "amber", "Passed in part", "Only some"),
        (
            run_of(GREEN, shard=MatrixShard(number=2, count=3, whole="")),
            "amber",
            "Passed in part",
            "2 of",
        ),
        (run_of(shard=MatrixShard(number=3, count=3, whole="")), "amber", "Nothing ran", "3 of 3"),
    ],
)
def test_only_a_whole_run_that_passed_is_green(run, tone, word, caveat):
    verdict = run_headline(run)
    assert (verdict.tone, verdict.word) == (tone, word)
    assert caveat in " ".join(verdict.caveats) if caveat else not verdict.caveats


def test_strict_names_each_cell_that_fell_short_and_says_why():
    tested = (StageSpan(stage="test", start=0, seconds=1),)
    stranded = case("A.c", "not-run", cause=NotRunCause.NO_DEVICE)
    cells = (
        cell("gcc1-cxx20-cpu", case("A.b", "skipped"), status="built"),
        cell("gcc2-cxx20-cpu", status="built", reason="no test was found", stages=tested),
        cell("gcc3-cxx20-cpu", case("A.b"), stranded, status="built"),
        other("unavailable"),
    )
    assert (
        run_headline(run_of(GREEN, *cells, strict=True, exit_code=3))
        .caveats[0]
        .endswith(
            "but gcc1-cxx20-cpu ran no case (1 skipped); gcc2-cxx20-cpu ran no case (no test was "
            "found); gcc3-cxx20-cpu did not run 1 case (1 no-device); "
            "gcc15-cxx20-cpu is unavailable."
        )
    )
