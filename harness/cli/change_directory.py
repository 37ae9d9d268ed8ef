"""The flag -C, which lets the command that reproduces a failure work from any directory."""

import os
from pathlib import Path

import click

from harness.model.errors import UsageError

_HAS_MOVED = "harness.has_moved"


def _change_dir(context: click.Context, _: click.Parameter, directory: Path | None) -> None:
    """Change to the directory, if it exists. A command from another machine may name any."""
    if directory is None or context.resilient_parsing:
        return
    try:
        os.chdir(directory)
    except FileNotFoundError:
        note = f"this machine has no {str(directory)!r}, so paths start in the current directory"
        click.echo(f"note: -C: {note}", err=True)
    except OSError as error:
        raise UsageError(
            f"-C: cannot enter {directory}: {error.strerror}. Give a directory."
        ) from None
    else:
        os.environ["PWD"] = str(Path.cwd())
        context.meta[_HAS_MOVED] = True


starting_dir = click.option(
    "-C",
    "directory",
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    callback=_change_dir,
    is_eager=True,
    expose_value=False,
    help="Start in DIR, if this machine has it.",
)


def path_for_caller(path: str) -> str:
    """Return a form of `path` that is valid in the directory where the user typed the command."""
    context = click.get_current_context(silent=True)
    return str(Path(path).absolute()) if context and context.meta.get(_HAS_MOVED) else path
