"""Works out the defines that a project needs to be built as a cell, with its tests."""

import re
from collections.abc import Iterator, Sequence

from harness.backends import BACKENDS, DEVICE_LANGUAGES
from harness.cmake.analysis import variables
from harness.cmake.analysis.scan import CMakeProjectScan
from harness.cmake.analysis.test_options import switches_for_tests
from harness.model.matrix import Cell, InferredSetting, ProjectSettings
from harness.model.versions import satisfies, standard_rank
from harness.toolchains import BuildConfig, BuildSettings, MissingDependencyHint

OLD_MINIMUM = InferredSetting(
    key="defines",
    name="CMAKE_POLICY_VERSION_MINIMUM",
    value="3.5",
    reason="the project asks for policies older than CMake 4 accepts",
)
_LAST_WITH_OLD_POLICIES = 'To use CMake 3, write cmake = "3.31" under [axes], or --axis cmake=3.31.'
_SETS_REMOVED_POLICY = MissingDependencyHint(
    pattern="may not be set to OLD behavior",
    reason=f"the project asks for a behaviour that CMake 4 has removed. {_LAST_WITH_OLD_POLICIES}",
    certain=False,
)
_MAY_NEED_REMOVED_POLICY = MissingDependencyHint(
    pattern="(?i)^CMake Error(?!.*(could not find|may not be set to OLD))",
    reason="the error may come from an old behaviour that the project relies on, and that CMake 4 "
    f"has removed. {_LAST_WITH_OLD_POLICIES}",
    certain=False,
)
# Nested builds and Python's build scripts read these from the environment.
_EXPORTED = (OLD_MINIMUM.name, *(b.torch_variable for b in BACKENDS.values() if b.torch_variable))


def infer_for_project(scan: CMakeProjectScan) -> Iterator[InferredSetting]:
    """Yield the inferred settings that are the same in every cell of the project."""
    for name, value in switches_for_tests(scan).items():
        yield InferredSetting(key="defines", name=name, value=value, reason="it turns the tests on")
    if any(satisfies(version, "<3.5") for version in scan.minimums):
        yield OLD_MINIMUM
    if variable := variables.likeliest(scan, variables.CXX_STANDARD):
        reason = "the project takes its C++ standard from this variable"
        yield InferredSetting(key="std_variable", value=variable, reason=reason)


def infer_for_backend(scan: CMakeProjectScan, cell: Cell) -> Iterator[InferredSetting]:
    """Yield settings that give the cell's GPU architectures to the project's own variables."""
    patterns, for_torch = cell.backend.architecture_variable, cell.backend.torch_variable
    own = {}
    if patterns and (variable := variables.likeliest(scan, patterns)):
        own[variable] = variables.default_of_variable(variable, scan)
    if for_torch and ("Torch" in scan.packages or for_torch in scan.text):
        own[for_torch] = "0.0"
    for name, example in own.items():
        value = spelt_architectures(cell, like=example)
        reason = "the project takes its GPU architectures from this variable"
        yield InferredSetting(key="axis", name=name, value=value, reason=reason)


def infer(
    scan: CMakeProjectScan, project: ProjectSettings, build_config: BuildConfig
) -> list[InferredSetting]:
    """Return the settings inferred for one cell, except those that the matrix or a preset sets."""
    chosen = build_config.settings.defines
    found = [
        *(each for each in infer_for_project(scan) if each.name not in build_config.preset.defines),
        *infer_for_backend(scan, build_config.cell),
        *_device_standards(scan, build_config),
        *_module_scan(scan, build_config),
    ]

    def is_needed(each: InferredSetting) -> bool:
        if each.key == "std_variable":
            return bool(build_config.std) and not project.std_variable and each.value not in chosen
        return each.name not in chosen

    return [each for each in found if is_needed(each)]


def as_build_settings(
    found: Sequence[InferredSetting],
    scan: CMakeProjectScan,
    project: ProjectSettings,
    build_config: BuildConfig,
) -> BuildSettings:
    """Return the defines and the environment variables that put inferred settings into effect."""
    defines = {each.name: str(each.value) for each in found if each.name}
    inferred = next((str(each.value) for each in found if each.key == "std_variable"), None)
    if build_config.std and (name := project.std_variable or inferred):
        prefix = re.match(r"(c|gnu)\+\+|cxx_std_|", variables.default_of_variable(name, scan))
        defines[name] = f"{prefix[0] if prefix else ''}{build_config.std}"
    # Code that a project fetches may use torch too.
    if name := build_config.cell.backend.torch_variable:
        defines.setdefault(name, spelt_architectures(build_config.cell, like="0.0"))
    given = {**defines, **build_config.settings.defines}
    return BuildSettings(
        defines=defines,
        env={name: given[name] for name in _EXPORTED if name in given},
        hints=(_SETS_REMOVED_POLICY, *[_MAY_NEED_REMOVED_POLICY] * (OLD_MINIMUM in found)),
        withdrawn=tuple(_standards_set_by_project(scan)),
    )


def spelt_architectures(cell: Cell, *, like: str) -> str:
    """Return the cell's architectures as one list, written as the example `like` is."""
    separator = next((mark for mark in ";, " if mark in like), ";")
    return separator.join(cell.backend.spell_architectures(cell.value("backend"), like))


def _standards_set_by_project(scan: CMakeProjectScan) -> Iterator[str]:
    """Yield each CMAKE_<LANG>_STANDARD that the project sets, and the cell must not override."""
    for language, backend in DEVICE_LANGUAGES.items():
        name = f"CMAKE_{language}_STANDARD"
        if backend.standard_may_lag and any((c.name, c.first) == ("set", name) for c in scan.own):
            yield name


def _device_standards(scan: CMakeProjectScan, build: BuildConfig) -> Iterator[InferredSetting]:
    """Yield settings that give the cell's standard to the project's device-language variables."""
    for language, backend in DEVICE_LANGUAGES.items():
        ours = build.defines.get(f"CMAKE_{language}_STANDARD")
        if not ours or not (name := variables.likeliest(scan, variables.standard_of(language))):
            continue
        if backend.standard_may_lag and (default := variables.default_of_variable(name, scan)):
            reason = f"the project's own variable {name} sets it, and keeps its default"
            yield InferredSetting(key=f"{language} standard", value=default, reason=reason)
        # A variable that holds the C++ standard too is set already.
        elif name not in variables.own_variables(scan, variables.CXX_STANDARD):
            reason = f"the project takes its {language} standard from this variable"
            yield InferredSetting(key="axis", name=name, value=ours, reason=reason)


def _module_scan(scan: CMakeProjectScan, build_config: BuildConfig) -> Iterator[InferredSetting]:
    """Yield a setting that turns CMake's scan for C++ modules off, if the project has none."""
    has_modules = standard_rank(build_config.std or 0) >= 20
    scans = has_modules and any(satisfies(v, ">=3.28") for v in scan.minimums)
    name = "CMAKE_CXX_SCAN_FOR_MODULES"
    if scans and name not in build_config.defines and not re.search(r"CXX_\w*MODULE", scan.text):
        reason = "the project has no C++ modules, and scanning for them defeats the compiler cache"
        yield InferredSetting(key="defines", name=name, value="OFF", reason=reason)
