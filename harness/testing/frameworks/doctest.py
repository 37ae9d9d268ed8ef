"""doctest."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Element

from harness.model.results import Attempt, Verdict
from harness.testing.frameworks import xml_report
from harness.testing.frameworks.base import Linked, Listing
from harness.testing.launch import Launch
from harness.testing.trace import Trace
from harness.testing.witness import Batch, Witness

_REPORTING = re.compile(r"--?(dt-)?(r|reporters|o|out)=.*")
_SELECTING = re.compile(r"--?(dt-)?(tc|test-case)=.*")


class Doctest(Linked):
    marks = (b"dt-list-test-cases",)
    # All of them are in one argument.
    most_names = 200

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        found = re.fullmatch(r"--test-case=(.+)", arguments[0]) if arguments else None
        if not found:
            return None
        rest = [word for word in arguments[1:] if word and not _REPORTING.fullmatch(word)]
        return re.sub(r"\\([,\\])", r"\1", found[1]).strip(), rest

    def list_cases(self, launch: Launch) -> Listing | None:
        def arguments(folder: Path) -> list[str]:
            report = ["--dt-reporters=xml", f"--dt-out={folder}/cases.xml"]
            return ["--dt-list-test-cases", "--dt-no-skip", *report]

        _without(launch, _REPORTING)(arguments)
        if (cases := xml_report.listed(launch.folders()[0] / "cases.xml")) is None:
            return None
        return Listing([case.get("name", "").strip() for case in cases])

    def witness(self, launch: Launch, folder: Path, batch: Batch) -> Witness:
        return _Report(folder, batch)

    def run(self, launch: Launch, batch: Batch) -> Trace:
        launch = launch if batch.everything else _without(launch, _SELECTING)
        return super().run(_without(launch, _REPORTING), batch)


class _Report(xml_report.XmlReport):
    @cached_property
    def _asked(self) -> set[str]:
        return set(self.batch.cases)

    def arguments(self) -> list[str]:
        flags = ["--dt-reporters=xml", "--dt-duration=true", f"--dt-out={self.report.path}"]
        if self.batch.everything:
            return flags
        # Not every version can escape these, and none its wildcards.
        names = ",".join(re.sub(r"[,\\*]", "?", case) for case in self.batch.cases)
        return [*flags, f"--dt-test-case={names or 'no case has this name'}"]

    def judge(self, case: Element) -> Attempt | None:
        if (result := case.find("OverallResultsAsserts")) is None:
            # It calls the cases that a filter leaves out skipped, too.
            asked = case.get("name", "").strip() in self._asked
            return Attempt(verdict=Verdict.SKIPPED) if asked else None
        seconds = float(result.get("duration", 0))
        if case.find(".//Exception[@crash='true']") is not None:
            return Attempt(verdict=Verdict.CRASHED, message=xml_report.complaints(case))
        if result.get("test_case_success", str(result.get("failures") == "0").lower()) == "true":
            return Attempt(verdict=Verdict.PASSED, seconds=seconds)
        message = xml_report.complaints(case, "Message", "Exception")
        return Attempt(verdict=Verdict.FAILED, seconds=seconds, message=message)


def _without(launch: Launch, flags: re.Pattern[str]) -> Launch:
    return replace(launch, command=[word for word in launch.command if not flags.fullmatch(word)])
