"""The devices of a SYCL runtime, as its sycl-ls lists them."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.model.results import GpuDevice
from harness.system import process

SELECTOR = "ONEAPI_DEVICE_SELECTOR"
# `[opencl:cpu][opencl:0] platform, name [driver]`. Before 2024.1 it began `[opencl:cpu:0]`.
_ROW = re.compile(
    r"^\[(?:ext_oneapi_)?(?P<backend>\w+):(?P<type>\w+)(?:\]\[\w+)?:(?P<index>\d+)\] "
    r"[^,\n]*, (?P<name>.*?)(?: OpenCL \d.*?)? *\[(?P<driver>[^\[\n]*)\]\s*$",
    re.MULTILINE,
)
_TYPES = ("gpu", "cpu")


def lister(env: Mapping[str, str]) -> str | None:
    """That of the compiler which `CXX` names, or else any."""
    beside = [Path(env["CXX"]).parent, Path(env["CXX"]).resolve().parent] if "CXX" in env else []
    directories = [*map(str, beside), *os.get_exec_path(env)]
    return shutil.which("sycl-ls", path=os.pathsep.join(directories))


def visible(env: Mapping[str, str]) -> tuple[GpuDevice, ...]:
    """The best kind that the selector allows. A GPU is listed once for each way to reach it."""
    rows = list(_ROW.finditer(_listing(env, None)))
    if selector := env.get(SELECTOR):
        # Under a selector it gives no indices. What it allows is what can be taken away.
        def count(terms: str) -> int:
            return len(re.findall(r"^\[\w+:", _listing(env, terms), re.MULTILINE))

        allowed = count(selector)
        rows = [row for row in rows if count(f"{selector};!{_term(_uuid(row))}") < allowed]
    best = min(map(_rank, rows), default=None)
    return tuple(
        GpuDevice(name=row["name"], uuid=_uuid(row), architecture=row["type"], driver=row["driver"])
        for row in rows
        if _rank(row) == best
    )


def selecting(uuids: Sequence[str]) -> dict[str, str]:
    return {SELECTOR: ";".join(map(_term, uuids)) or "!*:*"}


def _listing(env: Mapping[str, str], selector: str | None) -> str:
    rest = {name: value for name, value in env.items() if name != SELECTOR}
    chosen = {SELECTOR: selector} if selector else {}
    answer = process.run_process([lister(env) or "sycl-ls"], env=rest | chosen, timeout=60)
    return answer.output if answer.ok else ""


def _rank(row: re.Match[str]) -> tuple[int, bool]:
    return [*_TYPES, row["type"]].index(row["type"]), row["backend"] == "opencl"


def _uuid(row: re.Match[str]) -> str:
    """It names a lock file, so it has no colon."""
    return f"{row['backend']}-{row['index']}"


def _term(uuid: str) -> str:
    return uuid.replace("-", ":")
