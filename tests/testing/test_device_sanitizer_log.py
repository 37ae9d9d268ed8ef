"""The logs are compute-sanitizer's own, of CUDA 13.0 and 12.2 on an H100."""

import random

import pytest

from harness.model.device_faults import device_faults_in
from harness.model.results import CaseResult, Verdict
from harness.report import failure_signature
from harness.testing.device_sanitizer.log import read_log
from harness.testing.device_sanitizer.tool import DeviceSanitizer
from support import FIXTURES

RECORDED = FIXTURES / "device_faults/recorded"
READ, WRITE = (f"Invalid __global__ {how} of size 4 bytes" for how in ("read", "write"))
FAULTS = {
    "memcheck-bounds": (f"{READ} (out of bounds)", "rotate(const int *, int *)", 11),
    "memcheck-misaligned": (f"{READ} (misaligned)", "unpack(const char *, int *)", 15),
    "memcheck-freed": (f"{READ} (out of bounds)", "copy(const int *, int *)", 19),
    "memcheck-called": (f"{WRITE} (out of bounds)", "void ni<int>(T1 *)", 24),
    "memcheck-cuda12": (f"{WRITE} (out of bounds)", "void ni<int>(T1 *)", 24),
    "memcheck-inlined": (
        "Invalid __global__ atomic of size 4 bytes (out of bounds)",
        "in(int *)",
        25,
    ),
    "racecheck-read": (
        "Race between a write and a read at kernels.cu:26",
        "reverse(const int *, int *)",
        25,
    ),
    "racecheck-write": (
        "Race between a write and a read at kernels.cu:33",
        "total(const int *, int *)",
        33,
    ),
    "racecheck-warp": ("Warp-level race between a write and a read at v.cu:21", "wr(int *)", 20),
    "racecheck-cuda12": ("Warp-level race between a write and a read at v.cu:21", "wr(int *)", 20),
    "initcheck-unset": (
        "Uninitialized __global__ memory read of size 4 bytes",
        "accumulate(const int *, int *)",
        39,
    ),
    "synccheck-barrier": ("Barrier error detected. Divergent thread(s) in warp", "b1(int *)", 9),
    "synccheck-mask": ("Barrier error detected. Invalid arguments", "vote(const int *, int *)", 53),
}


def recorded(name):
    return read_log((RECORDED / f"{name}.log").read_text(), name.partition("-")[0])


@pytest.mark.parametrize("name", FAULTS)
def test_the_reports_of_all_threads_are_one_fault_at_the_projects_own_line(name):
    (fault,) = recorded(name).reports
    assert (fault.what, fault.kernel, fault.line) == FAULTS[name]
    assert fault.file in ("/project/kernels.cu", "/project/v.cu") and fault.is_undefined
    assert device_faults_in(f"known failure: later\n{fault}\nt.cpp:3: Failure") == [fault]


def test_a_kernel_of_a_library_is_placed_in_its_header():
    (fault,) = recorded("memcheck-thrust").reports
    assert fault.file.endswith("thrust/system/cuda/detail/fill.h") and fault.line == 67
    assert "for_each::static_kernel<" in fault.kernel and len(fault.kernel) < 210


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("memcheck-assert", "Warp assert"),
        ("memcheck-trap", "Trace/breakpoint trap"),
        ("memcheck-leak", "Leaked 1,024 bytes"),
        ("initcheck-copy", "Host API memory access error of size 8 bytes (uninitialized access)"),
    ],
)
def test_some_reports_are_no_undefined_behaviour(name, what):
    (fault,) = recorded(name).reports
    assert (fault.what, fault.is_undefined) == (what, False)
    assert device_faults_in(str(fault)) == [fault]


def test_a_crash_on_the_host_is_no_report_and_a_host_program_is_not_attached():
    crash, host = recorded("memcheck-crash"), recorded("memcheck-host")
    assert crash.summary and not (crash.reports or crash.never_attached or crash.problem)
    assert host.never_attached and not (host.reports or host.summary)


def test_errors_that_cannot_be_read_still_count():
    (fault,) = read_log("========= ERROR SUMMARY: 2 errors\n", "memcheck").reports
    assert str(fault) == "memcheck reports: ERROR SUMMARY: 2 errors"


def test_a_launch_that_the_tool_lost_is_its_own_problem():
    lost = (
        "Internal Sanitizer Error: The Sanitizer encountered an error while launching k and didn't "
        "track the launch. Errors might go undetected. (Unable to allocate enough memory)"
    )
    log = read_log(f"========= {lost}\n========= ERROR SUMMARY: 1 error\n", "racecheck")
    assert (log.problem, log.reports) == (lost, {})


def test_any_part_of_a_log_can_be_read():
    texts, chance = [file.read_text() for file in sorted(RECORDED.iterdir())], random.Random(1)
    for _ in range(500):
        one, other = chance.sample(texts, 2)
        text = one[: chance.randrange(len(one))] + other[chance.randrange(len(other)) :]
        for fault in read_log(text, "memcheck").reports:
            assert len(device_faults_in(str(fault))) == 1, text


def test_failures_without_a_line_are_told_apart_by_their_kernel():
    def signature(kernel, check):
        report = f"========= {WRITE}\n=========     at {kernel}(int *)+0x50\n"
        (fault,) = read_log(report, "memcheck").reports
        message = f"{fault}\nt.cpp:{check}: Failure"
        return failure_signature(
            CaseResult(binary="t", case="A.B", verdict=Verdict.FAILED, message=message)
        )

    assert signature("fill", 1) == signature("fill", 2) != signature("scan", 1)


def test_a_launchers_own_options_are_kept_and_its_tool_is_not():
    ours = DeviceSanitizer(tool="racecheck", program="cs", options={"--padding": "128"})
    given = "mpirun -n 2 /x/compute-sanitizer --tool memcheck --kill --padding=8 -c 3 ./t --tool"
    merged, rest = ours.taking_over(given.split())
    assert " ".join(merged.words()) == "cs --tool racecheck --padding 8 --kill -c 3"
    assert " ".join(rest) == "mpirun -n 2 ./t --tool"
