"""By default a test runs as the project registers it, and the run has serial CTest's colour."""

import json
import random
import shlex
import shutil
import subprocess

import pytest

from harness.cache import layout
from harness.cmake.cell_dir import build_tool_path
from scripted import Prebuilt, many
from shell_project import shell_tests
from support import environment, harness, run

DISCOVER = "gtest_discover_tests(apart DISCOVERY_TIMEOUT 60)"
SPOILT = f"S.Spoils set spoilt\n{many(6, 'sleep 20')}\nZ.Minds forbids spoilt"


def test_each_binary_runs_in_the_processes_that_it_is_registered_with(tmp_path):
    cmake = f"add_test(NAME whole COMMAND whole)\n{DISCOVER}"
    needy = "S.Prepares set ready\nS.Needs needs ready"
    scripted = Prebuilt(tmp_path, cmake, register=False, whole=SPOILT, apart=needy)
    result = scripted.run("-j", 4)
    failed = {key: test for key, test in result.tests.items() if test["verdict"] != "passed"}
    assert {key: test["verdict"] for key, test in failed.items()} == {
        ("whole", "Z.Minds"): "failed",
        ("apart", "S.Needs"): "failed",
    }
    assert "an earlier case of its binary" in failed["whole", "Z.Minds"]["message"]
    first = [start for start in scripted.starts() if start.binary == "whole"][:8]
    assert [start.case for start in first] == [line.split()[0] for line in SPOILT.split("\n")]
    assert len({start.process for start in first}) == 1

    # The case passes by itself, so the command that reproduces it has to run its whole binary.
    result = scripted.run("-j", 4, "--filter", "whole")
    command = shlex.split(result.output.partition("reproduce: ")[2].splitlines()[0])
    again = harness(*command[1:], "--report", tmp_path / "again", SCRIPTS=scripted.scripts)
    assert (again.returncode, "failed: whole Z.Minds" in again.stdout) == (1, True)


def test_a_binary_that_ctest_does_not_know_is_split(tmp_path):
    scripted = Prebuilt(tmp_path, register=False, t=many(8, "sleep 100"))
    assert scripted.run("-j", 4).code == 0
    assert len(scripted.processes()) >= len({start.temporary for start in scripted.starts()}) > 1


def test_the_summary_says_what_splitting_would_save(tmp_path):
    scripted = Prebuilt(tmp_path, t=many(16, "sleep 150"))
    scripted.run("--build-only")
    assert "--split would have saved about" in scripted.run("-j", 16).output
    assert len(scripted.processes()) == 1
    assert "would have saved" not in scripted.run("-j", 16, "--split").output
    assert len(scripted.processes()) > 1


@pytest.mark.parametrize("flags", [(), ("--split",)])
def test_a_timeout_is_for_the_test_as_it_is_registered(tmp_path, flags):
    cmake = """
        add_test(NAME whole COMMAND whole)
        set_tests_properties(whole PROPERTIES TIMEOUT 1)
        gtest_discover_tests(apart DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 1)
    """
    slow = many(8, "sleep 150")
    scripted = Prebuilt(tmp_path, cmake, register=False, whole=slow, apart=slow)
    result = scripted.run("-j", 4, "--confirm-budget", 0, *flags)
    assert [key for key, verdict in result.verdicts.items() if verdict != "passed"] == [
        ("whole", None)
    ]
    assert len(result.tests) == 17
    assert "more than its TIMEOUT of 1 s" in result.tests["whole", None]["message"]


def test_one_core_gives_ctests_order_and_one_temporary_directory(tmp_path):
    names = ("first", "needed", "costly", "last")
    cmake = "set_tests_properties(costly PROPERTIES COST 9 DEPENDS needed)"
    tests = {name: f"echo {name} >> $TMPDIR/order; cat $TMPDIR/order" for name in names}
    result = run(tmp_path, "--source", shell_tests(tmp_path, cmake, **tests), "-j", 1)
    assert result.tests["last", None]["output"].split() == ["needed", "costly", "first", "last"]


def test_discovered_cases_keep_their_order_though_their_properties_differ(tmp_path):
    cmake = f"""
        {DISCOVER}
        set(labels ${{CMAKE_BINARY_DIR}}/labels.cmake)
        file(WRITE ${{labels}} "set_tests_properties(S.B PROPERTIES LABELS x)")
        set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${{labels}})
    """
    scripted = Prebuilt(tmp_path, cmake, register=False, apart="S.A\nS.B\nS.C")
    assert scripted.run("-j", 1).tests["apart", "S.B"]["labels"] == ["x"]
    assert [start.case for start in scripted.starts()] == ["S.A", "S.B", "S.C"]


def test_what_ctests_own_process_would_do_is_done(tmp_path):
    cmake = """
        add_test(NAME reports COMMAND asked --gtest_output=xml:own.xml)
        add_test(NAME reads COMMAND test -f own.xml)
        set_tests_properties(reads PROPERTIES DEPENDS reports)
    """
    result = Prebuilt(
        tmp_path,
        cmake,
        primed="S.Needs finds ./made\n@/main touch ./made",
        shelved="S.DISABLED_Off\n@running abort",
        asked="S.Case",
    ).run("-j", 4)
    assert {key: v for key, v in result.verdicts.items() if v not in ("passed", "disabled")} == {
        ("primed", "S.Needs"): "failed",
        ("shelved", None): "crashed",
    }


def test_a_test_meets_the_temporary_files_of_one_that_has_ended(tmp_path):
    cmake = "set_tests_properties(spoils minds PROPERTIES RESOURCE_LOCK one)"
    # The slower one would go first in a later run, were they not kept in order.
    tests = {"spoils": "mkdir $TMPDIR/junk", "minds": "sleep 0.05; mkdir $TMPDIR/junk"}
    source = shell_tests(tmp_path, cmake, **tests)
    for _ in range(2):
        result = run(tmp_path, "--source", source, "-j", 4, "--confirm-budget", 0)
        assert list(result.verdicts.values()) == ["passed", "failed"]


def test_two_cells_never_have_a_fixtures_server_at_once(tmp_path):
    cmake = """
        set_tests_properties(up PROPERTIES FIXTURES_SETUP server)
        set_tests_properties(use PROPERTIES FIXTURES_REQUIRED server)
    """
    serve = f"exec 9>{tmp_path}/port; flock -n 9 || exit 1; sleep 60 >/dev/null 2>&1 &"
    source = shell_tests(tmp_path, cmake, up=serve, use="sleep 0.5")
    axes = ("--axis", "config=Debug", "--axis", "config=Release")
    result = run(tmp_path, "--source", source, "-j", 4, *axes)
    tests = [test for cell in result.cells.values() for test in cell["tests"]]
    assert [test["verdict"] for test in tests] == ["passed"] * 4


@pytest.mark.parametrize("file", ["junk", "$TMPDIR/junk"])
def test_a_resumed_run_repeats_a_test_whose_files_a_later_one_meets(tmp_path, file):
    stops = f"mkdir {tmp_path}/once && kill -TERM $PPID && sleep 9; true"
    source = shell_tests(tmp_path, spoils=f"touch {file}", stops=stops, minds=f"! test -e {file}")
    assert run(tmp_path, "--source", source, "-j", 1).code == 143
    result = run(tmp_path, "--source", source, "-j", 1, "--resume")
    assert list(result.verdicts.values()) == ["passed", "passed", "failed"]


# CTest runs discovered tests first.
BINARIES, CASES = ("apart", "one", "two"), 4


def random_suite(chance, jobs):
    """The actions of each case, binary by binary in CTest's order."""
    cases = [[] for _ in range(len(BINARIES) * CASES)]
    traits = ["spoils", "needs", "shares", "shares", "needs a file", "crashes", "fails at exit"]
    # A file that spoils a later test may come too late for it, under `ctest -j` as here.
    traits += ["leaves a file"] * (jobs == 1)
    for number, trait in enumerate(chance.sample(traits, chance.randint(1, 3))):
        early, late = sorted(chance.sample(range(len(cases)), 2))
        if trait in ("spoils", "needs"):
            late = min(early + chance.randint(1, 2), len(cases) - 1)
        first, second = {
            "spoils": (f"set f{number}", f"forbids f{number}"),
            "needs": (f"set f{number}", f"needs f{number}"),
            "shares": (f"own-for 60 ./lock{number}",) * 2,
            "needs a file": (f"sleep 30 touch ./file{number}", f"finds ./file{number}"),
            "leaves a file": (f"touch ./file{number}", f"lacks ./file{number}"),
            "crashes": (f"set f{number}", f"if f{number} segv"),
            "fails at exit": (f"set f{number}", f"if f{number} exit-23-at-exit"),
        }[trait]
        cases[early].insert(0, first)
        cases[late].append(second)
    lines = [f"S.C{n % CASES} {' '.join(actions)}" for n, actions in enumerate(cases)]
    return {name: "\n".join(lines[n * CASES :][:CASES]) for n, name in enumerate(BINARIES)}


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 200), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_suites_have_the_colour_of_serial_ctest(tmp_path, seeds):
    cmake = f"add_test(NAME one COMMAND one)\nadd_test(NAME two COMMAND two)\n{DISCOVER}"
    plain = dict.fromkeys(BINARIES, "\n".join(f"S.C{n}" for n in range(CASES)))
    scripted = Prebuilt(tmp_path, cmake, register=False, **plain)
    build = tmp_path / "work" / scripted.run("--build-only").cell["id"] / "build"
    colours, differences = [], []
    for seed in seeds:
        chance = random.Random(seed)
        jobs = chance.choice([1, 2, 4, 8])
        scripted.write(**(suite := random_suite(chance, jobs)))
        shutil.rmtree(layout.timings(scripted.source), ignore_errors=True)
        result = scripted.run("-j", jobs)
        for left in [*build.glob("file?"), *build.glob("lock?")]:
            left.unlink()
        shutil.rmtree(build / "Testing", ignore_errors=True)
        env = environment(SCRIPTS=scripted.scripts)
        serial = subprocess.run([build_tool_path("ctest")], cwd=build, env=env, capture_output=True)
        said = f"seed {seed}, -j {jobs}\n{json.dumps(suite, indent=1)}\n{result.output}"
        assert len(result.tests) >= len(BINARIES) * CASES, said
        differences += [said] * (result.code != bool(serial.returncode))
        colours.append((result.code, "flaky" in result.verdicts.values()))
    print({colour: colours.count(colour) for colour in colours})
    assert not differences, "\n".join(differences)
    assert {(0, False), (0, True), (1, False)} <= set(colours)
