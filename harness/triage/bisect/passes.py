"""Finds the optimisation level that a failure needs, and then the flag or the pass behind it."""

import os
import re
from collections.abc import Sequence

from harness.model.findings import FindingKind
from harness.triage.bisect.search import GOOD, minimal_subset, narrow
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.failure import TriageContext, TriagedFailure

_LEVELS = ("-O0", "-O1", "-O2", "-O3")
_ENABLED = re.compile(r"^\s+-f(?!no-)([\w-]+)\s+\[enabled\]", re.MULTILINE)
_PASS = re.compile(r"^BISECT: running pass \((\d+)\) (.*)", re.MULTILINE)


def bisect_passes(triage: TriageContext, failure: TriagedFailure) -> None:
    """Find the lowest optimisation level that fails, and then gcc's flag or LLVM's pass."""
    if not (command := triage.command_of(failure)) or command.level == "-O0":
        return
    if triage.with_flags(failure, ["-O0"]) is not GOOD:
        if failure.step:
            triage.note(failure, "The failure does not go away at -O0.")
        return
    below = _LEVELS[: _LEVELS.index(command.level)] if command.level in _LEVELS else _LEVELS[:2]
    levels = [*below, command.level]
    good, bad = narrow(0, len(below), lambda place: triage.with_flags(failure, [levels[place]]))
    triage.note(failure, f"The failure occurs at {levels[bad]}, and not at {levels[good]}.")
    if not command.device_driver:
        is_gnu = triage.family(failure.example.id) in ("gcc", "mingw")
        (_find_gcc_flag if is_gnu else _find_llvm_pass)(triage, failure, command, levels[bad])


def _find_gcc_flag(
    triage: TriageContext, failure: TriagedFailure, command: CompileCommand, level: str
) -> None:
    """Find the few -fno- flags that make the failure go away at this level."""

    def enabled(at: str) -> list[str]:
        words = [command.program, at, "-Q", "--help=optimizers"]
        return _ENABLED.findall(_output_of(triage, failure, words))

    def fixes(names: Sequence[str]) -> bool:
        flags = [level, *(f"-fno-{name}" for name in names)]
        return triage.with_flags(failure, flags) is GOOD

    # gcc lists its tree passes as enabled even at -O0, where none of them runs.
    always = {name for name in enabled("-O0") if not name.startswith("tree-")}
    names = [name for name in enabled(level) if name not in always]
    if found := fixes(names) and minimal_subset(names, fixes):
        flags = [f"-fno-{name}" for name in found]
        also = command.level != level and triage.with_flags(failure, flags) is GOOD
        is_wrong_code = failure.kind is FindingKind.WRONG_CODE
        failure.cause = ("flags", *flags, *failure.cells) if is_wrong_code else None
        levels = f"{level} and {command.level}" if also else level
        triage.note(failure, f"At {levels}, {' '.join(flags)} makes the failure go away.")
    else:
        triage.note(failure, f"At {level}, no small set of -fno- flags makes the failure go away.")


def _find_llvm_pass(
    triage: TriageContext, failure: TriagedFailure, command: CompileCommand, level: str
) -> None:
    """Find the first LLVM pass that brings the failure about, with -opt-bisect-limit."""

    def limit(count: int) -> list[str]:
        return [level, "-mllvm", f"-opt-bisect-limit={count}"]

    def passes(count: int) -> dict[str, str]:
        words = command.lenient().plus(limit(count)).words(os.devnull)
        return dict(_PASS.findall(_output_of(triage, failure, words)))

    count = max(map(int, passes(2**30)), default=0)
    if count and triage.with_flags(failure, limit(0)) is GOOD:
        good, bad = narrow(0, count, lambda number: triage.with_flags(failure, limit(number)))
        if bad == good + 1 and (name := passes(bad).get(str(bad))):
            triage.note(failure, f"-mllvm -opt-bisect-limit points to pass {bad}: {name}.")


def _output_of(triage: TriageContext, failure: TriagedFailure, words: list[str]) -> str:
    build = triage.runner.build_of(failure.example)
    return build.run_tool(words).output if build else ""
