"""Bisects the releases of CUDA, with a host compiler that each accepts."""

from collections import Counter
from dataclasses import dataclass, field, replace

from harness.matrix import parse_named_compiler, vary_cell
from harness.model.findings import FindingKind
from harness.model.matrix import Cell, CompilerRequest
from harness.model.results import CellStatus
from harness.model.versions import release, satisfies
from harness.toolchains import FAMILIES, TABLES, host_compilers
from harness.triage import condition
from harness.triage.bisect.releases import CUDA, cuda_releases, known_cuda_between, series_of
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN
from harness.triage.bisect.version_search import VersionSearch, VersionTrial
from harness.triage.experiments.experiment import Experiment, ExperimentResult
from harness.triage.experiments.toolkit_headers import ToolkitHeaders
from harness.triage.failure import TriageContext, TriagedFailure, differences
from harness.triage.gpus import is_too_new_for_driver

_NEWEST_TRIED = 2
_ENOUGH_ALIKE = 2
_NO_ANSWER = VersionTrial(verdict=UNKNOWN, outcome="gives no answer")
_NOT_THE_TOOLKIT = (
    FindingKind.UNDEFINED_BEHAVIOUR,
    FindingKind.BEHAVIOUR_DIFFERS,
    FindingKind.UNKNOWN,
)


def bisect_toolkits(triage: TriageContext, failure: TriagedFailure) -> None:
    """Find the release of CUDA in which the failure begins, and any in which it is gone again.

    If the project is at fault, only the releases after one that passed in the run are searched.
    """
    toolchain = triage.results[failure.example.id].toolchain
    if failure.good_toolkits is not None or not (toolchain and toolchain.cuda):
        return
    is_thorough = failure.kind not in _NOT_THE_TOOLKIT and failure.stage != "configure"
    search = _ToolkitSearch(triage, failure)
    search.add_releases()
    own = CUDA + series_of(toolchain.cuda)
    search.search_older(own, is_thorough)
    search.search_newer(own, is_thorough)
    search.record_other_headers()
    search.record_trials("releases of CUDA")
    judged = (name for name in search.names if name in search.known or name in search.trials)
    good = (name for name in judged if search.probe(name) is GOOD)
    if failure.reproduces:
        failure.good_toolkits = [name.removeprefix(CUDA) for name in good]


@dataclass
class _ToolkitSearch(VersionSearch):
    """A search among the releases of CUDA."""

    other_headers: dict[str, ToolkitHeaders] = field(default_factory=dict)
    """The builds with these releases read the headers of another."""

    def add_releases(self) -> None:
        """Add the releases that can be had, with the verdicts that the run has for some."""
        triage, failure, example = self.triage, self.failure, self.failure.example
        verdicts = dict.fromkeys(triage.good_ids(failure), GOOD)
        verdicts |= {cell.id: answer for cell, answer in failure.extra_cells}
        verdicts |= dict.fromkeys(failure.cells, BAD)
        for series in cuda_releases(triage.host):
            self.add(CUDA + series, vary_cell(example, {CUDA: series}), release(series))
        own = triage.results[example.id].toolchain
        assert own
        # The example comes last, in case another cell has another patch of its release.
        for cell in (*(c for c in triage.cells.values() if c.id != example.id), example):
            toolchain, verdict = triage.results[cell.id].toolchain, verdicts.get(cell.id)
            is_alike = differences(cell, example) <= {CUDA} and verdict in (GOOD, BAD)
            if is_alike and verdict and toolchain and toolchain.cuda:
                series = series_of(toolchain.cuda)
                self.add(CUDA + series, cell, release(series))
                self.known[CUDA + series] = verdict
                is_valid = self._has_own_headers(failure.experiment(cell), triage.seen[cell.id])
                if not is_valid and series != series_of(own.cuda or ""):
                    del self.known[CUDA + series]
                    self.trials[CUDA + series] = _NO_ANSWER

    def search_older(self, own: str, is_thorough: bool) -> None:
        """Find where the failure begins, up to the release `own`."""
        older = self.around(own)[0]
        good = next((name for name in reversed(older) if self.known.get(name) is GOOD), None)
        later = self.around(good)[1] if good else self.names
        bad = next(name for name in later if self.known.get(name) is BAD)
        if not good and is_thorough:
            # Most such failures come with an upgrade, so the previous release is tried first.
            older = self.around(bad)[0]
            good = self.first_good(reversed(older)) or self.first_good(older)
        if good:
            self.find_start(good, bad, condition.first_toolkit_step(self.triage, self.failure))

    def search_newer(self, own: str, is_thorough: bool) -> None:
        """Find where the failure is gone again, after the release `own`."""
        newer = self.around(own)[1]
        good = next((name for name in newer if self.known.get(name) is GOOD), None)
        if not good and is_thorough:
            usable = [name for name in reversed(newer) if not self._is_too_new(name)]
            for name in (name for name in newer if name not in usable):
                self.probe(name)
            good = self.first_good(usable[:_NEWEST_TRIED])
        if good:
            self.find_end(good, own)

    def between(self, older: str, newer: str) -> list[str]:
        """Return the releases between two, with those that exist and cannot be installed."""
        inner = {*super().between(older, newer), *known_cuda_between(older, newer)}
        return sorted(inner, key=lambda name: release(name.removeprefix(CUDA)))

    def try_version(self, name: str) -> VersionTrial:
        """Try a release, and with an older host compiler if it refuses the cell's."""
        if self._is_too_new(name):
            return VersionTrial(verdict=UNKNOWN, outcome="is too new for the driver")
        if self._would_read_other_headers(name):
            return VersionTrial(verdict=UNKNOWN, outcome="")
        seen = self.observe(cell := self.cells[name])
        older = self._accepted_compiler(name) if seen.status is CellStatus.EXCLUDED else None
        if not older:
            return self.trial_of(cell, seen)
        cell = vary_cell(cell, {"compiler": older})
        trial = self.trial_of(cell, self.observe(cell))
        if trial.verdict is GOOD:
            control = vary_cell(self.failure.example, {"compiler": older})
            if self.failure.judge(self.observe(control)) is not BAD:
                why = f"needs {older.name}, with which the failure was not reproduced"
                return VersionTrial(verdict=UNKNOWN, outcome=why)
        return replace(trial, outcome=f"{trial.outcome} with {older.name}")

    def trial_of(self, cell: Cell, seen: ExperimentResult) -> VersionTrial:
        """Judge the result of a cell, unless it was built with another release's headers."""
        is_valid = self._has_own_headers(self.experiment(cell), seen)
        return super().trial_of(cell, seen) if is_valid else _NO_ANSWER

    def _has_own_headers(self, experiment: Experiment, seen: ExperimentResult) -> bool:
        """Return whether a build read only its own release's headers. Record any others."""
        goals = self.experiment(experiment.cell).goals
        if headers := self.triage.runner.other_toolkit_headers(experiment, seen, goals):
            assert seen.toolchain and seen.toolchain.cuda
            self.other_headers[CUDA + series_of(seen.toolchain.cuda)] = headers
        return not headers

    def _would_read_other_headers(self, name: str) -> bool:
        """Return whether so many releases read the same headers that this one would too."""
        counts = Counter(self.other_headers.values())
        fixed = (headers for headers, count in counts.items() if count >= _ENOUGH_ALIKE)
        return any(CUDA + headers.series != name for headers in fixed)

    def record_other_headers(self) -> None:
        """Record which releases were built with the headers of another."""
        for headers in dict.fromkeys(self.other_headers.values()):
            names = ", ".join(n for n in self.names if self.other_headers.get(n) == headers)
            self.triage.note(
                self.failure,
                f"With {names}, the build reads the headers of CUDA {headers.series} in "
                f"{headers.directory}, so it says nothing about the release. Have the project "
                "take its include path from find_package(CUDAToolkit).",
            )

    def _is_too_new(self, name: str) -> bool:
        """Return whether the case has to run, and the driver cannot run this release's programs."""
        series, needs_gpu = name.removeprefix(CUDA), self.failure.stage == "test"
        return needs_gpu and is_too_new_for_driver(series, self.cells[name], self.triage.host)

    def _accepted_compiler(self, name: str) -> CompilerRequest | None:
        """Return a host compiler that a release accepts, if it refuses the cell's.

        The newest one on this host is preferred to one that has to be installed.
        """
        example, host = self.failure.example, self.triage.host
        toolchain = self.triage.results[example.id].toolchain
        assert toolchain
        limits = TABLES["cuda_releases"].get(name.removeprefix(CUDA), {}).get("hosts", {})
        family, limit = toolchain.compiler, limits.get(toolchain.compiler, "")
        if satisfies(toolchain.version, limit):
            return None
        floor = self.triage.original.matrix.minimum.get(family, "0")
        versions = [each.version for each in host_compilers(host).of(FAMILIES[family])]
        versions.sort(key=release, reverse=True)
        versions += map(str, range(release(toolchain.version)[0] - 1, 0, -1))
        fitting = (v for v in versions if satisfies(v, limit) and satisfies(v, f">={floor}"))
        return next((parse_named_compiler(family + version) for version in fitting), None)
