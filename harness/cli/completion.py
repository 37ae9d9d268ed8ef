"""The command `harness completion`."""

import click


@click.command(epilog='In ~/.bashrc: eval "$(harness completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's script for completing commands and flags."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "harness", "_HARNESS_COMPLETE").source())
