"""The subcommands of `harness export`."""

from pathlib import Path
from typing import Any

import click
from click import option

from harness.cli import options
from harness.model.errors import HostError, UsageError


@click.group()
def export() -> None:
    """Write the cells for another tool."""


def _output(default: str) -> options.Parameters:
    file = click.Path(path_type=Path, dir_okay=False, allow_dash=True)
    help = f"The file to write, or - to print it. Default: {default}."
    return option("-o", "--output", metavar="FILE", type=file, help=help)


@export.command()
@options.cells
@_output("CMakeUserPresets.json in the source directory")
@options.path("--work", "DIR", "Where cells configure. Default: the cache.")
def presets(offline: bool, output: Path | None, work: Path | None, **given: Any) -> None:
    """Write CMake presets that reproduce the cells, after installing what they need."""
    from harness.commands import print_masked, showing_progress
    from harness.export import USER_PRESETS, PresetFile, configure_cells, write_presets
    from harness.pipeline import plan_on
    from harness.toolchains import PlanningHost

    matrix, host = options.pop_matrix(given), PlanningHost(offline=offline)
    source = matrix.project.source
    path = None if output == Path("-") else output or source / USER_PRESETS
    PresetFile(path, source)  # Refuse a bad file now, rather than after the installs.
    if work and work.is_file():
        raise UsageError(f"--work: {work} is a file. Give a directory.")
    plan = plan_on(host, matrix, given["select"], pairwise=given["pairwise"])
    if plan.errors:
        raise HostError(plan.errors[0])
    with showing_progress(plan.matrix) as (emit, stop):
        cells = configure_cells(plan, host, work, emit, stop)
    print_masked(plan.matrix, write_presets(plan, cells, path), aside=path is None)


def _workflow_options(default_output: str) -> options.Parameters:
    """Return the options that the exports for CI services share."""
    install = "What pip installs the harness from. Default: the variable HARNESS_REQUIREMENT."
    return options.combined(
        options.cells,
        _output(default_output),
        option(
            "--on",
            type=click.Choice(["pull-request", "push", "schedule"]),
            multiple=True,
            help="What starts the workflow. Default: schedule. Repeatable.",
        ),
        options.repeatable("--branch", metavar="GLOB", help="Run for pushes to these alone."),
        options.flag("--json", help="Print only the jobs, as JSON."),
        option("--install", metavar="REQUIREMENT", help=install),
        option("--max-jobs", metavar="N", type=click.IntRange(1), help="Group cells into N jobs."),
        options.flag("--fail-on-new", help="Fail only for failures not in the history."),
    )


@export.command()
@_workflow_options(".github/workflows/NAME.yml, where NAME is the matrix's name")
@option("--schedule", metavar="CRON", help="When, in UTC. Default: 17 3 * * *.")
def github(**given: Any) -> None:
    """Write a workflow for GitHub Actions."""
    _export_workflow("github", given)


@export.command()
@_workflow_options(".gitlab-ci.yml")
def gitlab(**given: Any) -> None:
    """Write a pipeline for GitLab CI."""
    _export_workflow("gitlab", given)


def _export_workflow(service: str, given: dict[str, Any]) -> None:
    from harness.export import CI_SERVICES, CiTriggers, WorkflowOptions, export_workflow

    matrix, output, json = options.pop_matrix(given), given.pop("output"), given.pop("json")
    on, branches, schedule = given.pop("on"), given.pop("branch"), given.pop("schedule", None)
    given["triggers"] = CiTriggers.from_flags(on, branches, schedule)
    workflow = WorkflowOptions(service=CI_SERVICES[service], matrix=matrix, **given)
    export_workflow(workflow, output, json=json)


COMMANDS = (export,)
