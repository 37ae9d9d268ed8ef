"""Identifies a compiler by the commands that its driver would run, and by those programs' contents.

Every run queries the driver again, to notice a wrapper that now leads to another compiler.
"""

import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from harness.backends import DEVICE_LANGUAGES
from harness.cache import layout
from harness.cache.file_digests import digest_of_file
from harness.cache.layout import CacheArea
from harness.cache.small_files import read_cached, write_cached
from harness.launcher.identity import digest_of_bytes
from harness.launcher.settings import GNU, MICROSOFT
from harness.system import process
from harness.system.files import digest
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import CompilerDryRun
from harness.toolchains.build_config import BuildConfig
from harness.toolchains.compilers.flag_syntax import MicrosoftFlagSyntax

# Most of clang and of cl is in libraries, which their drivers do not name.
_LIBRARIES = ("../lib/libclang-cpp*", "../lib/libLLVM*", "c1*.dll", "c2.dll")
_TEMPORARY = re.compile(r"\S*tmpxft_\w+")
_ASSIGNMENT = re.compile(r"\w+=")
_VARIABLE = re.compile(r"\$(\w+)")


@dataclass(frozen=True, kw_only=True)
class CompilerIdentity:
    """The fingerprint of one compiler driver, which changes whenever the compiler does."""

    path: Path
    dialect: str
    """This is the launcher's name for the driver's command-line syntax."""
    digest: str
    link_words: tuple[str, ...] | None
    """The driver adds these arguments to a link by itself. None means that they are unknown."""


class CompilerIdentityCache:
    """A cache that identifies each compiler once, however many of a run's cells use it."""

    def __init__(self) -> None:
        self._known: dict[str, CompilerIdentity] = {}
        self._locks: defaultdict[str, Lock] = defaultdict(Lock)

    def of(self, build_config: BuildConfig) -> list[CompilerIdentity]:
        """Return the identity of each of the build configuration's compilers."""
        env = {**os.environ, **build_config.env}
        found = []
        for language in ("C", "CXX", *DEVICE_LANGUAGES):
            name = build_config.defines.get(f"CMAKE_{language}_COMPILER")
            if not name or not (path := shutil.which(name, path=env.get("PATH"))):
                continue
            dry_run = _plain_dry_run(build_config, language)
            if backend := DEVICE_LANGUAGES.get(language):
                toolchain = backend_toolchain(backend.kind)
                dry_run = toolchain.dry_run(build_config.cell, env) or dry_run
                compiler_env, helpers = env, toolchain.compiler_helpers
            else:
                # Cells of several backends share objects, so the C++ compiler is asked without
                # what a backend adds.
                compiler_env, helpers = {**os.environ, **build_config.on_host.env}, ()
            key = digest([path, language, dry_run.dialect, compiler_env])
            with self._locks[key]:
                if key not in self._known:
                    self._known[key] = _identify(Path(path), dry_run, helpers, compiler_env)
            found.append(self._known[key])
        return found


def _plain_dry_run(build_config: BuildConfig, language: str) -> CompilerDryRun:
    """Return the dry run for a driver of the cell's own family. Microsoft's has no dry run."""
    if isinstance(build_config.compiler.family.syntax, MicrosoftFlagSyntax):
        return CompilerDryRun(MICROSOFT, [], _commands)
    # With -save-temps, the names of the intermediate files are the same each time.
    source = ["-x", "c" if language == "C" else "c++", os.devnull]
    return CompilerDryRun(GNU, ["-###", "-save-temps", *source], _commands)


def _identify(
    path: Path, dry_run: CompilerDryRun, helpers: Sequence[str], env: Mapping[str, str]
) -> CompilerIdentity:
    """Hash the commands of the driver's dry run, and the programs that they name."""
    steps = _steps(path, dry_run, env) if dry_run.arguments else []
    assigned = dict(w.split("=", 1) for step in steps for w in step[:1] if _ASSIGNMENT.match(w))
    commands = [step for step in steps if not _ASSIGNMENT.match(step[0])]
    names = [*(step[0] for step in commands), *helpers]
    search = assigned.get("PATH", env.get("PATH"))
    expanded = (_VARIABLE.sub(lambda found: assigned.get(found[1], ""), name) for name in names)
    programs = {path, *map(Path, filter(None, (shutil.which(n, path=search) for n in expanded)))}
    files = {file.resolve() for program in programs for file in _with_libraries(program.resolve())}
    installed = re.compile(rf"{re.escape(str(CacheArea.TOOLCHAINS.path))}[/\\][^/\\]+")
    words = [installed.sub("", _TEMPORARY.sub("", word)) for step in commands for word in step]
    directories = assigned.get("LIBRARY_PATH", "").split(os.pathsep)
    return CompilerIdentity(
        path=path,
        dialect=dry_run.dialect,
        digest=digest([words, sorted(map(_digest_of_program, files))]),
        link_words=(*commands[-1], *(f"-L{f}" for f in directories if f)) if commands else None,
    )


def _digest_of_program(file: Path) -> str:
    """Return a digest of the program that is the same wherever the harness has installed it."""
    area, exact = CacheArea.TOOLCHAINS.path.resolve(), digest_of_file(file)
    if not (exact and file.is_relative_to(area)):
        return exact
    prefix = area / file.relative_to(area).parts[0]
    if not (known := read_cached(memo := layout.probe(["relocated", prefix, exact]))):
        # An install writes the prefix into a program's strings, and pads each of them with zeros.
        first, *rest = file.read_bytes().split(os.fsencode(prefix))
        parts = [first, *(re.sub(b"\0+", b"\0", part, count=1) for part in rest)]
        write_cached(memo, known := digest([*map(digest_of_bytes, parts)]).encode())
    return known.decode()


def _steps(path: Path, dry_run: CompilerDryRun, env: Mapping[str, str]) -> list[list[str]]:
    """Return the commands with which the driver would build a program, and its assignments."""
    command: list[str | Path] = [path, *dry_run.arguments]
    result = process.run_process(command, cwd=Path(path.anchor), env=env, timeout=60, keep=2**24)
    return list(filter(None, dry_run.read_commands(result.output))) if result.ok else []


def _commands(listing: str) -> Iterator[list[str]]:
    """Parse the output of `-###` into commands and the assignment of LIBRARY_PATH."""
    for line in listing.splitlines():
        if line.startswith("LIBRARY_PATH="):
            yield [line]
        elif line.startswith(" "):
            with suppress(ValueError):
                yield shlex.split(line)


def _with_libraries(program: Path) -> Sequence[Path]:
    """Return the program, and for clang, cl or icx the shared libraries that hold its code."""
    if not re.match(r"clang|cl\.exe$|ic[px]", program.name):
        return [program]
    found = (file for pattern in _LIBRARIES for file in program.parent.glob(pattern))
    return [program, *(file for file in found if file.suffix != ".a" and file.is_file())]
