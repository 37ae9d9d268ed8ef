"""Lists the devices of a SYCL runtime through its sycl-ls, and selects among them."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.model.results import GpuDevice
from harness.system import process

SELECTOR = "ONEAPI_DEVICE_SELECTOR"
# A row reads `[opencl:cpu][opencl:0] platform, name [driver]`.
# Before 2024.1, it began with `[opencl:cpu:0]`.
_ROW = re.compile(
    r"^\[(?:ext_oneapi_)?(?P<backend>\w+):(?P<type>\w+)(?:\]\[\w+)?:(?P<index>\d+)\] "
    r"[^,\n]*, (?P<name>.*?)(?: OpenCL \d.*?)? *\[(?P<driver>[^\[\n]*)\]\s*$",
    re.MULTILINE,
)
_TYPES = ("gpu", "cpu")


def lister(env: Mapping[str, str]) -> str | None:
    """Find the sycl-ls beside the compiler that CXX names, or else on PATH."""
    beside = [Path(env["CXX"]).parent, Path(env["CXX"]).resolve().parent] if "CXX" in env else []
    directories = [*map(str, beside), *os.get_exec_path(env)]
    return shutil.which("sycl-ls", path=os.pathsep.join(directories))


def visible(env: Mapping[str, str]) -> tuple[GpuDevice, ...]:
    """Return the devices of the best kind that ONEAPI_DEVICE_SELECTOR allows.

    Only one kind is kept, since sycl-ls lists a GPU once for each driver that reaches it.
    """
    rows = list(_ROW.finditer(_listing(env, None)))
    if selector := env.get(SELECTOR):
        # Under a selector, sycl-ls prints no indices. A device is allowed if excluding it shortens
        # the list.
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
    """Return the environment variables that show a process exactly these devices."""
    return {SELECTOR: ";".join(map(_term, uuids)) or "!*:*"}


def _listing(env: Mapping[str, str], selector: str | None) -> str:
    """Return the output of sycl-ls under this selector, or "" if it fails."""
    rest = {name: value for name, value in env.items() if name != SELECTOR}
    chosen = {SELECTOR: selector} if selector else {}
    answer = process.run_process([lister(env) or "sycl-ls"], env=rest | chosen, timeout=60)
    return answer.output if answer.ok else ""


def _rank(row: re.Match[str]) -> tuple[int, bool]:
    """Return a sort key that prefers GPUs to CPUs, and any other driver to OpenCL."""
    return [*_TYPES, row["type"]].index(row["type"]), row["backend"] == "opencl"


def _uuid(row: re.Match[str]) -> str:
    """Return an id for a device. It has no colon, since it becomes the name of a lock file."""
    return f"{row['backend']}-{row['index']}"


def _term(uuid: str) -> str:
    """Return the selector term for a device's id."""
    return uuid.replace("-", ":")
