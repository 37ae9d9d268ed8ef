"""The adapter for doctest."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import LONGEST_COMMAND
from harness.testing.frameworks import numbers, xml_report
from harness.testing.frameworks.base import CaseListing, as_argument
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import TestProcessResults

# Without a prefix, a flag wins over ours. abort-after would leave a batch's later cases unrun.
_OVERRULED = re.compile(
    r"-+(dt-)?((r|reporters|o|out|d|duration|aa|abort-after)=.*"
    r"|(q|quiet|success|ne|no-exitcode)(=.*)?)"
)
_ON = r"(=(?i:1|true|on|yes))?"
_QUERIES = re.compile(
    rf"-+(dt-)?([?hvc]|help|version|count|ltc|lts|lr|list-[a-z-]+|(nr|no-run){_ON})"
)
_NO_SKIP = re.compile(rf"-+(dt-)?(ns|no-skip){_ON}")
_RANGE = re.compile(r"-+(dt-)?(f|first|l|last)=.*")
_SELECTING = re.compile(rf"-+(dt-)?(tc|test-case)=.*|{_RANGE.pattern}")
_NO_FAILED_ASSERTION = "no assertion failed: check should_fail, expected_failures and timeout"


class _DoctestMonitor(xml_report.XmlReportMonitor):
    """The monitor that reads the XML report of a doctest process."""

    def arguments(self) -> list[str]:
        flags = ["--dt-reporters=xml", "--dt-duration=true", f"--dt-out={self.report.path}"]
        # Without this flag, every batch's report would name all the cases of the other batches.
        return [*flags, "--dt-no-skipped-summary", *self.selection()]

    def selection(self) -> list[str]:
        if self.batch.everything:
            return []
        patterns = [_pattern(case) for case in self.batch.cases]
        if len(",".join(patterns).encode()) > LONGEST_COMMAND:
            patterns = [_abridged(each, LONGEST_COMMAND // len(patterns)) for each in patterns]
        return [as_argument(f"--dt-test-case={','.join(patterns) or 'no?such?case'}")]

    def judge(self, case: Element) -> CaseAttempt | None:
        if (result := case.find("OverallResultsAsserts")) is None:
            return None
        seconds = numbers.seconds(result.get("duration", ""))
        if case.find(".//Exception[@crash='true']") is not None:
            return CaseAttempt(verdict=Verdict.CRASHED, message=xml_report.failure_text(case))
        if result.get("test_case_success", str(result.get("failures") == "0").lower()) == "true":
            return CaseAttempt(verdict=Verdict.PASSED, seconds=seconds)
        message = xml_report.failure_text(case, "Message", "Exception") or _NO_FAILED_ASSERTION
        return CaseAttempt(verdict=Verdict.FAILED, seconds=seconds, message=message)


class Doctest(xml_report.XmlFramework):
    """The adapter for the doctest C++ framework."""

    marks = (b"dt-list-test-cases",)
    # All names have to fit in one argument.
    max_names = 200
    monitor_class = _DoctestMonitor
    embedding = re.compile(
        rb"\A(?!(?s:.*)DOCTEST_VERSION_MAJOR)(?s:.*?)DOCTEST_CONFIG_IMPLEMENT\b"  # Not doctest.h.
    )

    def __init__(self, skipped: Collection[str] = ()) -> None:
        self._skipped = skipped

    def for_listing(self, listing: CaseListing, skipped: Collection[str]) -> "Doctest":
        return Doctest(skipped)

    def hides_mangled_names(self, arguments: Sequence[str]) -> bool:
        return True

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        found = re.fullmatch(r"--test-case=(.+)", arguments[0]) if arguments else None
        if not found:
            return None
        rest = [word for word in arguments[1:] if word and not _OVERRULED.fullmatch(word)]
        return re.sub(r"\\([,\\])", r"\1", found[1]), rest

    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        if any(map(_QUERIES.fullmatch, launch.command[1:])):
            return None
        # A range counts only the cases that are not skipped.
        ranged = any(map(_RANGE.fullmatch, launch.command))
        found = _listed(launch, with_skipped=not ranged)
        if found and not ranged and found[0][1] is None:
            found = _listed(launch, with_skipped=False)  # Older ones do not say which those are.
        if found is None:
            return None
        runs_skipped = any(map(_NO_SKIP.fullmatch, launch.command))
        names = [name for name, skipped in found if skipped != "true" or runs_skipped]
        running = set(names)
        off = {name: None for name, _ in found if name not in running}
        # No filter can ask for a case that has no name.
        return CaseListing(names, list(off), Verdict.SKIPPED) if all(names) else None

    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        others = _without(_without(launch, _SELECTING), _OVERRULED).command
        return replace(launch, command=[*others, as_argument(f"--dt-test-case={_pattern(case)}")])

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        launch = launch if batch.everything else _without(launch, _SELECTING)
        if excluded := self._excluded(batch):
            flag = as_argument(f"--dt-test-case-exclude={','.join(excluded)}")
            launch = replace(launch, command=[*launch.command, flag])
        return super().run(_without(launch, _OVERRULED), batch)

    def _excluded(self, batch: CaseBatch) -> list[str]:
        """Return filters for skipped cases, which the wildcards for the batch might let in."""
        asked = [case.lower() for case in batch.cases] if self._skipped else []

        def spares_batch(name: str) -> bool:
            # A filter ignores the case of letters, and an old version splits it at any comma.
            globs = {name, *name.split(",")}
            return not any(fnmatch.filter(asked, g.lower().replace("[", "[[]")) for g in globs)

        names = [re.sub(r"([,\\])", r"\\\1", name) for name in self._skipped if spares_batch(name)]
        return names if len(",".join(names).encode()) < LONGEST_COMMAND // 4 else []


def _listed(launch: TestLaunch, *, with_skipped: bool) -> list[tuple[str, str | None]] | None:
    """Return the name of each case, with the attribute that says whether it is skipped."""
    flags = ["--dt-list-test-cases", "--dt-reporters=xml", *["--dt-no-skip"] * with_skipped]
    _without(launch, _OVERRULED)(lambda directory: [*flags, f"--dt-out={directory}/cases.xml"])
    path = launch.directories()[0] / "cases.xml"
    return xml_report.read_listing(path, lambda case: (case.get("name", ""), case.get("skipped")))


def _pattern(name: str) -> str:
    """Return a filter for a name whose blanks and invalid bytes the listing has replaced."""
    # Not every version can escape a comma or a backslash.
    pieces = re.split(r"\\x[0-9A-F]{2}|\ufffd", name)
    return "*".join(re.sub(r"[,\\*\s]", "?", piece, flags=re.ASCII) for piece in pieces)


def _abridged(pattern: str, most: int) -> str:
    data, half = pattern.encode(), max(most // 2 - 1, 1)
    return (data if len(data) < most else data[:half] + b"*" + data[-half:]).decode(errors="ignore")


def _without(launch: TestLaunch, flags: re.Pattern[str]) -> TestLaunch:
    return replace(launch, command=[word for word in launch.command if not flags.fullmatch(word)])
