"""Supports Metal through Apple's tools. CMake has no Metal language, so projects run xcrun."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.model.results import GpuDevice
from harness.toolchains.backends.base import BackendToolchain, Sdk, SdkRequest
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.settings import BuildSettings, MissingDependencyHint

_XCRUN = ("xcrun", "--sdk", "macosx")
_NO_COMPILER = (
    "this host has no Metal compiler. Install Xcode, choose it with xcode-select, and from "
    "Xcode 26 on run xcodebuild -downloadComponent MetalToolchain."
)
_SUPPORT_KEYS = ("spdisplays_mtlgpufamilysupport", "spdisplays_metalfamily", "spdisplays_metal")


class MetalToolchain(BackendToolchain):
    """Finds Xcode's Metal compiler, and the Mac's GPU."""

    def resolve_sdk(self, request: SdkRequest) -> Sdk:
        cxx, family, host = request.compiler.cxx, request.compiler.family.name, request.host
        if host.system != "Darwin":
            raise CellUnavailable("Metal is only on macOS. Run this cell on a Mac with Xcode.")
        if family not in ("appleclang", "clang"):
            raise CellExcluded(f"Metal needs Apple's blocks, which {family} does not support")
        if not host.ask(*_XCRUN, "--show-sdk-path").ok:
            raise CellUnavailable(
                "xcrun finds no macOS SDK. Install Xcode, or run xcode-select --install."
            )
        # Metal's API is Objective-C, whose sources are host code too.
        env = {"OBJCXX": str(cxx)} if cxx else {}
        if found := self.toolkits(host):
            return replace(found[0], settings=BuildSettings(env=env))
        if re.search(r"\bxcrun\b.* metal\b", request.needs.cmake_text):
            raise CellUnavailable(f"the project compiles shaders, and {_NO_COMPILER}")
        # The framework compiles shaders as a program runs, and needs no Xcode for that.
        hint = MissingDependencyHint(pattern=r"(utility|tool) .metal(lib)?\b", reason=_NO_COMPILER)
        return Sdk(settings=BuildSettings(env=env, hints=(hint,)))

    def toolkits(self, host: PlanningHost) -> list[Sdk]:
        if host.system != "Darwin":
            return []
        # Xcode 26 has a program of this name even where the toolchain is missing.
        answer = host.ask(*_XCRUN, "metal", "--version")
        version = re.search(r"Apple (?:metal|LLVM) version ([\d.]+)", answer.output)
        if not answer.ok or not version:
            return []
        path = host.ask(*_XCRUN, "--find", "metal").last_line
        return [Sdk(version=version[1], program=Path(path))]

    def devices(self, env: Mapping[str, str], host: PlanningHost) -> tuple[GpuDevice, ...]:
        """Return at most one device, since no environment variable chooses among a Mac's GPUs."""
        text = host.ask("system_profiler", "-json", "SPDisplaysDataType").output
        try:
            listing, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
            gpus = filter(_has_metal, listing["SPDisplaysDataType"])
            names = [gpu.get("sppci_model") or gpu["_name"] for gpu in gpus]
        except (ValueError, KeyError):
            return ()
        driver = f"of macOS {host.ask('sw_vers', '-productVersion').output.strip()}"
        return (GpuDevice(name=" or ".join(names), uuid="metal", driver=driver),) if names else ()

    def targets_of(self, language: str, command: str) -> frozenset[str] | None:
        compiles = re.search(r"""(^|[\s/])metal["']? .*\.metal\b""", command)
        return frozenset() if compiles and language in ("", "Metal") else None


def _has_metal(gpu: Mapping[str, str]) -> bool:
    """Tell whether system_profiler says that a GPU supports Metal.

    The key varies by macOS release.
    """
    values = (gpu.get(key) for key in _SUPPORT_KEYS)
    return any(value and not re.search("(un|not_?)supported", value) for value in values)
