"""The command `harness diff`."""

import sys
from pathlib import Path

import click

from harness.cli.options import PATH, json_flag


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@json_flag
def diff(old: Path, new: Path, json: bool) -> None:
    """Show what changed from the run directory OLD to NEW."""
    from msgspec import structs

    from harness.model.results import FORMAT
    from harness.report import make_console, print_diff, write_json
    from harness.results import compare_runs, read_run

    before, after = read_run(old), read_run(new)
    changes = compare_runs(before, after)
    if json:
        write_json({"format": FORMAT, **structs.asdict(changes)}, sys.stdout.buffer)
    else:
        print_diff(make_console(), before, after, changes)
