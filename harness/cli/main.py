"""The `harness` command. Each command imports what it needs, so that `--help` is quick."""

import gc
import os
import sys
from typing import Any

import click

from harness.cli import archives, compare, export, housekeeping, options, results, run, shell, utf8
from harness.model.errors import HarnessError, HostError, UsageError
from harness.model.matrix import DEFAULTS
from harness.system import disk_space, std_streams


class _CommandGroup(click.Group):
    """The top-level click group, with the exit code for Ctrl-C and a hint for mistaken flags."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)  # click would exit with 1, which says that a cell is red.
        except click.NoSuchOption as error:
            names = [each.name for each in error.ctx.command.params] if error.ctx else []
            if (axis := error.option_name.lstrip("-")) in DEFAULTS and "axis" in names:
                raise UsageError(f"--{axis} is not a flag. Write --axis {axis}=VALUE.") from None
            raise


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="matrix-harness", message="%(prog)s %(version)s")
def app() -> None:
    """Build and test a C++ project across compilers, standards and GPU backends."""


@app.command(epilog='In ~/.bashrc: eval "$(harness completion bash)"')
@click.argument("kind", type=click.Choice(["bash", "zsh", "fish"]))
def completion(kind: str) -> None:
    """Print a shell's script for completing commands and flags."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(kind)
    assert completer
    click.echo(completer(app, {}, "harness", "_HARNESS_COMPLETE").source())


for module in (archives, compare, export, housekeeping, results, run, shell):
    for command in module.COMMANDS:
        app.add_command(command)
for command in (
    *(archives.pack, archives.test, compare.compare),
    *(export.presets, results.triage, run.run),
):
    options.verbose(command)


def main() -> None:
    """Run the command line, and turn any error of the harness into a message and an exit code."""
    # Imports and results make many objects and few cycles. Looking for those less often, and not
    # at all on the way out, saves a tenth of a short run.
    gc.set_threshold(100_000)
    try:
        with std_streams.guarded(), utf8.utf8_file_names(), disk_space.explaining_errors():
            # On Windows, click would expand the globs of -k and --filter to the names of files.
            app(prog_name="harness", windows_expand_args=False)
    except (HarnessError, OSError) as caught:
        from harness.report import one_line
        from harness.results import SecretRedactor

        error = HostError.from_os(caught) if isinstance(caught, OSError) else caught
        message = SecretRedactor(os.environ.items()).text(str(error))
        print(f"error: {one_line(message)}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        gc.freeze()
