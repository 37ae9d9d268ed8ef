"""Writes and reads compiler flags, in gcc's syntax and in Microsoft's."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from harness.model.versions import standard_rank
from harness.toolchains.settings import BuildSettings, compiling

_DRAFTS = {"03": 98, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26, "latest": 23}
_NUMBER = re.compile(r'^#?define "?(\w+)"? +(\d{1,18})L?[ \t\r]*$', re.MULTILINE | re.ASCII)
_STANDARD = re.compile(
    r"""(?:^|\s|clang:)["']?(?:(?:--?|/)std[= :](?:c|gnu)\+\+(latest|\d\w)|--?ansi(?![\w-]))"""
)


class FlagSyntax(ABC):
    """A style of compiler command line, which several compiler families may share."""

    name: str
    """This is also its key in vector_isas.toml."""
    warnings_as_errors: str
    no_warnings: str
    fast_math: str
    openmp: BuildSettings

    @abstractmethod
    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        """Return a command that prints a `define` line for each predefined macro, in any locale."""

    @abstractmethod
    def link_command(self, program: Path, layer: BuildSettings, source: str) -> list[str | Path]:
        """Return a command that builds a program in the working directory, with a layer's flags."""

    @abstractmethod
    def sanitizers(self, names: Sequence[str]) -> BuildSettings:
        """Return the settings that turn these sanitizers on."""


class GnuFlagSyntax(FlagSyntax):
    """The command-line syntax of gcc, which clang and icx share."""

    name = "gnu"
    warnings_as_errors = "-Werror"
    no_warnings = "-w"
    fast_math = "-ffast-math"
    openmp = compiling("-fopenmp", link=True)

    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        return [program, "-x", language, "-dM", "-E", os.devnull]

    def link_command(self, program: Path, layer: BuildSettings, source: str) -> list[str | Path]:
        return [program, *layer.flags.get("CXX", ()), source, *layer.link_flags]

    def sanitizers(self, names: Sequence[str]) -> BuildSettings:
        # If it is allowed to recover, UBSan prints its report and lets the case pass.
        chosen = f"-fsanitize={','.join(names)}"
        stacks = ("-fno-omit-frame-pointer", "-g1")  # With these, a report names files and lines.
        return compiling(chosen, "-fno-sanitize-recover=all", *stacks, link=True)


class MicrosoftFlagSyntax(FlagSyntax):
    """The command-line syntax of MSVC, which clang-cl shares."""

    name = "microsoft"
    warnings_as_errors = "-WX"
    no_warnings = "/w"
    fast_math = "/fp:fast"
    openmp = compiling("/openmp")

    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        # cl cannot list its macros, so a header spells out those that matter.
        header = Path(__file__).with_name("macros.h")
        return [program, "/nologo", "/EP", f"/T{'c' if language == 'c' else 'p'}{header}"]

    def link_command(self, program: Path, layer: BuildSettings, source: str) -> list[str | Path]:
        # This only compiles, since CMake calls the linker itself, and not as the driver would.
        return [program, "/nologo", "/c", *layer.flags.get("CXX", ()), source]

    def sanitizers(self, names: Sequence[str]) -> BuildSettings:
        # AddressSanitizer works with neither Debug's /RTC1 nor incremental linking. Its reports
        # name functions and lines only if the program has debug information.
        return compiling(f"/fsanitize={','.join(names)}", "/Z7") + BuildSettings(
            link_flags=("/INCREMENTAL:NO", "/DEBUG"),
            defines={"CMAKE_POLICY_DEFAULT_CMP0184": "NEW", "CMAKE_MSVC_RUNTIME_CHECKS": ""},
        )


def macros_in(output: str) -> dict[str, str]:
    """Parse the macros whose values are integers, which include all that identify a compiler."""
    return dict(_NUMBER.findall(output))


def cxx_standard_in(command: str) -> int | None:
    """Return the C++ standard that a command's last such flag selects, or None.

    `latest` counts as C++23, for which CMake passes it to MSVC.
    """
    if not (names := _STANDARD.findall(command)):
        return None
    name = names[-1] or "98"  # -ansi has no number.
    return _DRAFTS.get(name) or (int(name) if name.isdecimal() else None)


def draft_name(std: int) -> str:
    """Return the name of a standard that every clang with support for it accepts, as 2b for 23."""
    drafts = (name for name, number in _DRAFTS.items() if number == standard_rank(std) >= 20)
    return next(drafts, str(std))


def flag_is_in_effect(flag: str, command: str) -> bool:
    """Tell whether a command has the flag, and no later flag negates it or changes its value."""
    name, *value = re.split("[:=]", flag[1:], maxsplit=1)
    # -Werror=name is a different flag from -Werror, whereas -flto=auto is a form of -flto.
    more = "" if name == "Werror" else r"[:=]\S*"
    rivals = rf"{re.escape(name)}(?:{more}|-|)|(?:{name[0]}no-{name[1:]}|no-{name})"
    if not (given := re.findall(rf"\s[-/]({rivals})(?!\S)", command)):
        return False
    return bool(given[-1] == flag[1:] or (not value and given[-1].startswith(f"{name}=")))
