"""Compiler flags that make a failure go away if the code relies on something not guaranteed."""

import re
from contextlib import suppress
from dataclasses import dataclass

from harness.model.findings import Kind
from harness.triage.lab.command import Command
from harness.triage.lab.standalone import own_text
from harness.triage.lead import Inquiry, Lead


@dataclass(frozen=True)
class Cure:
    """A compiler flag, and what the code must be relying on if that flag fixes its failure."""

    flag: str
    relies_on: str
    kind: Kind = Kind.UNDEFINED_BEHAVIOUR
    tried_if: str = ""
    """The flag is tried only if this regular expression matches the command or the sources."""
    shown_by: str = ""
    """Unless this matches the sources, the flag may only have hidden a bug in the compiler."""
    is_seen_by_ubsan: bool = False


_DIFFERS = Kind.BEHAVIOUR_DIFFERS
_FUSED = "floating-point operations not being fused"
_ELIDED = "every allocation being made, though one that is not used may be left out"
_CASTS = r"reinterpret_cast|\bunion\b|void\s*\*|\w\s*[*&]+\s*\)\s*[\w&(]|\*\s*>\s*\("
_FLAGS = (
    Cure("-fno-allocation-dce", _ELIDED, _DIFFERS, tried_if=r"operator\s+new"),
    Cure("-fno-builtin", _ELIDED, _DIFFERS, tried_if=r"operator\s+new"),
    Cure("-fno-builtin-malloc", _ELIDED, _DIFFERS, tried_if=r"\bmalloc\b"),
    Cure("-fno-builtin-calloc", _ELIDED, _DIFFERS, tried_if=r"\bcalloc\b"),
    Cure("-frounding-math", "a rounding mode that it sets", _DIFFERS, tried_if="fesetround"),
    Cure("-fwrapv", "signed overflow", is_seen_by_ubsan=True),
    Cure("-fno-strict-aliasing", "reading an object through another type", shown_by=_CASTS),
    Cure("-fno-delete-null-pointer-checks", "null-checking a used pointer", is_seen_by_ubsan=True),
    Cure("-fno-strict-overflow", "a pointer that overflows", is_seen_by_ubsan=True),
    Cure("-fno-lifetime-dse", "an object's memory before or after its lifetime"),
    Cure("-fno-finite-loops", "a loop that makes no progress"),
    Cure("-ffp-contract=off", _FUSED, _DIFFERS),
    Cure("-fno-fast-math", "exact floating point", _DIFFERS, tried_if="-ffast-math|-Ofast"),
    Cure(
        "-fno-char8_t",
        "u8 literals being of char, as they were before C++20",
        _DIFFERS,
        tried_if=r"-std=\w+\+\+2",
    ),
)


def for_command(command: Command, text: str) -> list[Cure]:
    """Return the diagnostic flags that are worth trying on this command and source text."""
    unfused = command.device_driver and command.device_driver.device_flags.get("-ffp-contract=off")
    known = [Cure(unfused, _FUSED, _DIFFERS), *_FLAGS] if unfused else _FLAGS
    return [each for each in known if re.search(each.tried_if, f"{' '.join(command.flags)} {text}")]


def text_of(triage: Inquiry, failure: Lead, command: Command) -> str:
    """Return the text of the failing source with its headers, and of the sources linked with it."""
    if not (build := triage.runner.build_of(failure.example)):
        return ""
    texts = [own_text(command, build)]
    linked = triage.runner.objects(failure.example, failure.binaries)
    for other in filter(None, map(build.command, linked)):
        with suppress(OSError):
            texts.append((build.folder / other.source).read_text("latin-1"))
    return "\n".join(texts)
