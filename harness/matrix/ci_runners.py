"""Applies the `[[runner]]` rules, which say where a CI service runs a cell."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from harness.matrix.selectors import selector_matches, written_facts
from harness.model.ci_runner import CheckoutOptions, CiMachineSettings, CiRunnerRule
from harness.model.matrix import Cell

_T = TypeVar("_T")
_SYSTEM_BY_FAMILY = {"msvc": "windows", "clang-cl": "windows", "appleclang": "macos"}
# These are the labels of GitHub's and GitLab's standard runners, by operating system.
_HOSTED = {
    "linux": r"ubuntu-(latest|slim|[\d.]+(-arm)?)|saas-linux-\w+-(amd|arm)64",
    "windows": r"windows-(latest|\d+(-arm|-vs\d+)?)|saas-windows-\w+-amd64",
    "macos": r"macos-(latest|\d+)(-intel|-x?large)?|saas-macos-\w+-m\w+",
}


@dataclass(frozen=True, kw_only=True)
class CiRunner:
    """The machine on which a CI service runs a job, and whether the job only builds."""

    system: str
    labels: tuple[str, ...] | None
    """None stands for the service's hosted runner of that system."""
    image: str | None
    setup: tuple[str, ...] = ()
    container_options: tuple[str, ...] = ()
    checkout: CheckoutOptions = field(default_factory=CheckoutOptions)
    build_only: bool = False
    lacks_gpu: bool = False
    """If true, the job only builds because no rule gives it a runner that may have a GPU."""
    test_on: "CiRunner | None" = None
    """This runner gets the job's cells in an archive, and runs their tests."""

    @property
    def is_hosted(self) -> bool:
        """Return whether this is one of the service's standard machines."""
        return not self.labels or _hosted_system(self.labels) is not None


def ci_runner_of(rules: Sequence[CiRunnerRule], cell: Cell) -> CiRunner:
    """Return the CI runner that the rules give a cell."""
    facts = written_facts(cell)
    matching = [rule for rule in rules if selector_matches(rule.when, facts)]
    machine, system = _machine([rule.machine for rule in matching]), _system(matching, cell)
    # A later `build_only` overrides an earlier `test_on`, and the other way round.
    decider = _last(rule for rule in matching if rule.test_on or rule.build_only is not None)
    testers = [rule.test_on for rule in matching if rule.test_on]
    tester = _tester(_machine(testers), machine, system) if decider and decider.test_on else None
    may_have_device = machine.labels and (
        not cell.backend.architecture_prefix or not _hosted_system(machine.labels)
    )
    lacks_gpu = cell.backend.has_device_code and not (decider or may_have_device)
    return replace(
        _runner(system, machine, _checkout(matching)),
        build_only=bool(tester or decider.build_only) if decider else lacks_gpu,
        lacks_gpu=lacks_gpu,
        test_on=tester,
    )


def general_ci_runner(rules: Sequence[CiRunnerRule]) -> CiRunner:
    """Return the CI runner for work that belongs to no cell, such as merging the results."""
    general = [rule for rule in rules if not rule.when]
    machine = _machine([rule.machine for rule in general])
    return _runner(_system(general, None), machine, _checkout(general))


def _runner(system: str, machine: CiMachineSettings, checkout: CheckoutOptions) -> CiRunner:
    return CiRunner(
        system=system,
        labels=machine.labels,
        image=machine.image,
        setup=machine.setup or (),
        container_options=machine.container_options or (),
        checkout=checkout,
    )


def _system(rules: Sequence[CiRunnerRule], cell: Cell | None) -> str:
    """Return the system of the hosted runner that the rules name, or theirs, or the cell's own."""
    labels = _last(rule.machine.labels for rule in rules)
    if given := _hosted_system(labels or ()) or _last(rule.system for rule in rules):
        return given
    if not cell:
        return "linux"
    return _SYSTEM_BY_FAMILY.get(cell.compiler.family or "") or cell.backend.runner_system


def _hosted_system(labels: Sequence[str]) -> str | None:
    if len(labels) != 1:
        return None
    return next(
        (name for name, pattern in _HOSTED.items() if re.fullmatch(pattern, labels[0])), None
    )


def _machine(given: Sequence[CiMachineSettings]) -> CiMachineSettings:
    """Merge settings. Setup lines and container options add up, and otherwise the later wins."""
    return CiMachineSettings(
        labels=_last(each.labels for each in given),
        image=_last(each.image for each in given),
        setup=_joined(each.setup for each in given),
        container_options=_joined(each.container_options for each in given),
    )


def _tester(own: CiMachineSettings, builder: CiMachineSettings, system: str) -> CiRunner:
    """Return the runner that tests an archive. Without an image, it takes the build's container.

    That container has the C library that the programs were linked with.
    """
    shared = builder if builder.image and not own.image else CiMachineSettings()
    options = _last([shared.container_options, own.container_options])
    return CiRunner(
        system=_hosted_system(own.labels or ()) or system,
        labels=own.labels,
        image=own.image or shared.image,
        setup=_last([shared.setup, own.setup]) or (),
        container_options=options or (),
    )


def _checkout(rules: Sequence[CiRunnerRule]) -> CheckoutOptions:
    merged = CheckoutOptions()
    for rule in rules:
        merged = rule.checkout.over(merged)
    return merged


def _last(values: Iterable[_T | None]) -> _T | None:
    return next((value for value in reversed([*values]) if value is not None), None)


def _joined(lists: Iterable[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    given = [each for each in lists if each is not None]
    return tuple(item for each in given for item in each) if given else None
