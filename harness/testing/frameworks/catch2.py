"""The adapters for Catch2, versions 2 and 3."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

from harness.model.results import CaseAttempt, Verdict
from harness.testing.frameworks import numbers, xml_report
from harness.testing.frameworks.base import LARGEST_REPORT, CaseListing, as_argument
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch
from harness.testing.process.trace import TestProcessResults

# The last two would leave a batch's later cases unrun after a failure.
_OVERRULED = re.compile(r"-[rodvsax]|--(reporter|out|durations|verbosity|success|abort|abortx)")
_SELECTING = re.compile(r"-f|--input-file|--shard-(count|index)")
_QUERIES = re.compile(r"-[?hlt]|--(help|libidentify|list-.*)")
_SWITCHES = re.compile(
    r"-[sbeia#]|--(success|break|nothrow|invisibles|abort|allow-.*|skip-.*"
    r"|filenames-as-tags|benchmark-no-analysis)"
)
_BUNDLE = re.compile(r"-[sbeia#]+[a-zD]")
_OPTION = re.compile(r"(-[^ :=]*)(?:[ :=](.*))?", re.DOTALL)
# Catch2's file of names cannot select a case whose name matches this.
_UNSELECTABLE = re.compile("^exclude:|[\0-\x08\n-\x1f\x7f\ufffd]")
_ESCAPED_BYTE = re.compile(rb"\\x([0189A-F][0-9A-F]|7F)")
_BLANKS = " \t\r\n"
_NO_FAILED_ASSERTION = "no assertion failed: the case has none, or is tagged [!shouldfail]"


class _Catch2Monitor(xml_report.XmlReportMonitor):
    """The monitor that reads the XML report of a Catch2 process."""

    def arguments(self) -> list[str]:
        # For a Windows program, a word of its own that begins with a slash would be a flag.
        flags = ["--reporter=xml", "--durations=yes", f"--out={self.report.path}"]
        return [*flags, *self.selection()]

    def selection(self) -> list[str]:
        if self.batch.everything:
            return []
        names = (name for case in self.batch.cases for name in _spellings(case.encode()))
        # In a file, each line is one name, and a comma ends it.
        lines = b"".join(b'"%b",\n' % re.sub(rb"(\W)", rb"\\\1", name) for name in names)
        (self.directory / "names").write_bytes(lines or b'"no case has this name",\n')
        return [f"--input-file={self.directory}/names"]

    def name(self, case: Element) -> str:
        return super().name(case).strip(_BLANKS)

    def judge(self, case: Element) -> CaseAttempt | None:
        if (result := case.find("OverallResult")) is None:
            return None
        verdict, message = Verdict.PASSED, ""
        if case.find(".//FatalErrorCondition") is not None:
            verdict, message = Verdict.CRASHED, xml_report.failure_text(case)
        elif result.get("success") != "true":
            message = xml_report.failure_text(case, "Failure", "Exception", "Info")
            verdict, message = Verdict.FAILED, message or _NO_FAILED_ASSERTION
        elif result.get("skips", "0") != "0":
            verdict, message = Verdict.SKIPPED, xml_report.failure_text(case, "Skip")
        seconds = numbers.seconds(result.get("durationInSeconds", ""))
        output = "\n".join(filter(None, map(str.strip, result.itertext())))
        return CaseAttempt(verdict=verdict, seconds=seconds, message=message, output=output)


class Catch2(xml_report.XmlFramework):
    """The adapter for Catch2 version 3."""

    marks: Sequence[bytes] = (b"libidentify standard", b"N5Catch7AutoReg", b"N5Catch7Session")
    ignored_variables = ("BAZEL_TEST", "TEST_SHARD_", "TEST_TOTAL_SHARDS", "TEST_RANDOM_SEED")
    max_names = 500
    failure_code = None
    own_skips: Mapping[str, object] = {"SKIP_RETURN_CODE": 4}
    monitor_class = _Catch2Monitor

    def discovered(self, arguments: Sequence[str]) -> tuple[str, Sequence[str]] | None:
        if not arguments or not re.fullmatch(r"(?![-~*])(\\.|[^\\,\[\]])+", arguments[0]):
            return None
        name = re.sub(r"\\(.)", r"\1", arguments[0])
        return None if _UNSELECTABLE.search(name) else (name, _without(arguments[1:], specs=False))

    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        if any(_QUERIES.fullmatch(flag) for flag, _ in _options(launch.command[1:])):
            return None
        if (names := self._names(_with(launch, specs=True))) is None:
            return None
        names = [name.strip(_BLANKS) for name in names]
        return None if any(map(_UNSELECTABLE.search, names)) else CaseListing(names)

    def _names(self, launch: TestLaunch) -> list[str] | None:
        launch(lambda directory: ["--list-tests", "--reporter=xml", f"--out={directory}/cases.xml"])
        path = launch.directories()[0] / "cases.xml"
        return xml_report.read_listing(path, lambda case: case.findtext("Name", ""))

    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        name = as_argument(re.sub(r'^[-~]|[\\,\[\]*"]', r"\\\g<0>", case))
        return replace(launch, command=[*_with(launch, specs=False).command, name])

    def breaking_at_failures(self, launch: TestLaunch) -> TestLaunch:
        return replace(launch, command=[*launch.command, "--break"])

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        trace = super().run(_with(launch, specs=batch.everything), batch)
        verdicts = {attempt.verdict for attempt in trace.ended.values()}
        # Catch2 has exit statuses of its own for "all were skipped" and "none was run".
        if trace.finished and verdicts <= {Verdict.SKIPPED} and trace.outcome.code in (2, 3, 4):
            trace.problem = None
        return trace


class Catch2Version2(Catch2):
    """The adapter for Catch2 version 2, which lists its cases differently."""

    marks = (b"--list-test-names-only",)

    def hides_mangled_names(self, arguments: Sequence[str]) -> bool:
        return not any(word.endswith("NoTests") for word in arguments)

    def _names(self, launch: TestLaunch) -> list[str] | None:
        # It lists to standard output only. The location after a name sets it apart from a banner.
        launch = replace(launch, keep=LARGEST_REPORT)
        outcome = launch(lambda directory: ["--list-test-names-only", "--verbosity=high"]).outcome
        if outcome.timed_out or outcome.is_cut:
            return None
        if outcome.ok and not outcome.output.strip():
            return []
        rows = (line.rpartition("\t@") for line in outcome.output.split("\n"))
        # MSVC's builds write file(7) for file:7.
        names = (name for name, mark, place in rows if mark and re.search(r"\d\)?$", place))
        return [re.sub(r'^"(#.*)"$', r"\1", name) for name in names] or None


def _spellings(name: bytes) -> set[bytes]:
    """Return each name that this may stand for. The XML has \\xFF for a byte that is not text."""
    return {name, _ESCAPED_BYTE.sub(lambda code: bytes([int(code[1], 16)]), name)}


def _with(launch: TestLaunch, *, specs: bool) -> TestLaunch:
    """Return the launch without conflicting flags, and without its selection unless `specs`.

    Catch2 refuses a second report, and would combine a registered selection with the harness's.
    """
    return replace(launch, command=[launch.command[0], *_without(launch.command[1:], specs=specs)])


def _without(arguments: Sequence[str], *, specs: bool) -> list[str]:
    """Drop the flags that the harness overrules, and the selection of cases unless `specs`."""
    kept: list[str] = []
    for flag, words in _options(arguments):
        selects = not flag or _SELECTING.fullmatch(flag)
        if not _OVERRULED.fullmatch(flag) and (specs or not selects):
            kept += words
    return kept


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each flag with its words, as Catch2 splits them. A selection of cases has no flag."""
    words = [word for argument in arguments for word in _unbundled(argument) if word]
    position = 0
    while position < len(words):
        option, count = _OPTION.fullmatch(words[position]), 1
        if option and option[2] is None and not _SWITCHES.fullmatch(option[1]):
            count += any(not word.startswith("-") for word in words[position + 1 : position + 2])
        yield option[1] if option else "", words[position : position + count]
        position += count


def _unbundled(word: str) -> list[str]:
    """Split -sa into -s and -a. Other letters may be meant for the project's own main()."""
    return [f"-{letter}" for letter in word[1:]] if _BUNDLE.fullmatch(word) else [word]
