"""Tells the harness and ninja what became of an object."""

import os

from harness.launcher.command import CompilerInvocation
from harness.launcher.kept import LastBuiltObject

REUSED, COMPILED = "reused", "compiled"


def report(command: CompilerInvocation, source: str, kept: LastBuiltObject) -> None:
    """Add a line for the object to the log that the harness reads after the build."""
    line = f"{source} {kept.name} {command.absolute(command.output)}\n"
    with open(command.settings.log, "ab", buffering=0) as log:
        log.write(os.fsencode(line))


def explain(command: CompilerInvocation, text: str, kept: LastBuiltObject | None = None) -> None:
    """Record for `--verbose` what became of the object, and why `kept` was not reused."""
    if command.settings.explanations:
        from harness.launcher.explain import record_explanation, why_not_kept

        reason = f", because {why_not_kept(command, kept)}" if kept else ""
        record_explanation(command, text + reason)


def relay(code: int, stdout: bytes, stderr: bytes) -> int:
    """Print what the compiler printed, and return its exit status."""
    for descriptor, printed in ((1, stdout), (2, stderr)):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(printed)
    return code
