"""Runs a consumer of the moved package, and finds out whether the right libraries load."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.checks.context import CheckContext
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.prefix import MovedPrefix
from harness.system.files import real
from harness.system.loader import ABSENT_LIBRARY, FOUND_LIBRARY, run_ldd
from harness.testing import sanitizer_environment
from harness.toolchains import backend_toolchain

_SYSTEM = re.compile(r"(/usr)?/lib\w*(/[^/]+-linux-[^/]+)?")
_SHARED = ("SHARED_LIBRARY", "MODULE_LIBRARY")


class PackageLoader:
    """The runner of one package's consumers. Make it before the build tree is hidden."""

    def __init__(self, context: CheckContext, prefix: MovedPrefix) -> None:
        self._context, self._prefix = context, prefix
        self._backend = backend_toolchain(context.config.cell.backend_kind)
        names = {file.name for file in prefix.files}
        built = [t for t in context.model.targets.values() if t.artifact and t.artifact.is_file()]
        shipped = [t.artifact for t in built if t.artifact and t.artifact.name in names]
        loaded = {n: Path(file) for n, file in FOUND_LIBRARY.findall(run_ldd(shipped, context.env))}
        self._needed = {*loaded}
        homes = [*map(real, prefix.of_the_build)]
        self._own = {n for n, file in loaded.items() if any(map(real(file).is_relative_to, homes))}
        """These are the names under which the libraries that the cell built are loaded."""
        self._own |= {t.artifact.name for t in built if t.artifact and t.type in _SHARED}
        # An install strips the paths to dependencies, which are for its user to provide.
        outside = {file.parent for name, file in loaded.items() if name and name not in self._own}
        directories = [each for each in sorted(outside) if not _SYSTEM.fullmatch(str(each))]
        env = with_library_dirs(context.env, directories)
        env = sanitizer_environment(env, on_device=context.config.cell.backend.has_device_code)
        # A library that was built for coverage would write its counts to the hidden build tree.
        self.env = env | {"GCOV_PREFIX": str(context.scratch / "counts"), "LD_BIND_NOW": "1"}
        """This is the environment in which consumers are built and run."""
        if dlls := {file.parent for file in prefix.files if file.suffix == ".dll"}:
            name, drive = ("PATH", "") if os.name == "nt" else ("WINEPATH", "Z:")
            self.env[name] = ";".join([*(f"{drive}{each}" for each in dlls), env.get(name, "")])

    def load(self, file: Path, env: Mapping[str, str]) -> None:
        """Raise PackageFault unless the loader finds each library of a file, and none by chance."""
        if self._context.emulator or self._context.config.cannot_run:
            return
        output = run_ldd([file], env)
        absent = ABSENT_LIBRARY.findall(output)
        elsewhere = (
            name
            for name, path in FOUND_LIBRARY.findall(output)
            if name in self._own and not real(Path(path)).is_relative_to(real(self._prefix.path))
        )
        endings = [*map(self.judge_missing, (*absent, *elsewhere))]
        if endings:
            raise next((each for each in endings if isinstance(each, PackageFault)), endings[0])

    def require_all_installed(self) -> None:
        """Raise PackageFault if an installed program or library needs one that is left behind."""
        if left := sorted(self._needed & self._own - {file.name for file in self._prefix.files}):
            raise self.judge_missing(left[0])

    def judge_missing(self, library: str, output: str = "") -> PackageFault | NotCheckedHere:
        """Judge a shared library that the package needs, and that is not found in it."""
        if why := self._backend.missing_driver(f"\t{library} => not found"):
            return NotCheckedHere(f"a consumer {why}")
        if any(each.name == library for each in self._prefix.files):
            why = "is installed, but not found. Set INSTALL_RPATH, relative to $ORIGIN"
        else:
            why = "is not installed. Install it too, or link it statically"
        return PackageFault(f"the package does not load: {library} {why}.", output)

    def run(self, program: Path, env: Mapping[str, str]) -> None:
        """Run a generated consumer, which only loads its libraries."""
        context = self._context
        if context.config.cannot_run:
            raise NotCheckedHere(
                f"the consumer was built, but running it {context.config.cannot_run}"
            )
        self.load(program, env)
        ended = context.run([*context.emulator, program], program.parent, env, context.timeout)
        if not ended.ok:
            how = f"{ended.ending}: {ended.last_line}" if ended.last_line else ended.ending
            raise PackageFault(f"a program that only loads the library fails, {how}", ended.output)


def with_library_dirs(env: Mapping[str, str], directories: Sequence[Path]) -> dict[str, str]:
    """Return an environment in which the loader looks in these directories first."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if directories else ()
    paths = {name: filter(None, [*map(str, directories), env.get(name)]) for name in names}
    return {**env, **{name: os.pathsep.join(each) for name, each in paths.items()}}
