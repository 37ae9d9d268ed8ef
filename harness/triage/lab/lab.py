"""The one door to experiments. It may be used from many threads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock, RLock
from typing import TypeVar

from harness.engine.kit import kept_in
from harness.model.errors import Stopped
from harness.model.matrix import Cell
from harness.model.results import Status
from harness.system.files import digest
from harness.system.interrupts import as_completed
from harness.triage.lab.build import Build
from harness.triage.lab.experiment import TAME, Experiment, Mix, Observation, summary
from harness.triage.lab.jobs import Job
from harness.triage.lab.mixing import Mixer
from harness.triage.lab.notebook import Notebook
from harness.triage.lab.rig import Rig

_T = TypeVar("_T")
_R = TypeVar("_R")
# A later triage may have a network, or more room.
_TEMPORARY = (Status.UNAVAILABLE, Status.INTERRUPTED)


class Lab:
    def __init__(self, rig: Rig, notebook: Notebook) -> None:
        self.notebook, self.context, self._rig = notebook, rig.context, rig
        self.scratch = rig.scratch
        self._guard = Lock()
        self._locks: defaultdict[Path, RLock] = defaultdict(RLock)
        self._builds: dict[Path, Build | None] = {}
        self._mixers: dict[Path, Mixer] = {}
        self._compiled: dict[Path, Job] = {}

    def observe(self, experiment: Experiment) -> Observation:
        """Raises Stopped, as all of these do."""
        return self.notebook.recall(
            experiment.key,
            str(experiment),
            Observation,
            lambda: self._conduct(experiment),
            lambda seen: seen.status not in _TEMPORARY,
        )

    def prepare(self, experiments: Sequence[Experiment]) -> None:
        """Compiles side by side what these mixes need. They share a tree, and so link in turn."""

        def compile_for(experiment: Experiment) -> None:
            if experiment.mix and not self.notebook.latest(experiment.key, Observation):
                build = self._built(replace(experiment, cases=()))
                for name in experiment.mix.own:
                    self._variant(build, name, experiment.mix.flags)

        self.each(compile_for, experiments)

    def each(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Side by side. The slots limit what they run at once."""
        with ThreadPoolExecutor(self.context.slots.jobs + 1) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                for future in as_completed(futures):
                    # The error that has stopped this one may be yet to come from another.
                    with suppress(Stopped):
                        future.result()
            except BaseException:
                self.context.stop.set()
                raise
        return [future.result() for future in futures]

    def build_of(self, cell: Cell, goals: tuple[str, ...] = ()) -> Build | None:
        """Up to date. None if it does not get as far as building."""
        return self._built(Experiment(cell=cell, goals=goals))

    def objects(self, cell: Cell, binaries: Sequence[str] = ()) -> dict[str, str]:
        """Each with its source."""

        def listed() -> dict[str, str]:
            if not (build := self.build_of(cell)):
                return {}
            commands = ((name, build.command(name)) for name in build.objects(binaries))
            return {name: build.mask.text(each.source) for name, each in commands if each}

        key, what = digest([repr(cell), binaries]), f"{cell.id}: listing its objects"
        return self.notebook.recall(key, what, dict[str, str], listed, bool)

    def compile(self, cell: Cell, name: str, flags: Sequence[str]) -> Job:
        """One object, with these flags added and with no warning made an error."""
        file, added = name.rpartition("/")[2], summary(flags) or "no -Werror"
        return self.notebook.recall(
            digest([repr(cell), name, flags]),
            f"{cell.id}: compiling {file} with {added}",
            Job,
            lambda: self._variant(self.build_of(cell), name, flags)[1],
            lambda job: job.code is not None,
        )

    def object_file(self, cell: Cell, name: str, flags: Sequence[str]) -> Path | None:
        """What `compile` makes. It lasts as long as this triage."""
        file, job = self._variant(self.build_of(cell), name, flags)
        return file if job.code == 0 else None

    def _lock(self, path: Path) -> RLock:
        with self._guard:
            return self._locks[path]

    def _home(self, experiment: Experiment) -> Path:
        return self._rig.work_of(experiment) / experiment.cell.id

    def _conduct(self, experiment: Experiment) -> Observation:
        with self._lock(self._home(experiment)):
            if experiment.mix and (why := self._mix(experiment, experiment.mix)):
                return Observation(status=Status.BUILD_FAILED, reason=why)
            return self._rig.conduct(experiment)

    def _built(self, experiment: Experiment) -> Build | None:
        with self._lock(home := self._home(experiment)):
            if home not in self._builds:
                self._rig.keep(home)
                seen = self._rig.conduct(experiment)
                kit = kept_in(home) if seen.status in (Status.BUILT, Status.BUILD_FAILED) else None
                mask = self._rig.mask(home.parent, kit.original) if kit else None
                self._builds[home] = Build(kit, self.context, mask) if kit and mask else None
            return self._builds[home]

    def _mix(self, experiment: Experiment, mix: Mix) -> str | None:
        """Or says why not."""
        build = self._built(replace(experiment, cases=()))
        donor = self.build_of(mix.donor) if mix.donor else build
        if not (build and donor):
            return "it does not build"
        wanted = dict.fromkeys(mix.own, mix.flags) if mix.flags else {}
        files = {name: donor.folder / name for name in mix.others if mix.donor}
        wanted |= {name: TAME for name in mix.others if not mix.donor}
        made = self.each(lambda name: self._variant(build, name, wanted[name]), wanted)
        if failed := next((job for _, job in made if job.code != 0), None):
            return f"{failed.output} does not compile"
        files |= {job.output: file for file, job in made}
        if not all(each.is_file() for n, f in files.items() for each in (f, build.folder / n)):
            return "an object is missing"
        self._mixers.setdefault(build.folder, Mixer(build, self.scratch)).arrange(files)
        return None

    def _variant(self, build: Build | None, name: str, flags: Sequence[str]) -> tuple[Path, Job]:
        file = self.scratch / f"{digest([build and build.folder, name, flags])}.o"
        if not (build and (command := build.command(name))):
            return file, Job(output=name)
        with self._lock(file):
            if file not in self._compiled:
                self._compiled[file] = build.compile(name, command.lenient().plus(flags), file)
            return file, self._compiled[file]
