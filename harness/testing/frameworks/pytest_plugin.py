"""Runs inside a project's pytest, and reports each case to the harness as it starts and ends.

It is copied there as one file, so it imports nothing from the harness and suits older Pythons.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

_KEPT = 32 * 1024
_WORST_FIRST = ["crashed", "failed", "skipped", "passed"]

# This has to happen as early as possible, since a conftest.py may start CUDA.
_worker_envs = json.loads(os.getenv("HARNESS_WORKER_SEATS", "[]"))
_worker = os.getenv("PYTEST_XDIST_WORKER", "")[2:]
if _worker.isdecimal() and _worker_envs:
    os.environ.update(_worker_envs[int(_worker) % len(_worker_envs)])


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--harness-results", help="Write results for the harness to this directory.")


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_ResultReporter(config))


def _short(text: str) -> str:
    text = text if len(text) <= 2 * _KEPT else f"{text[:_KEPT]}\n[cut]\n{text[-_KEPT:]}"
    return text.encode(errors="replace").decode()


class _ResultReporter:
    """The pytest hooks that select the wanted cases and write their events to a file."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._directory = Path(config.getoption("harness_results"))
        wanted = self._directory / "wanted.json"
        self._wanted = set(json.loads(wanted.read_text())) if wanted.exists() else None
        self._uncollected: list[str] = []
        self._others_failed = False
        self._reports: dict[str, list[Any]] = {}

    def _emit(self, **event: object) -> None:
        if not hasattr(self._config, "workerinput"):
            with (self._directory / "events.jsonl").open("a") as file:
                file.write(json.dumps(event) + "\n")

    def pytest_sessionstart(self) -> None:
        self._emit()

    def pytest_collectreport(self, report: Any) -> None:
        # A file that fails or skips as it is imported stands in for its cases.
        name = report.nodeid or "."
        if self._wanted is not None and name not in self._wanted:
            self._others_failed |= report.failed
        elif not report.passed:
            self._uncollected.append(name)
            self._end(name, [report])

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        if self._wanted is not None:
            items[:] = [item for item in items if item.nodeid in self._wanted]

    def pytest_collection_finish(self, session: Any) -> None:
        if self._config.getoption("collectonly"):
            cases = [*self._uncollected, *(item.nodeid for item in session.items)]
            found = {"cases": cases, "xdist": hasattr(self._config.option, "numprocesses")}
            (self._directory / "cases.json").write_text(json.dumps(found))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._emit(started=nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.setdefault(report.nodeid, []).append(report)
        if report.when == "???":  # xdist reports a worker that died like this.
            self.pytest_runtest_logfinish(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if reports := self._reports.pop(nodeid, None):
            self._end(nodeid, reports)

    def pytest_sessionfinish(self, session: Any) -> None:
        # The status must not blame the wanted cases for a file that is not among them.
        if self._others_failed and session.exitstatus == 1:
            session.exitstatus = 0
        self._emit(finished=True)

    def _end(self, name: str, reports: list[Any]) -> None:
        reports = [report for report in reports if report.outcome != "rerun"] or reports
        verdicts = [_verdict(report) for report in reports]
        verdict = min(verdicts, key=_WORST_FIRST.index)
        self._emit(
            ended=name,
            verdict=verdict,
            seconds=sum(getattr(report, "duration", 0.0) for report in reports),
            message=_short(_message(reports[verdicts.index(verdict)])),
            output=_short(reports[-1].capstdout + reports[-1].capstderr),
        )


def _verdict(report: Any) -> str:
    if report.when == "???":
        return "crashed"
    return "passed" if report.passed else "skipped" if report.skipped else "failed"


def _message(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"xfail: {report.wasxfail}" if report.skipped else ""
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr or "")
