"""The commands that set up a project or look after the host: init, schema, lock, doctor, clean."""

import sys
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import click
from click import argument

from harness.cli import options
from harness.cli.options import DEFAULT_MATRIX, PATH, flag
from harness.model.errors import UsageError

_DIRECTORY = click.Path(path_type=Path, file_okay=False)


@click.command()
@argument("directory", metavar="[DIR]", type=_DIRECTORY, default=".")
@options.matrix
def init(directory: Path, source: Path | None, offline: bool, **given: Any) -> None:
    """Write a matrix and a noxfile for a project.

    Both files go in DIR. The project is in DIR too, unless --source names another directory.
    """
    from harness.commands import write_starter_files
    from harness.report import printable

    defines, axes = dict(options.name_value_pairs("-D", given["define"])), options.pop_axes(given)
    for line in write_starter_files(directory, source or directory, axes, defines, offline=offline):
        click.echo(printable(line))


@click.command()
def schema() -> None:
    """Print the JSON Schema of matrix files, for editors."""
    import json

    from harness.matrix import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@click.command(epilog=f"Without MATRIX, the matrix is {DEFAULT_MATRIX}.")
@argument("file", metavar="[MATRIX]", type=PATH, default=DEFAULT_MATRIX)
@flag("--update", help="Pin the newest builds, and drop what is not needed here.")
@flag("--offline", help="Download nothing, and pin only what is installed.")
def lock(file: Path, update: bool, offline: bool) -> None:
    """Pin the builds that a matrix installs, in a lock file."""
    from harness.commands import print_masked, showing_progress, write_lock_file
    from harness.matrix import load_matrix

    if update and offline:
        raise UsageError("--update has to ask conda-forge, which --offline forbids. Drop one.")
    matrix = load_matrix(file)
    with showing_progress(matrix) as (emit, stop):
        lines = write_lock_file(matrix, emit, stop, update=update, offline=offline)
    print_masked(matrix, lines)


@click.command()
@flag("--offline", help="Do not ask conda-forge what it has.")
@options.json
def doctor(offline: bool, json: bool) -> None:
    """Show what this host has, what it can install, and what is missing."""
    from harness.commands import examine_host, print_doctor_report
    from harness.report import make_console, write_json

    report = examine_host(offline=offline)
    if json:
        write_json(report, sys.stdout.buffer)
    else:
        print_doctor_report(make_console(), report)


@click.command(epilog="Histories, and anything in use, are never removed.")
@options.path("--work", "DIR", "Clean this work directory, not the cache.")
@options.path("--source", "DIR", "Remove only this project's build trees.")
@flag("--all", "everything", help="Also remove toolchains, downloads and other caches.")
@flag("--reports", help="Remove old run directories under reports/, and nothing else.")
@click.option("--keep", metavar="N", type=click.IntRange(1), help="Keep the newest N. Default: 1.")
@flag("--dry-run", help="List what would be removed, and remove nothing.")
def clean(
    work: Path | None,
    source: Path | None,
    everything: bool,
    reports: bool,
    keep: int | None,
    dry_run: bool,
) -> None:
    """Remove build trees, or old runs. Files that the harness did not make are left alone."""
    if reports and (work or source or everything):
        raise UsageError("--reports removes only run directories. Give other flags separately.")
    if keep and not reports:
        raise UsageError("--keep counts run directories. Add --reports, or drop it.")
    if reports:
        _clean_reports(keep or 1, dry_run=dry_run)
    else:
        _clean_cache(work, source, everything=everything, dry_run=dry_run)


def _clean_reports(keep: int, *, dry_run: bool) -> None:
    from harness.model.results import counted
    from harness.report import one_line
    from harness.results import old_runs, remove_run

    count = 0
    for path in old_runs(keep):
        try:
            is_removed = dry_run or remove_run(path)
        except UsageError:
            click.echo(one_line(f"its reports were replaced by other files, so it stays: {path}"))
            continue
        count += is_removed
        if dry_run:
            click.echo(one_line(str(path)))
        elif path.exists():
            why = "only files of your own are left in" if is_removed else "in use, so not removed:"
            click.echo(one_line(f"{why} {path}"))
    done = f"{'would remove' if dry_run else 'removed'} {counted(count, 'run')}"
    click.echo(done if count else "nothing to remove")


def _clean_cache(
    work: Path | None, source: Path | None, *, everything: bool, dry_run: bool
) -> None:
    from harness.cache import layout
    from harness.commands import build_trees, downloads_and_caches, remove_cache_entries
    from harness.report import one_line
    from harness.system.files import real

    if work and source:
        raise UsageError("--work and --source both choose the build trees to remove. Give one.")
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


COMMANDS = (init, schema, lock, doctor, clean)
