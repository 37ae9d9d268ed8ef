"""Matchers that decide whether an experiment's result shows the same failure as the run did."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath

from harness.cmake import OBJECT_SUFFIXES
from harness.model.results import (
    BROKEN,
    LEFT_OUT,
    CaseResult,
    CellStatus,
    CompilerDiagnostic,
    Verdict,
)
from harness.report import without_varying_parts
from harness.triage import signatures
from harness.triage.experiments.experiment import CaseId, ExperimentResult, case_of
from harness.triage.experiments.failed_steps import BuildStepResult

_UNBUILT = {*LEFT_OUT, CellStatus.INTERRUPTED, CellStatus.CONFIGURE_FAILED, CellStatus.MISMATCH}
_IN_A_BUILD = re.compile(r"-cxx\w+-[^/]+/(build/.*)")
_SYSTEM_HEADER = re.compile(r"/include/c\+\+/|/usr/include/|/lib/gcc/|/lib/clang/")
_PASSING = (Verdict.PASSED, Verdict.FLAKY, Verdict.EXPECTED_FAILURE)


class BisectVerdict(Enum):
    """Whether an experiment shows the failure that is being investigated."""

    GOOD = "good"
    BAD = "bad"
    """The experiment fails in the same way."""
    OTHER = "other"
    """The experiment fails in another way."""
    UNKNOWN = "unknown"
    """The experiment does not get far enough to show the failure."""


@dataclass(frozen=True, kw_only=True)
class BrokenCellMatcher:
    """Matches a cell that fails as a whole, where only its reason is known."""

    stage: str
    reason: str

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        if seen.status in (*LEFT_OUT, CellStatus.INTERRUPTED):
            return BisectVerdict.UNKNOWN
        if signatures.normalise(seen.reason or "") == signatures.normalise(self.reason):
            return BisectVerdict.BAD
        worse = {"configure": _UNBUILT, "build": BROKEN}.get(
            self.stage, {*BROKEN, CellStatus.FAILED}
        )
        return BisectVerdict.OTHER if seen.status in worse else BisectVerdict.GOOD


@dataclass(frozen=True, kw_only=True)
class BuildErrorMatcher:
    """Matches a build step that fails with the same error, or with a crash."""

    stage = "build"
    outputs: frozenset[str]
    is_crash: bool
    wordings: frozenset[tuple[str, str]]
    """Each pair is a file's name and an error message."""
    locations: frozenset[tuple[str, int]]
    """These files and lines match other compilers' wordings. Between commits, lines may move."""

    def shown_by(self, job: BuildStepResult) -> bool:
        """Return whether a failed build step shows this failure."""
        if self.is_crash or job.crash:
            return self.is_crash and bool(job.crash) and job.output in self.outputs
        locations = {(name_of(each.file), each.line) for each in job.diagnostics()}
        return bool(self.wordings.intersection(wordings_of(job)) or self.locations & locations)

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        if any(map(self.shown_by, seen.jobs)):
            return BisectVerdict.BAD
        if seen.status is not CellStatus.BUILD_FAILED:
            return BisectVerdict.UNKNOWN if seen.status in _UNBUILT else BisectVerdict.GOOD
        if any(job.output in self.outputs for job in seen.jobs):
            # A linker lists every undefined symbol, so an unlisted one is now defined.
            is_listed = all(not j.source and "undefined" in j.text for j in seen.jobs)
            return BisectVerdict.GOOD if is_listed and not self.is_crash else BisectVerdict.OTHER
        # ninja goes on after an error and compiles sources independently, so ours has compiled.
        outputs = [*self.outputs, *(job.output for job in seen.jobs)]
        passed = seen.jobs and all(output.endswith(OBJECT_SUFFIXES) for output in outputs)
        return BisectVerdict.GOOD if passed else BisectVerdict.UNKNOWN


@dataclass(frozen=True)
class FailedCaseMatcher:
    """Matches a case that fails with the same signature."""

    stage = "test"
    case: CaseId
    verdict: Verdict
    signature: str
    """This is the case's first error message, or else its verdict and exit status."""
    all_messages: frozenset[str] = field(default=frozenset(), compare=False)
    """These are all of the case's messages. If only the others remain, this failure is gone."""

    @classmethod
    def of(cls, result: CaseResult, signature: str | None = None) -> "FailedCaseMatcher":
        """Return a matcher for the way in which this result failed."""
        messages = [*signatures.error_messages(result), signatures.exit_signature(result)]
        return cls(case_of(result), result.verdict, signature or messages[0], frozenset(messages))

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        if not (result := seen.result(self.case)):
            return BisectVerdict.UNKNOWN
        if not result.is_red:
            return BisectVerdict.GOOD if result.verdict in _PASSING else BisectVerdict.UNKNOWN
        if was_not_built(seen, result):
            return BisectVerdict.UNKNOWN
        messages = signatures.error_messages(result)
        if self.signature in (*messages, signatures.exit_signature(result)):
            return BisectVerdict.BAD
        is_rest = messages and self.all_messages.issuperset(messages)
        return (
            BisectVerdict.GOOD
            if is_rest and result.verdict is Verdict.FAILED
            else BisectVerdict.OTHER
        )


FailureMatcher = BrokenCellMatcher | BuildErrorMatcher | FailedCaseMatcher


def was_not_built(seen: ExperimentResult, result: CaseResult) -> bool:
    """Return whether a test is reported as failed only because its program was not built."""
    is_broken = seen.status is CellStatus.BUILD_FAILED
    return is_broken and result.verdict is Verdict.FAILED and not result.seconds


def name_of(file: str | None) -> str:
    """Return the last part of a POSIX or Windows path."""
    return PurePath((file or "").replace("\\", "/")).name


def wording_of(error: CompilerDiagnostic) -> tuple[str, str]:
    """Return an error's file name, and its message without what varies between runs."""
    return name_of(error.file), without_varying_parts(error.message)


def wordings_of(job: BuildStepResult) -> list[tuple[str, str]]:
    """Return the wording of each of a step's errors, or else the last line of its output."""
    messages = [*map(wording_of, job.diagnostics())]
    return messages or [("", signatures.normalise(job.text.rpartition("\n")[2] or job.output))]


class ProjectFileIndex:
    """Recognises the project's own files, by whichever path a compiler names them."""

    def __init__(self, names: Collection[str]) -> None:
        self._by_name: dict[str, list[str]] = {}
        for name in sorted(names, key=len, reverse=True):
            self._by_name.setdefault(name_of(name), []).append(name)

    def own(self, file: str | None) -> str | None:
        """Return the file's path within the project, or None if it is not the project's."""
        path = "/" + os.path.normpath(file or "").replace("\\", "/").lstrip("./")
        if _SYSTEM_HEADER.search(path) or _IN_A_BUILD.search(path):
            return None
        candidates = self._by_name.get(name_of(file), [])
        whole = (name for name in candidates if path.endswith(f"/{name}"))
        partial = [name for name in candidates if f"/{name}".endswith(path)]
        return next(whole, partial[0] if len(partial) == 1 else None)

    def own_or_generated(self, file: str) -> str | None:
        """Return a project file's path, or a generated file's path from its cell's directory."""
        generated = _IN_A_BUILD.search(file.replace("\\", "/"))
        return self.own(file) or (generated[1] if generated and "/_deps/" not in file else None)

    def name(self, file: str) -> str:
        """Return the name under which a finding shows the file."""
        return self.own_or_generated(file) or file
