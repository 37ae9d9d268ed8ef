"""Compiler flags that make a failure go away if the code relies on something not guaranteed."""

import re
from contextlib import suppress
from dataclasses import dataclass

from harness.model.findings import FindingKind
from harness.triage.experiments.compile_command import CompileCommand
from harness.triage.experiments.inline_headers import inline_project_headers
from harness.triage.failure import TriageContext, TriagedFailure


@dataclass(frozen=True)
class WorkaroundFlag:
    """A compiler flag, and what the code must be relying on if that flag fixes its failure."""

    flag: str
    relies_on: str
    kind: FindingKind = FindingKind.UNDEFINED_BEHAVIOUR
    tried_if: str = ""
    """The flag is tried only if this regular expression matches the command or the sources."""
    shown_by: str = ""
    """Unless this matches the sources, the flag may only have hidden a bug in the compiler."""
    is_seen_by_ubsan: bool = False


_DIFFERS = FindingKind.BEHAVIOUR_DIFFERS
_FUSED = "floating-point operations not being fused"
_ELIDED = "every allocation being made, though one that is not used may be left out"
_CASTS = r"reinterpret_cast|\bunion\b|void\s*\*|\w\s*[*&]+\s*\)\s*[\w&(]|\*\s*>\s*\("
_FLAGS = (
    WorkaroundFlag("-fno-allocation-dce", _ELIDED, _DIFFERS, tried_if=r"operator\s+new"),
    WorkaroundFlag("-fno-builtin", _ELIDED, _DIFFERS, tried_if=r"operator\s+new"),
    WorkaroundFlag("-fno-builtin-malloc", _ELIDED, _DIFFERS, tried_if=r"\bmalloc\b"),
    WorkaroundFlag("-fno-builtin-calloc", _ELIDED, _DIFFERS, tried_if=r"\bcalloc\b"),
    WorkaroundFlag(
        "-frounding-math", "a rounding mode that it sets", _DIFFERS, tried_if="fesetround"
    ),
    WorkaroundFlag("-fwrapv", "signed overflow", is_seen_by_ubsan=True),
    WorkaroundFlag(
        "-fno-strict-aliasing", "reading an object through another type", shown_by=_CASTS
    ),
    WorkaroundFlag(
        "-fno-delete-null-pointer-checks", "null-checking a used pointer", is_seen_by_ubsan=True
    ),
    WorkaroundFlag("-fno-strict-overflow", "a pointer that overflows", is_seen_by_ubsan=True),
    WorkaroundFlag("-fno-lifetime-dse", "an object's memory before or after its lifetime"),
    WorkaroundFlag("-fno-finite-loops", "a loop that makes no progress"),
    WorkaroundFlag("-ffp-contract=off", _FUSED, _DIFFERS),
    WorkaroundFlag(
        "-fno-fast-math", "exact floating point", _DIFFERS, tried_if="-ffast-math|-Ofast"
    ),
    WorkaroundFlag(
        "-fno-char8_t",
        "u8 literals being of char, as they were before C++20",
        _DIFFERS,
        tried_if=r"-std=\w+\+\+2",
    ),
)


def for_command(command: CompileCommand, text: str) -> list[WorkaroundFlag]:
    """Return the diagnostic flags that are worth trying on this command and source text."""
    unfused = command.device_driver and command.device_driver.device_flags.get("-ffp-contract=off")
    known = [WorkaroundFlag(unfused, _FUSED, _DIFFERS), *_FLAGS] if unfused else _FLAGS
    return [each for each in known if re.search(each.tried_if, f"{' '.join(command.flags)} {text}")]


def text_of(triage: TriageContext, failure: TriagedFailure, command: CompileCommand) -> str:
    """Return the text of the failing source with its headers, and of the sources linked with it."""
    if not (build := triage.runner.build_of(failure.example)):
        return ""
    texts = [inline_project_headers(command, build)]
    linked = triage.runner.objects(failure.example, failure.binaries)
    for other in filter(None, map(build.command, linked)):
        with suppress(OSError):
            texts.append((build.directory / other.source).read_text("latin-1"))
    return "\n".join(texts)
