"""Catch2, versions 2 and 3."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from harness.model.results import Attempt, Verdict
from harness.testing.frameworks import xml_report
from harness.testing.frameworks.base import Listing
from harness.testing.launch import Launch
from harness.testing.trace import Trace
from harness.testing.witness import Batch, Witness

_REPORTING = re.compile(r"-r|-o|-d|--reporter|--out|--durations")
_SELECTING = re.compile(r"-f|--input-file|--shard-(count|index)")
_SWITCHES = re.compile(r"-[sbeia#]|--(success|break|nothrow|invisibles|abort|allow-.*|skip-.*)")


class Catch2(xml_report.XmlFramework):
    marks: Sequence[bytes] = (b"libidentify standard", b"libCatch2")
    ignored_variables = ("BAZEL_TEST", "TEST_SHARD_", "TEST_TOTAL_SHARDS", "CATCH_")
    most_names = 500
    failure_code = None
    own_skips: Mapping[str, object] = {"SKIP_RETURN_CODE": 4}

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        if not arguments or not re.fullmatch(r"(?![-~*])(\\.|[^\\,\[\]])+", arguments[0]):
            return None
        return re.sub(r"\\(.)", r"\1", arguments[0]), _without(arguments[1:], specs=False)

    def list_cases(self, launch: Launch) -> Listing | None:
        launch = _with(launch, specs=True)
        launch(lambda folder: ["--list-tests", "--reporter", "xml", "--out", f"{folder}/cases.xml"])
        if (cases := xml_report.listed(launch.folders()[0] / "cases.xml")) is None:
            return None
        return Listing([case.findtext("Name", "").strip() for case in cases])

    def witness(self, launch: Launch, folder: Path, batch: Batch) -> Witness:
        return _Report(folder, batch)

    def run(self, launch: Launch, batch: Batch) -> Trace:
        trace = super().run(_with(launch, specs=batch.everything), batch)
        verdicts = {attempt.verdict for attempt in trace.ended.values()}
        # It has statuses of its own for "all were skipped" and "none was run".
        if trace.finished and verdicts <= {Verdict.SKIPPED} and trace.outcome.code in (2, 3, 4):
            trace.problem = None
        return trace


class Catch2Version2(Catch2):
    marks = (b"--list-test-names-only",)

    def list_cases(self, launch: Launch) -> Listing | None:
        # It lists to standard output only, where the place after each name tells it from a banner.
        launch = replace(_with(launch, specs=True), keep=2**31)
        outcome = launch(lambda folder: ["--list-test-names-only", "--verbosity", "high"]).outcome
        names = re.findall(r"^(.*)\t@.*:\d+$", outcome.output, re.MULTILINE)
        if outcome.timed_out or not names:
            return None
        return Listing([re.sub(r'^"(#.*)"$', r"\1", name).strip() for name in names])


class _Report(xml_report.XmlReport):
    def arguments(self) -> list[str]:
        flags = ["--reporter", "xml", "--durations", "yes", "--out", str(self.report.path)]
        return [*flags, *self.selection()]

    def selection(self) -> list[str]:
        if self.batch.everything:
            return []
        # In a file, each line is one name, and a comma ends it.
        names = (re.sub(r"([^\w])", r"\\\1", case, flags=re.ASCII) for case in self.batch.cases)
        lines = "".join(f'"{name}",\n' for name in names) or '"no case has this name",\n'
        (self.folder / "names").write_text(lines, "utf-8")
        return ["--input-file", f"{self.folder}/names"]

    def name(self, case: Element) -> str:
        return super().name(case).strip()

    def judge(self, case: Element) -> Attempt | None:
        if (result := case.find("OverallResult")) is None:
            return None
        verdict, message = Verdict.PASSED, ""
        if case.find(".//FatalErrorCondition") is not None:
            verdict, message = Verdict.CRASHED, xml_report.complaints(case)
        elif result.get("success") != "true":
            verdict, message = Verdict.FAILED, xml_report.complaints(case, "Failure", "Exception")
        elif result.get("skips", "0") != "0":
            verdict, message = Verdict.SKIPPED, xml_report.complaints(case, "Skip")
        return Attempt(
            verdict=verdict,
            seconds=float(result.get("durationInSeconds", 0)),
            message=message,
            output="\n".join(filter(None, map(str.strip, result.itertext()))),
        )


def _with(launch: Launch, *, specs: bool) -> Launch:
    """Catch2 refuses a second report, and would combine a registered selection with ours."""
    return replace(launch, command=[launch.command[0], *_without(launch.command[1:], specs=specs)])


def _without(arguments: Sequence[str], *, specs: bool) -> list[str]:
    """Drops the flags that choose a report, and the selection of cases unless `specs`."""
    kept: list[str] = []
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            kept += [word] * specs
            continue
        complete = "=" in word or _SWITCHES.fullmatch(word)
        option = [word] if complete else [word, *filter(None, [next(words, None)])]
        flag = word.partition("=")[0]
        if not (_REPORTING.fullmatch(flag) or (_SELECTING.fullmatch(flag) and not specs)):
            kept += option
    return kept
