"""Tries each target of an installed CMake package through `find_package`."""

from collections.abc import Sequence
from contextlib import suppress

from harness.checks.imported_targets import library_behind
from harness.checks.package.cmake_packages import InstalledCMakePackage
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.generated import GeneratedConsumer, GeneratedConsumers

_FOR_VARIABLES = "harness::variables"


def try_cmake_package(
    runner: GeneratedConsumers, package: InstalledCMakePackage
) -> list[GeneratedConsumer]:
    """Return a consumer for each wanted target of a package, once it has been tried."""
    context = runner.builder.context
    consumers = [each for each in _consumers(runner, package) if context.wants(each.case)]
    try:
        for file in package.files:
            runner.builder.prefix.require_no_absolute_path(file)
    except PackageFault as fault:
        for each in consumers:
            each.ending = fault
        return consumers
    if consumers:
        _try_together(runner, package, consumers)
    for each in consumers:
        if not each.is_defined and package.has_components and each.target in package.targets:
            _try_as_component(runner, package, each)
        if not (each.is_defined or each.ending):
            each.ending = _why_undefined(package, each.target)
    return consumers


def _consumers(
    runner: GeneratedConsumers, package: InstalledCMakePackage
) -> list[GeneratedConsumer]:
    libraries = runner.builder.context.libraries
    if not package.targets:
        case = f"find_package({package.name})"
        return [GeneratedConsumer(case, _FOR_VARIABLES, libraries, needs_headers=False)]
    behind = {target: library_behind(target, libraries) for target in package.targets}
    return [
        GeneratedConsumer(
            target,
            target,
            [library] if library else libraries,
            needs_headers=bool(library) and not package.is_linked_by_another(target),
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
        if isinstance(ending, PackageFault) and "target was not found" in " ".join(
            ending.output.split()
        ):
            advice = f"Have {package.config.name} find it, with find_dependency."
            ending = PackageFault(f"{_without_guesses(str(ending))}\n{advice}", ending.output)
        is_of_one = isinstance(ending, PackageFault) and "Generate step failed" in ending.output
        for each in consumers:
            if is_of_one and consumers[1:]:
                _try_together(runner, package, [each])
            else:
                each.ending = ending
    else:
        runner.build_and_run(consumers, tree)


def _without_guesses(error: str) -> str:
    return error.partition(" Possible reasons include")[0]


def _try_as_component(
    runner: GeneratedConsumers, package: InstalledCMakePackage, consumer: GeneratedConsumer
) -> None:
    """Ask the package for the component that a target seems to belong to."""
    for component in package.component_guesses(consumer.target):
        with suppress(NotCheckedHere):
            try:
                tree = runner.configure([consumer], package.name, component)
            except PackageFault as fault:
                # Only with the right component does CMake get as far as to generate a consumer.
                consumer.ending = (
                    fault if "Generate step failed" in fault.output else consumer.ending
                )
                continue
            if consumer.is_defined:
                consumer.ending = None
                runner.build_and_run([consumer], tree)
                return


def _why_undefined(package: InstalledCMakePackage, target: str) -> PackageFault | NotCheckedHere:
    file = package.targets[target]
    if package.may_load(file):
        return NotCheckedHere(
            f"find_package({package.name}) defines this target only under some condition. "
            "To try it, add a project of your own under `consumers`."
        )
    return PackageFault(
        f"find_package({package.name}) does not define {target}. Have {package.config.name} "
        f"include {file.name}."
    )
