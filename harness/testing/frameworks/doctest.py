"""doctest."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from harness.model.results import Attempt, Verdict
from harness.testing.frameworks import xml_report
from harness.testing.frameworks.base import Listing
from harness.testing.launch import Launch
from harness.testing.trace import Trace
from harness.testing.witness import Batch, Witness

_REPORTING = re.compile(r"--?(dt-)?(r|reporters|o|out)=.*")
_NO_SKIP = re.compile(r"--?(dt-)?(ns|no-skip)(=(1|true|on|yes))?")
_SELECTING = re.compile(r"--?(dt-)?(tc|test-case)=.*")


class Doctest(xml_report.XmlFramework):
    marks = (b"dt-list-test-cases",)
    # All of them are in one argument.
    most_names = 200

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        found = re.fullmatch(r"--test-case=(.+)", arguments[0]) if arguments else None
        if not found:
            return None
        rest = [word for word in arguments[1:] if word and not _REPORTING.fullmatch(word)]
        return re.sub(r"\\([,\\])", r"\1", found[1]), rest

    def list_cases(self, launch: Launch) -> Listing | None:
        def arguments(folder: Path) -> list[str]:
            report = ["--dt-reporters=xml", f"--dt-out={folder}/cases.xml"]
            return ["--dt-list-test-cases", "--dt-no-skip", *report]

        _without(launch, _REPORTING)(arguments)
        if (cases := xml_report.listed(launch.folders()[0] / "cases.xml")) is None:
            return None
        runs_skipped = any(map(_NO_SKIP.fullmatch, launch.command))
        found = [
            (c.get("name", ""), c.get("skipped") == "true" and not runs_skipped) for c in cases
        ]
        names = [name for name, skipped in found if not skipped]
        off = {name: None for name, skipped in found if skipped and name not in names}
        # No filter can ask for a case that has no name.
        return Listing(names, list(off), Verdict.SKIPPED) if all(names) else None

    def witness(self, launch: Launch, folder: Path, batch: Batch) -> Witness:
        return _Report(folder, batch)

    def run(self, launch: Launch, batch: Batch) -> Trace:
        launch = launch if batch.everything else _without(launch, _SELECTING)
        return super().run(_without(launch, _REPORTING), batch)


class _Report(xml_report.XmlReport):
    def arguments(self) -> list[str]:
        flags = ["--dt-reporters=xml", "--dt-duration=true", f"--dt-out={self.report.path}"]
        return [*flags, *self.selection()]

    def selection(self) -> list[str]:
        # Not every version can escape these, and in the listing every blank has become a space.
        names = ",".join(re.sub(r"[,\\*\s]", "?", case) for case in self.batch.cases)
        return [] if self.batch.everything else [f"--dt-test-case={names or 'no?such?case'}"]

    def judge(self, case: Element) -> Attempt | None:
        # It calls the cases that a filter leaves out skipped, too.
        if (result := case.find("OverallResultsAsserts")) is None:
            return None
        seconds = float(result.get("duration", 0))
        if case.find(".//Exception[@crash='true']") is not None:
            return Attempt(verdict=Verdict.CRASHED, message=xml_report.complaints(case))
        if result.get("test_case_success", str(result.get("failures") == "0").lower()) == "true":
            return Attempt(verdict=Verdict.PASSED, seconds=seconds)
        message = xml_report.complaints(case, "Message", "Exception")
        return Attempt(verdict=Verdict.FAILED, seconds=seconds, message=message)


def _without(launch: Launch, flags: re.Pattern[str]) -> Launch:
    return replace(launch, command=[word for word in launch.command if not flags.fullmatch(word)])
