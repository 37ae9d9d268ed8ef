"""Records where an object came from and why. It is imported only with `--verbose`."""

import os

from harness.launcher.command import CompilerInvocation
from harness.launcher.kept import LastBuiltObject

_MOST_PATHS = 3


def why_not_kept(command: CompilerInvocation, kept: LastBuiltObject) -> str:
    """Return the reason why the cell's last object could not be used."""
    if command.settings.recompile:
        return "CCACHE_DISABLE or CCACHE_RECACHE is set"
    if "key" not in kept.record:
        return "the cell has kept no earlier object"
    if not kept.scan:
        return "its command, its compiler or a variable that the compiler reads changed"
    if not (changed := sorted(kept.scan.changes(command.settings))):
        return "the kept object does not match, though no known input file changed"
    more = f" and {len(changed) - _MOST_PATHS} more" if changed[_MOST_PATHS:] else ""
    return f"{', '.join(changed[:_MOST_PATHS])}{more} changed"


def record_explanation(command: CompilerInvocation, text: str) -> None:
    """Add a line about the command's object to the file that the harness prints afterwards."""
    path = command.settings.portable(command.absolute(command.output))
    with open(command.settings.explanations, "ab", buffering=0) as file:
        file.write(os.fsencode(f"{path} {text}\n"))
