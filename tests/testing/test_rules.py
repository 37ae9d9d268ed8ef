"""[[tests]] rules at work. nvidia-smi is a stand-in, and no case uses a real GPU."""

import os

import pytest

from scripted import Prebuilt, Scripted, by_case, many
from support import script


def test_known_failures_are_by_cell_and_are_reported_when_they_pass(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Broken segv\nS.Mended\nS.Other")
    rules = """
        [[tests]]
        when = { std = 20, case = ["S.Broken", "S.Mended"] }
        known_failure = "ticket 7"
    """
    result = scripted.run("--std", 17, "--std", 20, rules=rules)
    assert [[test["verdict"] for test in cell["tests"]] for cell in result.cells.values()] == [
        ["crashed", "passed", "passed"],
        ["expected-failure", "unexpected-pass", "passed"],
    ]
    assert "the case passes, but is a known failure (ticket 7)" in result.output


def test_limits_and_variables_can_differ_within_a_binary(tmp_path):
    scripted = Prebuilt(tmp_path, t="S.Slow sleep 2500\nS.Hangs wait\nS.Wants has EXTRA\nS.Plain")
    rules = """
        [[tests]]
        when = { case = "S.Slow" }
        timeout = 60
        [[tests]]
        when = { case = "S.Wants" }
        env = { EXTRA = "yes" }
        [[tests]]
        when = { binary = ["t", "tt"], case = ["S.P*", "S.Hnags"] }
        gpus = 0
    """
    result = scripted.run("--timeout", 2, "--confirm-budget", 0, rules=rules)
    assert list(by_case(result).values()) == ["passed", "timed-out", "passed", "passed"]
    assert [note for note in result.cell["notes"] if note.startswith("tests[")] == [
        "tests[3] matches no binary: 'tt'. Did you mean 't'?",
        "tests[3] matches no case: 'S.Hnags'. Did you mean 'S.Hangs'?",
    ]
    assert "matches no case: 'S.Hnags'" in result.output
    narrowed = scripted.run("--filter", "S.Plain", rules=rules)
    assert "matches no case" not in narrowed.output


def test_a_serial_binary_has_nothing_beside_it_and_an_unsplit_one_has_one_process(tmp_path):
    scripted = Prebuilt(tmp_path, t=many(2, "own host"), u=many(3, "share host"))
    rules = """
        [[tests]]
        when = { binary = "t" }
        serial = true
        [[tests]]
        when = { binary = "u" }
        split = false
    """
    assert set(scripted.run("-j", 8, rules=rules).verdicts.values()) == {"passed"}
    assert len(scripted.processes()) == 2


def test_a_checkers_finding_fails_its_case(tmp_path):
    # Like valgrind, it exits with 0 unless it is told otherwise.
    body = 'code=${1#--error-exitcode=}; shift; "$@" || exit\n'
    body += 'if rm "$SCRIPTS/finding" 2>/dev/null; then exit $code; fi'
    checker = script(tmp_path / "valgrind", body)
    scripted = Prebuilt(tmp_path, t="S.Clean\nS.Dirty touch finding\nS.CleanToo")
    result = scripted.run("-j", 1, rules=f"[[tests]]\nlauncher = '{checker}'")
    assert by_case(result) == {"S.Clean": "passed", "S.Dirty": "failed", "S.CleanToo": "passed"}


@pytest.fixture
def on_gpus(tmp_path):
    rows = "".join(f"echo '{n}, GPU-{tmp_path.name}-{n}, H100, 9.0, 580.1'\n" for n in range(2))
    script(tmp_path / "bin/nvidia-smi", rows)

    def run(cases, rules="", *flags):
        scripted = Scripted(tmp_path, "find_package(CUDAToolkit REQUIRED)", t=cases)
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        return scripted.run("--backend", "cuda-sm90", *flags, rules=rules, PATH=path)

    return run


def test_each_process_has_a_gpu_of_its_own_if_none_shows_its_memory_and_no_rule_shares_them(
    tmp_path, on_gpus
):
    result = on_gpus(many(8, "own-gpu"), "", "-j", 8, "--split")
    assert set(result.verdicts.values()) == {"passed"}
    assert len(list(tmp_path.glob("scripts/GPU-*"))) == 2

    flags = ("-j", 8, "--split", "--confirm-budget", 0)
    result = on_gpus(many(8, "own-gpu"), "[[tests]]\nprocesses_per_gpu = 4", *flags)
    assert "failed" in result.verdicts.values()


def test_the_cases_after_one_that_poisons_the_context_get_a_new_one(on_gpus):
    cases = f"S.Before\nS.Faults set poison fail\n{many(5, 'forbids poison')}\nZ.Fails fail"
    result = on_gpus(cases, "", "-j", 1)
    assert [case for case, verdict in by_case(result).items() if verdict != "passed"] == [
        "S.Faults",
        "Z.Fails",
    ]


def test_a_case_that_meets_the_fault_which_a_passing_one_left_says_so(on_gpus):
    result = on_gpus("S.Careless set poison\nS.Next forbids poison", "", "-j", 1)
    assert by_case(result) == {"S.Careless": "passed", "S.Next": "failed"}
    assert "an earlier case of its binary" in result.tests["t", "S.Next"]["message"]
