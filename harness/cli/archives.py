"""The commands `harness pack` and `harness test`."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click import argument, option

from harness.cli import options
from harness.cli.options import PATH, pop_report_options, repeatable
from harness.model.errors import RunStopped, UsageError

_GZIP_START = b"\x1f\x8b"


@click.command()
@options.run_dir
@option("-o", "--output", metavar="FILE", type=PATH, required=True, help="The .tar.gz to write.")
@options.select
@repeatable("--add", metavar="PATH", help="An outside or git-ignored path that the tests need.")
@repeatable("--leave", metavar="GLOB", help="Files and libraries to leave out, by name or path.")
def pack(
    directory: Path, output: Path, select: Sequence[str], add: Sequence[str], leave: Sequence[str]
) -> None:
    """Write a run's built cells into an archive, for `harness test`."""
    from threading import Event

    from harness.archive import PackOptions, pack_run
    from harness.model.results import counted, tally
    from harness.report import one_line
    from harness.system.signals import stop_on_interrupt

    _check_output(output)
    added = [Path(os.path.abspath(path)) for path in add]  # noqa: PTH100 (tests may name a link)
    for path in added:
        if not (path.is_file() or path.is_dir()) or path == path.parent:
            raise UsageError(f"--add: {path} is not a file or directory to pack. Correct the path.")
    with stop_on_interrupt(stop := Event()) as signals, suppress(RunStopped):
        packed = pack_run(directory, output, select, PackOptions(add=added, leave=leave), stop)
    if signals:
        sys.exit(128 + signals[0])
    for remark in packed.remarks:
        click.echo(f"note: {one_line(remark)}")
    cells = packed.manifest.cells
    unbuilt = tally(cell.planned.status for cell in cells if not cell.build)
    built = counted(sum(bool(cell.build) for cell in cells), "built cell")
    size = f"{output.stat().st_size / 1e6:.1f} MB"
    click.echo(f"{output}: {built}{unbuilt and f', and the status of {unbuilt}'}; {size}")


def _check_output(output: Path) -> None:
    """Refuse to overwrite anything but an earlier archive."""
    if output.is_dir():
        raise UsageError(f"--output: {output} is a directory. Give a file, such as cells.tar.gz.")
    if output.is_file():
        with output.open("rb") as file:
            if not _GZIP_START.startswith(file.read(len(_GZIP_START))):
                raise UsageError(
                    f"--output: {output} is not an archive, and would be overwritten. "
                    "Give another file, such as cells.tar.gz."
                )


@click.command()
@argument("file", type=PATH)
@options.select
@options.testing
@options.reporting
@options.path("--work", "DIR", "Where to unpack. Default: a temporary directory.")
def test(file: Path, select: Sequence[str], **given: Any) -> None:
    """Run the tests in an archive. This needs no compiler, sources or network."""
    from harness.archive import run_archive
    from harness.cli.run_summary import print_and_exit
    from harness.pipeline import options_from_flags
    from harness.report import live_view, make_console

    run_options = options_from_flags(reporting=pop_report_options(given), **given)
    with live_view(console := make_console()) as view:
        result = run_archive(file, select, run_options, [view])
    print_and_exit(console, result)


COMMANDS = (pack, test)
