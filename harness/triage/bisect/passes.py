"""Finds the level of optimisation that a failure needs, and then the flag or the pass."""

import os
import re
from collections.abc import Sequence

from harness.model.findings import Kind
from harness.triage.bisect.search import narrow, needed
from harness.triage.lab.command import Command
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

_LEVELS = ("-O0", "-O1", "-O2", "-O3")
_ENABLED = re.compile(r"^\s+-f(?!no-)([\w-]+)\s+\[enabled\]", re.MULTILINE)
_PASS = re.compile(r"^BISECT: running pass \((\d+)\) (.*)", re.MULTILINE)


def bisect_passes(inquiry: Inquiry, lead: Lead) -> None:
    if not (command := inquiry.command_of(lead)) or command.level == "-O0":
        return
    if inquiry.with_flags(lead, ["-O0"]) is not Answer.GOOD:
        if lead.job:
            inquiry.note(lead, "It does not go away at -O0.")
        return
    below = _LEVELS[: _LEVELS.index(command.level)] if command.level in _LEVELS else _LEVELS[:2]
    levels = [*below, command.level]
    good, bad = narrow(0, len(below), lambda place: inquiry.with_flags(lead, [levels[place]]))
    inquiry.note(lead, f"It fails at {levels[bad]}, and not at {levels[good]}.")
    if not command.device_driver:
        is_gnu = inquiry.family(lead.example.id) in ("gcc", "mingw")
        (_gcc_flag if is_gnu else _llvm_pass)(inquiry, lead, command, levels[bad])


def _gcc_flag(inquiry: Inquiry, lead: Lead, command: Command, level: str) -> None:
    def enabled(at: str) -> list[str]:
        question = [command.program, at, "-Q", "--help=optimizers"]
        return _ENABLED.findall(_ask(inquiry, lead, question))

    def cure(names: Sequence[str]) -> bool:
        flags = [level, *(f"-fno-{name}" for name in names)]
        return inquiry.with_flags(lead, flags) is Answer.GOOD

    # Passes over trees are listed as on even at -O0, where none of them runs.
    always = {name for name in enabled("-O0") if not name.startswith("tree-")}
    names = [name for name in enabled(level) if name not in always]
    if found := cure(names) and needed(names, cure):
        flags = [f"-fno-{name}" for name in found]
        also = command.level != level and inquiry.with_flags(lead, flags) is Answer.GOOD
        lead.cause = ("flags", *flags, *lead.cells) if lead.kind is Kind.WRONG_CODE else None
        levels = f"{level} and {command.level}" if also else level
        inquiry.note(lead, f"At {levels}, {' '.join(flags)} makes it go away.")
    else:
        inquiry.note(lead, f"At {level}, no few flags of the optimiser make it go away.")


def _llvm_pass(inquiry: Inquiry, lead: Lead, command: Command, level: str) -> None:
    def limit(count: int) -> list[str]:
        return [level, "-mllvm", f"-opt-bisect-limit={count}"]

    def passes(count: int) -> dict[str, str]:
        words = command.lenient().plus(limit(count)).words(os.devnull)
        return dict(_PASS.findall(_ask(inquiry, lead, words)))

    count = max(map(int, passes(2**30)), default=0)
    if count and inquiry.with_flags(lead, limit(0)) is Answer.GOOD:
        good, bad = narrow(0, count, lambda number: inquiry.with_flags(lead, limit(number)))
        if bad == good + 1 and (name := passes(bad).get(str(bad))):
            inquiry.note(lead, f"It comes with pass {bad} of -mllvm -opt-bisect-limit: {name}.")


def _ask(inquiry: Inquiry, lead: Lead, words: list[str]) -> str:
    build = inquiry.lab.build_of(lead.example)
    return build.ask(words).output if build else ""
