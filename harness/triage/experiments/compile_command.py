"""Parses a compile command from a build tree, so that triage can run it with other flags."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from harness.backends import BACKENDS
from harness.backends.base import DeviceCompilerDriver

UNOPTIMISED = ("-O0", "-fno-lto")
CONSERVATIVE_FLAGS = (*UNOPTIMISED, "-fwrapv", "-ffp-contract=off")
"""-O0 is not enough: gcc still assumes that nothing overflows, and clang still fuses arithmetic."""

_OUTPUT_FLAGS_WITH_VALUE = ("-o", "-MT", "-MF", "-MQ")
_BUILD_SYSTEM_FLAG = re.compile(
    r"-c|-M+D|-Winvalid-pch|[-/]showIncludes|/F[od].*|-f(diagnostics-color|color-diag).*"
)
_PCH = re.compile(r"-Xclang\0-include-pch\0-Xclang\0[^\0]*\0")
_LEVEL = re.compile(r"-O(\d?|s|z|g|fast)")
_WERROR = re.compile(r"(?<![^\0=,])(-Werror(=[\w+=#-]*)?|[-/]WX|[-/]we\d+)(?![^\0,])")
_CLANGS_PTXAS_WERROR = re.compile(r"-Xcuda-ptxas\0(-Werror|--warning-as-error)(?![^\0])")
_DRIVERS = {each.driver.name: each.driver for each in BACKENDS.values() if each.driver}


def split(command: str) -> list[str]:
    """Split a command line into words, as this host's shell would."""
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError:
        return command.split()
    return [word.strip('"') for word in words] if os.name == "nt" else words


@dataclass(frozen=True)
class CompileCommand:
    """The command that compiles one source, as a program, its flags and the source."""

    program: str
    flags: tuple[str, ...]
    """These leave out the flags that name the source and the output files."""
    source: str
    mode: str = "-c"
    """This flag tells the compiler at which stage to stop."""

    @classmethod
    def parse(cls, text: str, source: str, compilers: Collection[str]) -> "CompileCommand":
        """Parse a command line. Drop its launchers, because a compiler cache would hide a crash."""
        words = _PCH.sub("", "\0".join(split(text))).split("\0")
        start = next((n for n, word in enumerate(words) if word in compilers), 0)
        return cls(words[start], tuple(_flags(words[start + 1 :], source)), source)

    @property
    def device_driver(self) -> DeviceCompilerDriver | None:
        """Return the description of the program if it is a device compiler, such as nvcc."""
        return _DRIVERS.get(Path(self.program).stem)

    @property
    def is_cuda(self) -> bool:
        """Return whether the command compiles CUDA, with nvcc or with clang."""
        return Path(self.program).stem == "nvcc" or ("-x", "cuda") in pairwise(self.flags)

    @property
    def is_microsoft(self) -> bool:
        """Return whether the compiler takes MSVC-style flags."""
        return "/nologo" in self.flags

    @property
    def level(self) -> str:
        """Return the optimisation flag that takes effect."""
        return next(filter(_LEVEL.fullmatch, reversed(self.flags)), "-O0")

    def plus(self, flags: Sequence[str]) -> "CompileCommand":
        """Return the command with more flags, and with their equivalents for device code.

        A new optimisation level replaces the old one, because nvcc rejects a second level.
        """
        has_level = any(map(_LEVEL.fullmatch, flags))
        kept = [flag for flag in self.flags if not (has_level and _LEVEL.fullmatch(flag))]
        for_device = self.device_driver.device_flags if self.device_driver else {}
        equivalents = [for_device[flag] for flag in flags if flag in for_device]
        return replace(self, flags=(*kept, *flags, *equivalents))

    def lenient(self) -> "CompileCommand":
        """Return the command without -Werror and similar flags, even those that nvcc passes on."""
        text = _CLANGS_PTXAS_WERROR.sub("", "\0".join(self.flags))
        if driver := self.device_driver:
            text = re.sub(driver.warnings_as_errors, "", text)
        # The flag is replaced and not dropped, because it may be the value of -Xcompiler.
        harmless = "/WX-" if self.is_microsoft else "-Wno-error"
        return replace(self, flags=tuple(filter(None, _WERROR.sub(harmless, text).split("\0"))))

    def shortened(self) -> "CompileCommand":
        """Return a command that stops after the front end or, with nvcc, after the device code."""
        driver = self.device_driver
        return replace(self, mode=driver.device_only if driver else "-fsyntax-only")

    def words(self, output: str) -> list[str]:
        """Return the whole command line, which writes to the file `output`."""
        where = [f"/Fo{output}"] if self.is_microsoft else ["-o", output]
        return [self.program, *self.flags, self.mode, self.source, *where]


def _flags(words: Sequence[str], source: str) -> Iterator[str]:
    """Yield the flags, except the source, the outputs and what only the build system needs."""
    remaining = iter(words)
    for word in remaining:
        if word in _OUTPUT_FLAGS_WITH_VALUE:
            next(remaining, None)
        elif Path(word) != Path(source) and not _BUILD_SYSTEM_FLAG.fullmatch(word):
            yield word


def summarise_flags(flags: Sequence[str]) -> str:
    """Join flags for display, and abbreviate a long list."""
    if len(flags) <= 4:
        return " ".join(flags)
    return f"{' '.join(flags[:2])} and {len(flags) - 2} more"
