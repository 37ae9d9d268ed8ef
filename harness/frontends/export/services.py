"""What differs between CI services, besides their templates."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.matrix.runners import Runner


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    most_jobs: int
    file: str
    """`{}` stands for the matrix's name."""
    labels: Mapping[str, tuple[str, ...]]
    """Of its own runners, by system."""
    linux_image: str | None = None
    expands: str | None = None
    """What it would evaluate in any text of the file, whatever the quotes."""
    variables: str
    """Where its variables are set."""
    last_step: str

    def settled(self, runner: Runner) -> Runner:
        image = runner.image or (self.linux_image if runner.system == "linux" else None)
        return runner._replace(labels=runner.labels or self.labels[runner.system], image=image)


SERVICES = {
    "github": Service(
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
        last_step="Commit it to the default branch, from which schedules run.",
    ),
    "gitlab": Service(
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
        last_step="Commit it, and add a nightly schedule under Build > Pipeline schedules.",
    ),
}
