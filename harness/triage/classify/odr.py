"""Finds an inline function that two sources define differently, against the one-definition rule.

No sanitizer detects that. The linker keeps one of the two definitions, and which calls reach it
depends on what was inlined.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.compile_command import UNOPTIMISED
from harness.triage.failure import TriageContext, TriagedFailure

_MOST_CANDIDATES = 8
_BATCH_SIZE = 200
_WEAK = re.compile(r"^(?P<object>.+?):[\da-f]+ W (?P<name>[^\t\n]+)(?:\t(?P<place>.+:\d+))?", re.M)


def find_odr_violation(triage: TriageContext, failure: TriagedFailure) -> str | None:
    """Describe a function that a suspect object and another linked object define differently."""
    assert failure.isolation
    cell, own = failure.example, failure.isolation.own
    linked = triage.runner.objects(cell, failure.binaries)
    if not (shutil.which("nm") and (build := triage.runner.build_of(cell))):
        return None

    def places(name: str) -> dict[str, str]:
        file = triage.runner.object_file(cell, name, (*UNOPTIMISED, "-g"))
        found = {}
        for each in _weak_symbols(build, [file], "--line-numbers") if file else ():
            path, _, line = (each["place"] or "").rpartition(":")
            if source := triage.files.own(build.redactor.text(path)):
                found[each["name"]] = f"{source}:{line}"
        return found

    if not (ours := {symbol: place for name in own for symbol, place in places(name).items()}):
        return None
    others = [name for name in linked if name not in own]
    candidates = {m["object"]: None for m in _weak_symbols(build, others) if m["name"] in ours}
    for candidate in [*candidates][:_MOST_CANDIDATES]:
        for symbol, place in places(candidate).items():
            if ours.get(symbol, place) != place:
                return f"{symbol} is defined at {ours[symbol]}, and again at {place}"
    return None


def _weak_symbols(
    build: ExperimentBuildTree, files: Sequence[str | Path], *flags: str
) -> list[re.Match[str]]:
    """List the weak symbols that nm finds in the files."""
    command = ["nm", "--print-file-name", "--defined-only", "--demangle", *flags, "--"]
    batches = (files[start : start + _BATCH_SIZE] for start in range(0, len(files), _BATCH_SIZE))
    answers = (build.run_tool([*command, *map(str, batch)]).output for batch in batches)
    return [each for answer in answers for each in _WEAK.finditer(answer)]
