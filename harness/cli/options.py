"""The flags and arguments that several commands share, and the loading of their matrix."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import argument, option

from harness.model import matrix as model
from harness.model.errors import UsageError

if TYPE_CHECKING:
    from harness.pipeline import ReportOptions

Parameters = Callable[[Callable[..., Any]], Callable[..., Any]]
"""This is a decorator that adds one or more parameters to a command."""

DEFAULT_MATRIX = Path("matrices/default.toml")
PATH = click.Path(path_type=Path)
_HAS_MOVED = "harness.has_moved"


def flag(*names: str, help: str, **more: Any) -> Parameters:
    """Make an option that takes no value."""
    return option(*names, is_flag=True, help=help, **more)


def path(name: str, metavar: str, help: str) -> Parameters:
    """Make an option that takes a path."""
    return option(name, metavar=metavar, type=PATH, help=help)


def number(name: str, metavar: str, default: float, help: str, *, type: Any = float) -> Parameters:
    """Make an option that takes a number, and whose help shows its default."""
    return option(name, metavar=metavar, type=type, default=default, show_default=True, help=help)


def repeatable(*names: str, metavar: str, help: str) -> Parameters:
    """Make an option that may be given several times."""
    return option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def combined(*parameters: Parameters) -> Parameters:
    """Combine parameters into one decorator, in the order in which `--help` lists them."""

    def add_all(command: Callable[..., Any]) -> Callable[..., Any]:
        for add in reversed(parameters):
            command = add(command)
        return command

    return add_all


def _start_verbose_output(context: click.Context, _: click.Parameter, is_on: bool) -> None:
    if is_on and not context.resilient_parsing:
        from harness.cli.verbose_output import start_verbose_output

        start_verbose_output()


# No command is given its value, so it cannot become an input of reuse or of --resume.
verbose = flag(
    "--verbose",
    callback=_start_verbose_output,
    expose_value=False,
    help="Show each command, and why a build tree or an object was or was not reused.",
)
json = flag("--json", help="Print JSON.")
offline = flag("--offline", help="Download nothing.")
run_dir = argument("directory", metavar="[RUN]", type=PATH, default="reports/latest")
shard = option("--shard", metavar="K/N", help="Only the Kth of N even parts of the cells.")
select = repeatable("-k", "select", metavar="CELL_GLOB", help="Only cells whose whole id matches.")
check = repeatable("--check", metavar="NAME", help="A check for every cell: package or headers.")

matrix = combined(
    path("--source", "DIR", "The CMake project to build."),
    repeatable("--compiler", metavar="C", help="A compiler: gcc, gcc13, clang19 or a path."),
    repeatable("--std", metavar="N", help="A C++ standard: 17, 20, max..."),
    repeatable("--backend", metavar="B", help="A backend: cpu, cuda-sm90..."),
    repeatable("--axis", metavar="NAME=VALUE", help="A value of any other axis."),
    repeatable("-D", "define", metavar="NAME=VALUE", help="A CMake define for every cell."),
    offline,
)
"""These flags describe a matrix on the command line."""

_file = argument("file", metavar="[MATRIX]", type=PATH, required=False)
_pairwise = flag("--pairwise", help="Only enough cells to have every valid pair of values.")
selection = combined(_file, matrix, select, _pairwise)
"""These parameters choose cells, for a command that runs no check."""

cells = combined(_file, matrix, check, select, _pairwise)
"""These parameters choose cells, for `run`, `plan` and the exports."""

labels = combined(
    repeatable("--label", metavar="GLOB", help="Only tests with such a CTest label."),
    repeatable("--exclude-label", metavar="GLOB", help="No tests with such a CTest label."),
)

testing = combined(
    repeatable("--filter", metavar="CASE_GLOB", help="Only cases whose name matches."),
    labels,
    option("-j", "--jobs", metavar="N", type=int, help="Cores for all cells together."),
    number("--timeout", "SECONDS", model.DEFAULT_TIMEOUT, "The time limit for each case."),
    option("--retries", metavar="N", default=0, help="Try a failed case N more times."),
    option("--repeat", metavar="N", default=1, help="Run every case N times."),
    flag(
        "--split",
        help="Spread each binary's cases over batches: faster, but not as CTest runs them.",
    ),
    flag("--fail-fast", help="End the run at the first confirmed failure."),
    number(
        "--confirm-budget",
        "SECONDS",
        model.DEFAULT_CONFIRM_BUDGET,
        "The time per binary and cell for confirming failures.",
    ),
    flag("--strict", help="Exit 3 if a cell or a case was left untested, unless a rule says so."),
)
"""These flags control testing, for `run` and `test`."""

reporting = combined(
    path("--report", "DIR", "The run directory. Default: a new one under reports/."),
    path(
        "--history",
        "FILE",
        "Compare with, and add to, this file. Default without --report: in the cache.",
    ),
    number(
        "--history-days",
        "N",
        model.DEFAULT_HISTORY_DAYS,
        "How long history keeps a run.",
        type=click.IntRange(1),
    ),
    flag("--fail-on-new", help="Exit 1 only for failures not in history."),
    flag("--split-junit", help="Also write JUnit in parts that GitLab accepts."),
)
"""These flags control the reports, for every command that makes a run directory."""


def pop_report_options(given: dict[str, Any]) -> "ReportOptions":
    """Remove the flags that control reports from `given`, and return them as one record."""
    from harness.pipeline import ReportOptions

    names = ("history", "history_days", "fail_on_new", "split_junit")
    return ReportOptions(directory=given.pop("report"), **{name: given.pop(name) for name in names})


def pop_matrix(given: dict[str, Any]) -> model.Matrix:
    """Remove the parameters that describe the matrix from `given`, and load that matrix."""
    from harness.matrix import load_matrix
    from harness.results import SecretRedactor

    file, source = given.pop("file"), given.pop("source")
    if file is None and source is None and DEFAULT_MATRIX.is_file():
        file = DEFAULT_MATRIX
    defines = dict(name_value_pairs("-D", given.pop("define")))
    axes = pop_axes(given)
    if file is None and source and "backend" not in axes:
        from harness.commands import default_backend

        if backend := default_backend(load_matrix(source=source).project.source, defines):
            note = f"note: inferred --backend {backend}, since the project has device code"
            click.echo(note, err=True)
            axes["backend"] = [backend]
    checks = given.pop("check", ())
    loaded = load_matrix(file, source=source, axes=axes, defines=defines, checks=checks)
    if SecretRedactor.combined:
        from harness.pipeline import variables_to_redact

        # Planning starts compilers with the matrix's flags, before the run has its own masking.
        SecretRedactor.combined.learn(variables_to_redact(loaded))
    return loaded


def pop_axes(given: dict[str, Any]) -> dict[str, list[str]]:
    """Remove the flags that give axis values from `given`, and return the values by axis."""
    axes = {name: list(values) for name in model.LEADING_AXES if (values := given.pop(name))}
    for name, value in name_value_pairs("--axis", given.pop("axis")):
        axes.setdefault(name, []).append(value)
    return axes


def name_value_pairs(flag: str, words: Sequence[str]) -> list[tuple[str, str]]:
    """Split each NAME=VALUE that was given to a flag, or raise UsageError."""
    for word in words:
        if "=" not in word[1:]:
            raise UsageError(f"{flag} {word}: a name or a value is missing. Write NAME=VALUE.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words)]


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
        problem = f"-C: cannot enter {directory}: {error.strerror}. Give a directory."
        raise UsageError(problem) from None
    else:
        os.environ["PWD"] = str(Path.cwd())
        context.meta[_HAS_MOVED] = True


# With -C, the command that reproduces a failure works from any directory.
starting_dir = option(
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
