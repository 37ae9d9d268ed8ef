"""The adapter for a project's own pytest suite, which runs in the project's interpreter."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from harness.model.results import CaseAttempt
from harness.system.process import LineSplitter
from harness.testing.frameworks.base import LARGEST_REPORT, CaseListing, TestFramework
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch, FileTailReader, ResultMonitor
from harness.testing.process.trace import TestProcessResults

_PLUGIN = "harness_pytest_witness"
_NOTHING_COLLECTED = 5


class _PytestCollection(msgspec.Struct):
    """The cases that the pytest plugin collected, and whether xdist is installed."""

    cases: list[str]
    xdist: bool


class _PytestEvent(msgspec.Struct, gc=False):
    """One line from the pytest plugin. The first line is empty, and marks the session's start."""

    started: str | None = None
    ended: str | None = None
    verdict: Literal["crashed", "failed", "skipped", "passed"] = "failed"
    seconds: float = 0.0
    message: str = ""
    output: str = ""
    finished: bool = False


class PytestFramework(TestFramework):
    """The adapter for one pytest suite. Its listing also shows whether xdist is installed."""

    max_names = 2**31
    is_parallel = True

    def __init__(self) -> None:
        self.has_xdist = False

    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        _with_plugin(launch)(lambda directory: ["--collect-only", "-qq", *_flags(directory)])
        path = launch.directories()[0] / "cases.json"
        with suppress(OSError, ValueError):
            if path.stat().st_size <= LARGEST_REPORT:
                found = msgspec.json.decode(path.read_bytes(), type=_PytestCollection)
                self.has_xdist = self.is_parallel = found.xdist
                return CaseListing(found.cases)
        return None

    def monitor(self, launch: TestLaunch, directory: Path, batch: CaseBatch) -> ResultMonitor:
        workers = [f"--numprocesses={launch.workers}", f"--max-worker-restart={len(batch.cases)}"]
        return _PytestMonitor(directory, batch, workers if self.has_xdist else [])

    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        flags = _PytestMonitor(launch.scratch, CaseBatch([case]), []).arguments()
        launch = _with_plugin(launch)
        return replace(launch, command=[*launch.command, *flags])

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        trace = super().run(_with_plugin(launch), batch)
        if trace.finished and trace.outcome.code == _NOTHING_COLLECTED:
            trace.problem = None
        return trace

    def run_whole(self, launch: TestLaunch) -> TestProcessResults:
        trace = self.run(launch, CaseBatch((), everything=True))
        trace.silent = not trace.began
        return trace


def _with_plugin(launch: TestLaunch) -> TestLaunch:
    """Add a copy of the plugin to the launch, since the interpreter may not have the harness."""
    shutil.copyfile(Path(__file__).with_name("pytest_plugin.py"), launch.scratch / f"{_PLUGIN}.py")
    path = os.pathsep.join(filter(None, [launch.env.get("PYTHONPATH"), str(launch.scratch)]))
    env = {**launch.env, "PYTHONPATH": path, "HARNESS_WORKER_SEATS": json.dumps(launch.worker_envs)}
    return replace(launch, env=env, command=[*launch.command, "-p", _PLUGIN])


def _flags(directory: Path) -> list[str]:
    return [f"--harness-results={directory}", "--continue-on-collection-errors", "--maxfail=0"]


class _PytestMonitor(ResultMonitor):
    """The monitor that reads the events which the pytest plugin writes."""

    def __init__(self, directory: Path, batch: CaseBatch, xdist_flags: list[str]) -> None:
        super().__init__(directory, batch)
        self._xdist_flags = xdist_flags
        self._events = FileTailReader(directory / "events.jsonl")
        self._lines = LineSplitter()

    def arguments(self) -> list[str]:
        if not self.batch.everything:
            (self.directory / "wanted.json").write_text(json.dumps(list(self.batch.cases)))
        return [*_flags(self.directory), *self._xdist_flags]

    def poll(self) -> None:
        for line in self._lines.add(self._events.read()):
            try:
                event = msgspec.json.decode(line, type=_PytestEvent)
            except (ValueError, RecursionError):
                self.garbled = True
                continue
            self.steps += 1
            self.began = True
            if event.started is not None:
                self.running.append(event.started)
            elif event.ended is not None:
                self.running = [case for case in self.running if case != event.ended]
                self.end(event.ended, msgspec.convert(event, CaseAttempt, from_attributes=True))
            elif event.finished:
                # pytest.exit() and KeyboardInterrupt end the session inside a case.
                self.finished = not self.running
