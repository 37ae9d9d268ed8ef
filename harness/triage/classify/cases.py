"""Classifies a failing case. The compiler is suspected only after the project has been cleared."""

import re

from harness.matrix import parse_named_compiler, vary_cell
from harness.model.findings import FindingKind
from harness.model.matrix import Cell
from harness.triage import condition
from harness.triage.bisect.releases import CUDA
from harness.triage.bisect.search import BAD, GOOD
from harness.triage.bisect.toolkits import bisect_toolkits
from harness.triage.classify.device_code import examine_device_code
from harness.triage.classify.ub_checks import UndefinedBehaviourChecks
from harness.triage.experiments.inline_headers import inline_project_headers
from harness.triage.failure import TriageContext, TriagedFailure, differences

_COMMENT = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"')
_THREADS = re.compile(r"thread|\bomp\b|atomic|\basync\b")
# Device code speaks of threads and atomics throughout, and TSan sees none of those.
_HOST_THREADS = re.compile(r"<thread>|std::j?thread|pthread_create|\bomp\b|std::async")
# These make promises to the optimiser, or query it. No check here can detect their misuse.
_UNCHECKABLE = re.compile(
    r"\b(?:_*asm_*|_*restrict_*|const_cast|_*(?:sig)?setjmp|__builtin_(?:assume\w*|constant_p))\b"
    r"|(?:gnu::|__attribute__\s*\(\(\s*)_*(?:pure|const|malloc)|\[\[assume|__OPTIMIZE__|fenv"
    r"|pragma (?:omp simd|GCC ivdep|STDC)"
)


def classify_case_failure(triage: TriageContext, failure: TriagedFailure) -> None:
    """Look for undefined behaviour, and then for wrong code or a legitimate difference."""
    cell = failure.example
    checks = UndefinedBehaviourChecks(triage, failure, cell, _in_another_family(triage, cell))
    if checks.own_report():
        return
    command, build = triage.command_of(failure), triage.runner.build_of(cell)
    text = _COMMENT.sub("", inline_project_headers(command, build)) if command and build else ""
    threads = _HOST_THREADS if command and command.is_cuda else _THREADS
    found = _run_checks(checks, uses_threads=bool(threads.search(text)))
    if not found and cell.backend_kind == CUDA:
        # The ptxas of a toolkit that passes is the first to try.
        bisect_toolkits(triage, failure)
        found = failure.reproduces and examine_device_code(triage, failure)
    if not found and failure.isolation and command and not failure.is_intermittent:
        at_0 = BAD if command.level == "-O0" else triage.with_flags(failure, ["-O0"])
        if at_0 is BAD:
            found = _behaviour_differs(checks)
        elif at_0 is GOOD:
            found = _is_wrong_code(checks, text)
    if checks.clean and failure.kind is not FindingKind.UNDEFINED_BEHAVIOUR:
        triage.note(failure, f"Nothing was found by {', '.join(dict.fromkeys(checks.clean))}.")
    if not found and checks.doubts:
        doubts = "; ".join(dict.fromkeys(checks.doubts))
        triage.note(failure, f"A fault in the project is not ruled out: {doubts}.")


def _in_another_family(triage: TriageContext, cell: Cell) -> Cell:
    """Return the cell with a compiler of another family: the run's newest, or else the host's."""
    family = "clang" if triage.family(cell.id) == "gcc" else "gcc"
    names = condition.compilers_in_order(triage).get(family, [])[-1:]
    own = (each.compiler for each in triage.cells.values() if each.compiler.name in names)
    return vary_cell(cell, {"compiler": next(own, None) or parse_named_compiler(family)})


def _run_checks(checks: UndefinedBehaviourChecks, *, uses_threads: bool) -> bool:
    """Run the checks for undefined behaviour in order. Return whether one found the cause."""
    both = [checks.cell, checks.other_family]
    names = ["undefined", "address", *["thread"] * uses_threads]
    if any(checks.sanitizer(name, both) for name in names):
        return True
    if checks.failure.is_intermittent:  # Any flag may change the timing, and so prove nothing.
        return False
    if checks.failure.isolation and (checks.warnings(both) or checks.odr() or checks.stack()):
        return True
    # gcc folds some overflows away before its UBSan sees them.
    if not checks.clang_has_looked and checks.sanitizer("undefined", [checks.other_family]):
        return True
    return bool(checks.failure.isolation and checks.try_flags()) or checks.heap()


def _is_wrong_code(checks: UndefinedBehaviourChecks, text: str) -> bool:
    """Record a miscompilation and return True, unless any doubt about the project remains."""
    triage, failure, cell = checks.triage, checks.failure, checks.cell
    if cell.backend_kind == CUDA:
        checks.doubts.append("no other release of ptxas passes on the same PTX")
    elif cell.backend_kind != "cpu":
        checks.doubts.append("the sanitizers do not see device code")
    if promise := _UNCHECKABLE.search(text):
        checks.doubts.append(f"the file uses {promise[0]}, whose misuse no tool here can see")
    if len({triage.family(id) for id in failure.cells}) > 1:
        checks.doubts.append("compilers of two families both fail")
    near = (c for c in triage.neighbours(failure, cell) if differences(c, cell) == {"compiler"})
    reference = next(near, checks.other_family)
    if triage.ask(failure, reference) is not GOOD:
        checks.doubts.append("no other compiler passes")
    if checks.doubts:
        return False
    failure.kind, other = FindingKind.WRONG_CODE, reference.compiler.name
    failure.explanation = f"{triage.family(cell.id)} miscompiles {failure.file}"
    triage.note(failure, f"The case passes with {failure.file} at -O0, and optimised by {other}.")
    return True


def _behaviour_differs(checks: UndefinedBehaviourChecks) -> bool:
    """Record that the behaviour differs and return True, unless any doubt remains.

    Even unoptimised, the builds disagree on what the source means, and both may be right.
    """
    triage, failure, doubts = checks.triage, checks.failure, checks.doubts
    answers = condition.by_compiler(triage, failure)
    names = condition.compilers_in_order(triage).get(triage.family(checks.cell.id) or "", [])
    own = [answers[name] for name in names if name in answers]
    if condition.needs_a_compiler(triage, failure) and own[-1:] == [GOOD]:
        doubts.append("a later version of the compiler passes, which suggests a front-end bug")
    donor = failure.isolation and failure.isolation.donor
    is_optimised = donor and "config" in differences(donor, checks.cell)
    if is_optimised and triage.with_flags(failure, ["-O2"]) is GOOD:
        doubts.append("the case passes with the suspect file at -O2")
    else:
        triage.note(failure, f"{failure.file} fails at -O0 too, so the optimiser is not the cause.")
    if checks.hidden_by_sanitizer:
        doubts.append("the case passes under a sanitizer, which should not change its result")
    if doubts or not any(triage.neighbours(failure, checks.cell)):
        return False
    failure.kind = FindingKind.BEHAVIOUR_DIFFERS
    failure.explanation = f"{failure.file} behaves differently in {checks.cell.id}, even at -O0"
    return True
