"""A failure, as something that can be looked for in the outcome of an experiment."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath

from harness.cmake.graph import OBJECTS
from harness.model.results import BROKEN, LEFT_OUT, CaseResult, Diagnostic, Status, Verdict
from harness.report.causes import steady
from harness.triage import signs
from harness.triage.lab.experiment import Case, Observation, case_of
from harness.triage.lab.jobs import Job

_UNBUILT = {*LEFT_OUT, Status.INTERRUPTED, Status.CONFIGURE_FAILED, Status.MISMATCH}
_IN_A_BUILD = re.compile(r"-cxx\w+-[^/]+/(build/.*)")
_OF_THE_SYSTEM = re.compile(r"/include/c\+\+/|/usr/include/|/lib/gcc/|/lib/clang/")
_WELL = (Verdict.PASSED, Verdict.FLAKY, Verdict.EXPECTED_FAILURE)


class Answer(Enum):
    GOOD = "good"
    BAD = "bad"
    """It fails in the same way."""
    OTHER = "other"
    """It fails in another way."""
    UNKNOWN = "unknown"
    """It does not get that far."""


@dataclass(frozen=True, kw_only=True)
class Broken:
    """A cell that fails as a whole, and of which there are only its words."""

    stage: str
    reason: str

    def judge(self, seen: Observation) -> Answer:
        if seen.status in (*LEFT_OUT, Status.INTERRUPTED):
            return Answer.UNKNOWN
        if signs.plain(seen.reason or "") == signs.plain(self.reason):
            return Answer.BAD
        worse = {"configure": _UNBUILT, "build": BROKEN}.get(self.stage, {*BROKEN, Status.FAILED})
        return Answer.OTHER if seen.status in worse else Answer.GOOD


@dataclass(frozen=True, kw_only=True)
class FailedJob:
    stage = "build"
    outputs: frozenset[str]
    is_crash: bool
    wordings: frozenset[tuple[str, str]]
    """Each with its file's name."""
    places: frozenset[tuple[str, int]]
    """For other compilers' wordings. Between commits, lines move."""

    def shown_by(self, job: Job) -> bool:
        if self.is_crash or job.crash:
            return self.is_crash and bool(job.crash) and job.output in self.outputs
        places = {(name_of(each.file), each.line) for each in job.diagnostics()}
        return not (self.wordings.isdisjoint(wordings_of(job)) and self.places.isdisjoint(places))

    def judge(self, seen: Observation) -> Answer:
        if any(map(self.shown_by, seen.jobs)):
            return Answer.BAD
        if seen.status is not Status.BUILD_FAILED:
            return Answer.UNKNOWN if seen.status in _UNBUILT else Answer.GOOD
        if any(job.output in self.outputs for job in seen.jobs):
            # A linker names every symbol that it misses.
            is_listed = all(not j.source and "undefined" in j.text for j in seen.jobs)
            return Answer.GOOD if is_listed and not self.is_crash else Answer.OTHER
        # ninja goes on after an error, and one source does not wait for another.
        outputs = [*self.outputs, *(job.output for job in seen.jobs)]
        passed = seen.jobs and all(output.endswith(OBJECTS) for output in outputs)
        return Answer.GOOD if passed else Answer.UNKNOWN


@dataclass(frozen=True, kw_only=True)
class FailedCase:
    stage = "test"
    case: Case
    verdict: Verdict
    sign: str
    """Its first complaint, or else its ending."""
    beside: frozenset[str] = field(default=frozenset(), compare=False)
    """All that it said. If only the rest of that is left, this failure is gone."""

    @classmethod
    def of(cls, result: CaseResult, sign: str | None = None) -> "FailedCase":
        said, case = [*signs.complaints(result), signs.ending(result)], case_of(result)
        return cls(case=case, verdict=result.verdict, sign=sign or said[0], beside=frozenset(said))

    def judge(self, seen: Observation) -> Answer:
        if not (result := seen.result(self.case)):
            return Answer.UNKNOWN
        if not result.is_red:
            return Answer.GOOD if result.verdict in _WELL else Answer.UNKNOWN
        if was_not_built(seen, result):
            return Answer.UNKNOWN
        said = signs.complaints(result)
        if self.sign in (*said, signs.ending(result)):
            return Answer.BAD
        is_rest = said and result.verdict is Verdict.FAILED and self.beside.issuperset(said)
        return Answer.GOOD if is_rest else Answer.OTHER


Symptom = Broken | FailedJob | FailedCase


def was_not_built(seen: Observation, result: CaseResult) -> bool:
    """Such a program is reported as failing."""
    is_broken = seen.status is Status.BUILD_FAILED
    return is_broken and result.verdict is Verdict.FAILED and not result.seconds


def name_of(file: str | None) -> str:
    return PurePath((file or "").replace("\\", "/")).name


def wording_of(error: Diagnostic) -> tuple[str, str]:
    return name_of(error.file), steady(error.message)


def wordings_of(job: Job) -> list[tuple[str, str]]:
    said = [*map(wording_of, job.diagnostics())]
    return said or [("", signs.plain(job.text.rpartition("\n")[2] or job.output))]


class Files:
    """Tells the project's files from the system's, by whichever path a compiler names them."""

    def __init__(self, names: Collection[str]) -> None:
        self._by_name: dict[str, list[str]] = {}
        for name in sorted(names, key=len, reverse=True):
            self._by_name.setdefault(name_of(name), []).append(name)

    def own(self, file: str | None) -> str | None:
        path = "/" + os.path.normpath(file or "").replace("\\", "/").lstrip("./")
        if _OF_THE_SYSTEM.search(path) or _IN_A_BUILD.search(path):
            return None
        namesakes = self._by_name.get(name_of(file), [])
        whole = (name for name in namesakes if path.endswith(f"/{name}"))
        partial = [name for name in namesakes if f"/{name}".endswith(path)]
        return next(whole, partial[0] if len(partial) == 1 else None)

    def own_or_generated(self, file: str) -> str | None:
        """A generated one is named from its cell's folder."""
        generated = _IN_A_BUILD.search(file.replace("\\", "/"))
        return self.own(file) or (generated[1] if generated and "/_deps/" not in file else None)

    def name(self, file: str) -> str:
        return self.own_or_generated(file) or file
