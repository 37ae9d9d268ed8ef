"""The flag -C, which lets the command that reproduces a failure work from any folder."""

import os
from pathlib import Path

import click

from harness.model.errors import UsageError

_HAS_MOVED = "harness.has_moved"


def _change_folder(context: click.Context, _: click.Parameter, folder: Path | None) -> None:
    """Go to the folder. A command from another machine's report names one that is not here."""
    if folder is None or context.resilient_parsing:
        return
    try:
        os.chdir(folder)
    except FileNotFoundError:
        note = (
            f"note: -C: this machine has no {str(folder)!r}, so paths start in the current folder"
        )
        click.echo(note, err=True)
    except OSError as error:
        raise UsageError(f"-C: cannot enter {folder}: {error.strerror}. Give a folder.") from None
    else:
        os.environ["PWD"] = str(Path.cwd())
        context.meta[_HAS_MOVED] = True


starting_folder = click.option(
    "-C",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    callback=_change_folder,
    is_eager=True,
    expose_value=False,
    help="Start in DIR, if this machine has it.",
)


def for_the_caller(path: str) -> str:
    """Return a name of `path` that is right in the folder where the user typed the command."""
    context = click.get_current_context(silent=True)
    return str(Path(path).absolute()) if context and context.meta.get(_HAS_MOVED) else path
