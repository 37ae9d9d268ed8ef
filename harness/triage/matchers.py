"""Matchers that decide whether an experiment's result shows the same failure as the run did."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from harness.cmake import OBJECT_SUFFIXES
from harness.model.results import BROKEN, LEFT_OUT, CaseResult, CellStatus, Verdict, without_advice
from harness.triage import signatures
from harness.triage.bisect.search import BAD, GOOD, OTHER, UNKNOWN, BisectVerdict
from harness.triage.experiments.experiment import CaseId, ExperimentResult, case_of
from harness.triage.experiments.failed_steps import BuildStepResult, name_of

_UNBUILT = {*LEFT_OUT, CellStatus.INTERRUPTED, CellStatus.CONFIGURE_FAILED, CellStatus.MISMATCH}
_IN_A_BUILD = re.compile(r"-cxx\w+-[^/]+/(build/.*)")
_SYSTEM_HEADER = re.compile(r"/include/c\+\+/|/usr/include/|/lib/gcc/|/lib/clang/")
_PASSING = (Verdict.PASSED, Verdict.FLAKY, Verdict.EXPECTED_FAILURE)


@dataclass(frozen=True, kw_only=True)
class BrokenCellMatcher:
    """Matches a cell that fails as a whole, where only its reason is known."""

    stage: str
    reason: str

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        if seen.status in (*LEFT_OUT, CellStatus.INTERRUPTED):
            return UNKNOWN
        identify = without_advice if seen.status is CellStatus.MISMATCH else str
        if len({identify(signatures.normalise(r or "")) for r in (seen.reason, self.reason)}) == 1:
            return BAD
        worse = {"configure": _UNBUILT, "build": BROKEN, "test": {*BROKEN, CellStatus.FAILED}}
        return OTHER if seen.status in worse[self.stage] else GOOD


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
    other_symbols: frozenset[str] = frozenset()
    """These messages are of the same links, but belong to other failures of the run."""

    def shown_by(self, step: BuildStepResult) -> bool:
        """Return whether a failed build step shows this failure."""
        if self.is_crash or step.crash:
            return self.is_crash and bool(step.crash) and step.output in self.outputs
        locations = {(name_of(each.file), each.line) for each in step.diagnostics()}
        return bool(self.wordings.intersection(step.wordings()) or self.locations & locations)

    def judge(self, seen: ExperimentResult) -> BisectVerdict:
        if any(map(self.shown_by, seen.jobs)):
            return BAD
        if seen.status is not CellStatus.BUILD_FAILED:
            return UNKNOWN if seen.status in _UNBUILT else GOOD
        if own := [step for step in seen.jobs if step.output in self.outputs]:
            # A symbol that the failing link did not miss may be ours under another name.
            is_rest = all(
                step.lists_every_symbol and self.other_symbols >= {m for _, m in step.wordings()}
                for step in own
            )
            return GOOD if is_rest and not any(step.source for step in seen.jobs) else OTHER
        # ninja goes on after an error and compiles sources independently, so ours has compiled.
        outputs = [*self.outputs, *(step.output for step in seen.jobs)]
        passed = seen.jobs and all(output.endswith(OBJECT_SUFFIXES) for output in outputs)
        if seen.stops_at_targets and len({o.partition(".dir/")[0] for o in outputs}) > 1:
            return UNKNOWN
        return GOOD if passed else UNKNOWN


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
            return UNKNOWN
        if not result.is_red:
            return GOOD if result.verdict in _PASSING else UNKNOWN
        if seen.was_not_built(result):
            return UNKNOWN
        messages = signatures.error_messages(result)
        if self.signature in (*messages, signatures.exit_signature(result)):
            return BAD
        is_rest = messages and self.all_messages.issuperset(messages)
        return GOOD if is_rest and result.verdict is Verdict.FAILED else OTHER


FailureMatcher = BrokenCellMatcher | BuildErrorMatcher | FailedCaseMatcher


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
