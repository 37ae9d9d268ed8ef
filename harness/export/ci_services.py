"""Describes the CI services that a workflow can be exported for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.matrix import CiRunner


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
    image_systems: tuple[str, ...]
    """The service can start a job from an image on these operating systems."""
    expands: str | None = None
    """The service evaluates whatever follows this text anywhere in the file, even within quotes."""
    variables: str
    """This is where the user sets variables in the service's settings."""
    last_step: str
    """This is what the user still has to do for a workflow that runs on a schedule."""

    def with_defaults(self, runner: CiRunner) -> CiRunner:
        """Return the runner with the service's default labels and image filled in."""
        image = runner.image or (self.linux_image if runner.system == "linux" else None)
        return replace(
            runner,
            labels=runner.labels or self.labels[runner.system],
            image=image if runner.system in self.image_systems else None,
            test_on=runner.test_on and self.with_defaults(runner.test_on),
        )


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
        image_systems=("linux",),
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
        image_systems=("linux", "windows", "macos"),
        variables="Settings > CI/CD > Variables",
        last_step="Commit the file, and add a nightly schedule under Build > Pipeline schedules.",
    ),
}
