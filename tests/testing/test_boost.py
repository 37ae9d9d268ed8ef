"""Boost.Test, with real programs."""

import pytest

from harness.testing.frameworks.boost.adapter import BoostTest
from harness.testing.process.monitor import CaseBatch
from launches import launch, verdicts
from support import FIXTURES, harness, project, run

MADE = {"made/typed<unsigned int>": "passed", "made/odd/_0": "passed", "made/odd/_1": "failed"}
PLAIN = {
    "plain/passes": "passed",
    "plain/fails": "failed",
    "plain/tolerated": "passed",
    "plain/unmet": "skipped",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, installed):
    directory = tmp_path_factory.mktemp("boosted")
    flags = ["-D", f"CMAKE_PREFIX_PATH={installed('libboost-devel')}", "--compiler", "clang19"]
    limits = ["--timeout", 3, "--confirm-budget", 0]
    result = run(directory, "--source", FIXTURES / "boosted", *flags, *limits)
    return result, next((directory / "work").glob("*/build/included"))


def of(result, binary):
    found = {case: verdict for (name, case), verdict in result.verdicts.items() if name == binary}
    # Each version spells a template's arguments in its own way.
    return {"pair" if "pair" in (case or "") else case: each for case, each in found.items()}


def trace_of(built, directory, cases, *arguments, skipped=(), everything=False, **env):
    listing = BoostTest().list_cases(launch(directory, built[1], *arguments, **env))
    framework = BoostTest().for_listing(listing, skipped)
    batch = CaseBatch(list(cases), everything=everything)
    return framework.run(launch(directory, built[1], *arguments, **env), batch)


def test_each_case_of_a_linked_binary_gets_its_verdict(built):
    result, _ = built
    assert of(result, "linked") == {
        **PLAIN,
        **MADE,
        "pair": "passed",
        "plain/off": "disabled",
        "plain/has_its_word": "passed",
        "rough/aborts": "crashed",
        "rough/segfaults": "crashed",
        "rough/quits": "crashed",
        "rough/overruns": "timed-out",
        "rough/hangs": "timed-out",
        "rough/survives": "passed",
        "rough/needs_crash": "skipped",
        "unready/waits": "failed",
        "chain/first": "passed",
        "chain/last": "passed",
        "chain/after_failure": "skipped",
        "chain/after_off": "skipped",
    }
    assert "[2 != 3]" in result.tests["linked", "plain/fails"]["message"]
    assert "sample = 2" in result.tests["linked", "made/odd/_1"]["message"]
    assert "memory access violation" in result.tests["linked", "rough/segfaults"]["message"]
    assert "no database" in result.tests["linked", "unready/waits"]["message"]


def test_registered_filters_choose_the_cases_of_a_header_only_binary(built):
    assert of(built[0], "chosen") == {**MADE, "pair": "passed", "plain/passes": "passed"}
    assert of(built[0], "chain") == {"chain/first": "passed", "chain/last": "passed"}


def test_each_generated_case_can_be_asked_for_alone(built, tmp_path):
    cases = BoostTest().list_cases(launch(tmp_path, built[1], "--run_test=made")).cases
    assert len(cases) == 4
    for case in cases:
        assert verdicts(trace_of(built, tmp_path, [case])) == {case: MADE.get(case, "passed")}


def test_a_case_brings_its_dependency_unless_that_is_disabled_or_skipped(built, tmp_path):
    cases = ["chain/last", "chain/after_off"]
    trace = trace_of(built, tmp_path, cases, skipped=["chain/first"])
    assert verdicts(trace) == dict.fromkeys(cases, "skipped")
    assert list(tmp_path.glob("*.ran")) == []
    assert verdicts(trace_of(built, tmp_path, ["chain/last"])) == {"chain/last": "passed"}


@pytest.mark.parametrize(
    "filters", ["made/odd", "*/*ss*:!plain/passes", "chain/after_off", "@quick:+plain/off", "none"]
)
def test_the_listing_has_the_cases_that_a_filter_runs(built, tmp_path, filters):
    env = {"BOOST_TEST_RUN_FILTERS": filters}
    listing = BoostTest().list_cases(launch(tmp_path, built[1], **env))
    log = launch(tmp_path, built[1], "--log_level=test_suite", **env)().outcome.output
    assert len(listing.cases) == log.count("Entering test case")
    assert all(f'Entering test case "{case.rpartition("/")[2]}"' in log for case in listing.cases)


@pytest.mark.parametrize("mode", ["quiet", "log", "report"])
def test_a_program_may_change_its_log_or_its_report(built, tmp_path, mode):
    trace = trace_of(built, tmp_path, [*PLAIN, "unready/waits"], MODE=mode)
    assert (verdicts(trace), trace.problem) == ({**PLAIN, "unready/waits": "failed"}, None)
    # Boost.Test reports the cases after such a crash as passed.
    trace = trace_of(built, tmp_path, ["rough/segfaults", "rough/survives"], MODE=mode)
    assert verdicts(trace) == {"rough/segfaults": "crashed"}


def test_a_program_that_reports_nothing_is_judged_by_its_exit(built, tmp_path):
    for case in ("plain/passes", "plain/fails"):
        assert verdicts(trace_of(built, tmp_path, [case], MODE="both")) == {case: PLAIN[case]}
    assert trace_of(built, tmp_path, PLAIN, MODE="both").garbled
    assert trace_of(built, tmp_path, ["plain/fails"], MODE="leave").ran_no_case


def test_no_case_passes_after_a_global_fixture_has_failed(built, tmp_path):
    trace = trace_of(built, tmp_path, ["plain/passes"], MODE="throw")
    assert verdicts(trace) == {"plain/passes": "failed"}


@pytest.mark.parametrize(
    "flags",
    [
        ["--log_format=XML", "--log_sink=own.xml", "--report_level=no", "--no_result_code"],
        ["--logger=HRF,all:JUNIT,all,own.xml", "-x", "-c", "no", "--report_s=x", "-p"],
    ],
)
def test_no_registered_flag_costs_a_verdict_or_the_projects_log(built, tmp_path, flags):
    cases = {case: PLAIN[case] for case in ("plain/passes", "plain/fails")}
    trace = trace_of(built, tmp_path, cases, *flags, "-t", "plain/passes,fails", everything=True)
    assert (verdicts(trace), trace.problem) == (cases, None)
    assert "2 != 3" in (tmp_path / "own.xml").read_text()


def test_a_test_that_only_asks_a_question_is_not_listed(built, tmp_path):
    assert BoostTest().list_cases(launch(tmp_path, built[1], "--list_content")) is None


def test_a_shell_runs_one_case_with_the_frameworks_own_output(built):
    result, _ = built
    arguments = ["--report", result.directory, "--binary", "linked", "--case", "plain/fails"]
    done = harness("shell", result.cell["id"], *arguments, "--", "env")
    assert (bool(done.returncode), "Running 1 test case" in done.stdout) == (True, True), (
        done.stdout
    )


def test_a_case_may_fork_and_an_application_may_link_the_library(tmp_path, installed):
    body = """
        find_package(Boost CONFIG REQUIRED COMPONENTS unit_test_framework)
        add_compile_options(-O0)
        link_directories(${CMAKE_PREFIX_PATH}/lib)
        link_libraries(-Wl,--no-as-needed Boost::unit_test_framework)
        add_executable(server server.cpp)
        add_executable(forks forks.cpp)
        add_test(NAME forks COMMAND forks)
    """
    forks = """
        #define BOOST_TEST_MODULE forks
        #include <boost/test/unit_test.hpp>
        #include <sys/wait.h>
        #include <unistd.h>
        BOOST_AUTO_TEST_CASE(child_dies) {
          int status = 0;
          if (!fork()) abort();
          wait(&status);
          BOOST_TEST(status != 0);
        }
    """
    source = project(tmp_path / "source", body, server="int main() { return 2; }", forks=forks)
    flags = ["-D", f"CMAKE_PREFIX_PATH={installed('libboost-devel')}", "--compiler", "clang19"]
    assert run(tmp_path, "--source", source, *flags).verdicts == {("forks", None): "passed"}
