"""Runs experiments and single compiles, through the cache of their results."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import RLock
from typing import TypeVar

from harness.cmake import cell_home
from harness.model.errors import RunStopped
from harness.model.matrix import Cell
from harness.model.results import CellStatus
from harness.system.files import digest
from harness.system.signals import as_completed
from harness.triage.experiments.build_tree import ExperimentBuildTree
from harness.triage.experiments.cache import ExperimentCache
from harness.triage.experiments.compile_command import CONSERVATIVE_FLAGS, summarise_flags
from harness.triage.experiments.device_compile import DeviceCompile
from harness.triage.experiments.experiment import (
    Experiment,
    ExperimentResult,
    ObjectSwap,
    PtxasChoice,
)
from harness.triage.experiments.failed_steps import BuildStepResult
from harness.triage.experiments.pipeline import ExperimentPipeline
from harness.triage.experiments.toolkit_headers import ToolkitHeaders, other_toolkit_headers

_T = TypeVar("_T")
_R = TypeVar("_R")
_COMPILED = (CellStatus.BUILD_FAILED, CellStatus.BUILT, CellStatus.PASSED, CellStatus.FAILED)


class ExperimentRunner:
    """Runs every experiment of a triage, and each only once.

    It is thread-safe. Any method may raise RunStopped.
    """

    def __init__(self, pipeline: ExperimentPipeline, cache: ExperimentCache) -> None:
        self.cache, self._pipeline = cache, pipeline
        self.context, self.scratch = pipeline.context, pipeline.scratch
        self.keep = pipeline.keep
        self._locks: dict[str, RLock] = {}
        self._builds: dict[Path, ExperimentBuildTree | None] = {}
        self._compiled: dict[Path, BuildStepResult] = {}
        self._device_compiles: dict[Path, DeviceCompile] = {}

    def observe(self, experiment: Experiment) -> ExperimentResult:
        """Return an experiment's result, and run the experiment unless the result is cached."""
        key, what, run = experiment.key, str(experiment), partial(self._run, experiment)
        return self.cache.get_or_compute(key, what, ExperimentResult, run, _is_lasting)

    def prepare(self, experiments: Sequence[Experiment]) -> None:
        """Compile in parallel the objects that these experiments will swap in.

        The experiments share a build tree, so they can link only one at a time.
        """

        def compile_for(experiment: Experiment) -> None:
            if experiment.mix and not self.cache.latest(experiment.key, ExperimentResult):
                build = self._built(replace(experiment, cases=()))
                for name in experiment.mix.own:
                    self._compile_variant(build, name, experiment.mix.flags)

        self.each(compile_for, experiments)

    def each(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Call `work` on every item in parallel.

        The jobserver limits how many processes they run.
        """
        with ThreadPoolExecutor(self.context.jobserver.jobs + 1) as pool:
            futures = [pool.submit(work, item) for item in items]
            try:
                for future in as_completed(futures):
                    # Another task's error may have stopped this one, and is the one to raise.
                    with suppress(RunStopped):
                        future.result()
            except BaseException:
                self.context.stop.set()
                raise
        return [future.result() for future in futures]

    def build_of(self, cell: Cell, goals: tuple[str, ...] = ()) -> ExperimentBuildTree | None:
        """Bring a cell's build tree up to date and return it, or None if the build cannot start."""
        return self._built(Experiment(cell=cell, goals=goals))

    def objects(self, cell: Cell, binaries: Sequence[str] = ()) -> dict[str, str]:
        """Return the source of each of a cell's objects, or only of those that `binaries` need."""

        def listed() -> dict[str, str]:
            if not (build := self.build_of(cell)):
                return {}
            commands = ((name, build.command(name)) for name in build.objects(binaries))
            return {name: build.redactor.text(each.source) for name, each in commands if each}

        key, what = digest([repr(cell), binaries]), f"{cell.id}: listing its objects"
        return self.cache.get_or_compute(key, what, dict[str, str], listed, bool)

    def compile(self, cell: Cell, name: str, flags: Sequence[str]) -> BuildStepResult:
        """Compile one object with extra flags, and with no warning treated as an error."""
        file, added = name.rpartition("/")[2], summarise_flags(flags) or "no -Werror"
        return self.cache.get_or_compute(
            digest([repr(cell), name, flags]),
            f"{cell.id}: compiling {file} with {added}",
            BuildStepResult,
            lambda: self._compile_variant(self.build_of(cell), name, flags)[1],
            lambda step: step.code is not None,
        )

    def object_file(self, cell: Cell, name: str, flags: Sequence[str]) -> Path | None:
        """Return the file that `compile` makes, if it succeeds.

        The file lasts until triage ends.
        """
        file, step = self._compile_variant(self.build_of(cell), name, flags)
        return file if step.code == 0 else None

    def device_compile(self, cell: Cell, name: str) -> DeviceCompile | None:
        """Return the compile of an object as its separate steps, or None unless it is CUDA."""
        build = self.build_of(cell)
        if not (build and (command := build.command(name)) and command.is_cuda):
            return None
        with self._lock(directory := self.scratch / digest(["steps", build.directory, name])):
            if directory not in self._device_compiles:
                self._device_compiles[directory] = DeviceCompile(build, command, directory)
            return self._device_compiles[directory]

    def other_toolkit_headers(
        self, experiment: Experiment, seen: ExperimentResult, goals: tuple[str, ...]
    ) -> ToolkitHeaders | None:
        """Return the headers of another release of CUDA that an experiment's build read, if any.

        `seen` is its result. If there are `goals`, only those objects count.
        """
        version, failed = seen.toolchain and seen.toolchain.cuda, [s.output for s in seen.jobs]
        if not version or seen.status not in _COMPILED or experiment.configure_only:
            return None

        def look() -> list[ToolkitHeaders]:
            with self._lock(home := self._cell_dir(experiment)):
                build = self._pipeline.build_tree(home)
                build = build or self._built(replace(experiment, cases=()))
                found = other_toolkit_headers(build, version, goals, failed) if build else None
                return [found] if found else []

        key = digest(["headers", experiment.key, goals])
        what = f"{experiment.cell.id}: listing its headers"
        found = self.cache.get_or_compute(key, what, list[ToolkitHeaders], look, lambda _: True)
        return next(iter(found), None)

    def _lock(self, path: Path) -> RLock:
        return self._locks.setdefault(str(path), RLock())

    def _cell_dir(self, experiment: Experiment) -> Path:
        return cell_home(self._pipeline.work_of(experiment), experiment.cell.id)

    def _run(self, experiment: Experiment) -> ExperimentResult:
        with self._lock(self._cell_dir(experiment)):
            if experiment.mix and (why := self._swap_objects(experiment, experiment.mix)):
                return ExperimentResult(status=CellStatus.BUILD_FAILED, reason=why)
            return self._pipeline.run(experiment)

    def _built(self, experiment: Experiment) -> ExperimentBuildTree | None:
        with self._lock(home := self._cell_dir(experiment)):
            if home not in self._builds:
                self._pipeline.keep(home)
                status = self._pipeline.run(experiment).status
                was_built = status in (CellStatus.BUILT, CellStatus.BUILD_FAILED)
                self._builds[home] = self._pipeline.build_tree(home) if was_built else None
            return self._builds[home]

    def _swap_objects(self, experiment: Experiment, swap: ObjectSwap) -> str | None:
        """Swap the objects into the experiment's build tree. Return the reason if that fails."""
        build = self._built(replace(experiment, cases=()))
        donor = self.build_of(swap.donor) if swap.donor else build
        if not (build and donor):
            return "the cell or the donor of its objects does not build"
        wanted = dict.fromkeys(swap.own, swap.flags) if swap.flags else {}
        files = {name: donor.directory / name for name in swap.others if swap.donor}
        wanted |= {name: CONSERVATIVE_FLAGS for name in swap.others if not swap.donor}
        made = self.each(lambda name: self._compile_variant(build, name, wanted[name]), wanted)
        if failed := next((step for _, step in made if step.code != 0), None):
            return f"{failed.output} does not compile"
        files |= {step.output: file for file, step in made}
        assembled = self.each(lambda each: self._assemble(experiment.cell, *each), swap.assembled)
        for (name, choice), file in zip(swap.assembled, assembled, strict=True):
            if not file:
                return f"{name} cannot be made with {choice}"
            files[name] = file
        if not all(each.is_file() for n, f in files.items() for each in (f, build.directory / n)):
            return "an object file to swap is missing"
        build.swap_objects(files, self.scratch)
        return None

    def _assemble(self, cell: Cell, name: str, choice: PtxasChoice) -> Path | None:
        """Make an object from its usual PTX with the chosen ptxas, once, and return the file."""
        compile = self.device_compile(cell, name)
        with self._lock(file := self.scratch / f"{digest([repr(cell), name, repr(choice)])}.o"):
            is_made = file.exists() or (compile and compile.write_object(choice, file))
            return file if is_made else None

    def _compile_variant(
        self, build: ExperimentBuildTree | None, name: str, flags: Sequence[str]
    ) -> tuple[Path, BuildStepResult]:
        """Compile an object with extra flags, once.

        Return the new file and the compile's result.
        """
        file = self.scratch / f"{digest([build and build.directory, name, flags])}.o"
        if not (build and (command := build.command(name))):
            return file, BuildStepResult(output=name)
        with self._lock(file):
            if file not in self._compiled:
                self._compiled[file] = build.compile(name, command.lenient().plus(flags), file)
            return file, self._compiled[file]


def _is_lasting(seen: ExperimentResult) -> bool:
    """Return whether to save a result. A later triage may have a network or more disk space."""
    return seen.status not in (CellStatus.UNAVAILABLE, CellStatus.INTERRUPTED)
