"""Finds the case that the user has named, and hands over its process in place of running it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from threading import Event

from harness.cache import layout
from harness.model import events
from harness.model.errors import UsageError, suggest_spelling
from harness.model.results import CaseResult, first_few
from harness.pipeline import BuiltCell
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler
from harness.testing import (
    CaseSelection,
    CellTestRequest,
    ForegroundCase,
    TestRunPolicy,
    run_cell_tests,
)
from harness.toolchains import PlanningHost

QualifiedCase = tuple[str, str | None]
"""This is a binary, and one of its cases or None for all of it."""


class CellCases:
    """The cases of one built cell, as the test runner lists and starts them."""

    def __init__(self, cell: BuiltCell, stop: Event, note: Callable[[str], None]) -> None:
        self._cell, self._stop, self._note = cell, stop, note
        self._listed: list[QualifiedCase] = []

    def find(self, name: str, binary: str | None, results: Sequence[CaseResult]) -> QualifiedCase:
        """Return the one case or binary that a name means, among the results or else among all."""
        known = [(result.binary, result.case) for result in results]
        found = _matching(name, binary, known)
        red = {(result.binary, result.case) for result in results if result.is_red}
        if not (found := [each for each in found if each in red] or found):
            self._use_runner(None)
            found = _matching(name, binary, known := self._listed)
        if not found:
            names = [case or own for own, case in known]
            advice = suggest_spelling(name, names) if names else "It has no tests."
            where = f"the binary {binary}" if binary else self._cell.cell.id
            raise UsageError(f"--case: {where} has no case '{name}'. {advice}")
        if len(binaries := [*dict.fromkeys(own for own, _ in found)]) > 1:
            problem = f"'{name}' is in several binaries: {first_few(binaries)}"
            raise UsageError(f"--case: {problem}. Choose one with --binary.")
        if found[1:]:
            cases = first_few([case or own for own, case in found])
            raise UsageError(f"--case: '{name}' matches several cases: {cases}. Name one.")
        return found[0]

    def open(self, case: ForegroundCase) -> int:
        """Run the case's fixtures around its foreground process, and return that one's status."""
        reason = self._use_runner(case)
        if case.exit_code is None:
            raise UsageError(f"{case.name or case.binary} cannot be started: {reason}")
        return case.exit_code

    def _use_runner(self, case: ForegroundCase | None) -> str | None:
        """List all cases, or start one. Return the reason that the runner gives for its status."""
        source, stop = self._cell.original, self._stop
        with ExitStack() as held:
            # On one core, tests share a temporary directory and keep their order, as under CTest.
            jobserver = held.enter_context(closing(Jobserver(1, stop)))
            scheduler = ResourceScheduler(jobserver, layout.project_locks(source), stop)
            request = CellTestRequest(
                policy=TestRunPolicy(confirm_budget=0),
                selection=CaseSelection(named={case.binary: [case.name]} if case else None),
                list_only=not case,
                foreground=case,
                earlier={},
                source=source,
                host=PlanningHost(offline=True),
                jobserver=jobserver,
                scheduler=held.enter_context(closing(scheduler)),
                stop=stop,
                emit=self._observe,
                note=lambda text: None,
                on_red=lambda: None,
                on_registered=lambda tests: None,
            )
            return run_cell_tests(self._cell, request)[1]

    def _observe(self, event: events.Event) -> None:
        if isinstance(event, events.CasesListed):
            self._listed += [(event.binary, case) for case in event.cases]
        elif isinstance(event, events.CasesFinished) and not event.provisional:
            for result in (each for each in event.results if each.is_red):
                self._note(
                    f"{result.case or result.binary}, which the case needs, {result.verdict}"
                )


def _matching(name: str, binary: str | None, known: Sequence[QualifiedCase]) -> list[QualifiedCase]:
    """Return the cases of that name, or else the binary, or else what it matches as a glob."""
    known = [each for each in dict.fromkeys(known) if not binary or _is(each[0], binary)]
    with_cases = {own for own, case in known if case}
    exact: list[QualifiedCase] = [(own, case) for own, case in known if case == name]
    whole: list[QualifiedCase] = [(name, None)] * any(own == name for own, _ in known)
    named = ((own, case) for own, case in known if case or own not in with_cases)
    return exact or whole or [(own, case) for own, case in named if fnmatchcase(case or own, name)]


def _is(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)
