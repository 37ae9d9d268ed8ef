"""Divides a matrix's cells among the jobs of a CI service."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness.backends import BACKEND_AXES
from harness.export.ci_services import CiService
from harness.export.containers import with_container_options
from harness.matrix import (
    CiRunner,
    ci_runner_of,
    general_ci_runner,
    selector_matches,
    split_into_shards,
    written_facts,
)
from harness.model.ci_runner import CheckoutOptions
from harness.model.errors import UsageError
from harness.model.matrix import Cell, Matrix
from harness.system.files import digest

# With a number and a prefix, a name is still within GitLab's 255 characters and GitHub's 100.
_LONGEST_NAME = 80
# Windows allows 32,767 characters for a whole command.
_LONGEST_LIST = 30_000
_RunnerAndCells = tuple[CiRunner, list[Cell]]
_TOOLCHAIN_AXES = ("compiler", "stdlib", "cmake", *BACKEND_AXES)


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """One job of an exported workflow: some cells, and the CI runner that builds and tests them."""

    number: int
    runner: CiRunner
    cells: Sequence[Cell]
    packages: tuple[str, ...] = ()
    """The cells' steps and dependencies install these conda packages."""

    @property
    def name(self) -> str:
        if self.runner.test_on:
            return self._name_with(" (build)")
        return self._name_with(" (build only)" * self.runner.build_only)

    @property
    def test_name(self) -> str:
        """Return the name of the job that tests this job's archive."""
        return self._name_with(" (test)")

    def _name_with(self, role: str) -> str:
        tail = (f" and {len(self.cells) - 1} more" if self.cells[1:] else "") + role
        id, room = self.cells[0].id, _LONGEST_NAME - len(tail)
        return (id if len(id) <= room else f"{id[: room - 9]}..{digest(id)[:7]}") + tail

    @property
    def ids(self) -> str:
        """Return the ids of the job's cells as one value for `-k`."""
        return ",".join(cell.id for cell in self.cells)

    @property
    def toolchains(self) -> str:
        """Return a cache key, which is equal for jobs that install the same toolchains."""
        needs = {(*map(cell.value, _TOOLCHAIN_AXES), cell.backend_kind) for cell in self.cells}
        return digest([*self._machine, sorted(needs), self.packages])

    @property
    def objects(self) -> str:
        """Return a cache key, which is equal for jobs that build the same cells in one place."""
        return digest([*self._machine, self.ids])

    @property
    def _machine(self) -> tuple[object, ...]:
        return self.runner.system, self.runner.labels, self.runner.image


def final_runner(matrix: Matrix, service: CiService) -> CiRunner:
    """Return the runner of the job that merges the results."""
    runner = service.with_defaults(general_ci_runner(matrix.runners))
    return replace(runner, checkout=_complete(runner.checkout, CheckoutOptions()))


def divide_into_jobs(
    matrix: Matrix,
    cells: Sequence[Cell],
    service: CiService,
    most: int | None,
    inferred: CheckoutOptions,
) -> list[CiJob]:
    """Return one job for each cell, or group the cells if that would exceed the limit on jobs.

    `inferred` is what the project needs from git, unless a rule says otherwise.
    """
    groups: dict[CiRunner, list[Cell]] = {}
    for cell in cells:
        runner = with_container_options(
            service.with_defaults(ci_runner_of(matrix.runners, cell)), cell
        )
        checkout = _complete(runner.checkout, inferred)
        # The archive brings the sources, so a test job needs only what installs and sets it up.
        plain = _complete(CheckoutOptions(submodules=checkout.submodules), CheckoutOptions())
        tester = runner.test_on and replace(runner.test_on, checkout=plain)
        groups.setdefault(replace(runner, checkout=checkout, test_on=tester), []).append(cell)
    parts = [*_split_groups(groups, min(most or service.most_jobs, service.most_jobs))]
    places = {cell.id: place for place, cell in enumerate(cells)}
    parts.sort(key=lambda part: places[part[1][0].id])
    jobs = [
        CiJob(number=number, runner=runner, cells=own, packages=_packages(matrix, own))
        for number, (runner, own) in enumerate(parts, 1)
    ]
    if full := next((job for job in jobs if len(job.ids) > _LONGEST_LIST), None):
        raise UsageError(
            f"a job would have {len(full.cells)} cells, which is too many for one command line. "
            "Allow more jobs, or choose fewer cells with -k or --pairwise."
        )
    return jobs


def _complete(given: CheckoutOptions, inferred: CheckoutOptions) -> CheckoutOptions:
    """Fill in the options that no rule gives. A tag describes a commit only through the history."""
    options = given.over(inferred)
    history = (options.tags or inferred.history) if given.history is None else given.history
    return options._replace(history=history).over(CheckoutOptions(submodules=True))


def _packages(matrix: Matrix, cells: Sequence[Cell]) -> tuple[str, ...]:
    wanted = [(each.when, each.conda) for each in matrix.steps]
    wanted += [(each.when, each.conda) for each in matrix.dependencies]
    found = {
        spec
        for when, specs in wanted
        if specs and any(selector_matches(when, written_facts(cell)) for cell in cells)
        for spec in specs
    }
    return tuple(sorted(found))


def _split_groups(groups: Mapping[CiRunner, list[Cell]], most: int) -> Iterator[_RunnerAndCells]:
    """Split each runner's cells into jobs, giving more jobs to the runners with more cells."""
    # The job that tests an archive counts too.
    costs = {runner: 2 if runner.test_on else 1 for runner in groups}
    if (room := most - sum(costs.values())) < 0:
        raise UsageError(
            f"the cells need {sum(costs.values())} kinds of runner, which takes more than {most} "
            "jobs. Raise --max-jobs, or have the [[runner]] rules name fewer kinds."
        )
    shares = dict.fromkeys(groups, 1)
    while fitting := [r for r in groups if shares[r] < len(groups[r]) and costs[r] <= room]:
        fullest = max(fitting, key=lambda runner: len(groups[runner]) / shares[runner])
        shares[fullest] += 1
        room -= costs[fullest]
    for runner, cells in groups.items():
        yield from ((runner, shard) for shard in split_into_shards(cells, shares[runner]))
