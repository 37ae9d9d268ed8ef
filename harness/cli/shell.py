"""The command `harness shell`."""

import sys
from typing import Any

import click
from click import argument, option

from harness.cli.options import PATH, name_value_pairs, repeatable
from harness.model.errors import UsageError


@click.command(epilog="Example: harness shell CELL --case Suite.Name -- gdb --args")
@argument("cell")
@option("--case", metavar="NAME", help="Use this case's directory, environment and command.")
@option("--binary", metavar="NAME", help="The case's binary, if several have such a case.")
@option(
    "--report",
    metavar="DIR",
    type=PATH,
    default="reports/latest",
    show_default=True,
    help="The run that built the cell.",
)
@option(
    "--debug-info/--no-debug-info",
    default=None,
    help="Build the cell with debug information if it has none. Default: only for a debugger.",
)
@repeatable(
    "-D", "define", metavar="NAME=VALUE", help="A secret define that such a build needs again."
)
@argument("command", metavar="[-- COMMAND...]", nargs=-1)
def shell(**given: Any) -> None:
    """Open a shell in a cell's build directory, or run COMMAND there."""
    from harness.report import one_line
    from harness.shell import ShellOptions, open_shell

    if given["binary"] and given["case"] is None:
        raise UsageError(f"--binary needs --case. For all of it, write --case {given['binary']}.")

    def note(text: str) -> None:
        click.echo(f"note: {one_line(text)}", err=True)

    defines = dict(name_value_pairs("-D", given.pop("define")))
    sys.exit(open_shell(ShellOptions(defines=defines, **given), note))


COMMANDS = (shell,)
