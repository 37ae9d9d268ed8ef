"""Lists and times the benchmarks of an NVBench program. Each state counts as one benchmark."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from harness.compare.benchmarks.nvbench_arguments import (
    NvbenchAxis,
    NvbenchChoice,
    parse_nvbench_arguments,
)
from harness.compare.benchmarks.program import (
    BenchmarkProgram,
    BenchmarkProgramError,
    BenchmarkReadings,
    UntimedBenchmark,
    checked_time,
    numbered_apart,
)
from harness.compare.benchmarks.verdict import BenchmarkTime

# Older versions lack these. With throttled samples dropped, a short run could be left with none.
_IF_KNOWN = (("--no-batch",), ("--throttle-threshold", "0"))
_TIMES = ("nv/cold/time/gpu/mean", "nv/cpu_only/time/cpu/mean", "nv/batch/time/gpu/mean")
_ERROR = "Unexpected error"
_Json = Mapping[str, Any]


class _NvbenchState(NamedTuple):
    """One benchmark of the program, with one value for each of its axes."""

    number: int
    name: str
    axes: tuple[NvbenchAxis, ...]
    """Each of these has a single value."""
    options: tuple[str, ...]


@dataclass(kw_only=True, eq=False)
class NvbenchProgram(BenchmarkProgram):
    """A program that uses NVBench."""

    marks = (b"NVBench encountered", b"7nvbench13option_parser", b"option_parser@nvbench")
    libraries = ("nvbench",)
    seconds_each = 0.02

    states: dict[str, _NvbenchState] = field(default_factory=dict)
    brief: list[str] = field(default_factory=list)
    """These options keep a measurement short, whatever its stopping criterion is."""

    def list_benchmarks(self, timeout: float) -> list[str]:
        own, choices = parse_nvbench_arguments(self.start.arguments)
        listing = self._ask([*own, "--jsonlist-benches"], timeout)
        manual = self._ask([*own, "--help"], timeout)
        known = (flags for flags in _IF_KNOWN if flags[0] in manual)
        self.brief = ["--timeout", str(self.seconds_each), *(w for flags in known for w in flags)]
        try:
            begin = re.search(r'\{\s*"benchmarks"', listing)
            parsed = json.JSONDecoder().raw_decode(listing, begin.start())[0] if begin else {}
            states = [
                s for choice in choices for s in _states(parsed.get("benchmarks", ()), choice)
            ]
        except (ValueError, LookupError, TypeError) as error:
            raise BenchmarkProgramError(f"its list or arguments cannot be read: {error}") from None
        names = ("/".join([each.name, *(axis.label for axis in each.axes)]) for each in states)
        self.states = dict(zip(numbered_apart(names), states, strict=True))
        return list(self.states)

    def _arguments(self, names: Sequence[str], report: Path, *, repeat: bool) -> list[str]:
        words = [*parse_nvbench_arguments(self.start.arguments)[0], "--json", str(report)]
        for state in (self.states[name] for name in names):
            words += ["--benchmark", str(state.number), *state.options, *self.brief]
            words += [word for axis in state.axes for word in axis.selecting()]
        return words

    def _read(self, report: str, names: Sequence[str]) -> BenchmarkReadings:
        readings = {}
        for name, benchmark in zip(names, json.loads(report)["benchmarks"], strict=True):
            # A value that the command line cannot spell has run beside the others of its axis.
            texts = {(a.name, a.values[0]) for a in self.states[name].axes if not a.is_number}
            for state in benchmark["states"] or ():
                if texts <= {(each["name"], each["value"]) for each in state["axis_values"] or ()}:
                    readings[name] = _reading(state)
                    break
        return readings


def _states(benchmarks: Sequence[_Json], choice: NvbenchChoice) -> Iterator[_NvbenchState]:
    """Yield the states that one `--benchmark` selects, or that a command without any does."""
    if choice.benchmark is not None:
        named = [
            each for each in benchmarks if choice.benchmark in (each["name"], f"{each['index']}")
        ]
        if not (benchmarks := named[:1]):
            raise ValueError(f"it has no benchmark '{choice.benchmark}'")
    for benchmark in benchmarks:
        axes = [choice.narrowed(_axis(axis)) for axis in benchmark["axes"] or ()]
        singles = ([axis._replace(values=(value,)) for value in axis.values] for axis in axes)
        for state in product(*singles):
            yield _NvbenchState(benchmark["index"], benchmark["name"], state, choice.options)


def _axis(listed: _Json) -> NvbenchAxis:
    # The input string of a float is rounded.
    key = "value" if listed["type"] == "float64" else "input_string"
    values = tuple(str(value[key]) for value in listed["values"] or ())
    return NvbenchAxis(listed["name"], listed["type"], listed["flags"], values)


def _reading(state: _Json) -> BenchmarkTime | UntimedBenchmark:
    if state["is_skipped"]:
        reason = state["skip_reason"].strip().partition("\n")[0]
        return UntimedBenchmark(reason, is_error=reason.startswith(_ERROR))
    summaries = {summary["tag"]: summary for summary in state["summaries"] or ()}
    if not (tag := next((tag for tag in _TIMES if tag in summaries), None)):
        return UntimedBenchmark("it reported no time. Have it call state.exec")
    values = (float(each["value"]) for each in summaries[tag]["data"] if each["name"] == "value")
    return checked_time(BenchmarkTime(next(values, math.nan)))
