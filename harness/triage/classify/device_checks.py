"""Looks for undefined behaviour in a failure's device code, with compute-sanitizer's four tools."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness.matrix import vary_cell
from harness.model.device_faults import (
    DEVICE_SANITIZERS,
    UNCHECKED,
    DeviceFault,
    device_faults_in,
)
from harness.model.findings import FindingKind
from harness.model.matrix import Cell
from harness.model.results import CaseResult, Verdict, list_names
from harness.report import case_name
from harness.triage.experiments.experiment import Experiment, ExperimentResult, case_of
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.gpus import cuda_devices

_Found = list[tuple[CaseResult, DeviceFault]]
_SHORTER_FOR_A_HANG = 5
_RAN = (Verdict.PASSED, Verdict.FAILED, Verdict.CRASHED, Verdict.FLAKY, Verdict.UNEXPECTED_PASS)


def check_device_code(triage: TriageContext, failure: TriagedFailure) -> bool:
    """Run the tools on a failure's cases, and record a finding as its cause.

    Return True only if all four have run the cases to their end, and found nothing. The failure
    need not reproduce: a race is reported whether or not it changes a result.
    """
    if _accept(triage, failure, _faults_of(failure.results), "In the run, "):
        return False
    if not ((cell := _cuda_cell(triage, failure)) and cuda_devices(triage.host)):
        return False
    doubts: list[str] = []
    for tool in DEVICE_SANITIZERS:
        triage.runner.cache.show_once(f"{cell.id}: {failure.names[0]} under {tool}")
        seen = triage.runner.observe(_experiment(failure, cell, tool))
        own = {case_of(result) for result in failure.results}
        found = _faults_of(sorted(seen.results, key=lambda result: case_of(result) not in own))
        if _accept(triage, failure, found, ""):
            return False
        doubts += (str(_in_project(triage, fault)) for _, fault in found[:1] if not fault.is_trap)
        if why := _why_unchecked(failure, seen):
            doubts.append(f"{tool} could not check the case: {why}")
            if not any(result.verdict is Verdict.TIMED_OUT for result in seen.results):
                break  # The other tools would be stopped by the same.
    if doubts:
        _note(triage, failure, f"A fault in device code is not ruled out: {'; '.join(doubts)}.")
    else:
        _note(triage, failure, f"Nothing was found by {list_names(DEVICE_SANITIZERS, 4)}.")
    return not doubts


def _cuda_cell(triage: TriageContext, failure: TriagedFailure) -> Cell | None:
    """Return the cell to check, unless the failure is not a test's or also occurs without CUDA."""
    cells = [failure.reproduced_in] if failure.reproduced_in else triage.red_cells(failure)
    is_of_tests = failure.results and all(result.is_test for result in failure.results)
    is_cuda = cells and all(cell.backend_kind == "cuda" for cell in cells)
    return cells[0] if is_of_tests and is_cuda else None


def _experiment(failure: TriagedFailure, cell: Cell, tool: str) -> Experiment:
    """Return an experiment of only this failure's cases, so that any report is theirs."""
    # The four cells are built alike, and with one id they share one build tree.
    id = f"{vary_cell(cell, {'sanitizer': None}).id}-sanitizer_device"
    checked = replace(vary_cell(cell, {"sanitizer": tool}), id=id)
    needed = {*failure.binaries, *(b for result in failure.results for b in result.fails_after)}
    whole = [case for case in failure.cases if case[0] in needed and case[1] is None]
    cases = tuple(dict.fromkeys([*map(case_of, failure.results), *whole]))
    # A tool multiplies the limit, and a case that hangs would use all of it.
    hangs = any(result.verdict is Verdict.TIMED_OUT for result in failure.results)
    timeout = failure.timeout / _SHORTER_FOR_A_HANG if hangs else failure.timeout
    return Experiment(cell=checked, cases=cases, timeout=timeout)


def _faults_of(results: Iterable[CaseResult]) -> _Found:
    return [(result, fault) for result in results for fault in device_faults_in(result.message)]


def _why_unchecked(failure: TriagedFailure, seen: ExperimentResult) -> str:
    """Say why the tool has not seen all of the failure's cases, if it has not."""
    for case in map(case_of, failure.results):
        if not (result := seen.result(case)) or seen.was_not_built(result):
            return f"the cell is {seen.status}" + (f" ({seen.reason})" if seen.reason else "")
        if UNCHECKED in result.output:
            return "the tool was not attached to its process"
        if result.verdict not in _RAN:
            why = result.message.partition("\n")[0]
            return f"it is {result.verdict}" + (f" ({why})" if why else "")
    return ""


def _accept(
    triage: TriageContext,
    failure: TriagedFailure,
    found: Sequence[tuple[CaseResult, DeviceFault]],
    opening: str,
) -> bool:
    """Record the first report of undefined behaviour as the cause. Return whether there is one."""
    if not (undefined := [each for each in found if each[1].is_undefined]):
        return False
    result, fault = undefined[0][0], _in_project(triage, undefined[0][1])
    failure.kind, failure.explanation = FindingKind.UNDEFINED_BEHAVIOUR, fault.description
    failure.file, failure.line, failure.kernel = fault.file, fault.line, fault.kernel
    failure.cause = (fault.file, fault.line) if fault.file else fault
    place = f", at {fault.file}:{fault.line}" if fault.file else ""
    _note(triage, failure, f"{opening}{fault.description}{place}, for {case_name(result)}.")
    return True


def _in_project(triage: TriageContext, fault: DeviceFault) -> DeviceFault:
    return replace(fault, file=triage.files.name(fault.file)) if fault.file else fault


def _note(triage: TriageContext, failure: TriagedFailure, evidence: str) -> None:
    if evidence not in failure.evidence:
        triage.note(failure, evidence)
