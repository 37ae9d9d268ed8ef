"""The adapter for Boost.Test, from version 1.62 on."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.model.results import CaseAttempt, Verdict
from harness.system.files import contains
from harness.testing.frameworks.base import (
    LARGEST_REPORT,
    CaseListing,
    CppTestFramework,
    as_argument,
)
from harness.testing.frameworks.boost.arguments import (
    BOOST_TEST_VARIABLES,
    BoostTestArguments,
    read_boost_arguments,
)
from harness.testing.frameworks.boost.monitor import LOG_FILE, REPORT_FILE, BoostTestMonitor
from harness.testing.frameworks.boost.tree import BoostTestTree, read_boost_tree
from harness.testing.process.launch import TestLaunch
from harness.testing.process.monitor import CaseBatch, ResultMonitor
from harness.testing.process.trace import TestProcessResults, failure_from_exit, share_output

_SOURCE = re.compile(r"\|([^|\n]{1,4096})\(\d{1,9}\)")
_FORK = re.compile(rb"\bfork\s{0,9}\(\s{0,9}\)")
_NAMES_PER_ARGUMENT = 100
_FULL_PROGRESS_BAR = 51
_ENDS_PROCESS = (Verdict.CRASHED, Verdict.TIMED_OUT)


@dataclass(frozen=True)
class _BoostTestListing(CaseListing):
    """The cases that a Boost.Test binary lists, with the tree that they came from."""

    tree: BoostTestTree = field(default_factory=BoostTestTree)


class BoostTest(CppTestFramework):
    """The adapter for Boost.Test, whether it is included as headers or linked as a library."""

    # The library's name is no sign, since a project may link it to every program.
    marks = (b"BOOST_TEST_RUN_FILTERS", b"N5boost9unit_test", b"@unit_test@boost@@")
    ignored_variables = BOOST_TEST_VARIABLES
    # All names have to fit in a command line on Windows.
    max_names = 400
    failure_code = None

    def __init__(
        self, listing: _BoostTestListing | None = None, skipped: Collection[str] = ()
    ) -> None:
        self._listing = listing or _BoostTestListing(())
        self._is_listed = listing is not None
        self._allowed = set(self._listing.cases).difference(skipped)

    def for_listing(self, listing: CaseListing, skipped: Collection[str]) -> "BoostTest":
        return BoostTest(listing, skipped) if isinstance(listing, _BoostTestListing) else self

    def list_cases(self, launch: TestLaunch) -> CaseListing | None:
        if (given := _registered(launch)).is_query:
            return None
        flags = [*given.kept, "--list_content=DOT"]
        _bare(launch)(
            lambda directory: [*flags, f"--report_sink={directory}/cases.dot", *given.own]
        )
        with suppress(OSError), (launch.directories()[0] / "cases.dot").open("rb") as file:
            drawing = file.read(LARGEST_REPORT).decode(errors="replace")
            if (tree := read_boost_tree(drawing)) and not _may_fork(drawing):
                running, disabled = tree.selection(given.filters)
                return _BoostTestListing(running, disabled, tree=tree)
        return None

    def monitor(self, launch: TestLaunch, directory: Path, batch: CaseBatch) -> ResultMonitor:
        given = _registered(launch)

        def arguments(directory: Path) -> list[str]:
            log = directory / LOG_FILE
            logging = ["--log_format=HRF", "--log_level=test_suite", f"--log_sink={log}"]
            if batch.everything and given.loggers:
                # A later test may read the log that the project asks for.
                logging = [f"--logger={each}" for each in (f"HRF,test_suite,{log}", *given.loggers)]
            report = ["--report_format=XML", "--report_level=detailed", "--color_output=no"]
            report.append(f"--report_sink={directory / REPORT_FILE}")
            return [*given.kept, *logging, *report, *self._selection(given, batch), *given.own]

        return BoostTestMonitor(directory, batch, self._listing.tree, arguments)

    def selecting(self, launch: TestLaunch, case: str) -> TestLaunch:
        given, bare = _registered(launch), _bare(launch)
        selection = as_argument(f"--run_test={case}")
        return replace(bare, command=[*bare.command, *given.kept, selection, *given.own])

    def run(self, launch: TestLaunch, batch: CaseBatch) -> TestProcessResults:
        if not self._is_listed and (listing := self.list_cases(launch)):
            return self.for_listing(listing, ()).run(launch, batch)
        monitors = [self.monitor(launch, directory, batch) for directory in launch.directories()]
        trace = self.observe(_bare(launch), monitors)
        if not batch.everything:
            self._drop_dependencies(trace, batch)
        is_stopped = trace.outcome.timed_out or trace.ending.abandoned
        if batch.cases and not (trace.ended or trace.finished or trace.garbled or is_stopped):
            self._judge_unreported(launch, batch, trace)
        share_output(trace)
        return trace

    def _selection(self, given: BoostTestArguments, batch: CaseBatch) -> list[str]:
        """Return the arguments that run the batch, with the cases that it depends on."""
        filters = list(given.filters)
        if not batch.everything:
            needed = self._listing.tree.needed_by(batch.cases)
            wanted = {*batch.cases, *(needed & self._allowed)}
            others = [case for case in self._listing.cases if case not in wanted]
            if not self._is_listed or len(others) >= len(wanted):
                # Selecting a case also turns on each one that it depends on, even a disabled one.
                filters, others = [*_filters(wanted)] or ["no such case"], [*needed - wanted]
            filters += (f"!{each}" for each in _filters(others))
        return [as_argument(f"--run_test={each}") for each in filters]

    def _drop_dependencies(self, trace: TestProcessResults, batch: CaseBatch) -> None:
        """Drop the results of the cases that ran only for the sake of those in the batch."""
        tree = self._listing.tree
        for case in tree.needed_by(batch.cases).difference(batch.cases) & trace.ended.keys():
            verdict = trace.ended.pop(case).verdict
            if verdict in _ENDS_PROCESS and not trace.finished:
                message = f'dependency test case "{case}" has the verdict {verdict}'
                skipped = CaseAttempt(verdict=Verdict.SKIPPED, message=message)
                for dependent in (each for each in batch.cases if case in tree.needed_by([each])):
                    trace.ended.setdefault(dependent, skipped)

    def _judge_unreported(
        self, launch: TestLaunch, batch: CaseBatch, trace: TestProcessResults
    ) -> None:
        """Judge a process by its exit, since its log and its report have named no case.

        The program may have redirected both, or have ended before its first case.
        """
        if not trace.outcome.ok and batch.cases[1:]:
            trace.garbled = True
            return
        trace.problem = None
        if not trace.outcome.ok:
            trace.ended = {batch.cases[0]: failure_from_exit(trace.outcome, early=False)}
            return
        given = _registered(launch)
        flags = [*given.kept, "--show_progress=yes", *self._selection(given, batch), *given.own]
        again = _bare(launch)(lambda directory: flags).outcome
        trace.began = trace.finished = again.output.count("*") >= _FULL_PROGRESS_BAR
        if trace.finished:
            trace.ended = dict.fromkeys(batch.cases, CaseAttempt(verdict=Verdict.PASSED))


def _may_fork(drawing: str) -> bool:
    """Return whether a source that the listing names calls fork().

    A child would go on writing the harness's log, and crashes at exit() if that is a file.
    """
    return any(contains(Path(file), [_FORK]) for file in set(_SOURCE.findall(drawing)))


def _registered(launch: TestLaunch) -> BoostTestArguments:
    return read_boost_arguments(launch.command[1:], launch.env)


def _bare(launch: TestLaunch) -> TestLaunch:
    """Return the launch without its arguments, since the harness's have to stand among them."""
    env = {name: value for name, value in launch.env.items() if name not in BOOST_TEST_VARIABLES}
    return replace(launch, command=launch.command[:1], env=env)


def _filters(cases: Iterable[str]) -> Iterator[str]:
    """Yield filters such as `suite/a,b`, which together name these cases."""
    by_suite: defaultdict[str, list[str]] = defaultdict(list)
    for case in sorted(cases):
        suite, slash, name = case.rpartition("/")
        by_suite[suite + slash].append(name)
    for suite, names in by_suite.items():
        for start in range(0, len(names), _NAMES_PER_ARGUMENT):
            yield suite + ",".join(names[start : start + _NAMES_PER_ARGUMENT])
