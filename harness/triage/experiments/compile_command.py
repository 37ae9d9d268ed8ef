"""A compiler's command, as ninja has it, taken apart so that it can be varied."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.backends import BACKENDS
from harness.backends.base import DeviceCompilerDriver

_WITH_A_VALUE = ("-o", "-MT", "-MF", "-MQ")
_ALONE = re.compile(
    r"-c|-M+D|-Winvalid-pch|[-/]showIncludes|/F[od].*|-f(diagnostics-color|color-diag).*"
)
_PCH = re.compile(r"-Xclang\0-include-pch\0-Xclang\0[^\0]*\0")
_LEVEL = re.compile(r"-O(\d?|s|z|g|fast)")
_WERROR = re.compile(r"(?<![^\0=,])(-Werror(=[\w+=#-]*)?|[-/]WX|[-/]we\d+)(?![^\0,])")
_DRIVERS = {each.driver.name: each.driver for each in BACKENDS.values() if each.driver}


def split(command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError:
        return command.split()
    return [word.strip('"') for word in words] if os.name == "nt" else words


@dataclass(frozen=True)
class CompileCommand:
    program: str
    flags: tuple[str, ...]
    """Without those that name its source and its outputs."""
    source: str
    goal: str = "-c"

    @classmethod
    def of(cls, text: str, source: str, compilers: Collection[str]) -> "CompileCommand":
        """Without its launchers: a cache would hide a crash."""
        words = _PCH.sub("", "\0".join(split(text))).split("\0")
        start = next((n for n, word in enumerate(words) if word in compilers), 0)
        return cls(words[start], tuple(_flags(words[start + 1 :], source)), source)

    @property
    def device_driver(self) -> DeviceCompilerDriver | None:
        """What is known of the program, if it is a device compiler such as nvcc."""
        return _DRIVERS.get(Path(self.program).stem)

    @property
    def is_microsoft(self) -> bool:
        return "/nologo" in self.flags

    @property
    def level(self) -> str:
        return next(filter(_LEVEL.fullmatch, reversed(self.flags)), "-O0")

    def plus(self, flags: Sequence[str]) -> "CompileCommand":
        """nvcc refuses a second level of optimisation."""
        has_level = any(map(_LEVEL.fullmatch, flags))
        kept = [flag for flag in self.flags if not (has_level and _LEVEL.fullmatch(flag))]
        for_device = self.device_driver.device_flags if self.device_driver else {}
        twins = [for_device[flag] for flag in flags if flag in for_device]
        return replace(self, flags=(*kept, *flags, *twins))

    def lenient(self) -> "CompileCommand":
        """With no warning made an error. Also where nvcc is to pass that on."""
        text = "\0".join(self.flags)
        if driver := self.device_driver:
            text = re.sub(driver.warnings_as_errors, "", text)
        # It is replaced and not dropped, since it may be the value of -Xcompiler.
        harmless = "/WX-" if self.is_microsoft else "-Wno-error"
        return replace(self, flags=tuple(filter(None, _WERROR.sub(harmless, text).split("\0"))))

    def shortened(self) -> "CompileCommand":
        """It stops after the front end or, with nvcc, after the device's code."""
        driver = self.device_driver
        return replace(self, goal=driver.device_only if driver else "-fsyntax-only")

    def words(self, output: str) -> list[str]:
        where = [f"/Fo{output}"] if self.is_microsoft else ["-o", output]
        return [self.program, *self.flags, self.goal, self.source, *where]


def _flags(words: Sequence[str], source: str) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in _WITH_A_VALUE:
            next(remaining, None)
        elif Path(word) != Path(source) and not _ALONE.fullmatch(word):
            yield word
