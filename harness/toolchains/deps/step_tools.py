"""Provides the programs that a `[[step]]` lists under `conda`."""

from collections.abc import Iterator, Sequence

from harness.model.steps import ProjectStep
from harness.toolchains.host import PlanningHost
from harness.toolchains.install.conda import CondaEnv
from harness.toolchains.settings import BuildSettings


def step_conda_env(step: ProjectStep, host: PlanningHost) -> CondaEnv:
    """Return the environment of a step's tools. Neither the build nor another step sees it."""
    return host.conda_env(" and ".join(step.conda[:3]), *step.conda)


def step_tool_settings(steps: Sequence[ProjectStep], host: PlanningHost) -> Iterator[BuildSettings]:
    """Yield the settings that install the steps' tools, and keep them while the cell runs."""
    for step in (each for each in steps if each.conda):
        conda_env = step_conda_env(step, host)
        if not conda_env.installed:
            yield host.install_required(conda_env, f"check `conda` in the step {step.name}")
        yield BuildSettings(uses=(conda_env.prefix,))
