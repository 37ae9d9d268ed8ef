"""Asks CUDA's driver library for what nvidia-smi cannot know about a test's view of the GPUs."""

import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness.system import process

_NO_DEVICE = 100


class LibcudaAnswer(msgspec.Struct, frozen=True):
    """What the driver library that a program loads says of itself."""

    status: int
    version: int
    """It serves CUDA up to this version, written as 12040 for 12.4."""
    devices: dict[str, int]
    """This has each visible device's compute capability, by its bare UUID and in CUDA's order."""

    @property
    def release(self) -> tuple[int, int]:
        return self.version // 1000, self.version % 1000 // 10


def ask_libcuda(env: Mapping[str, str]) -> LibcudaAnswer | None:
    """Return the answer of the library that this environment leads to, if that library works."""
    command: list[str | Path] = [sys.executable, "-I", "-S"]
    command.append(Path(__file__).with_name("libcuda_query.py"))
    result = process.run_process(command, env=env, timeout=60)
    try:
        answer = msgspec.json.decode(result.last_line, type=LibcudaAnswer)
    except ValueError:
        return None
    return answer if answer.status in (0, _NO_DEVICE) else None
