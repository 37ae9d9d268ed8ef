import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from killing import doomed
from scripted import Scripted, by_case
from support import (
    HARNESS,
    commit,
    harness,
    needs_linux,
    project,
    run,
    script,
    show,
    wait_for,
    wrapper,
    write,
)

pytestmark = needs_linux("the environments of other processes")


def cut_short(subject, number=signal.SIGKILL, *, told="", rules="", everyone=False, flags=("-j1",)):
    """Once a case has touched `there`, and the journal has been `told` that."""
    matrix = subject.matrix(rules)
    with doomed(subject.directory, matrix, *flags, SCRIPTS=subject.scripts) as victim:
        wait_for(lambda: (subject.scripts / "there").exists() and victim.journal_has(told))
        victim.kill(number, everyone=everyone)
        return victim.remains()


def started(subject):
    return [start.case for start in subject.starts()]


@pytest.mark.parametrize(
    ("number", "everyone"),
    [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, False)],
)
def test_a_resumed_run_does_only_what_is_left(tmp_path, number, everyone):
    text = "B.Slow sleep 1100\nB.Cut daemon d touch there {}\nB.Last"
    subject = Scripted(tmp_path, a="A.Good\nA.Bad fail", b=text.format("wait"))
    cut = cut_short(subject, number, told='"case":"B.Slow"', everyone=everyone)
    assert cut.json["exit_code"] > 128
    assert cut.cell["status"] == "interrupted"
    assert by_case(cut)["B.Slow"] == "passed"
    assert by_case(cut)["B.Cut"] == by_case(cut)["B.Last"] == "not-run"

    subject.write(b=text.format(""))
    resumed = subject.run("--resume", "-j1")
    assert started(subject) == ["B.Slow", "B.Cut", "B.Last"], "the process that was cut runs again"
    assert (resumed.code, resumed.cell["reason"]) == (1, "1 case failed")
    passes = dict.fromkeys(["A.Good", "B.Slow", "B.Cut", "B.Last"], "passed")
    assert by_case(resumed) == {**passes, "A.Bad": "failed"}

    again = subject.run("--resume")
    assert (again.code, started(subject), again.cells) == (1, [], resumed.cells)


def test_a_kill_hides_no_failure(tmp_path):
    """Neither one that awaits its confirmation, nor one that shows only as the process ends."""
    subject = Scripted(
        tmp_path,
        once="Once.Fails fails-on 1 count\nOnce.Fine",
        late="Late.Spoils exit-23-at-exit\nLate.Cut touch there wait",
    )
    cut_short(subject, told='"verdict":"failed"', flags=["-j2", "--retries=1"])
    subject.write(late="Late.Spoils exit-23-at-exit\nLate.Cut")
    verdicts = by_case(subject.run("--resume", "--retries=1"))
    assert (verdicts["Once.Fails"], verdicts["Late.Spoils"]) == ("flaky", "failed")


def test_finished_cells_stay_and_fixtures_are_set_up_again(tmp_path):
    """`up` writes late, because a test that is running at that moment would run again too."""
    body = """
        add_test(NAME alone COMMAND sh -c "echo alone$0 >> $SCRIPTS/log" ${CMAKE_CXX_STANDARD})
        add_test(NAME up COMMAND sh -c "sleep 1; touch $TMPDIR/up")
        add_test(NAME uses COMMAND sh -c [[test -e $TMPDIR/up && echo uses$0 >> $SCRIPTS/log &&
          if [ $0 = 20 -a ! -e $SCRIPTS/there ]; then touch $SCRIPTS/there; sleep 600; fi]]
          ${CMAKE_CXX_STANDARD})
        set_tests_properties(up PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(uses PROPERTIES FIXTURES_REQUIRED f)
    """
    source, log = project(tmp_path / "source", body, languages="NONE"), tmp_path / "log"
    flags = ["--source", source, "--std=17", "--std=20", "--history", tmp_path / "history"]
    with doomed(tmp_path, *flags, "-j2", SCRIPTS=tmp_path) as victim:
        wait_for((tmp_path / "there").exists)

        def has_the_rest():
            cells = victim.remains().json["cells"]
            return [t["verdict"] for c in cells for t in c["tests"]].count("passed") == 5

        wait_for(lambda: victim.journal_has("CellFinished") and has_the_rest())
        victim.kill(signal.SIGTERM)
    log.unlink()
    resumed = run(tmp_path, *flags, "--resume", SCRIPTS=tmp_path)
    assert (resumed.code, log.read_text().split()) == (0, ["uses20"])
    assert resumed.json["changes"]["since"] is None, "its first part is no earlier run"
    merged = harness("merge", resumed.directory, "--report", tmp_path / "merged")
    assert merged.returncode == 0, merged.stdout


@pytest.fixture
def stopped(tmp_path):
    """The flags of a run that was interrupted in its one test, which passes from now on."""
    waits = "test -e $SCRIPTS/there || { touch $SCRIPTS/there; sleep 600; }"
    body = f"add_library(any any.cpp)\nadd_test(NAME t COMMAND sh -c [[{waits}]])"
    source = project(tmp_path / "source", body, any="int any;")

    def stop():
        with doomed(tmp_path, "--source", source, SCRIPTS=tmp_path) as victim:
            wait_for((tmp_path / "there").exists)
            assert "still going" in harness("show", victim.directory).stdout
            victim.kill(signal.SIGKILL)
        assert "with --resume" in harness("show", victim.directory).stdout
        return [
            "run",
            "--source",
            source,
            "--report",
            victim.directory,
            "--work",
            tmp_path / "work",
        ]

    return stop


def test_a_run_is_not_resumed_as_another(tmp_path, stopped):
    command = [*stopped(), "--resume"]
    before = (tmp_path / "run/journal.jsonl").read_bytes()
    for flag, cause in (("--std=20", "its matrix"), ("--filter=x", "choice of cases")):
        refused = harness(*command, flag)
        assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
        assert f"was `harness run --source {tmp_path / 'source'}" in refused.stderr
    write(tmp_path / "source/any.cpp", "int other;")
    assert "any.cpp has changed" in harness(*command).stderr
    assert (tmp_path / "run/journal.jsonl").read_bytes() == before


def test_a_fresh_checkout_of_the_commit_can_be_resumed(tmp_path, stopped):
    commit(tmp_path / "source")
    command = stopped()
    (tmp_path / "source/any.cpp").touch()
    done = harness(*command, "--resume", SCRIPTS=tmp_path)
    assert (done.returncode, "resuming the run" in done.stdout) == (0, True), done.stderr


def test_the_latest_run_is_resumed_and_a_log_of_it_is_no_source(tmp_path):
    source = project(tmp_path, "add_test(NAME t COMMAND true)", languages="NONE")
    for name in ("first.txt", "second.txt", "first.txt"):
        with (source / name).open("w") as log:
            command = [*HARNESS, "run", "--source", ".", "--resume"]
            assert subprocess.run(command, cwd=source, stdout=log).returncode == 0
    assert "resuming the run" in (source / "first.txt").read_text()
    assert (source / "reports/latest/journal.jsonl").read_text().count('"verdict":"passed"') == 1
    assert len(list(source.glob("reports/2*"))) == 1


COUNTS = """
    add_executable(t t.cpp)
    target_include_directories(t PRIVATE $ENV{HERE}/include)
    add_test(NAME t COMMAND sh -c [[echo >> $HERE/ran; $0 && grep good $1]]
             $<TARGET_FILE:t> $ENV{HERE}/data/word)
"""
RETURNS = """
    #include <outside.h>
    #include "local.h"
    extern "C" char* getenv(const char*);
    int main() { return OUTSIDE + LOCAL + FLAG + !!getenv("SPOILER"); }
"""


@pytest.fixture
def counting(tmp_path, gcc):
    """Gives a function that resumes a run. That returns its exit code, and if the test `t` ran."""
    source = project(tmp_path / "source", COUNTS, t=RETURNS)
    write(source / ".gitignore", "local.h")
    write(source / "local.h", "#define LOCAL 0")
    write(tmp_path / "include/outside.h", "#define OUTSIDE 0\n#ifndef FLAG\n#define FLAG 0\n#endif")
    write(tmp_path / "data/word", "good")
    write(tmp_path / "matrix.toml", "[project]\nsource = 'source'")
    commit(source)

    def resume(**env):
        write(tmp_path / "ran", "")
        env = {"HERE": tmp_path, "CXX": gcc["cxx"], **env}
        result = run(tmp_path, tmp_path / "matrix.toml", "--resume", **env)
        return result.code, bool((tmp_path / "ran").read_text())

    return resume


def test_a_finished_run_is_replayed_only_while_every_input_is_the_same(tmp_path, counting, gcc):
    counting = partial(counting, CXX=wrapper(tmp_path / "bin/g++", gcc["cxx"]))
    assert [counting(), counting()] == [(0, True), (0, False)]
    assert '"cells":[],"pause"' in (tmp_path / "run/journal.jsonl").read_text(), "nothing was built"
    for name, bad in (
        ("source/local.h", "#define LOCAL 1"),
        ("include/outside.h", "#define OUTSIDE 1\n#define FLAG 0"),
        ("data/word", "bad"),
        ("bin/g++", f'#!/bin/sh\nexec {gcc["cxx"]} -DFLAG=1 "$@"'),
    ):
        good = (tmp_path / name).read_text()
        os.utime(write(tmp_path / name, bad), (1, 1))
        assert counting() == (1, True), name
        write(tmp_path / name, good)
        assert counting() == (0, True), name
    assert counting(CXXFLAGS="-DFLAG=1") == (1, True)


@pytest.mark.parametrize("changed", ["bin/checker", "compiled/in"])
def test_a_file_that_only_a_test_reads_is_an_input_too(tmp_path, changed):
    body = "add_executable(t t.cpp)\nadd_test(NAME t COMMAND t)\nadd_test(NAME c COMMAND checker)"
    path = write(tmp_path / "compiled/in", "0")
    main = f'#include <cstdio>\nint main() {{ return fgetc(fopen("{path}", "r")) != 48; }}'
    script(tmp_path / "bin/checker", "exit 0")
    flags = "--source", project(tmp_path / "source", body, t=main), "--resume"
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    assert run(tmp_path, *flags, **env).code == 0
    script(tmp_path / changed, "exit 1")
    assert run(tmp_path, *flags, **env).code == 1


@pytest.mark.parametrize("kind", ["in place", "with a step of its own"])
def test_a_cell_of_unknown_inputs_is_built_again_to_compare_it(tmp_path, counting, kind):
    changed = tmp_path / "source/local.h"
    if kind == "in place":
        write(tmp_path / "matrix.toml", "[project]\nsource = 'source'\nin_place = true")
    else:
        step = "add_custom_target(c COMMAND cp $ENV{HERE}/local.h ${CMAKE_SOURCE_DIR})"
        project(tmp_path / "source", f"{COUNTS}{step}\nadd_dependencies(t c)")
        changed = write(tmp_path / "local.h", "#define LOCAL 0")
    assert [counting(), counting()] == [(0, True), (0, False)]
    write(changed, "#define LOCAL 1")
    assert counting() == (1, True)


@pytest.mark.parametrize("change", ["an idle variable", "a variable", "a header", "in place"])
def test_an_interrupted_runs_results_stand_only_for_the_same_programs(
    tmp_path, counting, gcc, change
):
    waits = (
        "add_test(NAME w COMMAND sh -c [[cd $HERE; test -e there || { touch there; sleep 600; }]])"
    )
    project(
        tmp_path / "source", f"{COUNTS}{waits}\nset_tests_properties(w PROPERTIES RUN_SERIAL ON)"
    )
    matrix = f"[project]\nsource = 'source'\nin_place = {str(change == 'in place').lower()}"
    env = {"HERE": tmp_path, "CXX": gcc["cxx"]}
    with doomed(tmp_path, write(tmp_path / "matrix.toml", matrix), "-j1", **env) as victim:
        wait_for(lambda: (tmp_path / "there").exists() and victim.journal_has('"passed"'))
        victim.kill(signal.SIGTERM)
    if change == "a header":
        write(tmp_path / "include/outside.h", "#define OUTSIDE 1\n#define FLAG 0")
    elif change == "in place":
        write(tmp_path / "source/local.h", "#define LOCAL 1")
    variable = "SPOILER" if change == "a variable" else "NEW_JOBS_OWN"
    assert counting(**{variable: 1}) == ((0, False) if change == "an idle variable" else (1, True))


def test_a_run_ends_with_the_nox_that_began_it(tmp_path):
    body = "add_test(NAME t COMMAND sh -c [[touch $HERE/there; sleep 600]])"
    project(tmp_path / "source", body, languages="NONE")
    write(tmp_path / "matrices/default.toml", "[project]\nsource = '../source'")
    write(tmp_path / "noxfile.py", "import harness.nox\nharness.nox.sessions('matrices')")
    nox = [sys.executable, "-m", "nox", "-s", "build-cpu", "--"]
    with doomed(tmp_path, command=nox, HERE=tmp_path) as victim:
        wait_for((tmp_path / "there").exists)
        victim.kill(signal.SIGKILL)
    assert show(victim.directory)["exit_code"] == 143


ON_A_SMALL_DISK = """
import json, os, subprocess, sys
disk, room, *command = sys.argv[1:]
subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={room}", "small", disk], check=True)
ends = [subprocess.run(command, capture_output=True, text=True)]
subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
ends.append(subprocess.run([*command, "--resume"], capture_output=True, text=True))
print(json.dumps([[end.returncode, end.stdout + end.stderr] for end in ends]))
"""


@pytest.mark.parametrize(
    ("full", "room"), [("--work", "64k"), ("--work", "3m"), ("--work", "6m"), ("--report", "12k")]
)
def test_a_full_disk_is_no_fault_of_the_project(tmp_path, full, room):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace of its own")
    body = """
        add_library(big OBJECT big.cpp)
        add_test(NAME writes COMMAND sh -c "head -c 4000000 /dev/zero > data")
    """
    source = project(tmp_path / "source", body, big="char big[4000000] = {1};")
    (disk := tmp_path / "disk").mkdir()
    places = {"--work": tmp_path / "work", "--report": tmp_path / "run", full: disk / "in"}
    command = [*HARNESS, "run", "--source", source, *(f"{k}={v}" for k, v in places.items())]
    said = subprocess.check_output(
        [*private, sys.executable, "-c", ON_A_SMALL_DISK, disk, room, *command]
    )
    (code, output), (code_with_room, output_with_room) = json.loads(said)
    assert (code, "Free some" in output, "Traceback" in output) == (4, True, False), output
    assert (code_with_room, "1 case: 1 passed" in output_with_room) == (0, True), output_with_room
