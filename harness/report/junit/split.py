"""Splits a run's JUnit into files that fit GitLab's limits, for each file and for a whole job."""

from collections.abc import Iterator
from itertools import product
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


_EncodedSuites = list[tuple[JUnitSuiteContent, list[_CaseXml]]]

_LIMITS = GitLabJUnitLimits()


def write_junit_parts(run: Run, directory: Path, limits: GitLabJUnitLimits = _LIMITS) -> None:
    """Write a run's JUnit into a directory, as files that fit GitLab's limits."""
    suites = _encode_failures(write.suites_of(run), limits)
    if dropped := _add_others(suites, limits):
        message = (
            f"{counted(dropped, 'case')} that did not fail had to be left out, to fit GitLab's "
            f"limits for a job. {JUNIT} has all the cases."
        )
        note = CaseResult(binary="junit", case="left out", verdict=Verdict.SKIPPED, message=message)
        own = JUnitSuiteContent("harness")
        suites.insert(0, (own, [_encode(own, "left out", note, write.MAX_TEXT)]))
    for number, part in enumerate(_split(suites, limits.file_bytes), 1):
        _write(part, directory / f"part-{number}.xml")


def _encode_failures(suites: list[JUnitSuiteContent], limits: GitLabJUnitLimits) -> _EncodedSuites:
    """Encode every failure, with its text cut so that half of the room is left for other cases."""
    red = [[each for each in write.with_unique_names(s.results) if each[1].is_red] for s in suites]
    for max_text in _TEXT_LIMITS:
        encoded = []
        for suite, failures in zip(suites, red, strict=True):
            error = [_CaseXml(write.error_element(suite, max_text), None)] if suite.error else []
            encoded.append((suite, error + [_encode(suite, *each, max_text) for each in failures]))
        sizes = [len(case.text) for _, cases in encoded for case in cases]
        if sum(sizes) <= limits.job_bytes / 2 and max(sizes, default=0) <= limits.file_bytes / 2:
            break
    return encoded


def _add_others(suites: _EncodedSuites, limits: GitLabJUnitLimits) -> int:
    """Add the other cases while there is room, passes last. Return how many did not fit."""
    sizes = [len(case.text) for _, cases in suites for case in cases]
    bytes_left = limits.job_bytes - sum(sizes) - sum(_overhead(suite) for suite, _ in suites)
    cases_left, dropped = limits.job_cases - len(sizes), 0
    for passes, (suite, cases) in product((False, True), suites):
        for name, result in write.with_unique_names(suite.results):
            if result.is_red or (result.verdict is Verdict.PASSED) != passes:
                continue
            if bytes_left > 0 and cases_left > 0:
                # GitLab shows the output of failures only.
                quiet = structs.replace(result, output="") if result.output else result
                cases.append(_encode(suite, name, quiet, 1000))
                bytes_left, cases_left = bytes_left - len(cases[-1].text), cases_left - 1
            else:
                dropped += 1
    return dropped


def _encode(suite: JUnitSuiteContent, name: str, result: CaseResult, max_text: int) -> _CaseXml:
    if result.attempts[6:]:
        result = structs.replace(result, attempts=(*result.attempts[:3], *result.attempts[-3:]))
    return _CaseXml(write.case_element(suite, name, result, max_text), result)


def _overhead(suite: JUnitSuiteContent) -> int:
    """Return the most bytes that a suite's own tags and properties can take."""
    return len(write.suite_start(suite, write.JUnitTotals(*[10**9] * 5))) + len("</testsuite>")


def _split(suites: _EncodedSuites, max_bytes: int) -> Iterator[_EncodedSuites]:
    """Divide the suites' cases into files of at most `max_bytes`."""
    part: _EncodedSuites = []
    size = 0
    for suite, cases in suites:
        overhead, is_open = _overhead(suite), False
        for case in cases:
            if part and size + len(case.text) + (0 if is_open else overhead) > max_bytes:
                yield part
                part, size, is_open = [], 0, False
            if not is_open:
                part.append((suite, []))
                size, is_open = size + overhead, True
            part[-1][1].append(case)
            size += len(case.text)
    yield part


def _write(part: _EncodedSuites, path: Path) -> None:
    counts = []
    for _, cases in part:
        results = [case.result for case in cases if case.result]
        counts.append(write.counts_of(results, errors=len(cases) - len(results)))
    with write.open_document(path, counts, sum(each.seconds for each in counts)) as file:
        for (suite, cases), own in zip(part, counts, strict=True):
            file.write(write.suite_start(suite, own))
            file.writelines(case.text for case in cases)
            file.write(b"</testsuite>")
