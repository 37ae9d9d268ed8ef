"""The two ways in which compilers take flags, and what each makes of a matrix's words."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from harness.toolchains.settings import BuildSettings, compiling

_DRAFTS = {"0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26, "latest": 23}
_NUMBER = re.compile(r'^#?define "?(\w+)"? +(\d{1,18})L?[ \t\r]*$', re.MULTILINE | re.ASCII)
_STANDARD = re.compile(r"""(?:^|\s|clang:)["']?(?:--?|/)std[= :](?:c|gnu)\+\+(latest|\d\w)""")


class FlagSyntax(ABC):
    name: str
    """Its column in the table of vector ISAs."""
    warnings_as_errors: str
    no_warnings: str

    @abstractmethod
    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        """It prints a `define` line for each predefined macro, and no locale translates those."""

    @abstractmethod
    def link_command(self, program: Path, part: BuildSettings, source: str) -> list[str | Path]:
        """It builds a program, in the working directory, with the part's flags."""

    @abstractmethod
    def sanitizers(self, names: Sequence[str]) -> BuildSettings: ...

    @abstractmethod
    def fast_math(self, on: bool) -> BuildSettings: ...

    @abstractmethod
    def openmp(self) -> BuildSettings: ...


class GnuFlagSyntax(FlagSyntax):
    name = "gnu"
    warnings_as_errors = "-Werror"
    no_warnings = "-w"

    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        return [program, "-x", language, "-dM", "-E", os.devnull]

    def link_command(self, program: Path, part: BuildSettings, source: str) -> list[str | Path]:
        return [program, *part.flags.get("CXX", ()), source, *part.link_flags]

    def sanitizers(self, names: Sequence[str]) -> BuildSettings:
        # Where it may recover, UBSan prints its report and lets the case pass.
        chosen = f"-fsanitize={','.join(names)}"
        stacks = ("-fno-omit-frame-pointer", "-g1")  # With these, a report names files and lines.
        return compiling(chosen, "-fno-sanitize-recover=all", *stacks, link=True)

    def fast_math(self, on: bool) -> BuildSettings:
        return compiling("-ffast-math") if on else BuildSettings()

    def openmp(self) -> BuildSettings:
        return compiling("-fopenmp", link=True)


class MicrosoftFlagSyntax(FlagSyntax):
    name = "microsoft"
    warnings_as_errors = "-WX"
    no_warnings = "/w"

    def macros_command(self, program: Path, language: str) -> list[str | Path]:
        # cl cannot list its macros, so a header spells out those that matter.
        header = Path(__file__).with_name("macros.h")
        return [program, "/nologo", "/EP", f"/T{'c' if language == 'c' else 'p'}{header}"]

    def link_command(self, program: Path, part: BuildSettings, source: str) -> list[str | Path]:
        # Only compiles: CMake calls the linker itself, in ways that the driver would not.
        return [program, "/nologo", "/c", *part.flags.get("CXX", ()), source]

    def sanitizers(self, names: Sequence[str]) -> BuildSettings:
        # AddressSanitizer goes with neither Debug's /RTC1 nor incremental linking.
        return compiling(f"/fsanitize={','.join(names)}") + BuildSettings(
            link_flags=("/INCREMENTAL:NO",),
            defines={"CMAKE_POLICY_DEFAULT_CMP0184": "NEW", "CMAKE_MSVC_RUNTIME_CHECKS": ""},
        )

    def fast_math(self, on: bool) -> BuildSettings:
        return compiling("/fp:fast") if on else BuildSettings()

    def openmp(self) -> BuildSettings:
        return compiling("/openmp")


def macros_in(output: str) -> dict[str, str]:
    """Those that are whole numbers, as are all by which a compiler is known."""
    return dict(_NUMBER.findall(output))


def cxx_standard_in(command: str) -> int | None:
    """The last flag wins. `latest` is what CMake gives MSVC for C++23."""
    if not (names := _STANDARD.findall(command)):
        return None
    return _DRAFTS.get(names[-1]) or (int(names[-1]) if names[-1].isdecimal() else None)


def draft_name(std: int) -> str:
    """The spelling that every clang with this standard takes, as 2b for 23."""
    return next((name for name, number in _DRAFTS.items() if number == std >= 20), str(std))


def flag_is_in_effect(flag: str, command: str) -> bool:
    """Whether a command has the flag, and after it neither its opposite nor another value."""
    name, *value = re.split("[:=]", flag[1:], maxsplit=1)
    # -Werror=name is another flag, where -flto=auto is this one.
    more = "" if name == "Werror" else r"[:=]\S*"
    rivals = rf"{re.escape(name)}(?:{more}|-|)|(?:{name[0]}no-{name[1:]}|no-{name})"
    if not (given := re.findall(rf"\s[-/]({rivals})(?!\S)", command)):
        return False
    return bool(given[-1] == flag[1:] or (not value and given[-1].startswith(f"{name}=")))
