"""Brings a cell's view and build tree to where they can be built, with the least work."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.cmake import additions, configure, fileapi, graph, inference, own_place, places
from harness.cmake.fileapi import Configured
from harness.cmake.ownership import Ownership
from harness.cmake.snapshot import Snapshot, take
from harness.cmake.survey import Survey, survey
from harness.cmake.switches import vendored_switches
from harness.cmake.tree import Stamp, Tree
from harness.cmake.view import View
from harness.model.matrix import Inference, Override, Project
from harness.model.results import Source
from harness.system import usage
from harness.system.files import digest, relative
from harness.toolchains.parts import Lack, Part
from harness.toolchains.recipe import Recipe

_TRIES = 3
_READS_FILES = re.compile(
    r"^(file\((COPY|READ|STRINGS|INSTALL|MD5|SHA|ARCHIVE)|execute_process|externalproject_add)",
    re.M,
)
_BEYOND_THE_VIEW = Part(
    lacks=(
        Lack(
            pattern=r"^(?=.*\.\./(?!source/)).*(No such file|not found|not an existing|not find)",
            reason=(
                "a cell builds from a copy of the source folder. If the project needs files from "
                "outside it, name a folder that holds both as root under [project]."
            ),
            certain=False,
        ),
    )
)


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The project as a run found it."""

    project: Project
    survey: Survey
    snapshot: Snapshot
    dirty: bool | None

    @property
    def asks_git(self) -> bool:
        return "git" in self.survey.text.lower()

    @property
    def digest(self) -> str:
        """Of what CMake may look at without ninja's knowing."""
        states = [self.dirty, [each.history for each in self.snapshot.repositories]]
        history = states if self.asks_git else []
        reads_files = _READS_FILES.search(self.survey.text)
        return digest([self.snapshot.names, history, reads_files and self.snapshot.versions])


def read_sources(project: Project, source: Source, excluded: Collection[Path]) -> Sources:
    found = survey(project.source)
    snapshot = take(found, project.source if project.in_place else project.root, excluded)
    return Sources(project=project, survey=found, snapshot=snapshot, dirty=source.dirty)


class Preparation:
    """`tree`, `recipe` and `inferred` are those of the last call of `configure`."""

    def __init__(self, home: Path, sources: Sources, recipe: Recipe) -> None:
        self._sources = sources
        self._view = None if sources.project.in_place else View(home, sources.snapshot)
        self.tree = Tree(
            home=home, source=self._view.source if self._view else sources.project.source
        )
        top = self._view.folder if self._view else sources.snapshot.top
        self.owner = Ownership(self.tree, sources.survey, top)
        self._remarks = places.remarks(home)
        namespace = f"{recipe.env.get('CCACHE_NAMESPACE', '')} {sources.snapshot.namesakes}"
        self._base = replace(recipe, preset=self._in_view(recipe.preset)).plus(
            additions.forced_standard(recipe.std if sources.project.force_std else None),
            additions.findable_prefixes(recipe),
            _BEYOND_THE_VIEW if self._view else Part(),
            Part(env={"CCACHE_NAMESPACE": namespace}, lacks=self._remarks.lacks),
        )
        self._stamp = self.tree.stamp
        self.recipe = self._base
        self.survey = sources.survey
        self.inferred: list[Inference] = []

    @property
    def notes(self) -> list[str]:
        notes = [*self._remarks.notes]
        if beyond := self._sources.snapshot.beyond:
            names = ", ".join(relative(path, self.survey.source) for path in beyond[:5])
            notes.append(
                f"inferred that the project also needs {names}. To say so yourself, set root."
            )
        given = {*self.recipe.settings.defines, self._sources.project.std_variable}
        if theirs := [name for name in vendored_switches(self.survey) if name not in given]:
            notes.append(
                f"inferred that {', '.join(theirs[:5])} is another project's, and left it off"
            )
        if unused := [name for name in self._stamp.unused if name in given]:
            notes.append(f"the project does not read {', '.join(unused)}. Check the spelling.")
        if self._view and self._view.overtaken:
            changed = self._view.overtaken[0]
            notes.append(f"{changed} was changed during the run, so cells may differ in it")
        return notes

    def configure(
        self, variables: Mapping[str, str], log: Callable[[str], None], stop: Event
    ) -> Configured | str:
        """Or the first error. It tries again if CMake shows what reading its files did not."""
        for _ in range(_TRIES):
            self._infer()
            if self._is_up_to_date():
                log("Nothing that CMake reads has changed, so it was not run.")
                return fileapi.read(self.tree)
            sealed = self._wanted()
            self.tree.seal(Stamp())  # Until CMake has ended well, the tree counts for nothing.
            with self.building():
                ended = configure.configure(
                    self.tree, self.recipe.defines, variables=variables, log=log, stop=stop
                )
            usage.changed(self.tree.home)
            if ended.error and ended.refused_old_policies and not self._stamp.old_policies:
                self._stamp = Stamp(old_policies=True, learnt=self._stamp.learnt)
                continue
            if ended.error:
                return ended.error
            project = fileapi.read(self.tree)
            unused = tuple(dict.fromkeys([*sealed.unused, *ended.unused]))
            self._stamp = structs.replace(sealed, unused=unused)
            self.tree.seal(self._stamp)
            self._reopen_external_projects()
            if not self._learn(project.cache):
                break
        return project

    def lead_to_dlls(self, project: Configured) -> None:
        """Windows has no rpath, by which a program would find the project's own libraries."""
        artifacts = (target.artifact for target in project.targets.values())
        folders = {path.parent: None for path in artifacts if path and path.suffix == ".dll"}
        if folders:
            name, drive = ("PATH", "") if os.name == "nt" else ("WINEPATH", "Z:")
            rest = self.tree.variables.get(name, os.getenv(name))
            value = ";".join(filter(None, [*(f"{drive}{folder}" for folder in folders), rest]))
            self.tree = replace(self.tree, variables={**self.tree.variables, name: value})

    def building(self) -> AbstractContextManager[None]:
        return self._view.in_use_by_build() if self._view else nullcontext()

    def cache_base(self, project: Configured) -> Path | None:
        """The folder whose name the compiler cache may ignore, since no result depends on it.

        That makes `__FILE__` relative, and the headers that ninja is told of too.
        """
        if not self._view or "CCACHE_DIR" not in self.recipe.env:
            return None
        others = (each for each in project.includes if not each.is_relative_to(self._view.folder))
        if self._sources.snapshot.knows_its_place() or any(map(own_place.in_headers, others)):
            return None
        return None if graph.makes_files_in(self.tree, self._view.folder) else self.tree.home

    def _reopen_external_projects(self) -> None:
        """One that is built from the project's own folders would be built once, and never again."""
        calls = (call for call in self.survey.calls if call.name == "externalproject_add")
        if any("SOURCE_DIR" in call.arguments for call in calls):
            for stamp in graph.external_build_stamps(self.tree):
                stamp.unlink(missing_ok=True)

    def _in_view(self, preset: Override) -> Override:
        def moved(values: Mapping[str, str]) -> dict[str, str]:
            source, view = self._sources.project.source, self.tree.source.as_posix()
            pattern = rf"({re.escape(str(source))}|{re.escape(source.as_posix())})(?![\w.-])"
            return {n: re.sub(pattern, lambda _: view, v) for n, v in values.items()}

        return Override(defines=moved(preset.defines), env=moved(preset.env))

    def _infer(self) -> None:
        project = self._sources.project
        self.survey = self._sources.survey.with_cache(self._stamp.learnt)
        self.inferred = inference.infer(self.survey, project, self._base)
        if self._stamp.old_policies and inference.OLD_MINIMUM not in self.inferred:
            self.inferred.append(inference.OLD_MINIMUM)
        self.recipe = self._base.plus(
            inference.as_part(self.inferred, self.survey, project, self._base),
            additions.vendored_tests_off(self.inferred, self.survey),
        )
        self.tree = replace(self.tree, variables=self.recipe.env)

    def _learn(self, cache: Mapping[str, str]) -> bool:
        """Whether the cache has a variable that should have been set."""
        unset = {name: value for name, value in cache.items() if name not in self.recipe.defines}
        found = inference.infer(self.survey.with_cache(unset), self._sources.project, self._base)
        names = {each.name or str(each.value) for each in found if each not in self.inferred}
        learnt = {name: unset[name] for name in names if name in unset}
        self._stamp = structs.replace(self._stamp, learnt={**self._stamp.learnt, **learnt})
        return bool(learnt)

    def _wanted(self) -> Stamp:
        return structs.replace(
            self._stamp,
            fingerprint=configure.fingerprint(self.tree, self.recipe, self._sources.survey),
            surroundings=digest([configure.environment_digest(self.tree), self._sources.digest]),
        )

    def _is_up_to_date(self) -> bool:
        """Brings the view up to date, and empties a build tree that cannot be reused."""
        wanted, view = self._wanted(), self._view
        afresh = wanted.fingerprint != self._stamp.fingerprint or not self.tree.build.exists()
        if afresh := afresh or bool(view and not view.suits_its_build()):
            self.tree.empty()
            self._stamp = structs.replace(self._stamp, fingerprint="", unused=())
        if view:
            view.update(afresh=afresh)
        return wanted == self._stamp and configure.is_current(self.tree)
