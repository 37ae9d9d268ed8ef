"""Runs gcovr on the objects of one build tree, and returns its report."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from harness.coverage.counts import CoverageError
from harness.coverage.project_config import GcovrProjectConfig
from harness.coverage.setup import CoverageSetup
from harness.scheduler.jobserver import Jobserver
from harness.system.process import run_process

_OBJECTS_PER_PROCESS = 6
"""With fewer objects, starting gcovr would take longer than its work."""
_DEFAULTS: Mapping[str, Sequence[object]] = {
    # An #ifdef may give a function another line in each object.
    "merge-mode-functions": ["separate"],
    # A hot loop does reach billions.
    "gcov-suspicious-hits-threshold": [0],
    # gcov derives such counts after a fork or a longjmp.
    "gcov-ignore-parse-errors": ["negative_hits.warn_once_per_file"],
}
_ERROR = re.compile(r"^.*(\wError: |error: |mismatch|corrupt|not a gcov|No module named).*", re.M)


@dataclass(frozen=True, kw_only=True)
class GcovrRun:
    """One use of gcovr, in as many processes as the objects are worth and the cores allow."""

    setup: CoverageSetup
    config: GcovrProjectConfig
    source: Path
    top: Path
    scratch: Path
    jobserver: Jobserver
    stop: Event

    def report(self, objects: Sequence[Path]) -> list[dict[str, Any]]:
        """Return the files of gcovr's JSON report, in which each path is absolute."""
        count = max(1, min(self.jobserver.jobs, len(objects) // _OBJECTS_PER_PROCESS))
        count = 1 if self.setup.remapped else count
        with ThreadPoolExecutor(count) as pool:
            shares = (objects[number::count] for number in range(count))
            reports = list(pool.map(self._read_objects, range(count), shares))
        if reports[1:]:
            parts = {"add-tracefile": [*map(str, reports)]}
            reports = [self._run("all", parts, [])]
        files: list[dict[str, Any]] = json.loads(reports[0].read_bytes())["files"]
        return [{**each, "file": self.top / each["file"]} for each in files]

    def _read_objects(self, number: int, objects: Sequence[Path]) -> Path:
        # gcov writes its files here for a moment, and a source's relative path starts here.
        directory = self.source if self.setup.remapped else self.scratch / f"gcov-{number}"
        directory.mkdir(exist_ok=True)
        words = [str(self.setup.program), *["gcov"] * (self.setup.tool == "llvm-cov")]
        ignored = self.config.settings.get("gcov-ignore-errors", ())
        settings = {
            "gcov-executable": [shlex.join(words)],
            "gcov-object-directory": [str(directory)],
            # nvcc and other generators remove some of the sources that they have had compiled.
            "gcov-ignore-errors": ["source_not_found", *ignored],
            # Given a directory, gcovr misses an object that never ran if another has its name.
            "search-path": [*map(str, objects)],
        }
        filters = self.config.filters.items()
        flags = [f"--{key}={each}" for key, patterns in filters for each in patterns]
        # gcovr fails if one of the project's filters lets in a file from outside the root.
        outside = f"--exclude=/(?!{re.escape(self.top.as_posix()[1:])}/)"
        return self._run(str(number), settings, [*flags, outside])

    def _run(self, name: str, own: Mapping[str, Sequence[object]], flags: Sequence[str]) -> Path:
        """Run gcovr with these settings over the project's, and return the path of its report."""
        file, report = self.scratch / f"{name}.toml", self.scratch / f"{name}.json"
        settings = {**_DEFAULTS, **self.config.settings, **own}.items()
        lines = (f"{json.dumps(k)} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in settings)
        file.write_text("".join(lines), "utf-8", "replace")
        # -P keeps the project's directory off the import path.
        command = [sys.executable, "-P", "-m", "gcovr", f"--config={file}", f"--root={self.top}"]
        command += ["--merge-lines", "--no-color", f"--json={report}"]
        env = {**os.environ, "PYTHONUTF8": "1"}
        with self.jobserver.hold():
            cwd = self.config.directory
            result = run_process([*command, *flags], cwd=cwd, env=env, stop=self.stop)
        if not result.ok:
            errors = [found[0] for found in _ERROR.finditer(result.output)]
            error = errors[-1] if errors else result.last_line or result.ending
            error = " ".join(error.replace(f"{file}: ??: ", "").split())[:400].rstrip(".")
            raise CoverageError(f"gcovr failed: {error}")
        return report
