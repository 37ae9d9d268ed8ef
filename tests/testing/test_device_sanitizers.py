"""Real processes run under tests/simulated_sanitizer.py, on the GPU of tests/simulated_gpu.py."""

import os
import shutil
import sys

import pytest

from faulty import triage
from harness.cache import layout
from harness.report import group_failures_by_cause
from harness.results.journal import read_run
from scripted import Scripted, many
from support import ROOT, harness, show, wrapper, write

CMAKE = """
    find_package(CUDAToolkit REQUIRED)
    include(${CMAKE_SOURCE_DIR}/more.cmake)
"""
BOUNDS = (
    "/project/kernels.cu:11: memcheck reports: Invalid __global__ read of size 4 bytes "
    "(out of bounds), in kernel rotate(const int *, int *)"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sanitized")
    for name, file in (("nvidia-smi", "gpu"), ("compute-sanitizer", "sanitizer")):
        script = str(ROOT / f"tests/simulated_{file}.py")
        wrapper(directory / "bin" / name, sys.executable, "-IS", script)
    return Scripted(directory, CMAKE, t="")


@pytest.fixture
def env(project):
    path = f"{project.directory / 'bin'}:{os.environ['PATH']}"
    return {"PATH": path, "SIMULATED_UUID": f"GPU-{os.getpid()}"}


@pytest.fixture
def run(project, env):
    shutil.rmtree(layout.timings(project.source), ignore_errors=True)

    def run(t, *flags, tool="memcheck", rules="", cmake="", **variables):
        shutil.rmtree(project.scripts)
        (project.scripts / "memory").mkdir(parents=True)
        project.write(t=t)
        write(project.source / "more.cmake", cmake)
        flags = ("--backend", "cuda-sm90", "--axis", f"sanitizer={tool}", "-j", 2, *flags)
        return project.run(*flags, rules=rules, **env, **variables)

    return run


def verdicts(result):
    return {case or binary: verdict for (binary, case), verdict in result.verdicts.items()}


def sessions(project):
    return (project.scripts / "sessions").read_text().splitlines()


def shell_test(name, line, properties=""):
    test = f"add_test(NAME {name} COMMAND sh -c [[{line}]])\n"
    return test + f"set_tests_properties({name} PROPERTIES {properties})\n" * bool(properties)


def test_a_report_belongs_to_its_case_and_not_to_those_that_it_breaks(run, project, env):
    cases = f"""{many(4, "checks sound")}
        T.Silent launches bounds
        T.Victim checks sound
        T.Unchecked launches misaligned
        T.Same checks bounds
        T.Wrong checks sound fail
        T.Last checks sound"""
    result = run(cases)
    red = {case for case, verdict in verdicts(result).items() if verdict != "passed"}
    assert red == {"T.Silent", "T.Unchecked", "T.Same", "T.Wrong"}, result.output
    messages = {case: test["message"] for (_, case), test in result.tests.items()}
    assert messages["T.Silent"] == BOUNDS
    assert messages["T.Same"].startswith(BOUNDS)
    assert "kernels.cu:15" in messages["T.Unchecked"] and "memcheck" not in messages["T.Wrong"]
    assert "by thread (255,0,0)" in result.tests["t", "T.Silent"]["output"]
    groups = group_failures_by_cause(read_run(result.directory))
    assert [(g.line, len(g.cells[result.cell["id"]])) for g in groups[:2]] == [(11, 2), (15, 1)]

    arguments = (result.cell["id"], "--report", result.directory, "--case", "T.Silent")
    done = harness("shell", *arguments, "--", "env", SCRIPTS=project.scripts, **env)
    assert "at rotate(const int *, int *)" in done.stdout, done.stderr


def test_the_cases_before_a_report_run_only_once_more(run, project):
    cases = f"{many(20)}\nT.Pause checks sound sleep 300\nT.Bad launches bounds sleep 2000\nT.Next"
    result = run(f"@running launches sound\n{cases}")
    assert [case for case, verdict in verdicts(result).items() if verdict != "passed"] == ["T.Bad"]
    assert result.tests["t", "T.Bad"]["message"].startswith(BOUNDS)
    assert len(project.starts("Many.Case0")) == 2 and len(project.starts("T.Next")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cmake", "first"),
    [
        (["--split"], "", ""),
        (["--repeat", 2], "", ""),
        (["--retries", 1], "", ""),
        ([], "", "@main filter *"),
        (["--label", "each"], "gtest_discover_tests(t PROPERTIES LABELS each)", ""),
        (["--label", "each", "--split"], "gtest_discover_tests(t PROPERTIES LABELS each)", ""),
    ],
)
def test_a_report_finds_its_case_however_the_binary_is_run(run, flags, cmake, first):
    cases = "T.A checks sound\nT.Bad launches bounds\nT.B checks sound\nT.Dies launches freed segv"
    result = run(f"{first}\n{cases}\nT.C checks sound", *flags, cmake=cmake)
    red = dict.fromkeys(("T.Bad", "T.Dies"), "failed")
    assert verdicts(result) == {"T.A": "passed", "T.B": "passed", "T.C": "passed", **red}
    assert result.tests["t", "T.Bad"]["message"].startswith(BOUNDS)
    assert "kernels.cu:19: memcheck" in result.tests["t", "T.Dies"]["message"]


@pytest.mark.slow
def test_a_case_on_another_worker_is_not_blamed(run, project):
    cases = """
        import os, time
        def test_slow(): os.system("$SIMULATED_LAUNCH sound"); time.sleep(2)
        def test_bad(): time.sleep(0.5); os.system("$SIMULATED_LAUNCH bounds"); time.sleep(1)
    """
    write(project.source / "suite/test_x.py", cases)
    rules = f"python = '{sys.executable}'\n[[pytest]]\npath = 'suite'\n"
    result = run("T.A checks sound", rules=f"{rules}[[tests]]\nprocesses_per_gpu = 2")
    by_name = {name.rpartition(":")[2]: verdict for name, verdict in verdicts(result).items()}
    assert by_name == {"T.A": "passed", "test_slow": "passed", "test_bad": "failed"}


def test_a_report_that_no_case_shows_alone_fails_the_binary(run):
    cases = "T.Frees checks sound set freed\nT.Uses checks sound if freed launches freed"
    result = run(cases)
    assert result.code == 1 and "kernels.cu:19: memcheck" in result.tests["t", None]["message"]


def test_each_plain_test_keeps_its_own_status_and_any_report_fails_it(run):
    cmake = [
        shell_test("ignores", "$SIMULATED_LAUNCH bounds; true"),
        shell_test("inverted", "$SIMULATED_LAUNCH bounds", "WILL_FAIL ON"),
        shell_test("sound", "$SIMULATED_LAUNCH sound", "FAIL_REGULAR_EXPRESSION ERROR"),
        shell_test("forges", "$SIMULATED_LAUNCH sound; echo ========= Invalid read"),
        shell_test("slow", "$SIMULATED_LAUNCH sound; sleep 1", "TIMEOUT 0.6"),
        shell_test("lingers", "$SIMULATED_LAUNCH sound; sleep 600 >&- 2>&- &"),
        shell_test("host", "true"),
        shell_test("host_fails", "exit 3"),
        shell_test("host_crashes", "kill -SEGV $$"),
        "add_test(NAME own COMMAND compute-sanitizer sh -c [[$SIMULATED_LAUNCH sound]])\n",
        'set_tests_properties(own PROPERTIES PASS_REGULAR_EXPRESSION "SUMMARY: 0 errors")\n',
        shell_test("no_gpu", 'test -z "$SIMULATED_LAUNCH"'),
        shell_test("server", "sleep 600 >&- 2>&- & echo $! >pid", "FIXTURES_SETUP up"),
        shell_test("client", "kill $(cat pid) && $SIMULATED_LAUNCH sound", "FIXTURES_REQUIRED up"),
    ]
    rules = "[[tests]]\nwhen = { binary = 'no_gpu' }\ngpus = 0"
    result = run("T.Host", "--confirm-budget", 0, cmake="".join(cmake), rules=rules)
    assert verdicts(result) == {
        **dict.fromkeys(["ignores", "inverted", "host_fails"], "failed"),
        **dict.fromkeys(["sound", "forges", "slow", "lingers", "no_gpu", "client"], "passed"),
        **dict.fromkeys(["host", "server", "own", "T.Host"], "skipped"),
        "host_crashes": "crashed",
    }
    assert result.tests["ignores", None]["message"] == BOUNDS
    assert {"own", "server"} <= {note.partition(":")[0] for note in result.cell["notes"]}
    assert result.tests["host_fails", None]["message"].startswith("exit status 3")


def test_a_tool_that_refuses_the_device_or_never_attaches_is_no_pass(run):
    cmake = shell_test("plain", "$SIMULATED_LAUNCH sound; true")
    cases = "T.Checks checks sound\nT.Ignores launches sound"
    result = run(cases, "--strict", cmake=cmake, SIMULATED_REFUSAL=1)
    assert (result.code, result.cell["status"]) == (3, "built")
    assert [(t["verdict"], t["cause"]) for t in result.tests.values()] == [
        ("not-run", "no-device")
    ] * 3
    assert "refuses this device or driver (Error: Device not supported" in result.cell["reason"]

    rules = "[[tests]]\nwhen = { binary = 'plain' }\ngpus = 0"
    result = run("T.Host", "--strict", cmake=cmake, rules=rules)
    assert verdicts(result) == {"T.Host": "not-run", "plain": "passed"}
    assert (result.code, result.cell["status"]) == (3, "built")


def test_a_cell_whose_only_gpu_test_had_to_run_without_the_tool_does_not_pass(run):
    cmake = shell_test("simulate", "true", "FIXTURES_SETUP out")
    cmake += shell_test("compare", "true", "FIXTURES_REQUIRED out")
    rules = "[[tests]]\nwhen = { binary = ['compare', 't'] }\ngpus = 0"
    result = run("T.Host", "--strict", cmake=cmake, rules=rules)
    assert (result.code, result.cell["status"]) == (3, "built")
    assert verdicts(result)["simulate"] == "not-run"


def test_a_retry_does_not_make_up_for_a_report(run):
    line = "test -e $SCRIPTS/once && k=sound || k=bounds; touch $SCRIPTS/once; $SIMULATED_LAUNCH $k"
    result = run("T.A checks sound", "--retries", 1, cmake=shell_test("once", line))
    assert (result.code, result.tests["once", None]["verdict"]) == (1, "failed")


def test_a_rule_passes_options_and_keeps_a_limit_that_is_meant_for_the_tool(run, project):
    rules = """
        [[tests]]
        launcher = ["compute-sanitizer", "--tool", "initcheck", "--leak-check", "full"]
        [[tests]]
        when = { sanitizer = "memcheck", case = "T.Slow" }
        timeout = 0.5
        [[tests]]
        when = { case = "T.Known" }
        known_failure = "not yet"
    """
    cases = "T.Known launches bounds\nT.Slow checks sound sleep 2000\nT.Fine checks sound"
    result = run(cases, "--confirm-budget", 0, rules=rules)
    expected = {"T.Known": "expected-failure", "T.Slow": "timed-out", "T.Fine": "passed"}
    assert verdicts(result) == expected
    checked = [line for line in sessions(project) if "--log-file" in line]
    assert all("--tool=memcheck" in line and "--leak-check=full" in line for line in checked)


def test_as_a_launcher_the_tool_does_not_hide_a_host_tests_failure(run):
    rules = "[[tests]]\nlauncher = ['compute-sanitizer']"
    result = run("T.Host", tool="none", cmake=shell_test("fails", "exit 3"), rules=rules)
    assert verdicts(result) == {"T.Host": "passed", "fails": "failed"}


def test_an_archive_is_checked_on_the_host_that_tests_it(run, project, env, tmp_path):
    built = run("T.Bad launches bounds\nT.Fine checks sound", "--build-only")
    harness("pack", built.directory, "--output", tmp_path / "cells.tar.gz")
    arguments = (tmp_path / "cells.tar.gz", "--report", tmp_path / "tested")
    done = harness("test", *arguments, SCRIPTS=project.scripts, **env)
    tests = show(tmp_path / "tested")["cells"][0]["tests"]
    assert {t["case"]: t["message"] for t in tests} == {"T.Bad": BOUNDS, "T.Fine": ""}, done.stdout


def test_triage_names_the_device_fault_of_a_steady_or_a_flaky_case(run, project, env):
    cases = """
        T.Races launches write fails-on 1 runs
        T.Unset launches unset needs nothing
    """
    red = run(cases, "-j", 1, tool="none")
    found = triage(red.directory, "--offline", SCRIPTS=project.scripts, **env)["findings"]
    by_case = {each["cases"][0].rpartition(" ")[2]: each for each in found}
    places = {case: (each["kind"], each["line"]) for case, each in by_case.items()}
    assert places["T.Unset"] == ("undefined-behaviour", 39)
    assert places["T.Races"] == ("undefined-behaviour", 33)
    assert "in kernel total(const int *, int *)" in by_case["T.Races"]["title"]
    assert len([*project.directory.glob("work/**/*-sanitizer_device*/build")]) == 1


@pytest.mark.slow
def test_triage_clears_device_code_only_if_the_tools_have_seen_it(run, project, env):
    red = run("T.Wrong checks sound fail\nT.Host lacks t.txt", tool="none")
    found = triage(red.directory, "--offline", SCRIPTS=project.scripts, **env)["findings"]
    clean = "Nothing was found by memcheck, synccheck, initcheck, racecheck."
    cleared = {each["cases"][0]: clean in each["evidence"] for each in found}
    assert cleared == {"t T.Wrong": True, "t T.Host": False}


@pytest.mark.slow
def test_triage_takes_the_report_of_a_sanitized_cell(run, project, env):
    red = run("T.Bad launches bounds")
    (found,) = triage(red.directory, "--offline", SCRIPTS=project.scripts, **env)["findings"]
    assert (found["kind"], found["line"]) == ("undefined-behaviour", 11)
