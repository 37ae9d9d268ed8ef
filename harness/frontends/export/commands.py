"""The subcommands of `harness export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import option

from harness.frontends.parameters import PATH, choosing_cells, load
from harness.model.errors import HostError, UsageError


@click.group()
def export() -> None:
    """Write the cells for another tool."""


@export.command()
@choosing_cells
@option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False, allow_dash=True),
    help="Or - to print them. Default: CMakeUserPresets.json in the source folder.",
)
@option("--work", metavar="DIR", type=PATH, help="Where cells configure. Default: the cache.")
def presets(
    select: Sequence[str],
    pairwise: bool,
    offline: bool,
    output: Path | None,
    work: Path | None,
    **given: Any,
) -> None:
    """Write CMake presets that reproduce the cells, after installing what they lack."""
    from harness.engine.planning import plan_on
    from harness.engine.settling import settle
    from harness.frontends.export.preset_export import write_presets
    from harness.frontends.export.preset_files import USERS, PresetFile
    from harness.frontends.progress import at_work, say
    from harness.toolchains.host import Host

    matrix, host = load(given), Host(offline=offline)
    source = matrix.project.source
    path = None if output == Path("-") else output or source / USERS
    PresetFile(path, source)  # A bad one is to be refused now, not after the installs.
    if work and work.is_file():
        raise UsageError(f"--work: {work} is a file. Give a folder.")
    plan = plan_on(host, matrix, select, pairwise=pairwise)
    if plan.errors:
        raise HostError(plan.errors[0])
    with at_work(plan.matrix) as (emit, stop):
        cells = settle(plan, host, work, emit, stop)
    say(plan.matrix, write_presets(plan, cells, path), aside=path is None)
