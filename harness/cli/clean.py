"""The `harness clean` command."""

from collections import Counter
from itertools import chain
from pathlib import Path

import click
from click import option

from harness.cli.options import PATH
from harness.model.errors import UsageError


@click.command(epilog="Run directories, histories and anything in use are never removed.")
@option("--work", metavar="DIR", type=PATH, help="Clean this work directory, not the cache.")
@option("--source", metavar="DIR", type=PATH, help="Remove only this project's build trees.")
@option(
    "--all", "everything", is_flag=True, help="Also remove toolchains, downloads and other caches."
)
@option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
def clean(work: Path | None, source: Path | None, everything: bool, dry_run: bool) -> None:
    """Remove build trees. Files that the harness did not make are left alone."""
    from harness.cache import layout
    from harness.commands import build_trees, downloads_and_caches, remove_cache_entries
    from harness.report import one_line
    from harness.system.files import real

    if work and source:
        raise UsageError(
            "--work and --source both choose the build trees to remove. Give only one."
        )
    if (named := work or source) and not named.is_dir():
        raise UsageError(f"{named} is not a directory. Give the path that `harness run` was given.")
    directory = real(work) if work else source and layout.work(real(source))
    rest = downloads_and_caches() if everything else ()
    sizes: Counter[str] = Counter()
    for item in chain(build_trees(directory), rest):
        if (size := remove_cache_entries(item, dry_run=dry_run)) is None:
            click.echo(one_line(f"in use by a run, so not removed: {item.path}"))
        else:
            sizes[item.kind] += size
            if dry_run and item.kind != "caches":
                click.echo(one_line(f"{size / 1e6:10,.1f} MB  {item.path}"))
    for kind, size in sizes.items():
        click.echo(f"{'would remove' if dry_run else 'removed'} {size / 1e6:,.1f} MB of {kind}")
    if not sizes:
        click.echo("nothing to remove")
