"""The settings that a cell needs for the operating system that its compiler targets."""

import os
from pathlib import Path

from harness.toolchains.compilers.base import Compiler
from harness.toolchains.deps import wine
from harness.toolchains.host import PlanningHost
from harness.toolchains.settings import BuildSettings

# These are the SDK's paths within Xcode and within the command line tools.
_SDKS = ("Platforms/MacOSX.platform/Developer/SDKs/MacOSX.sdk", "SDKs/MacOSX.sdk")


def system_title(system: str) -> str:
    """Return the name by which users know a system, such as macOS for Darwin."""
    return "macOS" if system == "Darwin" else system


def target_settings(compiler: Compiler, host: PlanningHost) -> BuildSettings:
    """Return the settings for cross-compiling to Windows or building for macOS, if needed."""
    if compiler.system == "Windows" != host.system:
        defines = {
            "CMAKE_SYSTEM_NAME": "Windows",
            "CMAKE_SYSTEM_PROCESSOR": "ARM64" if compiler.machine == "aarch64" else "AMD64",
            # CMake guesses prefixes from PATH, and would find this system's libraries there.
            "CMAKE_IGNORE_PREFIX_PATH": "/;/usr;/usr/local",
        }
        return BuildSettings(defines=defines) + wine.wine_settings(host)
    if compiler.system == "Darwin" and compiler.cxx and not os.getenv("SDKROOT"):
        return _apple_sdk(compiler.cxx, host)
    return BuildSettings()


def _apple_sdk(cxx: Path, host: PlanningHost) -> BuildSettings:
    """Return settings that name the macOS SDK.

    Only the shims in /usr/bin find an SDK by themselves, and CMake 4 no longer passes one.
    """
    own = (directory / sdk for directory in cxx.parents for sdk in _SDKS)
    sdk = next((str(path) for path in own if path.is_dir()), None)
    if not sdk and (answer := host.ask("xcrun", "--sdk", "macosx", "--show-sdk-path")).ok:
        sdk = answer.last_line
    if not sdk:
        return BuildSettings()
    return BuildSettings(defines={"CMAKE_OSX_SYSROOT": sdk}, env={"SDKROOT": sdk})
