"""Gives a cell an install prefix of its own, if it is installed or its tests look there."""

import re
from pathlib import Path

from harness.cmake.analysis.scan import CMakeProjectScan
from harness.model.steps import PACKAGE
from harness.system.files import text_if_readable
from harness.toolchains import BuildConfig, BuildSettings

_PREFIX = "CMAKE_INSTALL_PREFIX"
_REFERENCE = re.compile(r"\$\{CMAKE_INSTALL_(PREFIX|FULL_\w+)\}")
_IN_CELL = re.compile(r"_(BINARY|SOURCE)_DIR\}")
_ABOUT_A_TEST = ("add_test", "set_tests_properties")


def tests_use_install_prefix(scan: CMakeProjectScan) -> bool:
    """Say whether the project installs files, and a test names a path under their prefix."""
    tests = (call for call in scan.own if call.name in _ABOUT_A_TEST)
    installs = any(call.name == "install" for call in scan.own)
    return installs and any(_REFERENCE.search(call.text) for call in tests)


def builds_install_target(build_config: BuildConfig) -> bool:
    """Say whether the matrix has the cell build a target that installs the project."""
    return any(name.partition("/")[0] == "install" for name in build_config.settings.targets or ())


def configured_install_prefix(build: Path) -> str:
    """Return the prefix that a configured tree would install to, whatever the project did to it."""
    script = text_if_readable(build / "cmake_install.cmake")
    return "".join(re.findall(rf'set\({_PREFIX} "(.*)"\)', script)[:1])


def install_prefix_settings(
    build_config: BuildConfig, scan: CMakeProjectScan, build: Path
) -> BuildSettings:
    """Return the settings that put the prefix in the build tree, unless someone has chosen one.

    With the default prefix, cells would install into the host, and test what another left there.
    """
    given = {name.partition(":")[0] for name in build_config.defines}
    # A project's own default is kept if it lies in the cell. A define would put it out of effect.
    own = (call.text for call in scan.own if (call.name, call.first) == ("set", _PREFIX))
    is_chosen = _PREFIX in given or (
        f"{_PREFIX}_INITIALIZED" in scan.text and any(map(_IN_CELL.search, own))
    )
    installs = (
        builds_install_target(build_config) or PACKAGE in build_config.settings.checks.enabled
    )
    if is_chosen or not (installs or tests_use_install_prefix(scan)):
        return BuildSettings()
    return BuildSettings(defines={_PREFIX: (build / "installed").as_posix()})
