"""Detects which vector instruction sets this host's processor and operating system support."""

import ctypes
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.toolchains.host import PlanningHost
from harness.toolchains.tables import TABLES


def why_isa_cannot_run(name: str, host: PlanningHost) -> str:
    """Say why code for this vector ISA cannot run on the host, or return "" if it can."""
    present = host_supports(TABLES["vector_isas"][name], host)
    return "" if present else f"needs {name}, which this processor lacks"


def host_supports(isa: Mapping[str, Any], host: PlanningHost) -> bool:
    """Tell whether the host supports the ISA that this row of vector_isas.toml describes."""
    if host.system == "Darwin":
        names = isa.get("sysctl", ())
        answers = (host.ask("sysctl", "-n", f"hw.optional.{name}").output for name in names)
        return bool(names) and all(answer.strip() == "1" for answer in answers)
    if sys.platform == "win32":
        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return "windows" in isa and bool(is_present(isa["windows"]))
    features: list[str] = []
    with suppress(OSError):
        lines = re.findall(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)
        features = "".join(lines[:1]).split()
    return set(isa["cpuinfo"]) <= set(features)
