"""Kills at random moments. KILLS in the environment says how many, and KILL_SEED which."""

import json
import os
import random
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from killing import doomed, timed
from scripted import Scripted, many
from support import ROOT, needs_linux, run

KILLS = int(os.getenv("KILLS", "100"))
SEED = os.getenv("KILL_SEED", "0")
ROUGH = ROOT.parent / "shared/specimens/rough"

pytestmark = [pytest.mark.slow, needs_linux("the environments of other processes")]


def verdicts(result, either):
    """`either` has the cases that two undisturbed runs may judge differently, and how."""

    def verdict(test):
        allowed = either.get((test["binary"], test["case"]), ())
        return allowed if test["verdict"] in allowed else test["verdict"]

    return {
        (cell["id"], test["binary"], test["case"]): verdict(test)
        for cell in result.json["cells"]
        for test in cell["tests"]
    } | {(id, None, None): cell["status"] for id, cell in result.cells.items()}


def stage_of(victim):
    """Its directory has to open, and may be green only if the run had ended."""
    if not (victim.directory / "journal.jsonl").exists():
        return "before the journal"
    cut = victim.remains()
    if cut.json["exit_code"] <= 128:
        assert victim.journal_has("RunFinished")
        return "after the end"
    stages = [span["stage"] for cell in cut.cells.values() for span in cell["stages"][-1:]]
    return min(stages, key=["configure", "build", "test"].index, default="planned")


def kill_and_resume(directory, arguments, either, **env):
    """Each trial begins without a build tree, and is killed at some moment of its whole length."""
    arguments = [*arguments, "-j2"]
    lanes = len(os.sched_getaffinity(0))  # Their tests mostly wait.
    undisturbed = []
    for name in ("warming", "undisturbed"):  # The first fills the compiler cache.
        undisturbed, seconds = timed(lambda name=name: run(directory / name, *arguments, **env))
    expected = verdicts(undisturbed, either)

    def trial(number):
        dice = random.Random(f"{SEED} {number}")
        (scratch := directory / str(number)).mkdir()
        sent = dice.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL])
        with doomed(scratch, *arguments, **env) as victim:
            time.sleep(dice.uniform(0, 0.95 * seconds))
            victim.kill(sent, everyone=sent != signal.SIGINT and dice.random() < 0.5)
            stage = stage_of(victim)
            resumed = run(scratch, *arguments, "--resume", **env)
            victim.assert_gone()
        found = verdicts(resumed, either)
        differences = {
            key: (expected.get(key), found.get(key))
            for key in {*expected, *found}
            if expected.get(key) != found.get(key)
        }
        if not differences:
            shutil.rmtree(scratch)
        assert resumed.code == undisturbed.code, (number, resumed.output)
        return f"{sent.name} {stage}", differences

    with ThreadPoolExecutor(lanes) as pool:
        trials = list(pool.map(trial, range(KILLS)))
    print(f"\n{len(expected)} verdicts in {seconds:.1f} s;", Counter(when for when, _ in trials))
    assert {number: trial for number, trial in enumerate(trials) if trial[1]} == {}


def test_kills_change_no_verdict(tmp_path):
    cmake = """
        add_test(NAME up COMMAND sh -c "touch $TMPDIR/up")
        add_test(NAME uses COMMAND sh -c "sleep 0.3; test -e $TMPDIR/up")
        add_test(NAME down COMMAND sh -c "rm $TMPDIR/up")
        set_tests_properties(up PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(uses PROPERTIES FIXTURES_REQUIRED f)
        set_tests_properties(down PROPERTIES FIXTURES_CLEANUP f)
        add_test(NAME red COMMAND false)
    """
    subject = Scripted(
        tmp_path,
        cmake,
        steady=many(40, "sleep 80"),
        quick=many(300),
        rowdy="R.Fails fail\nR.Crashes segv\nR.Skips skip\nR.Exits exit 0\nR.Hangs wait\nR.Fine",
        late="L.Fine sleep 100\nL.Spoils exit-23-at-exit\nL.Daemon daemon d",
    )
    matrix = subject.matrix("[axes]\nstd = [17, 20]")
    kill_and_resume(tmp_path, [matrix, "--timeout=2"], {}, SCRIPTS=subject.scripts)


@pytest.mark.skipif(not ROUGH.is_dir(), reason=f"needs the specimen in {ROUGH}")
def test_kills_change_no_verdict_of_the_specimen(tmp_path):
    either = {
        (each["binary"], each["case"]): each["verdict"]
        for each in json.loads((ROUGH / "expected.json").read_text())
        if {"passed", "flaky"} <= {*each["verdict"]}  # As they share a process, or do not.
    }
    kill_and_resume(tmp_path, ["--source", ROUGH, "--timeout=5", "--retries=1"], either)
