"""Finds the differences between a run and the baselines of its cells."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import structs

from harness.model import results as model
from harness.model.changes import RunChange, RunChanges
from harness.model.results import CaseResult, CellResult, CellStatus, Run, Verdict
from harness.results.history import baseline, fingerprints
from harness.results.history.baseline import RED_CODES, VERDICTS, CellBaseline, CellRunRecord
from harness.results.history.spills import new_spills

# To count as slower, something must take this many times as long, and this many seconds more.
_SLOWER_CASE = 2.0, 1.0
_SLOWER_OBJECT = 2.0, 2.0
_SLOWER_BUILD = 1.5, 10.0
_OBJECTS_NAMED = 5
_MAX_MESSAGE = 200
_PASSED = baseline.VERDICT_CODES[Verdict.PASSED]
_FLAKY = (baseline.VERDICT_CODES[Verdict.FLAKY], baseline.FORBIDDEN)

_Baselines = Mapping[str, CellBaseline]
_Changes = Iterator[tuple[str, RunChange]]
"""Each change comes with the name of its list in `RunChanges`."""


def cell_records(run: Run) -> dict[str, CellRunRecord]:
    """Return the history's record for each cell that a run got to."""
    return {cell.id: current for cell in run.cells if (current := baseline.cell_record(run, cell))}


def compare_runs(old: Run, new: Run) -> RunChanges:
    """Compare two runs. Every failure of the old run counts as known, even if it was partial."""
    known = {}
    for cell, record in cell_records(old).items():
        as_whole = structs.replace(record, narrowed=False, cut_short=False)
        known[cell] = baseline.update_baseline(CellBaseline(), as_whole)
    changes = compare_with_baselines(known, new, cell_records(new))
    return structs.replace(changes, since=old.started, commit=old.source.commit)


def compare_with_baselines(
    known: _Baselines, run: Run, current: Mapping[str, CellRunRecord]
) -> RunChanges:
    """Compare a run, whose records are `current`, with the baselines of its cells."""
    lists: defaultdict[str, list[RunChange]] = defaultdict(list)
    for cell in run.cells:
        before, now = known.get(cell.id, CellBaseline()), current.get(cell.id)
        found = _cell_changes(before, cell, now) if now else _still_unresolved(before, cell)
        for name, change in found:
            lists[name].append(change)
    newest = max(known.values(), key=lambda each: each.started, default=None)
    fields: dict[str, Any] = {name: tuple(changes) for name, changes in lists.items()}
    return RunChanges(
        since=newest.started if newest else None,
        commit=newest.commit if newest else None,
        first_seen=tuple(cell for cell in current if cell not in known),
        **fields,
    )


def keep_new_for_commit(changes: RunChanges, known: _Baselines, commit: str | None) -> RunChanges:
    """Move back to the new failures each one that was new in an earlier run of this commit."""
    was_new = {
        (cell, failure.binary, failure.case): failure.before
        for cell, before in known.items()
        for failure in before.new_by_commit.get(commit or "", ())
    }
    new, old = [*changes.new_failures], []
    for change in changes.still_failing:
        if (key := (change.cell, change.binary, change.case)) in was_new:
            new.append(structs.replace(change, before=was_new[key]))
        else:
            old.append(change)
    return structs.replace(changes, new_failures=tuple(new), still_failing=tuple(old))


def _cell_changes(before: CellBaseline, cell: CellResult, now: CellRunRecord) -> _Changes:
    yield from _whole_cell_changes(before, cell, now)
    yield from _result_changes(before, cell, now)
    if before.cases != now.cases:
        yield from _absent_cases(before, cell, now)
    yield from _new_warnings(before, cell, now)
    if before.kernels and now.kernels:
        yield from (("new_spills", each) for each in new_spills(before.kernels, now.kernels, cell))
    yield from _slower_builds(before, cell)
    for name, value in now.toolchain.items():
        if (earlier := before.toolchain.get(name, value)) != value:
            yield "toolchains", RunChange(cell=cell.id, before=earlier, after=value, message=name)


def _still_unresolved(before: CellBaseline, cell: CellResult) -> _Changes:
    """Yield the earlier failures of a cell that this run did not get to, as unresolved."""
    if old := before.breakage:
        yield "unresolved", RunChange(cell=cell.id, before=old.status, after=cell.status)
    for (binary, case), code in zip(before.cases, before.verdicts, strict=True):
        if code in RED_CODES:
            change = RunChange(cell=cell.id, binary=binary, case=case, before=VERDICTS[code])
            yield "unresolved", structs.replace(change, message=f"the cell is {cell.status}")


def _whole_cell_changes(before: CellBaseline, cell: CellResult, now: CellRunRecord) -> _Changes:
    old, new = before.breakage, now.breakage
    change = RunChange(cell=cell.id, before=old.status if old else before.status, after=cell.status)
    if new:
        alike = old and old.status is new.status
        added = baseline.new_errors(old, new)
        message = cell.reason or ""
        if alike and added and (errors := cell.with_severity("error")):
            message = _headline(errors[added[0]])
        name = "new_failures" if added else "still_failing"
        yield name, structs.replace(change, message=message)
    elif old:
        yield "fixed" if baseline.is_fixed(old, now) else "unresolved", change


def _result_changes(before: CellBaseline, cell: CellResult, now: CellRunRecord) -> _Changes:
    known, partial = baseline.by_case(before), now.partial
    worse = baseline.steps_with_new_errors(before, now)
    for test, case, code in zip(cell.tests, now.cases, now.verdicts, strict=True):
        was, settled, time = known.get(case, baseline.NEVER_SEEN)
        if code == was == _PASSED:
            if _is_slower(time / 100, test.seconds, _SLOWER_CASE):
                slower = _time_change(cell, time / 100, test.seconds)
                yield "slower_cases", structs.replace(slower, binary=test.binary, case=test.case)
            continue
        if code in _FLAKY and was not in _FLAKY and before.status:
            yield "newly_flaky", _case_change(cell, test, was)
        if code in RED_CODES:
            was = was if partial else settled
            is_old = baseline.is_same_failure(was, code) and test.binary not in worse
            yield "still_failing" if is_old else "new_failures", _case_change(cell, test, was)
        elif was in RED_CODES:
            yield "fixed" if code == _PASSED else "unresolved", _case_change(cell, test, was)


def _case_change(cell: CellResult, test: CaseResult, was: int) -> RunChange:
    message = " ".join(test.message[: 10 * _MAX_MESSAGE].split())
    return RunChange(
        cell=cell.id,
        binary=test.binary,
        case=test.case,
        before=VERDICTS[was],
        after=test.verdict,
        message=model.truncate_text(message, _MAX_MESSAGE),
    )


def _absent_cases(before: CellBaseline, cell: CellResult, now: CellRunRecord) -> _Changes:
    """Yield the changes for the baseline's cases that this run has no result for."""
    gone, present = baseline.removed_cases(before, now), set(now.cases)
    codes: defaultdict[str, set[int]] = defaultdict(set)
    for (binary, _), code in zip(now.cases, now.verdicts, strict=True):
        codes[binary].add(code)
    for key, was in zip(before.cases, before.verdicts, strict=True):
        if key in present or not (key in gone or was in RED_CODES):
            continue
        binary, case = key
        change = RunChange(cell=cell.id, binary=binary, case=case, before=VERDICTS[was])
        if key not in gone:
            yield "unresolved", structs.replace(change, message=_why_absent(cell, now))
        elif case is not None or binary not in codes:
            yield "vanished", change
        # A binary with cases has a result of its own only when it fails or cannot start.
        elif was in RED_CODES and codes[binary] - baseline.NOT_RUN_CODES == {_PASSED}:
            yield "fixed", structs.replace(change, after=Verdict.PASSED)


def _why_absent(cell: CellResult, now: CellRunRecord) -> str:
    if now.breakage or cell.status is CellStatus.INTERRUPTED:
        return f"the cell is {cell.status}"
    return f"the case was not {'asked for' if now.narrowed or not now.tested else 'listed'}"


def _new_warnings(before: CellBaseline, cell: CellResult, now: CellRunRecord) -> _Changes:
    if before.warnings is None or not now.warnings:
        return
    # If the list was truncated, only the files before its last file have all their warnings.
    files = [each.file for each in before.warnings]
    complete_files = set(files) - set(files[-1:])
    warnings = cell.with_severity("warning")
    for index in fingerprints.added_indexes(before.warnings, now.warnings):
        if before.has_all_warnings or now.warnings[index].file in complete_files:
            yield "new_warnings", RunChange(cell=cell.id, message=_headline(warnings[index]))


def _headline(diagnostic: model.CompilerDiagnostic) -> str:
    location = ":".join(map(str, filter(None, [diagnostic.file, diagnostic.line])))
    flag = f" [{diagnostic.flag}]" if diagnostic.flag else ""
    return f"{location}{': ' if location else ''}{diagnostic.message}{flag}"


def _slower_builds(before: CellBaseline, cell: CellResult) -> _Changes:
    """Yield the slower builds. Only objects that were compiled both times are compared."""
    pairs = {
        name: (time / 100, cell.compiled[name])
        for name, time in zip(before.objects, before.compile_centiseconds, strict=True)
        if name in cell.compiled
    }
    then, now = sum(pair[0] for pair in pairs.values()), sum(pair[1] for pair in pairs.values())
    if len(pairs) > 1 and _is_slower(then, now, _SLOWER_BUILD):
        yield "slower_builds", _time_change(cell, then, now, model.counted(len(pairs), "object"))
    slower = [name for name, pair in pairs.items() if _is_slower(*pair, _SLOWER_OBJECT)]
    for name in sorted(slower, key=lambda n: pairs[n][0] - pairs[n][1])[:_OBJECTS_NAMED]:
        yield "slower_builds", _time_change(cell, *pairs[name], name)


def _is_slower(before: float, after: float, threshold: tuple[float, float]) -> bool:
    factor, seconds = threshold
    return after >= before * factor and after >= before + seconds


def _time_change(cell: CellResult, before: float, after: float, what: str = "") -> RunChange:
    return RunChange(cell=cell.id, before=f"{before:.1f} s", after=f"{after:.1f} s", message=what)
