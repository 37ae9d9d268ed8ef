"""Lists and times the benchmarks of a Google Benchmark program."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.compare.benchmarks.program import (
    BenchmarkProgram,
    BenchmarkProgramError,
    BenchmarkReadings,
    IgnoredFlagsError,
    UntimedBenchmark,
    checked_time,
    numbered_apart,
)
from harness.compare.benchmarks.verdict import BenchmarkTime

_LIST = ("--benchmark_list_tests=true", "--benchmark_format=console")
_EVERYTHING = "--benchmark_filter=."
_NOTHING = "--benchmark_filter=^harness-matches-nothing$"
_NO_MATCH = "Failed to match any benchmarks"
# One iteration goes first, whose cold time would otherwise end the search for an iteration count.
_WARM_UP = "--benchmark_min_warmup_time=0.000000001"
# Before version 1.8, this may have no unit.
_MIN_TIME = "--benchmark_min_time=0.005"
_REPETITIONS = 3
# A project's own values of these are meant for a smoke test, or for reports of its own.
_REPLACED = re.compile(
    r"--benchmark_(min_time|repetitions|dry_run|list_tests|enable_random_interleaving|format"
    r"|out|out_format|(report|display)_aggregates_only)(=|$)"
)
_ASKS_FOR_REAL_TIME = re.compile(r"/(real|manual)_time(/threads:\d+)?$")
_ASKS_FOR_PROCESS_TIME = re.compile(r"/process_time(/threads:\d+)?$")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_Row = Mapping[str, Any]


@dataclass(kw_only=True, eq=False)
class GoogleBenchmarkProgram(BenchmarkProgram):
    """A program that uses Google Benchmark."""

    marks = (
        b"benchmark_list_tests",
        b"RunSpecifiedBenchmarks",
        b"RegisterBenchmarkInternal",
        b"libbenchmark_main",
    )
    libraries = ("benchmark", "benchmark_main")
    seconds_each = 0.025

    listed: dict[str, str] = field(default_factory=dict)
    """This maps each name to the program's own, which several benchmarks may share."""
    warm_up: tuple[str, ...] = ()
    """This holds the flag for a warm-up, which version 1.7 brought."""

    def list_benchmarks(self, timeout: float) -> list[str]:
        own = [*self._own_arguments(), *_LIST]
        try:
            chatter = self._ask([*own, _NOTHING, _WARM_UP], timeout)
            has_own = any(word.startswith("--benchmark_min_warmup_time") for word in own)
            self.warm_up = () if has_own else (_WARM_UP,)
        except BenchmarkProgramError as error:
            if "benchmark_min_warmup_time" not in str(error):
                raise
            chatter = self._ask([*own, _NOTHING], timeout)
        if _NO_MATCH not in chatter:
            raise IgnoredFlagsError(
                "it links Google Benchmark, but ignores --benchmark_filter. If it has benchmarks, "
                "have main() call benchmark::Initialize, and RunSpecifiedBenchmarks with no filter"
            )
        # Whatever else main() prints comes with an empty list too, or differs from run to run.
        others = set(_lines(chatter))
        if _NO_MATCH in (listing := self._ask(own, timeout)):
            # A smoke test that selects nothing only shows that the program starts.
            listing = self._ask(own := [*own, _EVERYTHING], timeout)
        lines = [line for line in _lines(listing) if line not in others]
        if len(others) > 1:
            again = set(_lines(self._ask(own, timeout)))
            lines = [line for line in lines if line in again]
        lines = [line for line in lines if not line.startswith(_NO_MATCH)]
        self.listed = dict(zip(numbered_apart(lines), lines, strict=True))
        return list(self.listed)

    def _own_arguments(self) -> list[str]:
        return [word for word in self.start.arguments if not _REPLACED.match(word)]

    def _arguments(self, names: Sequence[str], report: Path, *, repeat: bool) -> list[str]:
        patterns = dict.fromkeys(_as_pattern(self.listed[name]) for name in names)
        return [
            *self._own_arguments(),
            f"--benchmark_filter=^({'|'.join(patterns)})$",
            _MIN_TIME,
            *self.warm_up,
            f"--benchmark_repetitions={_REPETITIONS if repeat or not self.warm_up else 1}",
            "--benchmark_report_aggregates_only=false",
            f"--benchmark_out={report}",
            "--benchmark_out_format=json",
        ]

    def _read(self, report: str, names: Sequence[str]) -> BenchmarkReadings:
        # Unlike msgspec, this accepts the NaN of a counter, and control characters in a name.
        parsed = json.loads(report, strict=False)
        if parsed["context"].get("dry_run"):
            raise ValueError("it is that of a dry run. Unset BENCHMARK_DRY_RUN")
        rows = (row for row in parsed["benchmarks"] if row.get("aggregate_name", "mean") == "mean")
        by_instance: defaultdict[tuple[int, int, str], list[_Row]] = defaultdict(list)
        for row in rows:
            place = row.get("family_index", 0), row.get("per_family_instance_index", 0)
            by_instance[*place, row["run_name"]].append(row)
        readings = {}
        by_name = sorted(by_instance, key=lambda key: (key[2], key))
        for own_name, instances in groupby(by_name, key=lambda key: key[2]):
            namesakes = (name for name, listed in self.listed.items() if listed == own_name)
            for name, instance in zip(namesakes, instances, strict=False):
                readings[name] = self._reading(own_name, by_instance[instance])
        return readings

    def _reading(self, name: str, rows: Sequence[_Row]) -> BenchmarkTime | UntimedBenchmark:
        for row in rows:
            if row.get("error_occurred"):
                return UntimedBenchmark(row.get("error_message") or "it reported an error")
        for row in rows:
            if row.get("skipped") is True:
                return UntimedBenchmark(row.get("skip_message", ""), is_error=False)
        # A benchmark may insist on reporting nothing but its aggregates.
        runs = [row for row in rows if "aggregate_name" not in row] or rows
        runs = runs if self.warm_up else runs[1:] or runs
        real = [row["real_time"] * _SECONDS[row["time_unit"]] for row in runs]
        cpu = [row["cpu_time"] * _SECONDS[row["time_unit"]] for row in runs]
        if _ASKS_FOR_PROCESS_TIME.search(name):
            return checked_time(BenchmarkTime(fmean(cpu)))
        if _ASKS_FOR_REAL_TIME.search(name) or not all(each > 0 for each in cpu):
            return checked_time(BenchmarkTime(fmean(real)))
        least_wait = min(a / b for a, b in zip(real, cpu, strict=True))
        return checked_time(BenchmarkTime(fmean(real), fmean(cpu), least_wait))


def _lines(output: str) -> list[str]:
    return [line.removesuffix("\r") for line in output.split("\n") if line.strip()]


def _as_pattern(name: str) -> str:
    """Return a POSIX extended expression for a name. It may escape only what is special."""
    escaped = re.sub(r"[.\[\\()*+?{|^$]", r"\\\g<0>", name)
    # Bytes that were not UTF-8 have been replaced, and so can only be matched loosely.
    return re.sub(r"[\]}]", r"[\g<0>]", escaped).replace("\ufffd", ".+")
