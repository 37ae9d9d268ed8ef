"""Describes the CI services, and divides a matrix's cells among a service's jobs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.backends import BACKEND_AXES
from harness.matrix import CiRunner, ci_runner_of, split_into_shards
from harness.model.errors import UsageError
from harness.model.matrix import Cell, Matrix
from harness.system.files import digest

# With a number and a prefix, a name is still within GitLab's 255 characters and GitHub's 100.
_LONGEST_NAME = 80
# Windows allows 32,767 characters for a whole command.
_LONGEST_LIST = 30_000
_RunnerAndCells = tuple[CiRunner, list[Cell]]
_TOOLCHAIN_AXES = ("compiler", "stdlib", *BACKEND_AXES)


@dataclass(frozen=True, kw_only=True)
class CiService:
    """A CI service that a workflow can be exported for."""

    name: str
    most_jobs: int
    file: str
    """This is the workflow's default path, in which `{}` stands for the matrix's name."""
    labels: Mapping[str, tuple[str, ...]]
    """These are the labels of the service's hosted runners, by operating system."""
    linux_image: str | None = None
    expands: str | None = None
    """The service evaluates whatever follows this text anywhere in the file, even within quotes."""
    variables: str
    """This is where the user sets variables in the service's settings."""
    last_step: str

    def with_defaults(self, runner: CiRunner) -> CiRunner:
        """Return the runner with the service's default labels and image filled in."""
        image = runner.image or (self.linux_image if runner.system == "linux" else None)
        return runner._replace(labels=runner.labels or self.labels[runner.system], image=image)


CI_SERVICES = {
    "github": CiService(
        name="github",
        most_jobs=256,
        file=".github/workflows/{}.yml",
        labels={
            "linux": ("ubuntu-latest",),
            "windows": ("windows-latest",),
            "macos": ("macos-latest",),
        },
        expands="${{",
        variables="Settings > Secrets and variables > Actions > Variables",
        last_step="Commit the file to the default branch, from which schedules run.",
    ),
    "gitlab": CiService(
        name="gitlab",
        most_jobs=200,
        file=".gitlab-ci.yml",
        labels={
            "linux": (),
            "windows": ("saas-windows-medium-amd64",),
            "macos": ("saas-macos-medium-m1",),
        },
        linux_image="python:3.12",
        variables="Settings > CI/CD > Variables",
        last_step="Commit the file, and add a nightly schedule under Build > Pipeline schedules.",
    ),
}


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """One job of an exported workflow: some cells, and the CI runner that builds and tests them."""

    number: int
    runner: CiRunner
    cells: Sequence[Cell]

    @property
    def name(self) -> str:
        tail = f" and {len(self.cells) - 1} more" if self.cells[1:] else ""
        tail += " (build only)" * self.runner.build_only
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
        return digest([self.runner.system, self.runner.labels, self.runner.image, sorted(needs)])


def divide_into_jobs(
    matrix: Matrix, cells: Sequence[Cell], service: CiService, most: int | None
) -> list[CiJob]:
    """Return one job for each cell, or group the cells if that would exceed the limit on jobs."""
    groups: dict[CiRunner, list[Cell]] = {}
    for cell in cells:
        runner = service.with_defaults(ci_runner_of(matrix.runners, cell))
        groups.setdefault(runner, []).append(cell)
    parts = [*_split_groups(groups, min(most or service.most_jobs, service.most_jobs))]
    places = {cell.id: place for place, cell in enumerate(cells)}
    parts.sort(key=lambda part: places[part[1][0].id])
    jobs = [CiJob(number=n, runner=runner, cells=own) for n, (runner, own) in enumerate(parts, 1)]
    if full := next((job for job in jobs if len(job.ids) > _LONGEST_LIST), None):
        raise UsageError(
            f"a job would have {len(full.cells)} cells, which is too many for one command line. "
            "Allow more jobs, or choose fewer cells with -k or --pairwise."
        )
    return jobs


def _split_groups(groups: Mapping[CiRunner, list[Cell]], most: int) -> Iterator[_RunnerAndCells]:
    """Split each runner's cells into jobs, giving more jobs to the runners with more cells."""
    if len(groups) > most:
        raise UsageError(
            f"the cells need {len(groups)} kinds of runner, which takes more than {most} jobs. "
            "Raise --max-jobs, or have the [[runner]] rules name fewer kinds."
        )
    shares = dict.fromkeys(groups, 1)
    for _ in range(min(most, sum(map(len, groups.values()))) - len(groups)):
        shares[max(groups, key=lambda runner: len(groups[runner]) / shares[runner])] += 1
    for runner, cells in groups.items():
        yield from ((runner, shard) for shard in split_into_shards(cells, shares[runner]))
