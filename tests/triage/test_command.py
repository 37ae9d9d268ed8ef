"""`harness triage` as a command: its budget, its resumption, and where its findings go."""

import json
import shutil
import signal
import subprocess

import psutil
import pytest

from faulty import GCC, SHIFTS, SOUND, finding, lone, red_run, triage
from support import HARNESS, contents, harness, is_gone, run, show, wait_for, write

REJECTED = "int f(int) { return <b>; }\n"
WAITS = """
#include <cstdio>
#include <unistd.h>
int f(int) {{
  if (access("{0}/hold", F_OK)) return 0;
  std::fclose(std::fopen("{0}/held", "w"));
  return pause();
}}
"""


@pytest.fixture
def rejected(tmp_path, gcc):
    return red_run(tmp_path, lone(tmp_path / "p", REJECTED), *GCC).directory


@pytest.fixture(scope="module")
def untouched(tmp_path_factory, gcc):
    """A red run that is shared by tests which change nothing."""
    scratch = tmp_path_factory.mktemp("untouched")
    return red_run(scratch, lone(scratch / "p", REJECTED), *GCC).directory


def test_a_green_run_has_no_findings(tmp_path, gcc):
    directory = run(tmp_path, "--source", lone(tmp_path / "p", SOUND), *GCC).directory
    done = harness("triage", directory)
    assert done.returncode == 0 and "0 findings: no cell is red" in done.stdout


def test_findings_join_the_run_and_leave_its_results_and_sources_alone(tmp_path, rejected):
    results, sources = show(rejected), contents(tmp_path / "p")
    done = harness("triage", rejected, "--offline")
    assert "rejected-source (build)" in done.stdout and "src/fault.cpp:1" in done.stdout
    assert "gcc-cxxdefault-cpu" in done.stderr
    after = show(rejected)
    assert [each["kind"] for each in after["triage"]["findings"]] == ["rejected-source"]
    assert {**after, "triage": None} == results
    assert "rejected-source (build)" in harness("show", rejected).stdout
    assert "Findings of triage" in (rejected / "index.html").read_text()
    assert contents(tmp_path / "p") == sources


def test_a_budget_leaves_what_is_known_and_the_next_triage_repeats_nothing(tmp_path, gcc):
    directory = red_run(tmp_path, lone(tmp_path / "p", SHIFTS, "f(1) == 256"), *GCC).directory
    cut = triage(directory, "--budget", 0)
    assert not cut["complete"] and [each["kind"] for each in cut["findings"]] == ["unknown"]
    whole, again = triage(directory, "--offline"), triage(directory, "--offline")
    assert whole["complete"] and whole["findings"][0]["kind"] == "undefined-behaviour"
    assert again["findings"] == whole["findings"]
    assert "sanitizer_undefined" in whole["progress"]
    assert "sanitizer_undefined" not in again["progress"]


def test_what_was_noted_of_other_sources_does_not_count(tmp_path, rejected):
    assert finding(rejected)["kind"] == "rejected-source"
    write(tmp_path / "p/src/fault.cpp", SOUND)
    found = finding(rejected)
    assert found["kind"] == "unknown" and "the sources have changed" in found["evidence"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_its_processes_and_keeps_the_findings_so_far(tmp_path, gcc, number):
    directory = red_run(tmp_path, lone(tmp_path / "p", WAITS.format(tmp_path)), *GCC).directory
    (tmp_path / "hold").touch()
    with subprocess.Popen(
        [*HARNESS, "triage", directory, "--json"], stdout=subprocess.PIPE
    ) as child:
        wait_for((tmp_path / "held").exists)
        children = psutil.Process(child.pid).children(recursive=True)
        second = harness("triage", directory)
        child.send_signal(number)
        result = json.loads(child.communicate()[0])
    assert child.returncode == 128 + number
    assert not result["complete"] and len(result["findings"]) == 1
    assert children and all(is_gone(each.pid) for each in children)
    assert second.returncode == 2 and "Wait for it to finish" in second.stderr


def test_a_run_from_another_machine_is_told_where_its_sources_are(tmp_path, rejected):
    shutil.rmtree(tmp_path / "work")
    (tmp_path / "p").rename(tmp_path / "moved")
    merged = tmp_path / "merged"
    assert harness("merge", rejected, "--report", merged).returncode == 1
    refused = harness("triage", merged)
    assert refused.returncode == 2 and "with --source" in refused.stderr
    found = finding(merged, "--source", tmp_path / "moved", "--work", tmp_path / "work")
    assert (found["kind"], found["file"]) == ("rejected-source", "src/fault.cpp")


def test_a_secret_is_asked_for_again_and_reaches_no_file(tmp_path, gcc):
    passes_on = "target_compile_definitions(parts PRIVATE WORD=${API_TOKEN})"
    source = lone(tmp_path / "p", "int f(int) { return WORD; }\n", cmake=passes_on)
    secret = ("-D", "API_TOKEN=hunter2hunter2")
    directory = red_run(tmp_path, source, *GCC, *secret).directory
    refused = harness("triage", directory)
    assert refused.returncode == 2 and "secret API_TOKEN. Give it again" in refused.stderr
    assert finding(directory, *secret)["kind"] == "rejected-source"
    assert not any(b"hunter2" in (data or b"") for _, data in contents(directory).values())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--budget", "-1"), "--budget is -1"),
        (("--good", "HEAD"), "not in a git checkout"),
        (("--compiler", "/no/such/g++"), "--compiler: "),
        (("--matrix", "absent.toml"), "absent.toml"),
    ],
)
def test_bad_flags_are_refused_before_any_work(untouched, flags, words):
    before = contents(untouched)
    done = harness("triage", untouched, *flags)
    assert done.returncode == 2 and words in done.stderr
    assert contents(untouched) == before


def test_a_directory_that_is_no_run_is_refused(tmp_path):
    done = harness("triage", tmp_path)
    assert done.returncode == 2 and str(tmp_path) in done.stderr
