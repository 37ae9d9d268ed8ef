"""Compares the benchmarks of two built sides, from finding their programs to the verdicts."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from importlib import import_module

from msgspec import structs

from harness.compare.benchmarks.changed_files import CellFiles
from harness.compare.benchmarks.exclusive import BenchmarkDevices, choose_devices, whole_host
from harness.compare.benchmarks.identity import BuildDifferences, loaded_files
from harness.compare.benchmarks.program import (
    BenchmarkProgram,
    BenchmarkProgramError,
    IgnoredFlagsError,
)
from harness.compare.benchmarks.recognition import (
    benchmark_options,
    benchmark_programs,
    unbuilt_benchmarks,
)
from harness.compare.benchmarks.records import BenchmarkComparison, BenchmarkSettings
from harness.compare.benchmarks.rounds import BenchmarkRounds, ProgramPair, TimedBenchmark
from harness.compare.side import BuiltSide
from harness.model.comparison import BenchmarkChange, SpeedVerdict
from harness.model.results import GpuDevice, counted, first_few
from harness.system.orphans import ProcessTag
from harness.system.tempdirs import scratch_dir
from harness.testing import CaseSelection, InvalidTestRegistration, program_starts

IDENTICAL = "the programs, their libraries and their inputs are identical"
_NO_SCIPY = "timing benchmarks needs SciPy. Install matrix-harness with its extra [compare]."
_LEAST_LISTING_SECONDS = 20.0
_Sides = Sequence[BenchmarkProgram]
"""These are the old side's program and the new side's, or the only one that there is."""


def compare_benchmarks(
    old: BuiltSide, new: BuiltSide, settings: BenchmarkSettings
) -> BenchmarkComparison:
    """Time the benchmarks of both sides against each other. Raise RunStopped on a signal."""
    with ExitStack() as held:
        comparison = _PairOfSides(old, new, settings, held)
        comparison.compare()
    return comparison.result()


@dataclass
class _PairOfSides:
    """The two sides while their benchmarks are compared, and all that has been found so far."""

    old: BuiltSide
    new: BuiltSide
    settings: BenchmarkSettings
    held: ExitStack
    changes: dict[tuple[str, str], BenchmarkChange] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._context = self.new.run.context
        self._gpus: dict[GpuDevice, None] = {}
        self._fixture_failures: dict[tuple[str, str], str] = {}
        """This has an entry, which may be empty, for each side's fixture tests that are known."""
        files = (CellFiles(side.built, side.run.model) for side in (self.old, self.new))
        self._differences = BuildDifferences(*files)

    def compare(self) -> None:
        """List the benchmarks of every program, and run the rounds of those that need any."""
        programs: defaultdict[str, list[BenchmarkProgram]] = defaultdict(list)
        try:
            for side in (self.old, self.new):
                for program in self._programs_of(side):
                    programs[program.start.name].append(program)
        except InvalidTestRegistration as error:
            self.errors.append(f"the benchmarks of {side.name} cannot be found: {error}")
            return
        if not programs:
            run = self.new.run
            if options := benchmark_options(run.model, run.workspace.sources.scan):
                advice = " or ".join(f"-D {name}=ON" for name in options)
                self.notes.append(f"no benchmark was built, so none was timed. Try {advice}.")
            return
        devices = {name: self._devices(sides) for name, sides in programs.items()}
        self.settings.progress(f"listing the benchmarks of {counted(len(programs), 'program')}")
        timed: list[TimedBenchmark] = []
        with whole_host(self._context, list(self._gpus)):
            deadline = time.monotonic() + self.settings.budget
            for binary, sides in programs.items():
                names = self._list(sides, devices[binary], self.settings.budget / len(programs))
                timed += self._needing_rounds(sides, names)
            seconds = deadline - time.monotonic()
        if self.settings.globs and not self.changes and not self.errors:
            self.notes.append(f"no benchmark matches --filter {first_few(self.settings.globs)}")
        if timed:
            # A rule for one benchmark may have asked for further GPUs.
            with whole_host(self._context, list(self._gpus)):
                self._run_rounds(timed, seconds)

    def result(self) -> BenchmarkComparison:
        """Return what was found, without the secrets that a program may have printed."""
        redact = self._context.directory.redactor.text
        changes = (
            structs.replace(change, reason=change.reason and redact(change.reason))
            for change in self.changes.values()
        )
        return BenchmarkComparison(
            changes=tuple(changes),
            errors=tuple(map(redact, dict.fromkeys(self.errors))),
            notes=tuple(map(redact, dict.fromkeys(self.notes))),
        )

    def _programs_of(self, side: BuiltSide) -> Iterator[BenchmarkProgram]:
        context, only = self._context, self.settings.only
        if (unbuilt := unbuilt_benchmarks(side.built, side.run.model)) and only is None:
            self.notes.append(
                f"the build leaves out {first_few(unbuilt)}. To compare those benchmarks, "
                'write targets = ["all", "that_target"] under [project].'
            )
        if not (frameworks := benchmark_programs(side.built)):
            return
        options = context.options
        starts, notes = program_starts(
            side.built, frameworks, options.selection, options.policy.timeout, context.stop
        )
        self.notes += notes
        scratch, mark = self.held.enter_context(scratch_dir()), ProcessTag()
        self.held.callback(mark.kill_all)
        for start in starts:
            context.directory.redactor.learn(start.env.items())
            if start.rule.skip and not start.rules.vary:
                self.notes.append(f"{start.name} is skipped by a rule: {start.rule.skip}")
            elif only is None or any(binary == start.name for binary, _ in only):
                yield frameworks[start.program](
                    side=side.name, start=start, scratch=scratch, stop=context.stop, mark=mark
                )

    def _devices(self, sides: _Sides) -> BenchmarkDevices:
        """Choose the GPUs of the programs, and show them those."""
        devices = choose_devices([program.start for program in sides], self._context.host)
        self._gpus |= dict.fromkeys(devices.devices)
        for program in sides:
            program.variables = devices.variables(program.start)
        return devices

    def _list(self, sides: _Sides, devices: BenchmarkDevices, share: float) -> Sequence[str]:
        """Give each selected benchmark a row, and name those that both sides have."""
        binary, listings = sides[0].start.name, []
        for program in sides:
            start = program.start
            if start.build.cannot_run or start.is_mpi:
                return self._leave_out(binary, devices.shortage, self.notes)
            try:
                self._set_up(program)
                timeout = min(start.timeout, max(share, _LEAST_LISTING_SECONDS))
                listings.append(dict.fromkeys(program.list_benchmarks(timeout)))
            except IgnoredFlagsError as error:
                return self._leave_out(binary, str(error), self.notes)
            except BenchmarkProgramError as error:
                if devices.shortage:
                    return self._leave_out(binary, devices.shortage, self.notes)
                why = f"it cannot list its benchmarks in {program.side}: {error}"
                return self._leave_out(binary, why, self.errors)
        names = self._selected(sides[-1], {n: None for each in listings[::-1] for n in each})
        common = []
        for name in names:
            having = [program for program, own in zip(sides, listings, strict=True) if name in own]
            self._add(binary, name, f"only {having[0].side} has it")
            common += [name] if having[1:] else []
        return common

    def _selected(self, program: BenchmarkProgram, names: Mapping[str, None]) -> list[str]:
        start, only = program.start, self.settings.only
        chosen = CaseSelection(globs=self.settings.globs).among(start.binary, list(names))
        return [name for name in chosen if only is None or (start.name, name) in only]

    def _set_up(self, program: BenchmarkProgram) -> None:
        """Run the set-ups of the program's fixtures, and have their clean-ups run at the end."""
        fixtures, stop = program.start.fixtures, self._context.stop
        known = self._fixture_failures
        for clean_up in (each for each in reversed(fixtures) if each.is_clean_up):
            if (program.side, clean_up.name) not in known:
                known[program.side, clean_up.name] = ""
                self.held.callback(clean_up.run_as_test, stop, program.mark)
        for set_up in (each for each in fixtures if not each.is_clean_up):
            if (program.side, set_up.name) not in known:
                known[program.side, set_up.name] = set_up.run_as_test(stop, program.mark)
            if failure := known[program.side, set_up.name]:
                raise BenchmarkProgramError(f"its fixture's set-up {set_up.name} failed: {failure}")

    def _needing_rounds(self, sides: _Sides, names: Sequence[str]) -> Iterator[TimedBenchmark]:
        """Settle the benchmarks that need no run or can have none, and yield the others."""
        binary = sides[0].start.name
        # Benchmarks can share a process only under the same rules.
        by_rules: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in names:
            by_rules[tuple(id(program.start.rules.of(name)) for program in sides)].append(name)
        for group in by_rules.values():
            old, new = (replace(each, start=each.start.for_case(group[0])) for each in sides)
            verdict, why = SpeedVerdict.UNCLEAR, self._devices((old, new)).shortage
            if skip := new.start.rule.skip or old.start.rule.skip:
                why = f"it is skipped by a rule: {skip}"
            elif self._differences.are_identical(old.start, new.start):
                verdict, why = SpeedVerdict.SAME, IDENTICAL
            elif why:
                self.notes.append(f"{binary} was not timed: {why}")
            else:
                olds, news = ({p.start.program, *loaded_files(p.start)} for p in (old, new))
                old.own_files, new.own_files = olds - news, news - olds
            pair = ProgramPair(binary, (old, new), max(old.start.timeout, new.start.timeout))
            for name in group:
                self._add(binary, name, why, verdict)
                if not why:
                    yield TimedBenchmark(pair, name)

    def _run_rounds(self, timed: Sequence[TimedBenchmark], seconds: float) -> None:
        try:
            import_module("scipy.special")
        except ImportError:
            self.errors.append(_NO_SCIPY)
            for each in timed:
                self._add(each.pair.binary, each.name, "SciPy is not installed")
            return
        settings = replace(self.settings, budget=seconds)
        changes, errors = BenchmarkRounds(timed, settings, random.Random()).run()
        self.changes |= {(change.binary, change.name): change for change in changes}
        self.errors += errors
        if undecided := sum(each.is_open for each in timed):
            self.notes.append(
                f"the budget of {self.settings.budget:.3g} s ended with "
                f"{counted(undecided, 'benchmark')} undecided. Raise --budget, or use --filter."
            )

    def _leave_out(self, binary: str, why: str, messages: list[str]) -> Sequence[str]:
        """Give a program whose benchmarks are not known one row, under its own name."""
        messages.append(f"{binary} was not timed: {why}")
        names = [name for own, name in self.settings.only or () if own == binary]
        for name in names or [binary]:
            self._add(binary, name, why)
        return ()

    def _add(
        self, binary: str, name: str, reason: str, verdict: SpeedVerdict = SpeedVerdict.UNCLEAR
    ) -> None:
        is_same = verdict is SpeedVerdict.SAME
        self.changes[binary, name] = BenchmarkChange(
            binary=binary,
            name=name,
            ratio=1.0 if is_same else None,
            interval=(1.0, 1.0) if is_same else None,
            verdict=verdict,
            reason=reason,
        )
