"""A failure is excused only if an experiment shows that the harness caused it."""

from xml.etree import ElementTree

import pytest

from harness.testing.batching.timing_cache import cached_timings
from scripted import Prebuilt, by_case, many
from shell_project import shell_tests
from support import run

NEEDY = f"S.Prepares set ready\n{many(6, 'sleep 10')}\nZ.Needy needs ready"
HOLDS = "mkdir {0} && sleep 0.1 && rmdir {0}"


def attempts(test):
    return [(attempt["way"], attempt["verdict"]) for attempt in test["attempts"]]


def flaky(result):
    tests = (test for cell in result.cells.values() for test in cell["tests"])
    return [test for test in tests if test["verdict"] == "flaky"]


def test_a_split_case_that_needs_an_earlier_one_is_excused_and_remembered(tmp_path):
    scripted = Prebuilt(tmp_path, t=NEEDY)
    result = scripted.run("-j", 4, "--split")
    needy = result.tests["t", "Z.Needy"]
    assert (result.code, needy["verdict"], needy["forbidden"]) == (0, "flaky", False)
    assert attempts(needy)[1] == ("alone", "failed")
    assert attempts(needy).count(("whole", "passed")) == 10
    assert "flaky: t Z.Needy: needs earlier cases" in result.output

    result = scripted.run("-j", 4, "--split")
    assert set(result.verdicts.values()) == {"passed"}
    assert len(scripted.processes()) == 1
    assert "t is not split" in result.output

    # With no times, the first case is sure to get a process of its own.
    with cached_timings(scripted.source, result.cell["id"]) as memories:
        memories["t"].cases.clear()
    result = scripted.run("-j", 4, "--confirm-budget", 0, rules="[[tests]]\nsplit = true")
    needy = result.tests["t", "Z.Needy"]
    assert (result.code, needy["verdict"], needy["unconfirmed"]) == (1, "failed", True)
    assert "Raise --confirm-budget" in result.output

    scripted.write(t=many(6, suite="New"))
    scripted.run("-j", 4, "--split")
    assert len(scripted.processes()) > 1


def test_what_only_splitting_causes_is_excused_and_nothing_else(tmp_path):
    result = Prebuilt(
        tmp_path,
        crashes=NEEDY.replace("Many.Case3 sleep 10", "Many.Case3 segv"),
        spoils=NEEDY + "\nZ.Spoilt if ready segv",
        counts="S.A set ran\nS.B\nS.C\n@/main unless ran exit 1",
        known="S.A set spoilt\nS.B forbids spoilt",
    ).run(
        *("-j", 8, "--split"),
        rules="[[tests]]\nwhen = { binary = 'known', case = 'S.B' }\nknown_failure = true",
    )
    assert {key: verdict for key, verdict in result.verdicts.items() if verdict != "passed"} == {
        ("crashes", "Many.Case3"): "crashed",
        ("crashes", "Z.Needy"): "flaky",
        ("spoils", "Z.Needy"): "flaky",
        ("spoils", "Z.Spoilt"): "crashed",
        ("counts", None): "flaky",
        ("known", "S.B"): "expected-failure",
    }
    assert not any(test["forbidden"] for test in flaky(result))


def test_tests_that_share_a_file_end_green_and_then_keep_apart(tmp_path):
    source = shell_tests(tmp_path, a=HOLDS.format("held"), idle="sleep 0.1", b=HOLDS.format("held"))
    result = run(tmp_path, "--source", source, "-j", 4)
    (test,) = flaky(result)
    other = {"a": "b", "b": "a"}[test["binary"]]
    assert result.code == 0, result.output
    assert test["message"].startswith(f"conflicts with {other} when they run at the same time")
    assert set(run(tmp_path, "--source", source, "-j", 4).verdicts.values()) == {"passed"}


def test_cells_that_share_a_file_end_green(tmp_path):
    # Whichever cell comes first waits for the other, so that they are sure to meet.
    meet = (
        f"touch {tmp_path}/at-$$; until set -- {tmp_path}/at-*; [ $# -ge 2 ]; do sleep 0.01; done"
    )
    source = shell_tests(tmp_path, t=f"{meet}; {HOLDS.format(tmp_path / 'held')}")
    flags = ("--source", source, "-j", 4, "--axis", "config=Debug", "--axis", "config=Release")
    result = run(tmp_path, *flags)
    assert result.code == 0, result.output
    assert "conflicts with t of another cell" in flaky(result)[0]["message"]
    assert not flaky(run(tmp_path, *flags))


def test_a_binary_that_cannot_start_twice_is_not_split(tmp_path):
    scripted = Prebuilt(tmp_path, t=many(4, "sleep 30") + "\n@running own-or-exit port")
    result = scripted.run("-j", 4, "--split")
    assert by_case(result) == {**{f"Many.Case{n}": "passed" for n in range(4)}, None: "flaky"}
    assert result.code == 0, result.output
    assert set(scripted.run("-j", 4, "--split").verdicts.values()) == {"passed"}


def test_split_discovered_cases_are_batched_until_one_minds(tmp_path):
    cmake = "gtest_discover_tests(t DISCOVERY_TIMEOUT 60)"
    script = f"S.Spoils set spoilt\nS.Minds forbids spoilt\n{many(20)}"
    scripted = Prebuilt(tmp_path, cmake, register=False, t=script)
    result = scripted.run("-j", 1, "--split")
    minds = result.tests["t", "S.Minds"]
    assert (result.code, attempts(minds)[:2]) == (0, [("batch", "failed"), ("alone", "passed")])
    assert minds["message"].startswith("fails when it shares a process with the other cases")
    assert set(scripted.run("-j", 1, "--split").verdicts.values()) == {"passed"}
    assert len(scripted.processes()) == 2


def test_what_fails_as_the_project_runs_it_is_not_tried_again(tmp_path):
    source = shell_tests(tmp_path, t=f"echo >> {tmp_path}/starts; false")
    assert run(tmp_path, "--source", source, "-j", 4).verdicts == {("t", None): "failed"}
    assert (tmp_path / "starts").read_text() == "\n"


def test_a_second_pass_excuses_nothing_unless_the_user_says_so(tmp_path, matrix_file):
    once = f"sleep 0.05; rm {tmp_path}/armed && exit 1; true"
    source = shell_tests(tmp_path, other="sleep 0.05", once=once)

    def outcome(*flags, rule=""):
        (tmp_path / "armed").touch()
        result = run(tmp_path, matrix_file(f"[[tests]]\n{rule}", source), "-j", 2, *flags)
        (test,) = flaky(result)
        failures = ElementTree.parse(result.directory / "junit.xml").getroot().get("failures")
        return result.code, test["forbidden"], failures

    assert outcome() == outcome("--retries", 1, rule="allow_flaky = false") == (1, True, "1")
    assert outcome("--retries", 1) == outcome(rule="allow_flaky = true") == (0, False, "0")


def test_experiments_start_from_restored_files_and_leave_the_tests_own(tmp_path):
    source = shell_tests(
        tmp_path,
        "file(WRITE ${CMAKE_BINARY_DIR}/seed old)\nfile(WRITE ${CMAKE_BINARY_DIR}/doomed old)",
        other="sleep 0.2; date +%N > kept; cat kept",
        adds="test -d state || ! mkdir state",
        changes="grep new seed || ! echo new > seed",
        removes="! rm doomed",
    )
    result = run(tmp_path, "--source", source, "-j", 4)
    assert list(result.verdicts.values()) == ["passed", "failed", "failed", "failed"]
    build = tmp_path / "work" / result.cell["id"] / "build"
    assert (build / "kept").read_text() == result.tests["other", None]["output"]
    assert ((build / "seed").read_text(), (build / "doomed").exists()) == ("new\n", False)


def test_a_test_that_an_earlier_ones_file_spoils_is_not_excused(tmp_path):
    source = shell_tests(
        tmp_path,
        spoils="touch junk; sleep 0.4",
        minds="sleep 0.3; test ! -e junk",
        clears="sleep 0.9; rm -f junk",
    )
    result = run(tmp_path, "--source", source, "-j", 4)
    assert (result.code, result.verdicts["minds", None]) == (1, "failed")
    assert "--filter spoils --filter minds -j 1" in result.output
    assert run(tmp_path, "--source", source, "--last-failed", "-j", 1).code == 1


@pytest.mark.parametrize("file", ["data", "$TMPDIR/data"])
def test_tests_that_rely_on_their_order_get_it(tmp_path, file):
    source = shell_tests(
        tmp_path,
        make=f"sleep 0.1 && touch {file}",
        use=f"test -f {file}",
        clear=f"sleep 0.2 && rm -f {file}",
    )
    result = run(tmp_path, "--source", source, "-j", 4)
    assert (result.code, list(result.verdicts.values())) == (0, ["passed", "flaky", "passed"])
    assert "needs earlier tests" in result.output
    assert set(run(tmp_path, "--source", source, "-j", 4).verdicts.values()) == {"passed"}


def test_experiments_set_a_fixture_up_again(tmp_path):
    appends = "echo >> data/log && sleep 0.08 && test $(wc -l < data/log) = 1 && rm data/log"
    source = shell_tests(
        tmp_path,
        "set_tests_properties(set_up PROPERTIES FIXTURES_SETUP data)\n"
        "set_tests_properties(a b PROPERTIES FIXTURES_REQUIRED data)",
        set_up="mkdir data",
        a=appends,
        b=appends,
    )
    result = run(tmp_path, "--source", source, "-j", 4)
    assert (result.code, bool(flaky(result))) == (0, True), result.output


def test_a_set_up_that_is_excused_still_sets_up(tmp_path):
    source = shell_tests(
        tmp_path,
        "set_tests_properties(set_up PROPERTIES FIXTURES_SETUP data)\n"
        "set_tests_properties(use PROPERTIES FIXTURES_REQUIRED data)",
        hog="mkdir held && sleep 0.25 && rmdir held",
        set_up="sleep 0.1; test ! -d held && touch data",
        use="test -f data",
    )
    result = run(tmp_path, "--source", source, "-j", 4)
    assert (result.code, list(result.verdicts.values())) == (0, ["passed", "flaky", "passed"])


def test_retries_keep_every_attempt_and_use_the_registered_process(tmp_path):
    script = "S.Third fails-on 1,2 count\nS.Never fail\nS.Spoils set spoilt\nS.Minds forbids spoilt"
    # The first crash keeps the last case from the one that spoils it.
    hidden = "S.Spoils set spoilt\nS.Crashes crashes-once armed\nS.Minds forbids spoilt"
    scripted = Prebuilt(tmp_path, t=script, hidden=hidden)
    (scripted.scripts / "armed").touch()
    result = scripted.run("-j", 1, "--retries", 2)
    third, never, _, minds, _, crashes, hidden = result.tests.values()
    assert (crashes["verdict"], hidden["verdict"]) == ("flaky", "failed")
    assert [each["verdict"] for each in (third, never, minds)] == ["flaky", "failed", "failed"]
    assert attempts(third) == [("whole", "failed"), ("whole", "failed"), ("whole", "passed")]
    assert attempts(never)[:3] == [("whole", "failed")] * 3
    junit = ElementTree.parse(result.directory / "junit.xml")
    first, second = (junit.find(f".//testcase[@name='S.{name}']") for name in ("Third", "Never"))
    assert [child.tag for child in first if child.tag != "system-out"] == ["flakyFailure"] * 2
    assert [child.tag for child in second][:3] == ["failure", "rerunFailure", "rerunFailure"]
