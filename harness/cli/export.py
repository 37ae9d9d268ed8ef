"""The subcommands of `harness export`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from harness.cli.options import PATH, cell_options, load_matrix_from_flags, with_parameters
from harness.model.errors import HostError, UsageError


@click.group()
def export() -> None:
    """Write the cells for another tool."""


def _output(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    file = click.Path(path_type=Path, dir_okay=False, allow_dash=True)
    help = f"The file to write, or - to print it. Default: {default}."
    return option("-o", "--output", metavar="FILE", type=file, help=help)


@export.command()
@cell_options
@_output("CMakeUserPresets.json in the source directory")
@option("--work", metavar="DIR", type=PATH, help="Where cells configure. Default: the cache.")
def presets(
    select: Sequence[str],
    pairwise: bool,
    offline: bool,
    output: Path | None,
    work: Path | None,
    **given: Any,
) -> None:
    """Write CMake presets that reproduce the cells, after installing what they need."""
    from harness.commands import print_masked, showing_progress
    from harness.export import USER_PRESETS, PresetFile, configure_cells, write_presets
    from harness.pipeline import plan_on
    from harness.toolchains import PlanningHost

    matrix, host = load_matrix_from_flags(given), PlanningHost(offline=offline)
    source = matrix.project.source
    path = None if output == Path("-") else output or source / USER_PRESETS
    PresetFile(path, source)  # Refuse a bad file now, rather than after the installs.
    if work and work.is_file():
        raise UsageError(f"--work: {work} is a file. Give a directory.")
    plan = plan_on(host, matrix, select, pairwise=pairwise)
    if plan.errors:
        raise HostError(plan.errors[0])
    with showing_progress(plan.matrix) as (emit, stop):
        cells = configure_cells(plan, host, work, emit, stop)
    print_masked(plan.matrix, write_presets(plan, cells, path), aside=path is None)


def _for_a_service(default: str) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that makes an export command with the options that CI services share."""
    parameters = [
        cell_options,
        _output(default),
        option("--json", is_flag=True, help="Print only the jobs, as JSON."),
        option(
            "--install",
            metavar="REQUIREMENT",
            help="What pip installs the harness from. Default: the variable HARNESS_REQUIREMENT.",
        ),
        option("--max-jobs", metavar="N", type=click.IntRange(1), help="Group cells into N jobs."),
        option("--fail-on-new", is_flag=True, help="Fail only for failures not in the history."),
    ]
    return lambda function: export.command()(with_parameters(function, *parameters))


@_for_a_service(".github/workflows/NAME.yml, where NAME is the matrix's name")
@option("--schedule", metavar="CRON", default="17 3 * * *", show_default=True, help="When, in UTC.")
def github(**given: Any) -> None:
    """Write a nightly workflow for GitHub Actions."""
    _export_workflow("github", given)


@_for_a_service(".gitlab-ci.yml")
def gitlab(**given: Any) -> None:
    """Write a nightly pipeline for GitLab CI."""
    _export_workflow("gitlab", given)


def _export_workflow(service: str, given: dict[str, Any]) -> None:
    from harness.export import CI_SERVICES, WorkflowOptions, export_workflow

    matrix, output, json = load_matrix_from_flags(given), given.pop("output"), given.pop("json")
    export_workflow(
        WorkflowOptions(service=CI_SERVICES[service], matrix=matrix, **given), output, json=json
    )
