"""Splits a run's JUnit into files that fit GitLab's limits, for each file and for a whole job."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.model.results import CaseResult, Run, Verdict, counted
from harness.report.junit import write
from harness.report.junit.write import JUnitSuiteContent
from harness.results import JUNIT

_TEXT_LIMITS = (100_000, 10_000, 1000, 200)


class GitLabJUnitLimits(NamedTuple):
    """The most JUnit that is written for GitLab.

    GitLab's own limits are 30 MB, 100 MB and 500,000. The difference leaves room for outer tags.
    """

    file_bytes: int = 29_000_000
    job_bytes: int = 95_000_000
    job_cases: int = 499_999


class _CaseXml(NamedTuple):
    """The XML of one test case, with the result that it was made from."""

    text: bytes
    result: CaseResult | None
    """This is None for a suite's error."""


_Part = list[tuple[JUnitSuiteContent, list[_CaseXml]]]


_GITLAB_LIMITS = GitLabJUnitLimits()


def write_junit_parts(
    run: Run, directory: Path, limits: GitLabJUnitLimits = _GITLAB_LIMITS
) -> None:
    """Write a run's JUnit into a directory, as files that fit GitLab's limits."""
    suites = write.suites_of(run)
    entries = _encode_failures(suites, limits)
    if dropped := _add_others(suites, entries, limits):
        message = (
            f"{counted(dropped, 'case')} that did not fail had to be left out, to fit GitLab's "
            f"limits for a job. {JUNIT} has all the cases."
        )
        note = CaseResult(binary="junit", case="left out", verdict=Verdict.SKIPPED, message=message)
        suites.insert(0, JUnitSuiteContent("harness"))
        entries.insert(
            0, [_CaseXml(write.case_element(suites[0], "left out", note, write.MAX_TEXT), note)]
        )
    for number, part in enumerate(_split(suites, entries, limits.file_bytes), 1):
        _write(part, directory / f"part-{number}.xml")


def _encode_failures(
    suites: Sequence[JUnitSuiteContent], limits: GitLabJUnitLimits
) -> list[list[_CaseXml]]:
    """Encode every failure, with its text cut so that half of the room is left for other cases."""
    red = [[each for each in write.with_unique_names(s.results) if each[1].is_red] for s in suites]
    for max_text in _TEXT_LIMITS:
        entries = [
            [_CaseXml(write.error_element(s, max_text), None)] * bool(s.error) for s in suites
        ]
        for suite, own, results in zip(suites, entries, red, strict=True):
            own += (_encode_case(suite, name, result, max_text) for name, result in results)
        sizes = [len(entry.text) for own in entries for entry in own]
        if sum(sizes) <= limits.job_bytes / 2 and max(sizes, default=0) <= limits.file_bytes / 2:
            break
    return entries


def _add_others(
    suites: Sequence[JUnitSuiteContent],
    entries: Sequence[list[_CaseXml]],
    limits: GitLabJUnitLimits,
) -> int:
    """Add the other cases while there is room, passes last. Return how many did not fit."""
    room = limits.job_bytes - sum(map(_overhead, suites))
    room -= sum(len(entry.text) for own in entries for entry in own)
    jobserver, dropped = limits.job_cases - sum(map(len, entries)), 0
    for passes in (False, True):
        for suite, own in zip(suites, entries, strict=True):
            for name, result in write.with_unique_names(suite.results):
                if result.is_red or (result.verdict is Verdict.PASSED) != passes:
                    continue
                if room > 0 and jobserver > 0:
                    # GitLab shows the output of failures only.
                    quiet = structs.replace(result, output="") if result.output else result
                    own.append(_encode_case(suite, name, quiet, 1000))
                    room, jobserver = room - len(own[-1].text), jobserver - 1
                else:
                    dropped += 1
    return dropped


def _encode_case(
    suite: JUnitSuiteContent, name: str, result: CaseResult, max_text: int
) -> _CaseXml:
    if result.attempts[6:]:
        result = structs.replace(result, attempts=(*result.attempts[:3], *result.attempts[-3:]))
    return _CaseXml(write.case_element(suite, name, result, max_text), result)


def _overhead(suite: JUnitSuiteContent) -> int:
    """Return the most bytes that a suite's own tags and properties can take."""
    return len(write.suite_start(suite, write.JUnitTotals(*[10**9] * 5))) + len("</testsuite>")


def _split(
    suites: Sequence[JUnitSuiteContent], entries: Sequence[list[_CaseXml]], max_bytes: int
) -> Iterator[_Part]:
    """Divide the suites' cases into files of at most `max_bytes`."""
    part: _Part = []
    size = 0
    for suite, own in zip(suites, entries, strict=True):
        overhead, is_open = _overhead(suite), False
        for entry in own:
            if part and size + len(entry.text) + (0 if is_open else overhead) > max_bytes:
                yield part
                part, size, is_open = [], 0, False
            if not is_open:
                part.append((suite, []))
                size, is_open = size + overhead, True
            part[-1][1].append(entry)
            size += len(entry.text)
    yield part


def _write(part: _Part, path: Path) -> None:
    counts = []
    for _, entries in part:
        results = [entry.result for entry in entries if entry.result]
        counts.append(write.counts_of(results, errors=len(entries) - len(results)))
    with write.open_document(path, counts, sum(each.seconds for each in counts)) as file:
        for (suite, entries), own in zip(part, counts, strict=True):
            file.write(write.suite_start(suite, own))
            file.writelines(entry.text for entry in entries)
            file.write(b"</testsuite>")
