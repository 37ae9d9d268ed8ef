"""The rules that excuse a failure, without any process."""

import random

import pytest

from harness.model.results import CaseAttempt, CaseRunMode, Verdict
from harness.testing.verdicts.case_state import RecheckPhase, record_failure

FAILS = CaseAttempt(verdict=Verdict.FAILED, message="it broke", way=CaseRunMode.WHOLE)
PASSES = CaseAttempt(verdict=Verdict.PASSED)
FAILED = record_failure(FAILS)


def investigate(as_registered, beside, **circumstances):
    """Runs what each phase asks for. The two functions tell whether an attempt fails."""
    state = FAILED
    while state.is_undecided:
        if state.phase is RecheckPhase.REPRODUCING:
            state = state.after_reproduction(FAILS if beside() else PASSES, **circumstances)
        else:
            state = state.after_as_registered(FAILS if as_registered() else PASSES)
    return state


def outcome(state, allow_flaky=None):
    judged = state.judge(allow_flaky)
    return judged.verdict, "forbidden" * judged.forbidden + "unconfirmed" * judged.unconfirmed


def on(*numbers):
    """A case that fails on these of its attempts."""
    counter = iter(range(1, 100))
    return lambda: next(counter) in numbers


def always():
    return True


def test_a_failure_as_the_project_runs_it_stands():
    state = investigate(always, always)
    assert (outcome(state), len(state.attempts)) == (("failed", ""), 2)


def test_both_halves_excuse_a_failure():
    state = investigate(on(), always).explained_by("conflicts with another")
    assert outcome(state) == ("flaky", "")
    assert (state.reproductions, state.passes) == (3, 10)
    assert state.judge(None).message == "conflicts with another\nit broke"


def test_a_conflict_that_shows_only_at_times_takes_more_passes():
    state = investigate(on(), on(4))
    assert (outcome(state), state.passes) == (("flaky", ""), 25)
    assert investigate(on(), always, is_approximate=True).passes == 25


def test_a_case_that_merely_passes_again_is_forbidden():
    state = investigate(on(), on())
    assert outcome(state) == ("flaky", "forbidden")
    assert "--retries N or allow_flaky = true" in state.judge(None).message.splitlines()[0]
    assert outcome(state, allow_flaky=True) == ("flaky", "")


@pytest.mark.parametrize("number", [2, 10])
def test_one_failure_as_the_project_runs_it_voids_the_excuse(number):
    assert outcome(investigate(on(number), always)) == ("flaky", "forbidden")


def test_a_retry_accepts_a_pass_and_any_other_rerun_does_not():
    assert outcome(FAILED.after_rerun(PASSES, is_retry=True)) == ("flaky", "")
    assert outcome(FAILED.after_rerun(PASSES)) == ("flaky", "forbidden")
    assert FAILED.after_rerun(FAILS, is_retry=True).phase is RecheckPhase.SUSPECTED


def test_a_rule_can_forbid_what_is_retried_or_excused():
    for state in (FAILED.after_rerun(PASSES, is_retry=True), investigate(on(), always)):
        assert outcome(state, allow_flaky=False) == ("flaky", "forbidden")


def test_a_later_failure_voids_an_excuse():
    assert outcome(investigate(on(), always).after_rerun(FAILS)) == ("flaky", "forbidden")


def test_passing_alone_does_not_clear_a_case_that_fails_in_its_binary():
    state = FAILED.confirm().after_alone(PASSES)
    spoilt = state.after_as_registered(FAILS, ("own",))
    for end in (spoilt, state.give_up("no time")):
        assert outcome(end, allow_flaky=True) == ("failed", "")
    assert "an earlier case of its binary" in spoilt.judge(None).message
    assert (
        "not after other," in state.after_as_registered(FAILS, ("other", "own")).judge(None).message
    )
    assert outcome(state.after_as_registered(PASSES)) == ("flaky", "forbidden")


def test_an_investigation_that_is_cut_short_is_red():
    assert outcome(FAILED) == ("failed", "unconfirmed")
    assert FAILED.give_up("no time").judge(None).message == "it broke\nunconfirmed: no time"
    state = FAILED.after_as_registered(PASSES)
    for _ in range(3):
        state = state.after_reproduction(FAILS)
    ends = []
    for _ in range(4):
        state = state.after_as_registered(PASSES)
        ends.append(outcome(state.give_up("no time")))
    assert ends == [("flaky", "forbidden")] * 3 + [("flaky", "")]


def test_a_case_that_the_project_skips_is_skipped():
    state, skips = FAILED, CaseAttempt(verdict=Verdict.SKIPPED)
    while state.is_undecided:
        reproduces = state.phase is RecheckPhase.REPRODUCING
        state = state.after_reproduction(FAILS) if reproduces else state.after_as_registered(skips)
    assert outcome(state) == ("skipped", "")


@pytest.mark.parametrize(("chance", "most"), [(0.3, 0.01), (0.1, 0.1)])
def test_a_case_that_fails_at_random_is_seldom_excused(chance, most):
    draw, count = random.Random(chance).random, 3000

    def fails():
        return draw() < chance

    excused = sum(investigate(fails, fails).phase is RecheckPhase.EXCUSED for _ in range(count))
    print(f"with a chance of {chance}, {excused} of {count} failures are excused")
    assert excused <= most * count


@pytest.mark.parametrize(("is_approximate", "passes"), [(False, 10), (True, 25)])
def test_a_gpu_shortage_stands_for_the_reproduction_but_not_for_the_passes(is_approximate, passes):
    short = FAILED.after_gpu_shortage("it did not fit", is_approximate=is_approximate)
    assert outcome(short) == ("failed", "unconfirmed")
    assert outcome(short.after_as_registered(FAILS)) == ("failed", "")
    state = short.after_as_registered(PASSES)
    assert outcome(state.after_as_registered(FAILS)) == ("flaky", "forbidden")
    while state.is_undecided:
        state = state.after_as_registered(PASSES)
    assert (outcome(state), state.passes) == (("flaky", ""), passes)
    assert state.judge(None).message == "it did not fit\nit broke"
