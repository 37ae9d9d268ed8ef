"""Tries each target of an installed CMake package through `find_package`."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from harness.checks.imported_targets import library_behind
from harness.checks.package.cmake_packages import InstalledCMakePackage
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.generated import GeneratedConsumer, GeneratedConsumers

_FOR_VARIABLES = "harness::variables"
_LIKE_A_TYPO = 0.92


def try_cmake_package(
    runner: GeneratedConsumers, package: InstalledCMakePackage
) -> list[GeneratedConsumer]:
    """Return a consumer for each wanted target of a package, once it has been tried."""
    context = runner.builder.context
    consumers = [each for each in _consumers(runner, package) if context.wants(each.case)]
    try:
        for file in package.files:
            runner.builder.prefix.require_no_absolute_path(file)
        _require_version_file(runner, package)
    except PackageFault as fault:
        for each in consumers:
            each.ending = fault
        return consumers
    if consumers:
        _try_together(runner, package, consumers)
    for each in consumers:
        if not each.is_defined and package.has_components and each.target in package.targets:
            _try_as_component(runner, package, each)
    for each in consumers:
        if not (each.is_defined or each.ending):
            each.ending = _why_undefined(package, each.target, consumers)
    return consumers


def _require_version_file(runner: GeneratedConsumers, package: InstalledCMakePackage) -> None:
    """Raise PackageFault if the project writes a version file, and does not install it."""
    names = [f"{package.config.stem}{end}.cmake" for end in ("Version", "-version")]
    directories = map(runner.builder.now_at, runner.builder.context.model.directories)
    made = [name for each in directories for name in names if (each / name).is_file()]
    if made and not any(package.config.with_name(name).exists() for name in names):
        raise PackageFault(
            f"the project writes {made[0]}, but does not install it beside {package.config.name}. "
            f"Install it, or find_package({package.name} VERSION) fails for every version."
        )


def _consumers(
    runner: GeneratedConsumers, package: InstalledCMakePackage
) -> list[GeneratedConsumer]:
    libraries = runner.builder.context.libraries
    if not package.targets:
        case = f"find_package({package.name})"
        return [GeneratedConsumer(case, _FOR_VARIABLES, libraries, needs_headers=False)]
    behind = {target: library_behind(target, libraries) for target in package.targets}
    gives_dirs = "INTERFACE_INCLUDE_DIRECTORIES" in package.text

    def needs_headers(target: str) -> bool:
        # A library without interface directories has those of its directory, and maybe no header.
        is_offering = (library := behind[target]) and (library.has_interface_dirs or not gives_dirs)
        return bool(is_offering) and not package.is_only_for_linking(target)

    return [
        GeneratedConsumer(
            target, target, [library] if library else libraries, needs_headers(target)
        )
        for target, library in behind.items()
    ]


def _try_together(
    runner: GeneratedConsumers,
    package: InstalledCMakePackage,
    consumers: Sequence[GeneratedConsumer],
) -> None:
    """Try the consumers in one project, and if CMake refuses a target, each in one of its own."""
    try:
        tree = runner.configure(consumers, package.name)
    except (PackageFault, NotCheckedHere) as ending:
        for each in consumers:
            if _is_about_a_target(ending) and consumers[1:]:
                _try_together(runner, package, [each])
            else:
                each.ending = _with_advice(ending, package)
    else:
        runner.build_and_run(consumers, tree)


def _is_about_a_target(ending: PackageFault | NotCheckedHere) -> bool:
    """Say whether CMake found the package, and failed only as it came to use a target."""
    return isinstance(ending, PackageFault) and "Generate step failed" in ending.output


def _with_advice(
    ending: PackageFault | NotCheckedHere, package: InstalledCMakePackage
) -> PackageFault | NotCheckedHere:
    """Put the fix for a target that was not found in the place of CMake's guesses."""
    error, is_missing, _ = str(ending).partition(" but the target was not found.")
    if not (is_missing and isinstance(ending, PackageFault)):
        return ending
    advice = f"Have {package.config.name} find it, with find_dependency."
    return PackageFault(f"{error}{is_missing}\n{advice}", ending.output)


def _try_as_component(
    runner: GeneratedConsumers, package: InstalledCMakePackage, consumer: GeneratedConsumer
) -> None:
    """Ask the package for the component that a target seems to belong to."""
    for component in package.component_guesses(consumer.target):
        try:
            tree = runner.configure([consumer], package.name, component)
        except (PackageFault, NotCheckedHere) as ending:
            # A wrong guess fails too, but in neither of these ways.
            if _is_about_a_target(ending) or isinstance(ending, NotCheckedHere):
                consumer.ending = _with_advice(ending, package)
            elif _misses_its_file(str(ending), package.targets[consumer.target]):
                consumer.ending = ending
            continue
        if consumer.is_defined:
            consumer.ending = None
            runner.build_and_run([consumer], tree)
            return


def _misses_its_file(error: str, file: Path) -> bool:
    """Say whether a package failed to include a file whose name is nearly that of a target's."""
    names = re.findall(r"could not find .*?([^/ ]+\.cmake)", error)
    return bool(get_close_matches(file.name, names, cutoff=_LIKE_A_TYPO))


def _why_undefined(
    package: InstalledCMakePackage, target: str, consumers: Sequence[GeneratedConsumer]
) -> PackageFault | NotCheckedHere:
    """Judge a target that `find_package` left out. A package may choose among its targets."""
    file, is_whole = package.targets[target], len(consumers) == len(package.targets)
    has_none = is_whole and not (package.has_components or any(c.is_defined for c in consumers))
    if package.may_load(file) and not has_none:
        return NotCheckedHere(
            f"find_package({package.name}) defines this target only under some condition. "
            "To try it, add a project of your own under `consumers`."
        )
    return PackageFault(
        f"find_package({package.name}) does not define {target}. Have {package.config.name} "
        f"include {file.name}."
    )
