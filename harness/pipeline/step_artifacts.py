"""Keeps the files that a step's `artifacts` globs match in the run directory."""

import os
import re
from collections.abc import Iterator
from glob import iglob
from pathlib import Path

from harness.model.results import first_few
from harness.model.steps import ProjectStep
from harness.pipeline.cell_run import CellRun
from harness.results import why_unsafe_to_keep
from harness.system.files import digest, real

_MOST_BYTES = 2**28
"""A step keeps at most this much, since a cluster's worker sends the files in one message."""


def keep_artifacts(run: CellRun, step: ProjectStep, build: Path) -> None:
    """Hand back the step's files, under its name. Add a note about any that are left out."""
    room, left_out, redactor = _MOST_BYTES, [], run.context.directory.redactor
    matched = {glob: [*_files(glob, build)] for glob in step.artifacts}
    for glob in (glob for glob, names in matched.items() if not names):
        run.note(f"the step {step.name} left no file that matches {glob} in the build directory")
    for name in sorted({name for names in matched.values() for name in names}):
        if (size := (build / name).stat().st_size) > room:
            left_out.append(name)
            continue
        content = (build / name).read_bytes()
        if reason := why_unsafe_to_keep(content, redactor):
            run.note(
                f"the step {step.name} does not keep {name}, since {reason}. Name the files "
                "themselves under `artifacts`, or pack them as a tar or zip file with no secret."
            )
            continue
        room -= size
        public = os.fsdecode(redactor.in_bytes(os.fsencode(name))).replace("*", "_")
        run.hand_back(f"{_directory_name(step.name)}/{public}", redactor.in_bytes(content))
    if left_out:
        limit = f"{_MOST_BYTES >> 20} MiB"
        run.note(f"the step {step.name} keeps {limit} at most, so not {first_few(left_out)}")


def _files(glob: str, build: Path) -> Iterator[str]:
    """Yield the files that a glob matches, or that lie in a directory that it matches.

    A link that leads out of the cell's directory could lead to any file of the host.
    """
    for match in iglob(glob, root_dir=build, recursive=True):  # noqa: PTH207 - it skips dot files
        below = (Path(top, name) for top, _, names in os.walk(build / match) for name in names)
        for path in (build / match, *below):
            if path.is_file() and real(path).is_relative_to(real(build.parent)):
                yield path.relative_to(build).as_posix()


def _directory_name(step: str) -> str:
    """Return a step's name in a form that is safe as a directory, and that no other step has."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_+-]*", step):
        return step
    return f"{re.sub(r'[^A-Za-z0-9_+]+', '-', step).strip('-')}-{digest(step)[:6]}"
