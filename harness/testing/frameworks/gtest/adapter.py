"""The adapter for GoogleTest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.system.process import CommandResult
from harness.testing.frameworks.base import (
    LARGEST_REPORT,
    CaseListing,
    CppTestFramework,
    as_argument,
)
from harness.testing.frameworks.gtest import report
from harness.testing.frameworks.gtest.stream import GtestMonitor, filter_flag
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch, ResultMonitor
from harness.testing.process.trace import TestProcessResults

_SHARD_VARIABLES = ("GTEST_SHARD_INDEX", "GTEST_TOTAL_SHARDS")
_OUTPUT = "--gtest_output="
_LIST = "--gtest_list_tests"
_ALSO_DISABLED = "--gtest_also_run_disabled_tests"
# The first would report a batch's later cases as skipped, and the second hide where each begins.
_OVERRULED_FLAGS = re.compile(r"--gtest_(fail_fast|brief)(=.*)?")
_OVERRULED_VARIABLES = ("GTEST_FAIL_FAST", "TESTBRIDGE_TEST_RUNNER_FAIL_FAST", "GTEST_BRIEF")
_ONE_CASE = re.compile(r"--gtest_filter=([^*?]+)")
_UNREACHABLE = "stream_result_to: failed to connect"
# An assertion after RUN_ALL_TESTS finds the stream closed, and GoogleTest then aborts.
_CLOSED = "Send() can be called only when there is a connection"


class GoogleTest(CppTestFramework):
    """The adapter for the GoogleTest framework."""

    # These are mangled names. Those of types survive stripping, and those of functions -fno-rtti.
    marks = (
        b"N7testing8internal",
        b"N7testing14InitGoogleTest",
        b"libgtest",
        b"@internal@testing@@",
    )
    case_marks = (
        b"15TestFactoryImplI",
        b"24ParameterizedTestFactoryI",
        b"_Test8TestBodyEv",
        b".?AV?$TestFactoryImpl@",  # MSVC mangles the names like this.
        b".?AV?$ParameterizedTestFactory@",
        re.compile(rb"N7testing12RegisterTestI(?!JEZNS_8internal)"),  # The library uses it too.
    )
    ignored_variables = ("GTEST_", "TESTBRIDGE_", "TEST_PREMATURE_EXIT_FILE", "XML_OUTPUT_FILE")
    can_shard = True
    own_skips: Mapping[str, object] = {"SKIP_REGULAR_EXPRESSION": [r"\[  SKIPPED \]"]}

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        found = _ONE_CASE.fullmatch(arguments[0]) if arguments else None
        if not found or _ALSO_DISABLED not in arguments[1:2]:
            return None
        return found[1], [word for word in arguments[1:] if not word.startswith(_OUTPUT)]

    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        whole = replace(launch, env=_without(launch.env, _SHARD_VARIABLES))
        output = f"--gtest_output=json:{_drive(launch)}"
        ending = whole(lambda directory: [_LIST, f"{output}{directory}/cases.json"])
        found = report.names(launch.directories()[0] / "cases.json")
        if found is None and ending.outcome.ok and not launch.ranks:
            found = _printed_names(whole, ending.outcome)
        if found is None:
            return None
        runs_all = _runs_disabled(launch)
        names = [name for name, is_disabled in found if runs_all or not is_disabled]
        disabled = [name for name, is_disabled in found if is_disabled and not runs_all]
        # The project may have registered one shard. Only some versions list just that.
        index, total = _shard(launch.env)
        return CaseListing(names[index::total], [] if index else disabled)

    def monitor(self, launch: TestLaunch, directory: Path, batch: CaseBatch) -> ResultMonitor:
        listen = not launch.is_for_windows
        # A later test may read the report that the project asks for, and the stream is enough.
        has_own = any(w.startswith(_OUTPUT) for w in launch.command) or "GTEST_OUTPUT" in launch.env
        wants_report = not (has_own and batch.everything and listen)
        return GtestMonitor(directory, batch, _drive(launch), listen, wants_report=wants_report)

    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        command = [*launch.command, as_argument(filter_flag([case]))]
        return replace(launch, command=command, env=_without(launch.env, _SHARD_VARIABLES))

    def breaking_at_failures(self, launch: TestLaunch) -> TestLaunch:
        # With the second, an uncaught exception stops where it is thrown.
        variables = {"GTEST_BREAK_ON_FAILURE": "1", "GTEST_CATCH_EXCEPTIONS": "0"}
        return replace(launch, env={**launch.env, **variables})

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        env = _without(launch.env, _OVERRULED_VARIABLES)
        if not batch.everything:
            env = _without(env, _SHARD_VARIABLES)
            if batch.shard:
                index, total = _shard(launch.env)
                within = (index + total * batch.shard[0], total * batch.shard[1])
                env |= zip(_SHARD_VARIABLES, map(str, within), strict=True)
        command = [word for word in launch.command if not _OVERRULED_FLAGS.fullmatch(word)]
        launch = replace(launch, env=env, command=command)
        trace = super().run(launch, batch)
        if not _is_broken_by_stream(trace):
            return trace
        # The stream does not work here, so rely on the report file.
        monitors = [GtestMonitor(each, batch, listen=False) for each in launch.directories()]
        return self.observe(launch, monitors)

    def run_whole(self, launch: TestLaunch) -> TestProcessResults:
        stream = GtestMonitor(launch.scratch, CaseBatch((), everything=True), by_flags=False)
        # This file exists from before the first case until after the last, even if the stream is
        # cut.
        running = launch.scratch / "running"
        env = {"GTEST_STREAM_RESULT_TO": stream.address, "TEST_PREMATURE_EXIT_FILE": str(running)}
        trace = self.observe(replace(launch, env={**launch.env, **env}), [stream])
        if _is_broken_by_stream(trace):
            return super().run_whole(launch)
        if trace.began and not (trace.finished or running.exists()):
            return TestProcessResults(ending=trace.ending)
        trace.began |= running.exists()
        # A program that clears its environment sends no events.
        trace.silent = not trace.began and "[==========]" not in trace.outcome.output
        return trace


def _printed_names(launch: TestLaunch, listed: CommandResult) -> list[tuple[str, bool]] | None:
    """Read the list from the output, since main() has sent the report file elsewhere."""
    if "[==========]" in listed.output:
        return None  # It ran its cases, and so takes no flags.
    if listed.is_cut:
        listed = replace(launch, keep=LARGEST_REPORT)(lambda directory: [_LIST]).outcome
    if listed.is_cut or not listed.ok or not report.printed_names(listed.output, ""):
        return None
    noise = launch(lambda directory: [_LIST, "--gtest_filter=-*"]).outcome
    return report.printed_names(listed.output, noise.output) or None


def _drive(launch: TestLaunch) -> str:
    """Return Wine's drive for the root, without which GoogleTest takes a path to be relative."""
    return "Z:" if launch.is_under_wine else ""


def _is_broken_by_stream(trace: TestProcessResults) -> bool:
    """Return whether the event stream broke the process, as it does where there is no network."""
    if trace.began:
        return trace.outcome.signalled and _CLOSED in trace.outcome.output
    return _UNREACHABLE in trace.outcome.output


def _runs_disabled(launch: TestLaunch) -> bool:
    """Return whether disabled cases run. The last flag wins, and the variable is its default."""
    for word in reversed(launch.command):
        flag, _, value = word.partition("=")
        if flag == _ALSO_DISABLED:
            return not value.startswith(("0", "f", "F"))
    return launch.env.get("GTEST_ALSO_RUN_DISABLED_TESTS", "0") != "0"


def _without(env: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in names}


def _shard(env: Mapping[str, str]) -> tuple[int, int]:
    index, total = (env.get(name, "") for name in _SHARD_VARIABLES)
    valid = index.isdecimal() and total.isdecimal() and int(index) < int(total)
    return (int(index), int(total)) if valid else (0, 1)
