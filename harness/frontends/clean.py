"""`harness clean`."""

from collections import Counter
from itertools import chain
from pathlib import Path

import click
from click import option

from harness.frontends.parameters import PATH
from harness.model.errors import UsageError


@click.command(epilog="Run folders, histories, and what a run is using always stay.")
@option("--work", metavar="DIR", type=PATH, help="The build trees there, and not the cache's.")
@option("--source", metavar="DIR", type=PATH, help="Only this project's, of the cache's.")
@option("--all", "everything", is_flag=True, help="Also toolchains, downloads and other caches.")
@option("--dry-run", is_flag=True, help="Only say what would go.")
def clean(work: Path | None, source: Path | None, everything: bool, dry_run: bool) -> None:
    """Remove build trees, and nothing that the harness did not make."""
    from harness.cmake.tree import default_work_folder
    from harness.engine import cleaning
    from harness.report.text import one_line
    from harness.system.files import real

    if work and source:
        raise UsageError("--work and --source each say which build trees to remove. Give one.")
    if (named := work or source) and not named.is_dir():
        raise UsageError(f"{named} is not a folder. Give what `harness run` was given.")
    folder = real(work) if work else source and default_work_folder(real(source))
    rest = cleaning.downloads_and_caches() if everything else ()
    sizes: Counter[str] = Counter()
    for item in chain(cleaning.build_trees(folder), rest):
        if (size := cleaning.remove(item, really=not dry_run)) is None:
            click.echo(one_line(f"in use, so it stays: {item.path}"))
        else:
            sizes[item.kind] += size
            if dry_run and item.kind != "caches":
                click.echo(one_line(f"{size / 1e6:10,.1f} MB  {item.path}"))
    for kind, size in sizes.items():
        click.echo(f"{'would remove' if dry_run else 'removed'} {size / 1e6:,.1f} MB of {kind}")
    if not sizes:
        click.echo("nothing to remove")
