"""Makes gdb and LLDB show the user's own source files, and not those of a cell's source copy."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.shell.locked_build import LockedBuild
from harness.toolchains import versions_in

_GDB = re.compile(r"([\w.-]+-|roc)?gdb(-[\w.]+)?(\.exe)?")
_LLDB = re.compile(r"lldb(-\d+)?(\.exe)?")
_OTHERS = re.compile(r"(devenv|windbgx?|cdb|rr|cgdb|ddd|gdbserver)(\.exe)?", re.IGNORECASE)
_USUAL_NAMES = ["gdb", "gdb-multiarch", "cuda-gdb", "rocgdb", "lldb"]
# LeakSanitizer fails under a debugger, and a report would end the program before it could be seen.
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "abort_on_error=1:detect_leaks=0",
    "LSAN_OPTIONS": "detect_leaks=0",
    "TSAN_OPTIONS": "abort_on_error=1",
    "UBSAN_OPTIONS": "abort_on_error=1",
}


def is_debugger(command: Sequence[str]) -> bool:
    """Say whether the command starts a debugger."""
    name = Path(command[0]).name if command else ""
    return any(each.fullmatch(name) for each in (_GDB, _LLDB, _OTHERS))


def stopping_at_sanitizer_reports(env: Mapping[str, str]) -> dict[str, str]:
    """Return the environment in which a sanitizer's report stops the program in its debugger."""
    options = _SANITIZER_OPTIONS.items()
    return {**env, **{name: f"{env.get(name, '')}:{own}".lstrip(":") for name, own in options}}


class DebuggerSettings:
    """The command files that lead debuggers from a cell's source copy to the user's files."""

    def __init__(self, build: LockedBuild, scratch: Path) -> None:
        self._scratch = scratch
        top = build.cell.top
        # The first rule that matches counts. What the build generated is only in the copy.
        pairs = [*((path, path) for path in build.generated_sources), (top, build.cell.original)]
        rules = [" ".join(map(_quoted, pair)) for pair in pairs]
        for_gdb = ["set filename-display absolute", *(f"set substitute-path {r}" for r in rules)]
        for_lldb = [f"settings append target.source-map {rule}" for rule in rules]
        for name, lines in (("gdb", for_gdb), ("lldb", for_lldb)):
            (scratch / name).write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))

    def added_to(self, command: Sequence[str]) -> list[str]:
        """Return the command, with the settings if it starts gdb or LLDB."""
        program, *arguments = command
        if _GDB.fullmatch(Path(program).name):
            return [program, "-ix", str(self._scratch / "gdb"), *arguments]
        if _LLDB.fullmatch(Path(program).name):
            return [program, "-S", str(self._scratch / "lldb"), *arguments]
        return [*command]

    def on_path_of(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return an environment in which a debugger that is started by name has the settings."""
        path, wrappers = env.get("PATH", os.defpath), self._scratch / "bin"
        # A case may have a PATH of its own, on which no debugger is.
        both = os.pathsep.join([path, os.getenv("PATH", "")])
        directories = [each for each in map(Path, both.split(os.pathsep)) if each.is_absolute()]
        names = {file.name for each in directories for file in versions_in(each, _USUAL_NAMES)}
        programs = [found for name in names if (found := shutil.which(name, path=both))]
        if sys.platform == "win32" or not programs:
            return dict(env)
        wrappers.mkdir()
        options = _SANITIZER_OPTIONS.items()
        exports = "".join(f'export {name}="${name}:{own}"\n' for name, own in options)
        for program in programs:
            script = wrappers / Path(program).name
            command = shlex.join(self.added_to([program]))
            script.write_bytes(os.fsencode(f'#!/bin/sh\n{exports}exec {command} "$@"\n'))
            script.chmod(0o755)
        return {**env, "PATH": f"{wrappers}{os.pathsep}{path}"}


def _quoted(path: Path) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", path.as_posix()) + '"'
