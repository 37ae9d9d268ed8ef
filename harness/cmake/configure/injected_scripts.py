"""Decides which of the harness's own CMake scripts a cell is configured with."""

import os
import re
from contextlib import ExitStack
from itertools import takewhile
from threading import Event

from harness.cache import eviction, layout
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.analysis.test_options import switches_for_tests
from harness.cmake.cell_dir import CMAKE_SCRIPTS, build_tool_path
from harness.model.device_faults import device_sanitizer_in
from harness.model.matrix import InferredSetting
from harness.system.files import relative
from harness.toolchains import BuildConfig, BuildSettings, MissingDependencyHint, is_cross_build

TOOLCHAIN_FILE = "CMAKE_TOOLCHAIN_FILE"
_KEEP_ASSERTIONS = CMAKE_SCRIPTS / "keep_assertions.cmake"
_PASSES_ON_CONFIG = re.compile(
    r"(-DCMAKE_BUILD_TYPE(:\w+)?=|--build-config )(\$\{CMAKE_BUILD_TYPE\}|\$<CONFIG)"
)
_FETCHES = re.compile("fetchcontent|cpm", re.IGNORECASE)
_FETCH_FAILED = MissingDependencyHint(
    pattern="FetchContent could not get",
    reason="Check the network, and the address and hash that the project gives.",
    is_failure=True,
)


def force_std_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that force every target to use the cell's C++ standard, if asked to."""
    std = build_config.std if build_config.settings.force_std else None
    defines, script = {"HARNESS_FORCED_STD": str(std)}, CMAKE_SCRIPTS / "force_std.cmake"
    return BuildSettings(defines=defines, scripts=(script,)) if std else BuildSettings()


def debug_information_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that give every target debug information, if the cell is to have it."""
    defines = {"HARNESS_FLAG_SYNTAX": build_config.compiler.family.syntax.name}
    settings = BuildSettings(defines=defines, scripts=(CMAKE_SCRIPTS / "debug_information.cmake",))
    return settings if build_config.settings.debug_information else BuildSettings()


def line_information_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that let a device sanitizer name source lines, if the cell has one."""
    is_checked = device_sanitizer_in(build_config.cell.value("sanitizer"))
    return BuildSettings(scripts=(CMAKE_SCRIPTS / "line_information.cmake",) if is_checked else ())


def library_probe_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that give each library a probe, if the cell has a check to read them."""
    is_checked = build_config.settings.checks.enabled
    return BuildSettings(scripts=(CMAKE_SCRIPTS / "library_probes.cmake",) if is_checked else ())


def keeps_assertions(build_config: BuildConfig) -> bool:
    """Say whether the user has neither named a config, nor put NDEBUG in Release's flags."""
    given = {name.partition(":")[0] for name in build_config.settings.defines}
    defines = {**build_config.preset.defines, **build_config.settings.defines}.items()
    is_chosen = any("_FLAGS_RELEASE" in name and "NDEBUG" in value for name, value in defines)
    return not ("config" in build_config.cell.axes or "CMAKE_BUILD_TYPE" in given or is_chosen)


def assertion_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that keep `assert()` on, unless the user has chosen otherwise."""
    return BuildSettings(scripts=(_KEEP_ASSERTIONS,) if keeps_assertions(build_config) else ())


def nested_assertion_settings(build_config: BuildConfig, scan: CMakeProjectScan) -> BuildSettings:
    """Return the settings that keep `assert()` on in nested builds that inherit the cell's config.

    Only the environment reaches those builds, and the only script that it can name is a toolchain
    file.
    """
    has_own = TOOLCHAIN_FILE in {**os.environ, **build_config.env}
    if has_own or not keeps_assertions(build_config) or not _PASSES_ON_CONFIG.search(scan.text):
        return BuildSettings()
    return BuildSettings(env={TOOLCHAIN_FILE: _KEEP_ASSERTIONS.as_posix()})


def vendored_tests_off(inferred: list[InferredSetting], scan: CMakeProjectScan) -> BuildSettings:
    """Return the settings that turn tests off in vendored projects.

    They are needed where such a project reads a test switch that was inferred for the top project.
    """
    theirs = [call for call in scan.calls if call.vendored]
    conditions = [call for call in theirs if call.name in ("if", "elseif")]
    switches = switches_for_tests(scan) if conditions else {}
    on = [each.name for each in inferred if each.name in switches and each.value == "ON"]
    readers = {call.vendored: None for call in conditions if set(on).intersection(call.arguments)}
    read = {word for call in conditions for word in call.arguments}
    named = (call for call in theirs if call.name == "project" and "$" not in call.first)
    projects = [call for call in named if call.vendored in readers]
    if not projects:
        return BuildSettings()
    shared, script = [n for n in on if n in read], (CMAKE_SCRIPTS / "tests_off.cmake").as_posix()
    hooks = {f"CMAKE_PROJECT_{call.first}_INCLUDE": script for call in projects}
    directories = {relative(call.vendored, scan.source): None for call in projects if call.vendored}
    notes = (
        f"inferred that {directory} is another project, and turned its tests off. To run them, "
        f"define {' and '.join(shared)} yourself."
        for directory in directories
    )
    defines = {
        "HARNESS_TEST_SWITCHES": ";".join(shared),
        "HARNESS_VENDORED_FOLDERS": ";".join(directories),
    }
    return BuildSettings(defines=defines | hooks, notes=tuple(notes))


def fetch_variables(run_id: str, *, offline: bool) -> dict[str, str]:
    """Return the environment variables that the script for shared downloads reads."""
    return {"HARNESS_RUN_ID": run_id, "HARNESS_OFFLINE": "1" if offline else ""}


def cross_prefix_settings(build_config: BuildConfig) -> BuildSettings:
    """Return the settings that let a cross-compiling cell find its dependencies' prefixes."""
    prefixes = ";".join(path.as_posix() for part in build_config.layers for path in part.prefixes)
    if not prefixes or not is_cross_build(build_config.defines):
        return BuildSettings()
    script = CMAKE_SCRIPTS / "find_prefixes.cmake"
    return BuildSettings(defines={"HARNESS_PREFIXES": prefixes}, scripts=(script,))


def shared_fetch_settings(scan: CMakeProjectScan, held: ExitStack, stop: Event) -> BuildSettings:
    """Return the settings that make all cells share FetchContent's downloads.

    The directory of the downloads is safe from eviction until `held` is closed.
    """
    if not _FETCHES.search(scan.text):
        return BuildSettings()
    directory = layout.dependency(f"fetched for {scan.source.name}", scan.source)
    eviction.use(directory, held, stop, changing=True)
    return BuildSettings(
        scripts=(CMAKE_SCRIPTS / "share_fetches.cmake",),
        defines=_hook_before_project(scan),
        # The cell's own CMake may be an old one, and its generator may be another.
        env={
            "HARNESS_FETCHED": directory.as_posix(),
            "HARNESS_FETCH_CMAKE": build_tool_path("cmake").as_posix(),
            "HARNESS_FETCH_NINJA": build_tool_path("ninja").as_posix(),
        },
        uses=(directory,),
        hints=(_FETCH_FAILED,),
    )


def _hook_before_project(scan: CMakeProjectScan) -> dict[str, str]:
    """Return the define that starts the sharing of downloads before `project()`, if need be."""
    early = takewhile(lambda call: call.name != "project", scan.calls)
    text = " ".join(f"{call.name} {call.text}" for call in early)
    # A project that takes the module path for one directory would be confused by a second.
    if not _FETCHES.search(text) or "${CMAKE_MODULE_PATH}/" in text:
        return {}
    return {"CMAKE_MODULE_PATH": (CMAKE_SCRIPTS / "before_project").as_posix()}
