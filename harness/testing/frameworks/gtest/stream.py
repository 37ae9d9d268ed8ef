"""Follows GoogleTest's event stream, the only source that says in which case a process died.

The stream does not distinguish a skip from a failure. A suite's own result often does, and so does
the report file if the process lived to write it. A case that is still in doubt is `unsure`.

On Windows there is no stream. The report file gives the verdicts there, and the output only names
the case in which a process died.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes

from msgspec.structs import replace

from harness.model.results import CaseAttempt, Verdict
from harness.testing.frameworks import numbers
from harness.testing.frameworks.base import as_argument
from harness.testing.frameworks.gtest import report
from harness.testing.frameworks.gtest.listener import GtestEventListener
from harness.testing.frameworks.gtest.output import GtestOutputSplitter
from harness.testing.process.monitor import CaseBatch, ResultMonitor

_START = b"event=TestStart&name="
_END = b"event=TestEnd&passed="
_PART = re.compile(rb"file=([^&]*)&line=([^&]{1,20})&message=(.*)", re.DOTALL)
_MILLISECONDS = re.compile(rb"time=(\d[^=]{0,20})ms$")
_MOST_MESSAGES = 20
_LONGEST_MESSAGE = 16_000
# One argument holds 128 KiB, and on Windows all of them together 32.
_LONGEST_FILTER = 100_000
_LONGEST_WITHOUT_STREAM = 24_000
# A filter has no way to escape its own punctuation.
_WILDCARDS = str.maketrans({"-": "?", ":": "?", "*": "?", "\n": "?", "\ufffd": "*"})


@dataclass
class _GtestSuiteOrProgram:
    """A suite or the whole program, with the messages that it sent outside its cases."""

    name: str = ""
    cases: list[str] = field(default_factory=list)
    set_up: list[str] = field(default_factory=list)
    """These messages came before the first case, and those in `tear_down` came after it."""
    tear_down: list[str] = field(default_factory=list)
    unpassed: list[str] = field(default_factory=list)


def filter_flag(cases: Iterable[str]) -> str:
    """Return the flag that selects these cases."""
    return "--gtest_filter=" + ":".join(case.translate(_WILDCARDS) for case in cases)


@dataclass(eq=False)
class GtestMonitor(ResultMonitor):
    """The monitor that follows the event stream, output and report of a GoogleTest process."""

    directory: Path
    batch: CaseBatch
    drive: str = ""
    """The process needs this in front of each path."""
    listen: bool = True
    by_flags: bool = True
    """If false, the process gets no arguments, and learns the address from its environment."""
    wants_report: bool = True

    def __post_init__(self) -> None:
        super().__init__(self.directory, self.batch)
        self._place = f"{self.drive}{self.directory}"
        self._listener = GtestEventListener() if self.listen else None
        self._sections = GtestOutputSplitter(self.batch.cases)
        self._program = _GtestSuiteOrProgram()
        self._suite: _GtestSuiteOrProgram | None = None
        self._messages: list[str] = []
        self._has_messages = False
        self._started: set[str] = set()
        self._unsure_before: set[str] = set()
        """These cases were unsure in an earlier repetition, so a later skip proves nothing."""

    @property
    def address(self) -> str:
        return self._listener.address if self._listener else ""

    def arguments(self) -> list[str]:
        if not self.by_flags:
            return []
        flags = [f"--gtest_output=json:{self._place}/report.json"] * self.wants_report
        flags += [f"--gtest_stream_result_to={self.address}"]
        if self.batch.everything or self.batch.shard:
            return flags
        chosen = filter_flag(self.batch.cases)
        longest = _LONGEST_FILTER if self._listener else _LONGEST_WITHOUT_STREAM
        if len(encoded := chosen.encode()) > longest:
            (self.directory / "flags").write_bytes(encoded)
            return [*flags, f"--gtest_flagfile={self._place}/flags"]
        return [*flags, as_argument(chosen)]

    def printed(self, chunk: bytes) -> None:
        self._sections.add(chunk)
        latest = self._sections.latest
        if not self._listener and latest and [latest] != self.running:
            self.began, self.running = True, [latest]
            self.steps += 1

    def poll(self) -> None:
        for event in self._listener.events() if self._listener else ():
            if event.startswith(_START):
                self._start_case(event[len(_START) :].decode(errors="replace"))
            elif event.startswith(_END):
                self._end_case(event)
            elif event.startswith(b"event="):  # Any other line is part of a very long message.
                kind, _, rest = event.removeprefix(b"event=").partition(b"&")
                self._handle_other(kind, rest)

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _handle_other(self, kind: bytes, rest: bytes) -> None:
        passed = rest.startswith(b"passed=1")
        if kind == b"TestPartResult":
            self._add_message(rest)
            return
        self.steps += 1
        if kind == b"TestProgramStart":
            self.began = True
        elif kind == b"TestCaseStart":
            self._suite = _GtestSuiteOrProgram(rest.removeprefix(b"name=").decode(errors="replace"))
            self._check_is_new(self._suite.name)
        elif kind == b"TestIterationStart":
            self._started.clear()
            self._unsure_before = set(self.unsure)
        elif kind == b"TestCaseEnd" and self._suite:
            self._end_suite(self._suite, passed=passed)
        elif kind == b"TestIterationEnd":
            self._end_program(passed=passed)
        elif kind == b"TestProgramEnd":
            self.finished = True

    def _start_case(self, name: str) -> None:
        self.steps += 1
        # A forked child that runs on into the next case writes to the same socket.
        self.garbled |= bool(self.running) or self.finished or not self._suite
        if self._suite:
            self.running = [f"{self._suite.name}.{name}"]
            self._check_is_new(self.running[0])
            self._suite.cases += self.running
            self._messages = []

    def _check_is_new(self, name: str) -> None:
        """Detect a name that starts twice, which is the only sign of a forked child that died."""
        self.garbled |= name in self._started
        self._started.add(name)

    def _end_case(self, event: bytes) -> None:
        self.steps += 1
        passed = event[len(_END) : len(_END) + 1] == b"1"
        if not self.running:
            self.garbled = True
            if passed or not self.ended:
                return
            self.running = [next(reversed(self.ended))]
        case = self.running.pop()
        elapsed = None if event.endswith(b"=0ms") else _MILLISECONDS.search(event)
        seconds = int(numbers.digits(elapsed[1].decode("latin-1"))) / 1000 if elapsed else 0.0
        if passed:
            self.end(case, CaseAttempt(verdict=Verdict.PASSED, seconds=seconds))
            return
        if self._suite:
            self._suite.unpassed.append(case)
        if case not in self.ended or self.ended[case].verdict is not Verdict.FAILED:
            self.unsure.add(case)
        message = "\n".join(self._messages)
        self.end(case, CaseAttempt(verdict=Verdict.FAILED, seconds=seconds, message=message))

    def _add_message(self, event: bytes) -> None:
        self._has_messages = True
        scope = self._suite or self._program
        outside = scope.tear_down if scope.cases else scope.set_up
        reported = self._messages if self.running else outside
        if len(reported) < _MOST_MESSAGES and (part := _PART.fullmatch(event)):
            file, text = (unquote_to_bytes(part[n]).decode(errors="replace") for n in (1, 3))
            # SUCCEED() sends a message too.
            if text.strip() and text.partition("\n")[0] != "Succeeded":
                place = f"{file}:{numbers.digits(part[2].decode('latin-1'))}\n" if file else ""
                reported.append(place + text[:_LONGEST_MESSAGE].strip())

    def _end_suite(self, suite: _GtestSuiteOrProgram, *, passed: bool) -> None:
        self._suite = None
        self._program.cases += suite.cases[:1]
        unpassed = list(dict.fromkeys(suite.unpassed))
        if passed:
            why = "\n".join(suite.set_up)
            for case in unpassed:
                if case in self.unsure and case not in self._unsure_before:
                    self._settle(case, Verdict.SKIPPED, self.ended[case].message or why)
        elif suite.set_up and len(suite.unpassed) == len(suite.cases):
            self._fail_set_up(unpassed, f"the set-up of {suite.name} failed", suite)
        elif suite.set_up or suite.tear_down:
            self._fail_globally(f"the set-up or tear-down of {suite.name} failed", suite)
        elif len(unpassed) == 1 and len(set(suite.cases)) == len(suite.cases):
            self.unsure.discard(unpassed[0])

    def _end_program(self, *, passed: bool) -> None:
        program = self._program
        idle = all(attempt.verdict is Verdict.SKIPPED for attempt in self.ended.values())
        if passed and self._has_messages and not self.ended:
            why = "\n".join(["a global test environment skipped this case", *program.set_up])
            for case in self.batch.cases:
                self._settle(case, Verdict.SKIPPED, why)
        elif not passed and program.set_up and idle and self.batch.cases:
            self._fail_set_up(self.batch.cases, "a global test environment failed", program)
        elif not passed and (program.set_up or program.tear_down):
            self._fail_globally("a global test environment failed", program)

    def _fail_set_up(self, cases: Sequence[str], what: str, scope: _GtestSuiteOrProgram) -> None:
        self.unstarted.update(cases)
        message = "\n".join([what, *scope.set_up])
        for case in cases:
            self._settle(case, Verdict.FAILED, message)

    def _fail_globally(self, what: str, scope: _GtestSuiteOrProgram) -> None:
        message = "\n".join([what, *scope.set_up, *scope.tear_down])
        self.global_failure = self.global_failure or message

    def _settle(self, case: str, verdict: Verdict, message: str) -> None:
        self.unsure.discard(case)
        attempt = self.ended.get(case, CaseAttempt(verdict=verdict))
        self.ended[case] = replace(attempt, verdict=verdict, message=message)

    def conclude(self) -> None:
        if self.unsure or not self.finished or self.garbled:
            self._read_report()
        outputs = self._sections.finish()
        if not (self._listener or self.finished or self._sections.is_inside):
            self.garbled, self.running = True, []
        if not self.finished:
            # The case closed the socket, if the output shows that the process got further.
            latest = self._sections.latest
            self.garbled |= bool(latest and latest not in self.ended and [latest] != self.running)
            crash = CaseAttempt(verdict=Verdict.CRASHED, message="\n".join(self._messages))
            for case in self.running:
                self.partial_results[case] = replace(crash, output=outputs.get(case, ""))
        for case in outputs.keys() & self.ended.keys():
            self.ended[case] = replace(self.ended[case], output=outputs[case])

    def crashed_cases(self) -> list[str]:
        if self.running or not (self._listener or self.finished):
            return self.running or list(self.batch.cases[:1])
        if self._suite and not self._suite.cases:
            return [case for case in self.batch.cases if case.startswith(f"{self._suite.name}.")]
        return []

    def _read_report(self) -> None:
        reported = report.results(self.directory / "report.json")
        if reported is None:
            return
        if self.garbled and self.batch.cases[1:]:
            # Two processes wrote at once. The one that the harness started writes its report last.
            self.ended, self.unsure, self.global_failure = {}, set(), ""
        for case, attempt in reported.items():
            if case not in self.ended:
                self.end(case, attempt)
            elif case in self.unsure and self._settles(case, attempt.verdict):
                self._settle(case, attempt.verdict, self.ended[case].message or attempt.message)
        self.began = self.finished = True
        self.running = []

    def _settles(self, case: str, verdict: Verdict) -> bool:
        """Return whether the report decides an unsure case. It covers only the last repetition."""
        is_skip = verdict is Verdict.SKIPPED and case not in self._unsure_before
        return is_skip or verdict is Verdict.FAILED
