"""Runs the cases whose rules have `dumps`, and finds the files that they write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from harness.cmake import list_tree
from harness.compare.side import BuiltSide
from harness.matrix import AxisValue, selector_matches
from harness.model import events
from harness.model.matrix import TestRule
from harness.model.results import CaseResult, CellStatus, NotRunCause, Verdict, first_few
from harness.pipeline import CellRun, test
from harness.results import CellCaseResults
from harness.testing import CasesByBinary

_OF_CASES = ("binary", "case")


@dataclass
class WrittenDumps:
    """The files that a side's cases wrote, and the reasons why some may be missing."""

    files: dict[str, Path] = field(default_factory=dict)
    """The keys are paths in the build tree, or in the sources."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_dumps(side: BuiltSide) -> WrittenDumps:
    """Run the cases that the side's rules with `dumps` select. With no such rule, run nothing."""
    built, dumps = side.built, WrittenDumps()
    rules = [r for r in built.rules if r.dumps]
    if not (rules := [r for r in rules if selector_matches(r.when, built.facts, but=_OF_CASES)]):
        return dumps
    side.run.begin("dumps")
    before = dict(_files(side))
    results, failure = _run_cases(side, _selected_cases(side, rules))
    # A file that was there before counts only if a case has written it again.
    written = {path: name for (path, name), now in _files(side) if before.get((path, name)) != now}
    problems = [*_problems(results)] or [failure] * bool(failure)
    for problem in problems:
        dumps.errors.append(f"The dumps of {side.name} are incomplete, since {problem}.")
    for glob in dict.fromkeys(glob for rule in rules for glob in rule.dumps or ()):
        matching = {name: path for path, name in written.items() if matches_dump(glob, name)}
        dumps.files |= matching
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


def matches_dump(glob: str, name: str) -> bool:
    """Say whether a glob matches a file, or a directory above it, from any directory on its path.

    Each test has a working directory of its own choice, from which it writes.
    """
    return _matches(["**", *glob.split("/"), "**"], name.split("/"))


def _matches(patterns: Sequence[str], parts: Sequence[str]) -> bool:
    if not patterns:
        return not parts
    if patterns[0] == "**":
        return any(_matches(patterns[1:], parts[at:]) for at in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], patterns[0]) and _matches(patterns[1:], parts[1:])


def _files(side: BuiltSide) -> Iterator[tuple[tuple[Path, str], tuple[int, int]]]:
    """Yield the path and name of each file that a case could write, with its size and time."""
    for directory in (side.built.top, side.built.tree.build):
        for name, entry in list_tree(directory, (".git", ".harness-tests", ".harness-pytest")):
            if entry.is_file:
                yield (directory / name, name), (entry.size, entry.modified)


def _selected_cases(side: BuiltSide, rules: Sequence[TestRule]) -> CasesByBinary | None:
    """Return the cases that the rules select, or None for all."""
    if any(rule.when.keys().isdisjoint(_OF_CASES) for rule in rules):
        return None
    named: dict[str, list[str | None]] = {}
    for result in _run_cases(side, None, list_only=True)[0]:
        facts = {**side.built.facts, "binary": AxisValue(result.binary)}
        facts |= {"case": AxisValue(result.case)} if result.case else {}
        for rule in (rule for rule in rules if selector_matches(rule.when, facts)):
            named.setdefault(result.binary, []).append(result.case if "case" in rule.when else None)
    return named


def _run_cases(
    side: BuiltSide, named: CasesByBinary | None, *, list_only: bool = False
) -> tuple[list[CaseResult], str]:
    """Run cases outside the journal. Return their results, and the reason if the cell failed."""
    run, results = side.run, CellCaseResults()

    def emit(event: events.Event) -> None:
        if isinstance(event, events.CasesListed | events.CasesFinished):
            results.apply(event)

    options = replace(
        run.context.options,
        policy=replace(run.context.options.policy, fail_fast=False),
        named=None if named is None else {run.id: named},
        list_only=list_only,
    )
    aside = CellRun(run.cell, replace(run.context, emit=emit, options=options))
    aside.built, aside.shared = run.built, run.shared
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
