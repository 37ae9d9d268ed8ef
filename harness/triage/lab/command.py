"""A compiler's command, as ninja has it, taken apart so that it can be varied."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

_WITH_A_VALUE = ("-o", "-MT", "-MF", "-MQ")
_ALONE = re.compile(
    r"-c|-M+D|-Winvalid-pch|[-/]showIncludes|/F[od].*|-f(diagnostics-color|color-diag).*"
)
_PCH = re.compile(r"-Xclang\0-include-pch\0-Xclang\0[^\0]*\0")
_LEVEL = re.compile(r"-O(\d?|s|z|g|fast)")
_WERROR = re.compile(r"(?<![^\0=,])(-Werror(=[\w+=#-]*)?|[-/]WX|[-/]we\d+)(?![^\0,])")
_FOR_NVCC = re.compile(r"(?<![^\0])(--?Werror\0\w|--Werror=|-Werror=all-warnings)[^\0]*")
# nvcc passes these to the host's compiler alone.
_FOR_THE_DEVICE = {"-O0": "-G", "-ffp-contract=off": "--fmad=false"}


def split(command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError:
        return command.split()
    return [word.strip('"') for word in words] if os.name == "nt" else words


@dataclass(frozen=True)
class Command:
    program: str
    flags: tuple[str, ...]
    """Without those that name its source and its outputs."""
    source: str
    goal: str = "-c"

    @classmethod
    def of(cls, text: str, source: str, compilers: Collection[str]) -> "Command":
        """Without its launchers: a cache would hide a crash."""
        words = _PCH.sub("", "\0".join(split(text))).split("\0")
        start = next((n for n, word in enumerate(words) if word in compilers), 0)
        return cls(words[start], tuple(_flags(words[start + 1 :], source)), source)

    @property
    def is_nvcc(self) -> bool:
        return Path(self.program).stem == "nvcc"

    @property
    def is_microsoft(self) -> bool:
        return "/nologo" in self.flags

    @property
    def level(self) -> str:
        return next(filter(_LEVEL.fullmatch, reversed(self.flags)), "-O0")

    def plus(self, flags: Sequence[str]) -> "Command":
        """nvcc refuses a second level of optimisation."""
        has_level = any(map(_LEVEL.fullmatch, flags))
        kept = [flag for flag in self.flags if not (has_level and _LEVEL.fullmatch(flag))]
        twins = [_FOR_THE_DEVICE[f] for f in flags if self.is_nvcc and f in _FOR_THE_DEVICE]
        return replace(self, flags=(*kept, *flags, *twins))

    def lenient(self) -> "Command":
        """With no warning made an error. Also where nvcc is to pass that on."""
        text = _FOR_NVCC.sub("", "\0".join(self.flags)) if self.is_nvcc else "\0".join(self.flags)
        # It is replaced and not dropped, since it may be the value of -Xcompiler.
        harmless = "/WX-" if self.is_microsoft else "-Wno-error"
        return replace(self, flags=tuple(filter(None, _WERROR.sub(harmless, text).split("\0"))))

    def shortened(self) -> "Command":
        """It stops after the front end or, with nvcc, after the device's code."""
        return replace(self, goal="-fatbin" if self.is_nvcc else "-fsyntax-only")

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
