"""Configures a cell from nothing, unless it can show that CMake would do the same as last time."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event

from msgspec import structs

from harness.cache import eviction, layout
from harness.cmake.analysis import inference
from harness.cmake.analysis.test_options import vendored_switches
from harness.cmake.cell_dir import CMAKE_SCRIPTS, CellDirectory, FactsLearntByConfigure
from harness.cmake.configure import injected_scripts, invoke, missed_files, older_cmake
from harness.cmake.configure.cpm_script import sharing_cpm_script
from harness.cmake.configure.install_prefix import install_prefix_settings
from harness.cmake.configure.older_cmake import FIRST_WITH_JSON_TRACE
from harness.cmake.introspect import fileapi
from harness.cmake.introspect.model_from_graph import FIRST_WITH_FILE_API, model_from_graph
from harness.cmake.introspect.usage_probes import without_probes
from harness.cmake.introspect.vendored import OwnSourceFilter
from harness.cmake.ninja import launchers
from harness.cmake.reuse import checkpoint, configure_inputs, environment
from harness.cmake.reuse.checkpoint import CONFIGURED, SOURCES_INPUT
from harness.cmake.reuse.outside_files import FileStates, UnknownInputs, states_after
from harness.cmake.workspace import permissions, safe_paths
from harness.cmake.workspace.shared_sources import SharedSources
from harness.cmake.workspace.source_copy import SourceCopy
from harness.cmake.workspace.sources import ProjectSources
from harness.model.matrix import InferredSetting, OverrideRule
from harness.system.files import digest, relative
from harness.system.verbose import VERBOSE_LOG, log_decision
from harness.toolchains import (
    MAKEFILES,
    BuildConfig,
    BuildSettings,
    CMakeGenerator,
    CompilerIdentity,
    MissingDependencyHint,
)

_TRIES = 3
_FOR_STEPS = {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
_OUTSIDE_FILES_HINT = MissingDependencyHint(
    pattern=r"^(?=.*\.\./(?!source/)).*(No such file|not found|not an existing|not find)",
    reason="a cell builds from a copy of the source directory. If the project needs files "
    "from outside it, set root under [project] to a directory that holds both.",
    certain=False,
)


class CellConfigurator:
    """The configure step of one cell, which runs CMake only if an input may have changed.

    `tree`, `build_config`, `inferred` and `checkpoint` are those of the last call of `configure`.
    """

    def __init__(
        self,
        home: Path,
        sources: ProjectSources,
        build_config: BuildConfig,
        compilers: Sequence[CompilerIdentity],
        shared: SharedSources | None = None,
    ) -> None:
        self.sources, self.compilers = sources, compilers
        project = sources.project
        if sources.snapshot.is_private:
            for directory in (home, layout.scans(project.source), layout.compiler_cache()):
                permissions.make_private(directory)
        copy = None if project.in_place else SourceCopy(home, sources.snapshot, shared)
        self.source_copy = copy
        cmake = build_config.cmake
        self.tree = CellDirectory(
            home=home,
            source=copy.source if copy else project.source,
            cmake=cmake.program,
            cmake_version=cmake.version if cmake.program else "",
        )
        top = copy.directory if copy else sources.snapshot.top
        self.owner = OwnSourceFilter(self.tree, sources.scan, top)
        self.checkpoints = checkpoint.CheckpointStore(home, self.source_copy)
        self.checkpoint = checkpoint.BuildTreeCheckpoint(key="")
        self._remarks = safe_paths.location_remarks(home)
        self._base = replace(build_config, preset=self._in_source_copy(build_config.preset)).plus(
            launchers.launcher_settings(),
            injected_scripts.force_std_settings(build_config),
            injected_scripts.debug_information_settings(build_config),
            injected_scripts.line_information_settings(build_config),
            injected_scripts.assertion_settings(build_config),
            nested := injected_scripts.nested_assertion_settings(build_config, sources.scan),
            injected_scripts.cross_prefix_settings(build_config),
            install_prefix_settings(build_config, sources.scan, self.tree.build),
            BuildSettings(defines=_FOR_STEPS if build_config.steps else {}),
            BuildSettings(hints=(_OUTSIDE_FILES_HINT,) if copy else ()),
            BuildSettings(hints=self._remarks.hints),
        )
        self._not_for_cmake = dict.fromkeys(nested.env, "")
        """These variables are for nested builds alone, so the cell's own CMake sees them empty."""
        # What an earlier run learnt from other CMake files may no longer be true.
        stamp, scripts = self.tree.stamp, sources.scripts
        self._stamp = stamp if stamp.scripts == scripts else FactsLearntByConfigure(scripts=scripts)
        self.build_config = self._base
        self.scan = sources.scan
        self.inferred: list[InferredSetting] = []
        self.generator: CMakeGenerator | None = None
        """If this is set, it is used in the place of the build config's own."""
        self.error_with_probes = ""
        """CMake gave this error with the probes that checks need, so the tree has none."""

    @property
    def why_makefiles(self) -> str | None:
        """Return why Ninja failed with these CMake files and settings, if that is remembered."""
        return self._stamp.needs_makefiles.get(self._settings_digest())

    def remember_why_makefiles(self, reason: str) -> None:
        """Remember why the cell needs Makefiles."""
        remembered = {self._settings_digest(): reason}
        self._stamp = structs.replace(self._stamp, needs_makefiles=remembered)
        self.tree.save_stamp(self._stamp)

    def drop_generator(self) -> None:
        """Go back to the build config's own generator, for which the tree is not configured."""
        self.generator = None
        self._infer()

    def _settings_digest(self) -> str:
        return digest([repr(self._base.settings), repr(self._base.preset)])

    @property
    def notes(self) -> list[str]:
        """Return what the user should be told about how the cell was configured."""
        notes = [*self._remarks.notes]
        if beyond := self.sources.snapshot.beyond:
            paths = (relative(path, self.scan.source) for path in beyond[:5])
            names = ", ".join(f"{path}/" if path.endswith("..") else path for path in paths)
            advice = "To say so yourself, set root under [project]."
            notes.append(f"inferred that the project also needs {names}. {advice}")
        given = {*self.build_config.settings.defines, self.sources.project.std_variable}
        for directory, switches in vendored_switches(self.scan).items():
            if theirs := [name for name in switches if name not in given]:
                path, names = relative(directory, self.scan.source), ", ".join(theirs[:5])
                notes.append(f"inferred that {path} is another project, and left {names} off")
        notes += injected_scripts.vendored_tests_off(self.inferred, self.scan).notes
        notes += older_cmake.notes_on_left_out_scripts(self.build_config)
        if unused := [name for name in self._stamp.unused if name in given]:
            notes.append(f"the project does not read {', '.join(unused)}. Check the spelling.")
        if self.source_copy and self.source_copy.changed_during_run:
            changed = self.source_copy.changed_during_run[0]
            notes.append(f"{changed} was changed during the run, so cells may differ in that file")
        return notes

    def configure(
        self,
        variables: Mapping[str, str],
        log: Callable[[str], None],
        stop: Event,
        *,
        trusted: str | None = None,
    ) -> fileapi.CMakeCodeModel | str:
        """Configure the cell. Return CMake's model of the project, or the first error.

        `trusted` is the id of a checkpoint that this same command took, which needs no evidence.
        CMake is run again if its output shows a setting that the static scan of its files missed.
        """
        for _ in range(_TRIES):
            self._infer()
            key, inputs = self._key_and_inputs()
            if last := self.checkpoints.load(CONFIGURED):
                is_trusted = last.id == trusted and last.key == key
                if is_trusted or not (why := self.checkpoints.why_outdated(last, key, inputs)):
                    log_decision(log, "Nothing that CMake reads has changed, so it was not run.")
                    self.checkpoint = last
                    return self._read_model()
                log_decision(log, f"The build tree is made again, because {why}.")
            else:
                VERBOSE_LOG.debug("The cell has no earlier configure, so it is configured afresh.")
            ended = self._run_cmake(variables, log, stop)
            if ended.error and ended.refused_old_policies and not self._stamp.old_policies:
                self._stamp = structs.replace(self._stamp, old_policies=True)
                continue
            if ended.error and ended.is_of_generating and self._probes().scripts:
                log("The cell is configured again, without the targets that its checks add.")
                self.error_with_probes = ended.error
                again = self.configure(variables, log, stop)
                self.error_with_probes = "" if isinstance(again, str) else ended.error
                return again
            if ended.error:
                return ended.error
            project = self._read_model()
            self._stamp = structs.replace(self._stamp, unused=ended.unused)
            has_learnt = self._learn(project.cache)
            self.tree.save_stamp(self._stamp)
            if not has_learnt:
                break
        return project

    @contextmanager
    def changed_by_steps(self) -> Iterator[None]:
        """Offer the tree as CMake left it, and have the build start from what the block makes.

        The saved checkpoint stays CMake's, so the next run starts from that again.
        """
        self.checkpoints.drop(checkpoint.BUILT)
        self.checkpoints.restore(self.checkpoint)
        yield
        unknown = UnknownInputs("a step of the matrix runs before the build")
        changed = self.checkpoints.take(CONFIGURED, self.checkpoint.key, {}, unknown)
        self.checkpoint = structs.replace(changed, id=self.checkpoint.id)

    def add_dll_search_paths(self, project: fileapi.CMakeCodeModel) -> None:
        """Put the project's DLLs on the search path, since Windows has no rpath."""
        artifacts = (target.artifact for target in project.targets.values())
        directories = {path.parent: None for path in artifacts if path and path.suffix == ".dll"}
        if directories:
            name, drive = ("PATH", "") if os.name == "nt" else ("WINEPATH", "Z:")
            rest = self.tree.variables.get(name, os.getenv(name))
            value = ";".join(filter(None, [*(f"{drive}{each}" for each in directories), rest]))
            self.tree = replace(self.tree, variables={**self.tree.variables, name: value})

    def _read_model(self) -> fileapi.CMakeCodeModel:
        has_api = self.build_config.cmake.is_at_least(FIRST_WITH_FILE_API)
        read = fileapi.read_code_model if has_api else model_from_graph
        return without_probes(read(self.tree))

    def _probes(self) -> BuildSettings:
        settings = injected_scripts.library_probe_settings(self._base)
        return BuildSettings() if self.error_with_probes else settings

    def _key_and_inputs(self) -> tuple[str, dict[str, str]]:
        """Return a digest of all that the harness gives CMake, and one of each named part."""
        defines, env = self.build_config.defines, environment.stable_environment(self.tree.env)
        generator = self.build_config.generator
        command = invoke.cmake_command(self.tree, generator, defines)
        compilers = [each.digest for each in self.compilers]
        inputs = {f"the define {name}": digest(value) for name, value in defines.items()}
        inputs |= {f"the environment variable {name}": digest(value) for name, value in env.items()}
        inputs |= {f"the compiler {each.path}": each.digest for each in self.compilers}
        inputs |= {"the generator": digest(repr(generator)), "CMake": digest(command[0])}
        inputs[SOURCES_INPUT] = self.sources.version
        return digest([command, env, compilers, self.sources.version]), inputs

    def _run_cmake(
        self, variables: Mapping[str, str], log: Callable[[str], None], stop: Event
    ) -> invoke.ConfigureResult:
        """Configure in an empty build tree, and take a checkpoint if that goes well."""
        self.tree.empty()
        if self.source_copy:
            self.source_copy.update()
        (key, inputs), untraced = self._key_and_inputs(), self._why_untraced()
        trace, started = self.tree.home / ".harness-trace", time.time_ns()
        may_miss_files = bool(self.source_copy) and self.scan.may_lead_elsewhere
        flags = configure_inputs.trace_flags(trace) if may_miss_files or not untraced else []
        config, plain = self.build_config, None
        if flags and self.source_copy and not config.cmake.is_at_least(FIRST_WITH_JSON_TRACE):
            plain = older_cmake.PlainTraceFilter(self.source_copy.directory.parent.as_posix())
            flags = ["--trace-expand"]
        variables = {**variables, **self._not_for_cmake}
        defines = older_cmake.defines_for_cmake(config)
        try:
            with sharing_cpm_script(self.tree, self.scan, variables, stop):
                ended = invoke.run_cmake(
                    self.tree, config.generator, defines, variables, log, stop, flags, plain
                )
            if plain:
                trace.write_text("\n".join(plain.lines))
            if self.source_copy and may_miss_files and not ended.error:
                error = missed_files.error_for_missed_file(trace, self.source_copy)
                ended = invoke.ConfigureResult(error=error) if error else ended
            if not ended.error:
                read = UnknownInputs(untraced) if untraced else self._files_read(trace, started)
                self.checkpoint = self.checkpoints.take(CONFIGURED, key, inputs, read)
                self.checkpoints.save(CONFIGURED, self.checkpoint)
        finally:
            trace.unlink(missing_ok=True)
            eviction.forget_size(self.tree.home)
        return ended

    def _why_untraced(self) -> str | None:
        """Say why no trace could show all of CMake's inputs."""
        if not self.source_copy:
            return "the cell builds in the source directory, which its steps may change"
        if self.tree.cmake:
            return f"the harness follows only its own CMake, not {self.tree.cmake_version}"
        if linked := self.sources.snapshot.linked_dirs:
            return f"the sources link to the directory {linked[0]}"
        is_worth_it = configure_inputs.is_worth_tracing(self.scan)
        return None if is_worth_it else "the project's CMake files run other programs"

    def _files_read(self, trace: Path, started: int) -> FileStates | UnknownInputs:
        """Return the states of the outside paths that CMake read, or why they are not known."""
        defines, snapshot = self.build_config.defines, self.sources.snapshot
        try:
            paths = configure_inputs.paths_read_by_cmake(self.tree, trace, defines, snapshot)
            return states_after(paths, started)
        except UnknownInputs as unknown:
            return unknown

    def _in_source_copy(self, preset: OverrideRule) -> OverrideRule:
        """Return the preset with its paths moved from the source directory to the source copy."""

        def moved(values: Mapping[str, str]) -> dict[str, str]:
            source, source_copy = self.sources.project.source, self.tree.source.as_posix()
            pattern = rf"({re.escape(str(source))}|{re.escape(source.as_posix())})(?![\w.-])"
            return {n: re.sub(pattern, lambda _: source_copy, v) for n, v in values.items()}

        return OverrideRule(defines=moved(preset.defines), env=moved(preset.env))

    def _infer(self) -> None:
        """Infer the cell's defines, and update its build config and its environment with them."""
        project = self.sources.project
        self.scan = self.sources.scan.with_cache(self._stamp.learnt)
        self.inferred = inference.infer(self.scan, project, self._base)
        if self._stamp.old_policies and inference.OLD_MINIMUM not in self.inferred:
            self.inferred.append(inference.OLD_MINIMUM)
        if not self._base.cmake.is_at_least("4"):
            self.inferred = [each for each in self.inferred if each != inference.OLD_MINIMUM]
        self.build_config = self._base.plus(
            BuildSettings(generator=self.generator),
            _makefiles_scripts(self.generator or self._base.generator, self._base),
            inference.as_build_settings(self.inferred, self.scan, project, self._base),
            injected_scripts.vendored_tests_off(self.inferred, self.scan),
            self._probes(),
        )
        self.tree = replace(self.tree, variables=self.build_config.env)

    def _learn(self, cache: Mapping[str, str]) -> bool:
        """Remember the variables in CMake's cache that should have been set. Say if any were."""
        defines = self.build_config.defines
        unset = {name: value for name, value in cache.items() if name not in defines}
        found = inference.infer(self.scan.with_cache(unset), self.sources.project, self._base)
        names = {each.name or str(each.value) for each in found if each not in self.inferred}
        learnt = {name: unset[name] for name in names if name in unset}
        self._stamp = structs.replace(self._stamp, learnt={**self._stamp.learnt, **learnt})
        return bool(learnt)


def _makefiles_scripts(generator: CMakeGenerator, build_config: BuildConfig) -> BuildSettings:
    """Return the settings that let the launcher cache CUDA's compiles under Makefiles too."""
    applies = generator.kind == MAKEFILES and "CMAKE_CUDA_COMPILER" in build_config.defines
    is_posix = os.name != "nt"  # On Windows, the command could become too long.
    scripts = (CMAKE_SCRIPTS / "inline_includes.cmake",) if applies and is_posix else ()
    return BuildSettings(scripts=scripts)
