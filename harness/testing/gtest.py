"""GoogleTest. Verdicts come from its report file and the exit status, never from its output."""

import json
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.model.results import Verdict
from harness.system.process import Outcome
from harness.testing.binary import Judgement, Launch

# Mangled names. Those of types survive stripping, and those of functions survive -fno-rtti.
_LINKED = (b"N7testing8internal", b"N7testing14InitGoogleTest", b"libgtest")
_CASES = (b"15TestFactoryImplI", b"24ParameterizedTestFactoryI", b"_Test8TestBodyEv")


class GoogleTest:
    ignored_variables: tuple[str, ...] = (
        "GTEST_",
        "TESTBRIDGE_",
        "TEST_PREMATURE_EXIT_FILE",
        "XML_OUTPUT_FILE",
    )

    def is_linked(self, file: Path) -> bool:
        return _contains(file, _LINKED)

    def defines_cases(self, file: Path) -> bool:
        return _contains(file, _CASES)

    def discovered_case(self, arguments: tuple[str, ...]) -> str | None:
        if arguments[1:2] != ("--gtest_also_run_disabled_tests",):
            return None
        found = re.fullmatch(r"--gtest_filter=([^*?]+)", arguments[0])
        return found[1] if found else None

    def is_own_skip_pattern(self, pattern: str) -> bool:
        return pattern == r"\[  SKIPPED \]"

    def is_disabled(self, case: str) -> bool:
        return bool(re.search(r"(^|[./])DISABLED_", case))

    def list_cases(self, launch: Launch) -> list[str] | None:
        report = launch.scratch / "cases.json"
        launch("--gtest_list_tests", f"--gtest_output=json:{report}")
        cases = _read(report)
        return None if cases is None else list(cases)

    def run_case(self, launch: Launch, case: str) -> Judgement:
        report = launch.scratch / "report.json"
        # A filter has no way to escape its own punctuation.
        pattern = re.sub(r"[-:*]", "?", case)
        outcome = launch(f"--gtest_filter={pattern}", f"--gtest_output=json:{report}")
        return Judgement(*_judge(case, outcome, report), outcome)

    def run_whole(self, launch: Launch) -> tuple[Outcome, bool]:
        # GoogleTest makes this file before the first case, and removes it after the last.
        witness = launch.scratch / "running"
        return launch(TEST_PREMATURE_EXIT_FILE=str(witness)), witness.exists()


def _judge(case: str, outcome: Outcome, report: Path) -> tuple[Verdict, str]:
    if outcome.code is None:
        return Verdict.FAILED, outcome.ending
    if outcome.timed_out:
        return Verdict.TIMED_OUT, outcome.ending
    if not report.exists():
        early = f"the process ended inside the case, with {outcome.ending}"
        return Verdict.CRASHED, outcome.ending if outcome.signalled else early
    cases = _read(report) or {}
    entry = cases.get(case, {})
    if failures := entry.get("failures"):
        return Verdict.FAILED, _text("\n".join(failure["failure"] for failure in failures))
    if outcome.signalled:
        return Verdict.CRASHED, f"{outcome.ending} after the case had ended"
    # A main() that sets its own filter runs other cases too, and they may explain the status.
    if outcome.code and not any(other.get("failures") for other in cases.values()):
        return Verdict.FAILED, f"{outcome.ending}, from a set-up, a tear-down or a check at exit"
    if entry.get("status") != "RUN":
        return Verdict.FAILED, "the binary was asked for this case, and did not run it"
    if entry.get("result") == "SKIPPED":
        return Verdict.SKIPPED, _text("\n".join(s["message"] for s in entry.get("skipped", ())))
    # When a global environment skips, every case is reported as completed, but never started.
    if entry.get("timestamp", "").startswith(("1969-12-31", "1970-01-01")):
        return Verdict.SKIPPED, "a global test environment skipped it"
    return Verdict.PASSED, ""


def _read(report: Path) -> dict[str, Any] | None:
    """A report's entries by case, or None if there is no readable report."""
    with suppress(OSError, ValueError, KeyError):
        return dict(_entries(json.loads(report.read_text("latin-1"), strict=False)))
    return None


def _entries(report: Any) -> Iterator[tuple[str, Any]]:
    for suite in report["testsuites"]:
        for entry in suite["testsuite"]:
            # A failure outside any case appears as a case with no name.
            if entry["name"]:
                yield _text(f"{suite['name']}.{entry['name']}"), entry


def _text(escaped: str) -> str:
    """GoogleTest writes UTF-8 as one character per byte."""
    return escaped.encode("latin-1", "replace").decode(errors="replace").strip()


def _contains(file: Path, needles: Iterable[bytes]) -> bool:
    with (
        suppress(OSError, ValueError),
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return any(content.find(needle) >= 0 for needle in needles)
    return False
