"""Which vector instructions this host's processor has, and its system allows."""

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
    """Why code for that vector ISA cannot run here, if that is so."""
    present = has(TABLES["vector_isas"][name], host)
    return "" if present else f"needs {name}, which this processor lacks"


def has(isa: Mapping[str, Any], host: PlanningHost) -> bool:
    """`isa` is a row of the table of vector ISAs."""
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
