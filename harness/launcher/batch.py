"""Restores many kept objects in one process, which looks at each of their inputs only once."""

import os

from harness.launcher import storage
from harness.launcher.command import CompilerInvocation
from harness.launcher.kept import LastBuiltObject
from harness.launcher.reporting import REUSED, explain, relay, report

BATCH_FLAG = "--restore-batch"
"""With this and the name of a batch's file, the launcher restores that batch."""
RESTORED_HEADING = "The compiler's output for the kept object "
"""A line with this and the object's name comes before what its compiler once printed."""


def restore_batch(file: str) -> int:
    """Restore each object whose inputs are the same, and make the marker file of each other one."""
    unchanged: dict[str, str | None] = {}
    for output, words, marker in storage.load(file):
        storage.remove(output)
        command = CompilerInvocation.of(words)
        if not (command and command.output == output and _restore(command, unchanged)):
            open(marker, "wb").close()
    return 0


def _restore(command: CompilerInvocation, unchanged: dict[str, str | None]) -> bool:
    """Restore one object if its scan holds. `unchanged` has the states that were seen to hold."""
    kept = LastBuiltObject(command)
    scan = kept.scan
    if not (scan and scan.is_complete):
        return False
    if not scan.files.items() <= unchanged.items():
        scan.files = dict(scan.files.items() - unchanged.items())
        if not scan.is_current(command.settings):
            return False
        unchanged |= scan.files
    if not (printed := kept.restore_object()):
        return False
    report(command, REUSED, kept)
    explain(command, "was kept from the cell's last build, because its inputs are the same")
    if any(printed):
        relay(0, os.fsencode(f"{RESTORED_HEADING}{command.output}:\n"), b"")
        relay(0, *(text.removesuffix(b"\n") + b"\n" if text else b"" for text in printed))
    return True
