"""Runs the package check: the installed package has to work alone, and in another place."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ParamSpec

from harness.checks.context import CheckContext
from harness.checks.imported_targets import imported_targets
from harness.checks.package.cmake_packages import (
    InstalledCMakePackage,
    cmake_packages,
    is_export_file,
)
from harness.checks.package.consumer_build import ConsumerBuilder
from harness.checks.package.failure import NotCheckedHere, PackageFault
from harness.checks.package.find_package import try_cmake_package
from harness.checks.package.generated import GeneratedConsumers
from harness.checks.package.installed_headers import InstalledHeaders
from harness.checks.package.loading import PackageLoader
from harness.checks.package.own_consumers import try_own_consumer
from harness.checks.package.pkg_config import relocate_pc_files, try_pc_files, with_pc_path
from harness.checks.package.prefix import MovedPrefix, install_and_move
from harness.cmake import hidden
from harness.model.results import CaseResult, Verdict
from harness.model.steps import INSTALL_CASE

_P = ParamSpec("_P")
_Ending = PackageFault | NotCheckedHere | None


def check_package(context: CheckContext) -> list[CaseResult]:
    """Return a result for the install, and for each exported target, .pc file and consumer."""
    try:
        prefix = install_and_move(context)
    except PackageFault as fault:
        return [_result(context, INSTALL_CASE, fault)]
    vendored = (each for each in context.installed if not context.is_own(each.declared_in))
    others = {place for each in vendored if (place := prefix.place_of(each.destination))}
    packages = [*cmake_packages(prefix, others)]
    pc_files = [file for file in prefix.files if file.suffix == ".pc" and file not in others]
    own = context.config.settings.checks.consumers or ()
    endings: dict[str, _Ending] = {INSTALL_CASE: None}
    endings |= _targets_without_package(prefix, packages, others)
    if not (packages or pc_files or own or len(endings) > 1):
        return [_result(context, INSTALL_CASE, _nothing_to_find(prefix))]
    relocate_pc_files(prefix)
    loader, headers = PackageLoader(context, prefix), InstalledHeaders(context, prefix)
    headers.note_left_out()
    endings[INSTALL_CASE] = _ending_of(loader.require_all_installed)
    with hidden(context.tree.home, [context.tree.build, context.top]) as now_at:
        names, env = [each.name for each in packages], with_pc_path(loader.env, prefix)
        builder = ConsumerBuilder(context, prefix, names, now_at, env)
        runner = GeneratedConsumers(builder, loader, headers)
        consumers = [each for package in packages for each in try_cmake_package(runner, package)]
        consumers += try_pc_files(runner, [file for file in pc_files if context.wants(file.name)])
        of_own = {
            each: _ending_of(try_own_consumer, builder, each) for each in own if context.wants(each)
        }
    # Two packages in one directory each seem to have the other's targets too.
    for consumer in sorted(consumers, key=lambda each: each.is_defined):
        endings[consumer.case] = _ending_of(headers.confirm, consumer.suspects) or consumer.ending
    unwanted = (*(t for p in packages for t in p.targets), *(file.name for file in pc_files), *own)
    endings = {**endings, **of_own} | {
        case: NotCheckedHere() for case in unwanted if not context.wants(case)
    }
    return [_result(context, case, ending) for case, ending in endings.items()]


def _nothing_to_find(prefix: MovedPrefix) -> PackageFault:
    what = "neither a config file for find_package nor a .pc file" if prefix.files else "nothing"
    return PackageFault(
        f"the project installs {what}. If an option turns its install rules on, define that. "
        "To try a package of another kind, add a project that uses it under `consumers`."
    )


def _targets_without_package(
    prefix: MovedPrefix, packages: Sequence[InstalledCMakePackage], others: set[Path]
) -> Iterator[tuple[str, PackageFault]]:
    loaded = {*others, *(file for package in packages for file in package.files)}
    scripts = (file for file in prefix.files if file.suffix == ".cmake" and file not in loaded)
    for file in filter(is_export_file, scripts):
        fault = PackageFault(
            f"{prefix.name_of(file)} exports targets, but no config file beside it lets "
            "find_package load them. Install a NAMEConfig.cmake that includes it."
        )
        yield from ((target, fault) for target in imported_targets(file))


def _ending_of(part: Callable[_P, None], *args: _P.args, **kwargs: _P.kwargs) -> _Ending:
    """Run one part of the check, and return how it ended early, if it did."""
    try:
        part(*args, **kwargs)
    except (PackageFault, NotCheckedHere) as ending:
        return ending
    return None


def _result(context: CheckContext, case: str, ending: _Ending) -> CaseResult:
    if not isinstance(ending, PackageFault):
        return context.result(
            case, Verdict.SKIPPED if ending else Verdict.PASSED, str(ending or "")
        )
    # The scratch directory is gone by the time that anyone reads this.
    moved = f"{(context.scratch / 'moved').as_posix()}/"
    message, output = (text.replace(moved, "") for text in (str(ending), ending.output))
    return context.result(case, Verdict.FAILED, message, output)
