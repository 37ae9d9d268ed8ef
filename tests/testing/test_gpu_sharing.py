"""Real processes share a GPU that tests/simulated_gpu.py stands in for."""

import os
import shutil
import sys

import pytest

from harness.cache import layout
from harness.model.results import CaseAttempt, Verdict
from harness.testing.recheck.gpu_shortage import reports_lack_of_memory
from scripted import Scripted, many
from support import ROOT, harness, show, wrapper, write

# Two tests that have to run at the same time. The files stay, so a rerun waits for nothing.
MEETS_U = "takes 100 touch t-began awaits u-began"
MEETS_T = "takes 100 touch u-began awaits t-began"
# This one holds 60% of the memory until the first process of `t` has ended.
HOG = f"U.Holds {MEETS_T} takes 6000 is-measured touch held awaits t-ended"
BESIDE_HOG = f"@running {MEETS_U} awaits held\n@/environment touch t-ended\n"
# The two tests collide if they ever run at the same time.
APART = {"t": "T.Case own-for 500 device", "u": "U.Case own-for 500 device"}
PROPERTIES = """
    find_package(CUDAToolkit REQUIRED)
    include(${CMAKE_SOURCE_DIR}/properties.cmake)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gpu")
    wrapper(
        directory / "bin/nvidia-smi", sys.executable, "-S", str(ROOT / "tests/simulated_gpu.py")
    )
    return Scripted(directory, PROPERTIES, t="", u="")


@pytest.fixture
def env(project):
    return {
        "PATH": f"{project.directory / 'bin'}:{os.environ['PATH']}",
        "SIMULATED_UUID": f"GPU-{os.getpid()}",
    }


@pytest.fixture
def run(project, env):
    """Runs the binaries t and u. A test starts with nothing remembered."""
    shutil.rmtree(layout.timings(project.source), ignore_errors=True)

    def run(*flags, t, u="U.Case", rules="", cmake="", **variables):
        shutil.rmtree(project.scripts)
        (project.scripts / "memory").mkdir(parents=True)
        project.write(t=t, u=u)
        write(project.source / "properties.cmake", cmake)
        flags = ("--backend", "cuda-sm90", "-j", 4, *flags)
        return project.run(*flags, rules=rules, **env, **variables)

    return run


def verdicts(result):
    return {case or binary: verdict for (binary, case), verdict in result.verdicts.items()}


def test_tests_share_a_gpu_by_default(run):
    result = run(t=f"T.Case {MEETS_U}", u=f"U.Case {MEETS_T}")
    assert verdicts(result) == {"T.Case": "passed", "U.Case": "passed"}


def test_cases_that_each_need_most_of_the_memory_never_meet(run, project):
    cases = many(3, "takes 6000 is-measured") + "\n"
    cases += many(3, "takes-or-skips 6000 is-measured", suite="Shy")
    result = run("--split", t=cases, u="")
    assert {verdict for case, verdict in verdicts(result).items() if case != "u"} == {"passed"}
    assert len(project.starts()) == 6


@pytest.mark.parametrize("flags", [(), ("--split",)])
def test_a_skip_on_a_shared_gpu_is_judged_alone_and_remembered(run, project, flags):
    cases = "T.Fits\nT.Shy takes-or-skips 6000\nT.Never skip\nT.Broken takes-or-skips 6000 fail"
    result = run(*flags, t=BESIDE_HOG + cases, u=HOG, rules="[[tests]]\nprocesses_per_gpu = 2")
    expected = {"T.Fits": "passed", "T.Shy": "passed", "T.Never": "skipped", "T.Broken": "failed"}
    assert verdicts(result) == expected | {"U.Holds": "passed"}

    result = run(*flags, t="T.Shy own-for 500 device", u=APART["u"])
    assert set(verdicts(result).values()) == {"passed"}


def test_a_skip_is_judged_in_the_registered_process_and_from_restored_files(run):
    cases = (
        "T.Spoils lacks ./made touch ./made set spoilt\nT.Shy takes-or-skips 6000 forbids spoilt"
    )
    result = run(t=BESIDE_HOG + cases, u=HOG)
    assert verdicts(result) == {"T.Spoils": "passed", "T.Shy": "failed", "U.Holds": "passed"}


@pytest.mark.parametrize(
    ("flags", "cmake", "name"),
    [
        (("--split",), "", "T.Records"),
        ((), 'set_tests_properties(t PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")', "t"),
    ],
)
def test_a_skip_is_not_judged_by_the_files_that_it_left(run, flags, cmake, name):
    case = f"T.Records lacks ./baseline touch ./baseline {MEETS_U} skip"
    rules = "[[tests]]\nprocesses_per_gpu = 2"
    result = run(*flags, t=case, u=f"U.Case {MEETS_T}", cmake=cmake, rules=rules)
    assert verdicts(result) == {name: "skipped", "U.Case": "passed"}


@pytest.mark.parametrize(
    ("message", "reports"),
    [
        ("a.cu:3: CUDA error: out of memory", True),
        ("got CUDA_ERROR_OUT_OF_MEMORY", True),
        ("tests/out_of_memory_test.cpp:3: 1 != 2", False),
        ("tests/OutOfMemoryErrorTest.cpp:3: 1 != 2", False),
        ("survives being out of memory failed", False),
    ],
)
def test_a_name_is_no_report_of_a_lack_of_memory(message, reports):
    failure = CaseAttempt(verdict=Verdict.FAILED, message=message)
    assert reports_lack_of_memory(failure, "survives being out of memory") == reports


def test_a_skip_that_has_another_cause_costs_only_a_run_of_that_case(run, project):
    result = run(t=f"T.Other {MEETS_U}\nT.Never skip", u=f"U.Case {MEETS_T}")
    assert verdicts(result) == {"T.Other": "passed", "T.Never": "skipped", "U.Case": "passed"}
    assert [len(project.starts(case)) for case in ("T.Other", "T.Never")] == [1, 2]


def test_a_main_that_gives_up_for_want_of_memory_runs_again(run):
    hog = f"U.Holds {MEETS_T} takes 6000 touch held awaits t-tries sleep 500"
    main = f"@running {MEETS_U} awaits held touch t-tries takes-or-exits 6000\n"
    assert verdicts(run(t=f"{main}T.Case", u=hog))["T.Case"] == "passed"


def test_a_main_that_always_gives_up_stays_skipped(run):
    result = run(t=f"T.Case {MEETS_U}", u=f"@running {MEETS_T} exit 0\nU.Case")
    assert verdicts(result) == {"T.Case": "passed", "U.Case": "skipped"}


def test_a_test_with_one_verdict_that_skips_is_judged_alone(run):
    cmake = 'set_tests_properties(t PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")'
    result = run(t=f"{BESIDE_HOG}T.Shy takes-or-skips 6000", u=HOG, cmake=cmake)
    assert verdicts(result) == {"t": "passed", "U.Holds": "passed"}


def test_a_known_failure_is_not_confirmed_by_a_shared_gpu(run):
    rules = "[[tests]]\nwhen = { binary = 't' }\nknown_failure = true"
    result = run(t=f"{BESIDE_HOG}T.Mended takes 6000\nT.Broken fail", u=HOG, rules=rules)
    expected = {"T.Mended": "unexpected-pass", "T.Broken": "expected-failure"}
    assert verdicts(result) == expected | {"U.Holds": "passed"}


def test_a_measured_shortage_excuses_a_failure_even_with_no_time_for_experiments(run):
    cases = f"{BESIDE_HOG}T.Large takes 6000 is-measured\nT.Broken fail"
    result = run("--confirm-budget", 0.01, t=cases, u=HOG)
    assert verdicts(result) == {"T.Large": "flaky", "T.Broken": "failed", "U.Holds": "passed"}
    large = result.tests["t", "T.Large"]
    assert not large["forbidden"]
    assert "it takes 6000 MiB, the tests beside it take 6000 MiB" in large["message"]


@pytest.mark.parametrize(("own", "others"), [(6000, 100), (100, 6000)])
def test_a_flaky_case_is_not_excused_by_a_gpu_that_had_room(run, own, others):
    flaky = f"T.Flaky {MEETS_U} takes {own} is-measured fails-on 1 count"
    other = f"U.Case {MEETS_T} takes {others} is-measured"
    result = run("--confirm-budget", 2, t=flaky, u=other)
    case = result.tests["t", "T.Flaky"]
    assert [attempt["verdict"] for attempt in case["attempts"][:2]] == ["failed", "passed"]
    assert result.code == 1
    assert "shares its GPU" not in case["message"]


@pytest.mark.parametrize(
    "settings",
    [
        {"cmake": "set_tests_properties(t PROPERTIES LABELS benchmark)"},
        {"rules": "[[tests]]\nallow_flaky = false"},
        {"rules": "[[tests]]\nprocesses_per_gpu = 4", "SIMULATED_MODE": "Exclusive_Process"},
    ],
    ids=["a benchmark", "no excuse", "exclusive mode"],
)
def test_some_tests_keep_the_gpu_to_themselves(run, settings):
    run(t="T.Case", u="U.Case")  # Once they are known to be small, tests would start together.
    assert set(verdicts(run(**APART, **settings)).values()) == {"passed"}


def test_a_resource_file_says_how_many_tests_share_a_gpu(run, project):
    spec = '{"version": {"major": 1, "minor": 0}, "local": [{"gpus": [{"id": "0", "slots": 2}]}]}'
    cmake = f"set(CTEST_RESOURCE_SPEC_FILE {write(project.directory / 'gpus.json', spec)})\n"
    cmake += "set_tests_properties(t u PROPERTIES RESOURCE_GROUPS gpus:{})"
    shy = f"{BESIDE_HOG}T.Shy takes-or-skips 6000"
    assert set(verdicts(run(t=shy, u=HOG, cmake=cmake.replace("{}", "1"))).values()) == {"passed"}
    assert set(verdicts(run(**APART, cmake=cmake.replace("{}", "2"))).values()) == {"passed"}


def test_an_old_driver_runs_nothing_and_blames_nobody_also_from_an_archive(run, project, env):
    rules = "[[tests]]\nwhen = { binary = 'u' }\ngpus = 0"
    result = run(t="T.Case fail", rules=rules, SIMULATED_DRIVER="440.33")
    archive, report = project.directory / "cells.tar.gz", project.directory / "unpacked"
    assert harness("pack", result.directory, "--output", archive).returncode == 0
    old = {**env, "SCRIPTS": project.scripts, "SIMULATED_DRIVER": "440.33"}
    assert harness("test", archive, "--report", report, **old).returncode == 0
    for cell in (result.cell, *show(report)["cells"]):
        assert cell["status"] == "built"
        assert "driver 440.33 is too old for CUDA 1" in cell["reason"]
        causes = {test["case"]: (test["verdict"], test["cause"]) for test in cell["tests"]}
        assert causes == {"T.Case": ("not-run", "no-device"), "U.Case": ("passed", None)}


def test_a_failure_that_reports_a_lack_of_memory_is_excused_only_if_it_never_fails_alone(run):
    cases = f"T.Once {MEETS_U} print OutOfMemoryError fails-on 1 once\n"
    other = f"U.Often {MEETS_T} print OutOfMemoryError fails-on 1,20 often"
    result = run(t=cases, u=other)
    assert verdicts(result) == {"T.Once": "flaky", "U.Often": "flaky"}
    assert [result.tests[key]["forbidden"] for key in [("t", "T.Once"), ("u", "U.Often")]] == [
        False,
        True,
    ]


def test_a_discovered_case_that_skips_is_judged_alone(run, project):
    cmake = "gtest_discover_tests(t DISCOVERY_MODE PRE_TEST)\n"
    cmake += "set_tests_properties(t PROPERTIES DISABLED ON)"
    result = run(t=f"{BESIDE_HOG}T.Shy takes-or-skips 6000", u=HOG, cmake=cmake)
    assert verdicts(result)["T.Shy"] == "passed"
    assert len(project.starts("T.Shy")) == 2


def test_a_pytest_suite_gets_one_worker_until_it_is_measured(run, project):
    module = """
        import os, pytest

        @pytest.mark.parametrize("number", range(8))
        def test_shows_workers(number):
            print(os.environ["PYTEST_XDIST_WORKER_COUNT"], end="")

        def test_skips():
            pytest.skip(os.getenv("PYTEST_XDIST_WORKER_COUNT", "1"))
    """
    write(project.source / "python/test_workers.py", module)
    only_xdist = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "xdist.plugin"}
    rules = "[[pytest]]\npath = 'python'"
    result = run("--filter", "*test_workers*", t="T.Case", rules=rules, **only_xdist)
    *passed, skipped = (test for _, test in sorted(result.tests.items()))
    assert [test["output"] for test in passed[:4]] == ["1"] * 4
    assert all(int(test["output"]) > 1 for test in passed[4:])
    assert (skipped["verdict"], skipped["message"]) == ("skipped", "Skipped: 1")
