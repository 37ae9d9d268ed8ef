"""Tries other releases of ptxas, and other levels of the cell's own, on one and the same PTX."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.model.errors import HostError
from harness.model.versions import release
from harness.toolchains import (
    CondaEnv,
    PlanningHost,
    backend_toolchain,
    install_conda_env,
    installed_prefixes,
    program_in,
)
from harness.triage.bisect.releases import CUDA, package_versions, series_of
from harness.triage.bisect.search import BAD, GOOD, UNKNOWN, BisectVerdict, narrow
from harness.triage.bisect.version_search import OUTCOMES
from harness.triage.experiments.device_compile import PtxasStep
from harness.triage.experiments.experiment import PtxasChoice
from harness.triage.failure import TriageContext, TriagedFailure
from harness.triage.gpus import is_too_new_for_driver

_PACKAGE = "cuda-nvcc-tools"


def version_of(ptxas: str | Path, host: PlanningHost) -> str | None:
    """Return the version that a ptxas reports, such as 12.9.86."""
    found = re.search(r"\bV(\d+\.\d+\.\d+)", host.ask(ptxas, "--version").output)
    return found[1] if found else None


def ptxas_conda_env(series: str, host: PlanningHost) -> CondaEnv:
    """Describe the small install that has one release's ptxas and nvlink."""
    return host.conda_env(f"ptxas {series}", _PACKAGE, f"cuda-version={series}", finish=_drop_nvcc)


def _drop_nvcc(prefix: Path) -> None:
    """Remove an nvcc that has no headers, so that the install is not taken for a toolkit."""
    if nvcc := program_in(prefix, "nvcc"):
        nvcc.unlink()


def _installed(host: PlanningHost) -> dict[str, Path]:
    """Return a ptxas for each release that is in a toolkit, in the cache or on PATH."""
    toolkits = filter(None, (each.program for each in backend_toolchain(CUDA).toolkits(host)))
    directories = [*(nvcc.resolve().parent for nvcc in toolkits), *map(Path, os.get_exec_path())]
    programs = [each / f"ptxas{'.exe' * (os.name == 'nt')}" for each in directories]
    programs += filter(None, (program_in(prefix, "ptxas") for prefix in installed_prefixes()))
    found = ((version_of(each, host), each) for each in reversed(programs) if each.is_file())
    return {series_of(version): each.absolute() for version, each in found if version}


@dataclass
class AssemblerSearch:
    """The search for a release or a level of ptxas with which a failure goes away."""

    triage: TriageContext
    failure: TriagedFailure
    step: PtxasStep
    """This is the step as the cell runs it, with which the failure occurs."""
    judge: Callable[[PtxasChoice], BisectVerdict]
    verdicts: dict[str, BisectVerdict] = field(default_factory=dict)
    """These are the verdicts of the other releases that were tried."""
    _outcomes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def own_version(self) -> str:
        """Return the version of the cell's own ptxas."""
        return version_of(self.step.program, self.triage.host) or "0"

    @cached_property
    def _programs(self) -> dict[str, Path]:
        return _installed(self.triage.host)

    def passing_level(self) -> PtxasChoice | None:
        """Find and record the highest level of the cell's own ptxas that passes."""

        def at(level: int) -> PtxasChoice:
            return PtxasChoice(flags=(f"-O{level}",))

        if not self.step.level or (answer := self.judge(at(0))) is UNKNOWN:
            return None
        if answer is not GOOD:
            self.triage.note(self.failure, "The failure does not go away with ptxas -O0.")
            return None
        good, bad = narrow(0, self.step.level, lambda level: self.judge(at(level)))
        evidence = f"The failure occurs with ptxas -O{bad}, and not with ptxas -O{good}."
        self.triage.note(self.failure, evidence)
        return at(good)

    def passing_release(self, *, is_thorough: bool) -> PtxasChoice | None:
        """Find and record the nearest other release that passes.

        Unless `is_thorough`, the search ends once the likeliest few have failed.
        """
        own, offered = series_of(self.own_version), package_versions(_PACKAGE, self.triage.host)
        names = sorted({own, *self._programs, *map(series_of, offered)}, key=release)
        place = names.index(own)
        tried = self._candidates(names[:place], names[place + 1 :], is_thorough)
        if good := next((name for name in tried if self._probe(name) is GOOD), None):
            good = names[narrow(names.index(good), place, lambda n: self._probe(names[n]))[0]]
        results = [f"ptxas {n} {self._outcomes[n]}" for n in names if n in self._outcomes]
        summary = ", ".join(results) or "no other release of ptxas could be tried"
        self.triage.note(self.failure, f"On the PTX that ptxas {own} fails with, {summary}.")
        return self._choice(good) if good else None

    def _candidates(self, older: list[str], newer: list[str], is_thorough: bool) -> Iterator[str]:
        """Yield the releases of passing toolkits, then the newest, the previous and the oldest."""
        yield from (name for name in self.failure.good_toolkits or () if name in older + newer)
        for names in (newer[::-1], older[::-1], older):
            for name in names:
                yield name
                if self._probe(name) is BAD:
                    break
        yield from older + newer if is_thorough else ()

    def _probe(self, name: str) -> BisectVerdict:
        if name not in self.verdicts:
            self.verdicts[name], self._outcomes[name] = self._try(name)
        return self.verdicts[name]

    def _try(self, name: str) -> tuple[BisectVerdict, str]:
        """Return a release's verdict, and the words for it."""
        failure, host = self.failure, self.triage.host
        if failure.stage == "test" and is_too_new_for_driver(name, failure.example, host):
            return UNKNOWN, "is too new for the driver"
        if not self._provide(name):
            return UNKNOWN, "could not be installed"
        verdict = self.judge(self._choice(name))
        return verdict, OUTCOMES.get(verdict, "cannot build it")

    def _choice(self, name: str) -> PtxasChoice:
        return PtxasChoice(release=name, program=str(self._programs[name]))

    def _provide(self, name: str) -> bool:
        """Install a release unless it is here, and keep it from eviction. Say if it is here now."""
        runner, host = self.triage.runner, self.triage.host
        if name in self._programs:
            runner.keep(self._programs[name].parents[1])
            return self._programs[name].is_file()
        conda_env = ptxas_conda_env(name, host)

        def say(text: str) -> None:
            runner.cache.say(f"{conda_env.name}: {text}")

        with suppress(HostError):
            runner.keep(conda_env.prefix)
            install_conda_env(conda_env, say, runner.context.stop, offline=host.offline)
            if program := program_in(conda_env.prefix, "ptxas"):
                self._programs[name] = program
        return name in self._programs
