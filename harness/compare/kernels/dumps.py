"""Runs the cases whose rules have `dumps`, and finds the files that they write."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from harness.cache import layout
from harness.compare.kernels.dump_collector import DumpCollector, matches_dump
from harness.compare.kernels.dump_names import DumpName
from harness.compare.side import BuiltSide
from harness.matrix import AxisValue, selector_matches
from harness.model import events
from harness.model.matrix import TestRule
from harness.model.results import CaseResult, CellStatus, NotRunCause, Verdict, first_few
from harness.pipeline import CellRun, RunContext, test
from harness.results import CellCaseResults
from harness.scheduler.jobserver import Jobserver
from harness.scheduler.resources import ResourceScheduler
from harness.testing import CasesByBinary

_OF_CASES = ("binary", "case")


@dataclass
class WrittenDumps:
    """The files that a side's cases wrote, and the reasons why some may be missing."""

    files: dict[DumpName, Path] = field(default_factory=dict)
    """This has a copy of each file, as its process left it."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_dumps(side: BuiltSide, copies: Path) -> WrittenDumps:
    """Run the cases that the side's rules with `dumps` select, and keep their dumps in `copies`."""
    built, dumps = side.built, WrittenDumps()
    rules = [r for r in built.rules if r.dumps]
    if not (rules := [r for r in rules if selector_matches(r.when, built.facts, but=_OF_CASES)]):
        return dumps
    side.run.begin("dumps")
    globs = [*dict.fromkeys(glob for rule in rules for glob in rule.dumps or ())]
    named, foreign = (
        _selected_cases(side, rules),
        (side.run.workspace.work, side.run.context.directory.path),
    )
    with _one_process_at_a_time(side) as context:
        collector = DumpCollector((built.top, built.tree.build), foreign, globs, copies)
        tests = replace(context.tests, around_process=collector.watching)
        results, failure = _run_cases(side, replace(context, tests=tests), named)
    dumps.files = collector.files()
    problems = [*_problems(results)] or [failure] * bool(failure)
    problems += (f"{name} cannot be copied: {why}" for name, why in collector.errors.items())
    for problem in problems:
        dumps.errors.append(f"The dumps of {side.name} are incomplete, since {problem}.")
    for glob in globs:
        matching = any(matches_dump(glob, name.path) for name in dumps.files)
        if not (matching or problems) and side.run.context.options.selection.is_narrow:
            dumps.notes.append(f"None of the selected cases wrote a file that matches '{glob}'.")
        elif not (matching or problems):
            dumps.errors.append(
                f"No case of {side.name} wrote a file that matches '{glob}' in its build tree or "
                "its sources. Check `dumps`, `when` and `env` in that [[tests]] rule."
            )
    if skipped := [_name(result) for result in results if result.verdict is Verdict.SKIPPED]:
        dumps.notes.append(f"{side.name} skipped {first_few(skipped)}, which may have dumps.")
    return dumps


@contextmanager
def _one_process_at_a_time(side: BuiltSide) -> Iterator[RunContext]:
    """Yield the run's context with a single core, so that each dump has one possible writer."""
    context, built = side.run.context, side.built
    with ExitStack() as held:
        if not built.top.is_relative_to(built.tree.home):
            # The cases of other cells may write to the same sources.
            context.scheduler.run(context.scheduler.hold(f"dumps in {built.top}", held))
        held.enter_context(context.jobserver.hold())
        jobserver = held.enter_context(closing(Jobserver(1, context.stop)))
        scheduler = ResourceScheduler(jobserver, layout.project_locks(context.source), context.stop)
        held.callback(scheduler.close)
        yield replace(context, jobserver=jobserver, scheduler=scheduler)


def _selected_cases(side: BuiltSide, rules: Sequence[TestRule]) -> CasesByBinary | None:
    """Return the cases that the rules select, or None for all."""
    if any(rule.when.keys().isdisjoint(_OF_CASES) for rule in rules):
        return None
    named: dict[str, list[str | None]] = {}
    for result in _run_cases(side, side.run.context, None, list_only=True)[0]:
        facts = {**side.built.facts, "binary": AxisValue(result.binary)}
        facts |= {"case": AxisValue(result.case)} if result.case else {}
        for rule in (rule for rule in rules if selector_matches(rule.when, facts)):
            named.setdefault(result.binary, []).append(result.case if "case" in rule.when else None)
    return named


def _run_cases(
    side: BuiltSide, context: RunContext, named: CasesByBinary | None, *, list_only: bool = False
) -> tuple[list[CaseResult], str]:
    """Run cases outside the journal. Return their results, and the reason if the cell failed."""
    run, results = side.run, CellCaseResults()

    def emit(event: events.Event) -> None:
        if isinstance(event, events.CasesListed | events.CasesFinished):
            results.apply(event)

    options = replace(
        context.options,
        policy=replace(context.options.policy, fail_fast=False),
        named=None if named is None else {run.id: named},
        list_only=list_only,
    )
    aside = CellRun(run.cell, replace(context, emit=emit, options=options))
    # Batches depend on timings, so the two sides would number their kernels differently.
    aside.built = structs.replace(side.built, rules=(*side.built.rules, TestRule(split=False)))
    aside.shared = run.shared
    status, reason, *_ = test(aside)
    return [*results], (reason or "") if status is CellStatus.FAILED else ""


def _problems(results: Sequence[CaseResult]) -> Iterator[str]:
    if red := [result for result in results if result.is_red]:
        yield f"{first_few([*map(_name, red)])} failed. `harness run` shows why"
    if stuck := [result for result in results if result.cause is NotRunCause.NO_DEVICE]:
        yield (
            f"{first_few([*map(_name, stuck)])} did not run: each {stuck[0].message}. If a case "
            "can write its dumps without a GPU, give its rule gpus = 0"
        )


def _name(result: CaseResult) -> str:
    return " ".join(filter(None, [result.binary, result.case]))
