"""Puts the launcher in front of a build's compilers, and reads what it reports."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness import launcher
from harness.backends import DEVICE_LANGUAGES
from harness.cache import layout
from harness.cmake.cell_dir import CellDirectory, build_tool_path
from harness.cmake.ninja.users_launcher import digest_of_launcher, users_launchers
from harness.launcher import storage
from harness.launcher.kept import RECORD
from harness.launcher.reporting import REUSED
from harness.launcher.scan import CompileInputScan
from harness.launcher.settings import (
    LAUNCHER_SETTINGS_VARIABLE,
    REMOTE_STORAGE_VARIABLE,
    CompilerLauncherSettings,
)
from harness.system.files import cache_dir, digest, replacing
from harness.system.verbose import VERBOSE_LOG, is_verbose
from harness.toolchains import BuildConfig, BuildSettings, CompilerIdentity, ccache_variables

_DEFINES = [f"CMAKE_{name}_COMPILER_LAUNCHER" for name in ("C", "CXX", *DEVICE_LANGUAGES)]
# In the launcher's paths, a NUL stands for the cell's directory.
_CELL_OR_SOURCE_COPY = re.compile(r"\0[/\\](source[^/\\]*[/\\][^/\\]+[/\\])?")
_MAIN = Path(launcher.__path__[0], "__main__.py")
_PYTHON_COMMAND = (Path(sys.executable).as_posix(), "-SI", _MAIN.as_posix())


def launcher_command(name: str = "harness-launcher") -> tuple[str, ...]:
    """Return the launcher's command. It is one word where it can be, since projects pass it on."""
    script = layout.program(_PYTHON_COMMAND) / name
    text = os.fsencode(f'#!/bin/sh\nexec {shlex.join(_PYTHON_COMMAND)} "$@"\n')
    with suppress(OSError):
        if sys.platform != "win32":
            if not script.exists() or script.read_bytes() != text:
                with replacing(script) as draft:
                    draft.write_bytes(text)
                    draft.chmod(0o755)
            if os.access(script, os.X_OK):
                return (str(script),)
    return _PYTHON_COMMAND


def launcher_settings() -> BuildSettings:
    """Return the settings that put the launcher in front of a build's compilers."""
    # Any ccache that the launcher does not start would decide for itself what it may reuse.
    defines = dict.fromkeys(_DEFINES, ";".join(launcher_command()))
    return BuildSettings(defines=defines, env={"CCACHE_DISABLE": "1"})


class CompilerLaunchers:
    """The harness's side of the compiler launchers in one build: their settings and reports."""

    def __init__(
        self,
        tree: CellDirectory,
        build_config: BuildConfig,
        compilers: Sequence[CompilerIdentity],
        *,
        scans: Path,
        top: Path | None,
    ) -> None:
        given = build_config.settings.env
        asked = {**os.environ, **given}.keys()
        ccache, variables = _ccache_command(build_config)
        remote = variables.pop(REMOTE_STORAGE_VARIABLE, None)
        self._remote = {} if remote is None else {REMOTE_STORAGE_VARIABLE: remote}
        wrappers = users_launchers(build_config, variables.pop("CCACHE_PREFIX", ""))
        defines = build_config.defines
        self._for_nested_builds = {name: defines[name] for name in _DEFINES if name in defines}
        self._path = tree.env["PATH"]
        self._file = tree.home / ".harness-launcher"
        self.settings = CompilerLauncherSettings(
            home=str(tree.home),
            top=str(top) if top and "CCACHE_BASEDIR" not in given else "",
            cache=str(cache_dir()),
            scans=str(scans),
            compilers=_dialects_and_identities(compilers, wrappers),
            wrappers=wrappers,
            ccache=ccache,
            ccache_variables=variables,
            recompile=not asked.isdisjoint({"CCACHE_DISABLE", "CCACHE_RECACHE"}),
            explanations=str(tree.home / ".harness-explanations") if is_verbose() else "",
        )

    def start(self) -> dict[str, str]:
        """Write the settings, and return the environment variables that the build needs."""
        storage.save(str(self._file), vars(self.settings))
        for log in filter(None, (self.settings.log, self.settings.explanations)):
            Path(log).write_bytes(b"")
        variables = {LAUNCHER_SETTINGS_VARIABLE: str(self._file), **self._for_nested_builds}
        return variables | self._remote | _behind_ccache(self._path)

    def log_explanations(self) -> None:
        """With `--verbose`, show where each object of the build came from, and why."""
        if file := self.settings.explanations:
            for line in sorted(os.fsdecode(Path(file).read_bytes()).split("\n")[:-1]):
                VERBOSE_LOG.debug(_CELL_OR_SOURCE_COPY.sub("", line))

    def reused(self) -> set[str]:
        """Return the paths of the objects that were not compiled in this build."""
        return {output for source, _, output in self._reports() if source == REUSED}

    def scans(self) -> dict[str, CompileInputScan]:
        """Return the inputs of each object that has known inputs, by its path."""
        return {out: CompileInputScan(**record["scan"]) for out, record in self._records().items()}

    def timings(self) -> dict[str, tuple[float, float]]:
        """Return the start and the seconds of the compile that made each object, in any build."""
        records = self._records() if Path(self.settings.log).exists() else {}
        return {out: record["timing"] for out, record in records.items() if "timing" in record}

    def _records(self) -> dict[str, storage.Fields]:
        directory = self.settings.objects
        records = {out: storage.load(f"{directory}/{n}{RECORD}") for _, n, out in self._reports()}
        return {out: record for out, record in records.items() if record}

    def drop_unused(self) -> None:
        """Remove the kept objects that this build had no use for."""
        used = {name for _, name, _ in self._reports()}
        for file in Path(self.settings.objects).glob("*"):
            if file.name.removesuffix(RECORD) not in used:
                file.unlink(missing_ok=True)

    def _reports(self) -> list[tuple[str, str, str]]:
        """Return the origin, the name of the kept copy and the path of each reported object."""
        lines = os.fsdecode(Path(self.settings.log).read_bytes()).split("\n")
        fields = (line.split(" ", 2) for line in lines)
        return [(each[0], each[1], os.path.normpath(each[2])) for each in fields if each[2:]]


def _ccache_command(build_config: BuildConfig) -> tuple[list[str], dict[str, str]]:
    """Return ccache with a compiler that does nothing, and its settings. Both may be empty."""
    given, ccache = build_config.settings.env, build_config.ccache
    if not ccache or "CCACHE_DISABLE" in {**os.environ, **given}:
        return [], {}
    if (variables := ccache_variables(ccache, given)) is None:
        return [], {}
    return [str(ccache), str(build_tool_path("ninja")), "--version"], variables


def _dialects_and_identities(
    compilers: Sequence[CompilerIdentity], wrappers: Mapping[str, list[str]]
) -> dict[str, tuple[str, str]]:
    """Describe each compiler, with the user's launcher for it, by its real path."""
    # A driver that serves two languages, as clang does for CUDA, has two identities.
    parts = [(os.path.realpath(each.path), each.digest) for each in compilers]
    parts += [(os.path.realpath(path), digest_of_launcher(w)) for path, w in wrappers.items()]
    dialects = {os.path.realpath(each.path): each.dialect for each in compilers}
    return {
        place: (dialect, digest([part for path, part in parts if path == place]))
        for place, dialect in dialects.items()
    }


def _behind_ccache(path: str) -> dict[str, str]:
    """Return the variables that make a project's own, disabled ccache call the launcher."""
    # ccache may be in front of the launcher, and refuses a prefix that is the same file.
    script, *arguments = launcher_command("harness-prefix")
    if arguments or os.pathsep in script:
        return {}
    # ccache splits this setting at spaces, so the script is named alone and found on PATH.
    return {"CCACHE_PREFIX": Path(script).name, "PATH": f"{path}{os.pathsep}{Path(script).parent}"}
