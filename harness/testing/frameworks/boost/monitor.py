"""Follows a Boost.Test process through its log, and corrects the results by its final report.

Only the plain log is flushed as the cases run. A program may turn that log down or redirect it,
so the report has the last word.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from harness.model.results import CaseAttempt, Verdict
from harness.system.process import KEPT_BYTES, HeadTailBuffer, LineSplitter
from harness.testing.frameworks import numbers
from harness.testing.frameworks.base import LARGEST_REPORT
from harness.testing.frameworks.boost.report import BoostUnitResult, read_boost_report
from harness.testing.frameworks.boost.tree import BoostTestTree
from harness.testing.process.monitor import CaseBatch, FileMonitor, FileTailReader

LOG_FILE, REPORT_FILE = "log.txt", "report.xml"
_CHUNK_BYTES = 512 * 1024
_MOST_ERRORS = 20
_EVENT = re.compile(
    r'(?:^|: )(?:(?P<step>Entering|Leaving) test (?P<kind>module|suite|case) "'
    r'|Test (?:suite|case) "(?=[^"]*" is skipped because )'
    r'|(?P<level>fatal error|error|warning): in ")'
)
_LEFT = re.compile(r'(.*)"(?:; testing time: ([^mu]{1,20})([mu])s)?')
_SIGNAL = re.compile(r'": (signal: |memory access violation)')
_TIMEOUT = "(timeout while executing function)"
_GAVE_UP = "Test is aborted"
_UNEXPLAINED = "Boost.Test reports the result {}, and the program's own log has the details"


@dataclass
class _LoggedUnit:
    """What the log has said about one case, or about the code outside all cases."""

    errors: int = 0
    verdict: Verdict | None = None
    """An error that ends the case has decided this, however many failures are expected."""
    message: HeadTailBuffer = field(default_factory=lambda: HeadTailBuffer(KEPT_BYTES))
    output: HeadTailBuffer = field(default_factory=lambda: HeadTailBuffer(KEPT_BYTES))

    def attempt(self, verdict: Verdict, otherwise: str = "") -> CaseAttempt:
        """Return an attempt with the logged text. `otherwise` stands in for a missing message."""
        buffers = self.message, self.output
        errors, output = (b.content().decode(errors="replace").strip() for b in buffers)
        message = "" if verdict is Verdict.PASSED else errors or otherwise
        return CaseAttempt(verdict=verdict, message=message, output=output)


class BoostTestMonitor(FileMonitor):
    """The monitor that reads the log and the report of a Boost.Test process."""

    def __init__(
        self,
        directory: Path,
        batch: CaseBatch,
        tree: BoostTestTree,
        arguments: Callable[[Path], list[str]],
    ) -> None:
        super().__init__(directory, batch)
        self._tree, self._arguments = tree, arguments
        self._log, self._lines = FileTailReader(directory / LOG_FILE), LineSplitter()
        self._suites: list[str] = []
        """These are the paths of the suites that the process is in."""
        self._reached: set[str] = set()
        """These cases have started, and so has a case in each of these suites."""
        self._logged: defaultdict[str | None, _LoggedUnit] = defaultdict(_LoggedUnit)
        self._skips: dict[str, str] = {}
        self._continued: HeadTailBuffer | None = None
        """An error's further lines go here."""
        self._error_bytes = 0
        self._dying = False

    def arguments(self) -> list[str]:
        return self._arguments(self.directory)

    def conclude(self) -> None:
        super().conclude()
        is_cut_short = self._dying or self.overflow
        if report := {} if is_cut_short else read_boost_report(self.directory / REPORT_FILE):
            self._correct(report)
        self._end_unstarted(report)
        for case in self.running:
            self.partial_results[case] = self._logged[case].attempt(Verdict.CRASHED)
        outside = self._logged[None]
        if outside.errors and not self.unstarted and self.finished:
            if "" not in report or report[""].has_failed:
                self.global_failure = outside.attempt(Verdict.FAILED).message
        elif not self.running:
            self.partial_results |= dict.fromkeys(
                self.crashed_cases(), outside.attempt(Verdict.CRASHED)
            )

    def crashed_cases(self) -> list[str]:
        if self.running or not self._suites or self._suites[-1] in self._reached:
            return self.running
        return [case for case in self.batch.cases if case.startswith(f"{self._suites[-1]}/")]

    def _read_piece(self) -> bool:
        """Read one more piece of the log. Return False if there is no more for now."""
        if self.overflow or not (data := self._log.read(_CHUNK_BYTES)):
            return False
        for line in self._lines.add(data):
            if not self._dying:
                self._read_line(line.decode(errors="replace").removesuffix("\r"))
        if self._error_bytes > LARGEST_REPORT:
            self.overflow = f"the case logged over {LARGEST_REPORT // 2**20} MiB of errors"
        return len(data) == _CHUNK_BYTES

    def _read_line(self, line: str) -> None:
        logged = self._logged[self.running[0] if self.running else None]
        event = _EVENT.search(line)
        rest = line[event.end() :] if event else ""
        if event and event["step"] and self._step(event["step"], event["kind"], rest):
            self.steps += 1
            self._continued, self._error_bytes = None, 0
        elif event and event["level"] in ("error", "fatal error"):
            self._error(line, rest.partition('": ')[0], is_fatal=event["level"] != "error")
        elif event and not (event["step"] or event["level"] or self.running):
            path, _, reason = rest.partition('" is skipped because ')
            self._skips[path] = reason
        elif line == _GAVE_UP and logged.verdict:
            # After such a signal, Boost.Test leaves its suites as if all were well.
            self._dying = True
        elif self._continued and not event:
            self._continued.add(f"{line}\n".encode())
        elif self.running:
            self._continued = None
            logged.output.add(f"{line}\n".encode())

    def _step(self, step: str, kind: str, rest: str) -> bool:
        """Enter or leave a unit. Return False for a line that is only a case's own message."""
        if not (left := _LEFT.fullmatch(rest)):
            return False
        path = "/".join([*self._suites[-1:], left[1]])
        if self.running:
            if is_end := (step, kind, path) == ("Leaving", "case", self.running[0]):
                scale = 1e-3 if left[3] == "m" else 1e-6
                self._end_case(int(numbers.digits(left[2] or "") or 0) * scale)
            return is_end
        if kind == "module":
            self.began, self.finished = True, step == "Leaving"
        elif step == "Leaving":
            if kind == "suite":
                del self._suites[-1:]
        elif kind == "suite":
            self._suites.append(path)
        elif path in self._tree.cases:
            self.running = [path]
            self._reached.update(["", path, *self._suites])
        return True

    def _error(self, line: str, named: str, *, is_fatal: bool) -> None:
        case = self.running[0] if self.running else named if named in self._tree.cases else None
        logged = self._logged[case]
        logged.errors += 1
        self._error_bytes += len(line)
        if is_fatal and _SIGNAL.search(line):
            logged.verdict = Verdict.TIMED_OUT if _TIMEOUT in line else Verdict.CRASHED
        elif is_fatal:
            logged.verdict = logged.verdict or Verdict.FAILED
        self._continued = logged.message if logged.errors <= _MOST_ERRORS or is_fatal else None
        if self._continued:
            self._continued.add(f"{line}\n".encode())

    def _end_case(self, seconds: float) -> None:
        case = self.running.pop()
        logged = self._logged.pop(case, None) or _LoggedUnit()
        has_failed = logged.errors > self._tree.cases[case].expected_failures
        verdict = logged.verdict or (Verdict.FAILED if has_failed else Verdict.PASSED)
        self.end(case, replace(logged.attempt(verdict), seconds=seconds))

    def _correct(self, report: Mapping[str, BoostUnitResult]) -> None:
        """Take the report's word for each case, unless the case may never have started."""
        self.began = self.finished = True
        self._reached.update(self.running)
        self.running, self._suites = [], []
        cases = {path: each for path, each in report.items() if not each.is_suite}
        for path in (path for path, each in report.items() if each.result == "skipped"):
            self._skips.setdefault(path, "a precondition or a dependency was not met")
        for path in (path for path, each in cases.items() if each.shows_a_start):
            self._reached.update(_with_suites(path))
        doubtful = cases.keys() - self._reached
        if fatal := self._unlogged_fatal_case(cases, has_doubts=bool(doubtful)):
            self.running, self.finished = [fatal], False
        for path, each in cases.items():
            logged = self.ended.get(path)
            if each.result == "skipped" or path == fatal:
                continue
            if path in doubtful and (fatal or self._failed_set_up(path, report)):
                continue
            if not logged or (logged.verdict is Verdict.PASSED) == each.has_failed:
                self.ended[path] = self.output_budget.trim(self._from_report(path, each))

    def _unlogged_fatal_case(
        self, cases: Mapping[str, BoostUnitResult], *, has_doubts: bool
    ) -> str:
        """Return a case after which Boost.Test may have given up, if the log could not say so."""
        for path, each in cases.items():
            is_unlogged = each.result == "aborted" and path not in self.ended
            if has_doubts and is_unlogged and self._logged[path].verdict in (None, Verdict.CRASHED):
                return path
        return ""

    def _from_report(self, path: str, each: BoostUnitResult) -> CaseAttempt:
        logged = self._logged.pop(path, None) or _LoggedUnit()
        failure = Verdict.TIMED_OUT if each.result == "timed-out" else Verdict.FAILED
        verdict = (logged.verdict or failure) if each.has_failed else Verdict.PASSED
        attempt = logged.attempt(verdict, _UNEXPLAINED.format(each.result))
        if earlier := self.ended.get(path):
            return replace(attempt, seconds=earlier.seconds, output=earlier.output)
        return attempt

    def _failed_set_up(self, case: str, report: Mapping[str, BoostUnitResult]) -> bool:
        """Return whether a suite around the case has failed before any of its cases started."""
        unreached = [path for path in _with_suites(case) if path not in self._reached]
        if not report:
            return bool(unreached[1:]) and self._logged[None].verdict is not None
        return any(path in report and report[path].has_failed for path in unreached)

    def _end_unstarted(self, report: Mapping[str, BoostUnitResult]) -> None:
        """Give a result to the cases that were skipped, or whose suite's set-up failed."""
        for case in self.batch.cases:
            if case in self.ended or case in self.running:
                continue
            reason = next(filter(None, map(self._skips.get, _with_suites(case))), "")
            if self.batch.everything and report and self.finished and case not in report:
                reason = reason or "disabled"
            # Where the harness has asked for a case, it is disabled only if main() overrules that.
            if reason and (reason != "disabled" or self.batch.everything):
                self.end(case, CaseAttempt(verdict=Verdict.SKIPPED, message=reason))
            elif self.finished and self._failed_set_up(case, report):
                self.unstarted.add(case)
                self.end(case, self._logged[None].attempt(Verdict.FAILED, "a set-up failed"))


def _with_suites(path: str) -> Iterator[str]:
    """Yield a path and those of the suites around it, down to the module's."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""
