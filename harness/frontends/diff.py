"""The command `harness diff`."""

import sys
from pathlib import Path

import click

from harness.frontends.parameters import PATH, json_flag


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@json_flag
def diff(old: Path, new: Path, json: bool) -> None:
    """Show what changed from the run directory OLD to NEW."""
    from msgspec import structs

    from harness.model.results import FORMAT
    from harness.record.comparison import between
    from harness.record.journal import read_run
    from harness.report.as_json import write_json
    from harness.report.changes import print_diff
    from harness.report.text import terminal

    before, after = read_run(old), read_run(new)
    changes = between(before, after)
    if json:
        write_json({"format": FORMAT, **structs.asdict(changes)}, sys.stdout.buffer)
    else:
        print_diff(terminal(), before, after, changes)
