"""Folds one cell's events into the results of its cases, and those into its status."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from harness.model import results as model
from harness.model.events import CasesFinished, CasesListed
from harness.model.results import CaseResult, CellStatus, NotRunCause, Verdict

RUN_ENDED = "the run ended first"


@dataclass
class BinaryProgress:
    """How far a binary's cases have got, which a resumed run starts from."""

    final: dict[str | None, CaseResult] = field(default_factory=dict)
    owed: dict[str | None, CaseResult | None] = field(default_factory=dict)
    """These cases still need a final result. Each has its provisional one, if there is one."""
    began: float = math.inf
    """The first case began at about this time, and the last result came at `ended`."""
    ended: float = 0.0
    left_files: bool = False
    """If true, the binary may have left files that other tests could find."""


def interrupted_result(binary: str, case: str | None) -> CaseResult:
    """Return the result for a case that has none when the run ends."""
    verdict, cause = Verdict.NOT_RUN, NotRunCause.INTERRUPTED
    return CaseResult(binary=binary, case=case, verdict=verdict, cause=cause, message=RUN_ENDED)


class CellCaseResults:
    """The latest result of each case of a cell. The runner and every report use this one fold."""

    def __init__(self) -> None:
        self._binaries: dict[str, dict[str | None, CaseResult | None]] = {}
        self._provisional: dict[str, set[str | None]] = {}
        self._times: dict[str, tuple[float, float]] = {}

    def __iter__(self) -> Iterator[CaseResult]:
        for binary, cases in self._binaries.items():
            for case, result in cases.items():
                yield result or interrupted_result(binary, case)

    def apply(self, event: CasesListed | CasesFinished) -> None:
        """Add the cases that an event lists, or the results that it reports."""
        if isinstance(event, CasesListed):
            self._add_cases(event)
            return
        began = event.at - sum(result.seconds for result in event.results)
        for binary in {result.binary for result in event.results}:
            self._times[binary] = min(began, self._times.get(binary, (began,))[0]), event.at
        for result in event.results:
            self._binaries.setdefault(result.binary, {})[result.case] = result
            if event.provisional:
                self._provisional.setdefault(result.binary, set()).add(result.case)
            elif awaited := self._provisional.get(result.binary):
                awaited.discard(result.case)

    def _add_cases(self, listed: CasesListed) -> None:
        cases = self._binaries.setdefault(listed.binary, {})
        if listed.afresh:
            cases.clear()
        elif None in cases and cases[None] is None:
            del cases[None]
        for name in listed.cases:
            cases.setdefault(name)

    def final(self, binary: str, case: str | None) -> CaseResult | None:
        """Return the result of a case, unless it has none or only a provisional one."""
        is_provisional = case in self._provisional.get(binary, ())
        return None if is_provisional else self._binaries.get(binary, {}).get(case)

    def progress(self) -> dict[str, BinaryProgress]:
        """Return how far each binary has got."""
        binaries = {binary: BinaryProgress() for binary in self._binaries}
        for binary, progress in binaries.items():
            progress.began, progress.ended = self._times.get(binary, (math.inf, 0.0))
            for case, result in self._binaries[binary].items():
                if final := self.final(binary, case):
                    progress.final[case] = final
                else:
                    progress.owed[case] = result
        return binaries

    def status(self, if_empty: str) -> tuple[CellStatus, str | None]:
        """Return the status of a cell whose tests have run, and the reason for it.

        `if_empty` is the reason for a cell that has no results.
        """
        results = [result for result in self if result.cause is not NotRunCause.INTERRUPTED]
        if failures := model.count_failures(results):
            return CellStatus.FAILED, failures
        if no_device := [result for result in results if result.cause is NotRunCause.NO_DEVICE]:
            cases, why = model.counted(len(no_device), "case"), no_device[0].message
            return CellStatus.BUILT, f"{cases} did not run: each {why}"
        if not results:
            return CellStatus.BUILT, if_empty
        if all(result.verdict in model.NOT_EXERCISED for result in results):
            return CellStatus.BUILT, "no case ran"
        return CellStatus.PASSED, None
