"""Finds the level of optimisation that a failure needs, and then the flag or the pass."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from harness.model.findings import Kind
from harness.triage.bisect.search import narrow, needed
from harness.triage.lab.command import Command
from harness.triage.lead import Inquiry, Lead
from harness.triage.symptoms import Answer

_LEVELS = ("-O0", "-O1", "-O2", "-O3")
_ENABLED = re.compile(r"^\s+-f(?!no-)([\w-]+)\s+\[enabled\]", re.MULTILINE)
_PASS = re.compile(r"^BISECT: running pass \((\d+)\) (.*)", re.MULTILINE)


def with_flags(inquiry: Inquiry, lead: Lead, flags: Sequence[str]) -> Answer:
    """How it ends when these are added for the source that fails, or that makes a case fail."""
    assert lead.example
    if lead.job:
        job = inquiry.lab.compile(lead.example, lead.job.output, flags)
        return Answer.GOOD if job.code == 0 else Answer.BAD if job.crash else Answer.UNKNOWN
    assert lead.isolation
    return inquiry.ask(lead, lead.example, mix=replace(lead.isolation, flags=tuple(flags)))


def command_of(inquiry: Inquiry, lead: Lead) -> Command | None:
    """Of that source, if it is one whose flags are known here."""
    names = [lead.job.output] if lead.job else lead.isolation.own if lead.isolation else ()
    build = inquiry.lab.build_of(lead.example) if lead.example and names else None
    command = build.command(names[-1]) if build else None
    return None if command and command.is_microsoft else command


def bisect_passes(inquiry: Inquiry, lead: Lead) -> None:
    if not (command := command_of(inquiry, lead)) or command.level == "-O0":
        return None
    if with_flags(inquiry, lead, ["-O0"]) is not Answer.GOOD:
        return inquiry.note(lead, "It does not go away at -O0.") if lead.job else None
    below = _LEVELS[: _LEVELS.index(command.level)] if command.level in _LEVELS else _LEVELS[:2]
    levels = [*below, command.level]
    good, bad = narrow(0, len(below), lambda place: with_flags(inquiry, lead, [levels[place]]))
    inquiry.note(lead, f"It fails at {levels[bad]}, and not at {levels[good]}.")
    assert lead.example
    if not command.is_nvcc:
        is_gnu = inquiry.family(lead.example.id) in ("gcc", "mingw")
        (_gcc_flag if is_gnu else _llvm_pass)(inquiry, lead, command, levels[bad])
    return None


def _gcc_flag(inquiry: Inquiry, lead: Lead, command: Command, level: str) -> None:
    def enabled(at: str) -> list[str]:
        return _ENABLED.findall(
            _ask(inquiry, lead, [command.program, at, "-Q", "--help=optimizers"])
        )

    def cure(names: Sequence[str]) -> bool:
        return (
            with_flags(inquiry, lead, [level, *(f"-fno-{name}" for name in names)]) is Answer.GOOD
        )

    # Passes over trees are listed as on even at -O0, where none of them runs.
    always = {name for name in enabled("-O0") if not name.startswith("tree-")}
    names = [name for name in enabled(level) if name not in always]
    if found := cure(names) and needed(names, cure):
        flags = [f"-fno-{name}" for name in found]
        also = command.level != level and with_flags(inquiry, lead, flags) is Answer.GOOD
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
    if count and with_flags(inquiry, lead, limit(0)) is Answer.GOOD:
        good, bad = narrow(0, count, lambda number: with_flags(inquiry, lead, limit(number)))
        if bad == good + 1 and (name := passes(bad).get(str(bad))):
            inquiry.note(lead, f"It comes with pass {bad} of -mllvm -opt-bisect-limit: {name}.")


def _ask(inquiry: Inquiry, lead: Lead, words: list[str]) -> str:
    build = inquiry.lab.build_of(lead.example) if lead.example else None
    return build.ask(words).output if build else ""
