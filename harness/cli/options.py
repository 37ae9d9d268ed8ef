"""The flags and arguments that several commands share, and the loading of their matrix."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click import argument, option

from harness.model.errors import UsageError
from harness.model.matrix import (
    DEFAULT_CONFIRM_BUDGET,
    DEFAULT_HISTORY_DAYS,
    DEFAULT_TIMEOUT,
    LEADING_AXES,
    Matrix,
)

if TYPE_CHECKING:
    from harness.pipeline import ReportOptions

DEFAULT_MATRIX = Path("matrices/default.toml")

_F = TypeVar("_F", bound=Callable[..., None])
PATH = click.Path(path_type=Path)
json_flag = option("--json", is_flag=True, help="Print JSON.")
run_dir = argument("directory", metavar="[RUN]", type=PATH, default="reports/latest")


def _start_verbose_output(context: click.Context, _: click.Parameter, is_on: bool) -> None:
    if is_on and not context.resilient_parsing:
        from harness.cli.verbose_output import start_verbose_output

        start_verbose_output()


# No command is given its value, so it cannot become an input of reuse or of --resume.
verbose_flag = option(
    "--verbose",
    is_flag=True,
    callback=_start_verbose_output,
    expose_value=False,
    help="Show each command, and why a build tree or an object was or was not reused.",
)


def repeatable(*names: str, metavar: str, help: str) -> Callable[[_F], _F]:
    """Return a decorator that adds an option which may be given several times."""
    return option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


cell_glob_option = repeatable(
    "-k", "select", metavar="CELL_GLOB", help="Only cells whose whole id matches."
)
shard_option = option("--shard", metavar="K/N", help="Only the Kth of N even parts of the cells.")


def cell_options(command: _F) -> _F:
    """Add the parameters that choose cells, which `run`, `plan` and the exports share."""
    return with_parameters(
        command,
        argument("file", metavar="[MATRIX]", type=PATH, required=False),
        matrix_options,
        cell_glob_option,
        option(
            "--pairwise", is_flag=True, help="Only enough cells to have every valid pair of values."
        ),
    )


def matrix_options(command: _F) -> _F:
    """Add the flags that describe a matrix on the command line."""
    return with_parameters(
        command,
        option("--source", metavar="DIR", type=PATH, help="The CMake project to build."),
        repeatable("--compiler", metavar="C", help="A compiler: gcc, gcc13, clang19 or a path."),
        repeatable("--std", metavar="N", help="A C++ standard: 17, 20, max..."),
        repeatable("--backend", metavar="B", help="A backend: cpu, cuda-sm90..."),
        repeatable("--axis", metavar="NAME=VALUE", help="A value of any other axis."),
        repeatable("-D", "define", metavar="NAME=VALUE", help="A CMake define for every cell."),
        option("--offline", is_flag=True, help="Download nothing."),
    )


def testing_options(command: _F) -> _F:
    """Add the flags that control testing, which `run` and `test` share."""
    return with_parameters(
        command,
        repeatable("--filter", metavar="CASE_GLOB", help="Only cases whose name matches."),
        repeatable("--label", metavar="GLOB", help="Only tests with such a CTest label."),
        repeatable("--exclude-label", metavar="GLOB", help="No tests with such a CTest label."),
        option("-j", "--jobs", metavar="N", type=int, help="Cores for all cells together."),
        _seconds("--timeout", DEFAULT_TIMEOUT, "The time limit for each case."),
        option("--retries", metavar="N", default=0, help="Try a failed case N more times."),
        option("--repeat", metavar="N", default=1, help="Run every case N times."),
        option(
            "--split",
            is_flag=True,
            help="Spread each binary's cases over batches: faster, but not as CTest runs them.",
        ),
        option("--fail-fast", is_flag=True, help="End the run at the first confirmed failure."),
        _seconds(
            "--confirm-budget",
            DEFAULT_CONFIRM_BUDGET,
            "The time per binary and cell for confirming failures.",
        ),
        option(
            "--strict",
            is_flag=True,
            help="Exit 3 if a cell is unavailable or ran no case, or a case is not run.",
        ),
    )


def report_options(command: _F) -> _F:
    """Add the flags that every command with a run directory has."""
    return with_parameters(
        command,
        option(
            "--report",
            metavar="DIR",
            type=PATH,
            help="The run directory. Default: a new one under reports/.",
        ),
        option(
            "--history",
            metavar="FILE",
            type=PATH,
            help="Compare with, and add to, this file. Default without --report: in the cache.",
        ),
        option(
            "--history-days",
            metavar="N",
            type=click.IntRange(1),
            default=DEFAULT_HISTORY_DAYS,
            show_default=True,
            help="How long history keeps a run.",
        ),
        option("--fail-on-new", is_flag=True, help="Exit 1 only for failures not in history."),
        option(
            "--split-junit", is_flag=True, help="Also write JUnit in parts that GitLab accepts."
        ),
    )


def pop_report_options(given: dict[str, Any]) -> "ReportOptions":
    """Remove the flags that control reports from `given`, and return them as one record."""
    from harness.pipeline import ReportOptions

    names = ("history", "history_days", "fail_on_new", "split_junit")
    return ReportOptions(directory=given.pop("report"), **{name: given.pop(name) for name in names})


def _seconds(name: str, default: float, help: str) -> Callable[[_F], _F]:
    return option(
        name, metavar="SECONDS", type=float, default=default, show_default=True, help=help
    )


def with_parameters(command: _F, *parameters: Callable[[_F], _F]) -> _F:
    """Add the parameters to a command, in the order in which `--help` lists them."""
    for add in reversed(parameters):
        command = add(command)
    return command


def load_matrix_from_flags(given: dict[str, Any]) -> Matrix:
    """Remove the parameters that describe the matrix from `given`, and load that matrix."""
    from harness.matrix import load_matrix
    from harness.results import SecretRedactor

    file, source = given.pop("file"), given.pop("source")
    if file is None and source is None and DEFAULT_MATRIX.is_file():
        file = DEFAULT_MATRIX
    defines = dict(name_value_pairs("-D", given.pop("define")))
    matrix = load_matrix(file, source=source, axes=pop_axes(given), defines=defines)
    if SecretRedactor.combined:
        from harness.pipeline import variables_to_redact

        # Planning starts compilers with the matrix's flags, before the run has its own masking.
        SecretRedactor.combined.learn(variables_to_redact(matrix))
    return matrix


def pop_axes(given: dict[str, Any]) -> dict[str, list[str]]:
    """Remove the flags that give axis values from `given`, and return the values by axis."""
    axes = {name: list(values) for name in LEADING_AXES if (values := given.pop(name))}
    for name, value in name_value_pairs("--axis", given.pop("axis")):
        axes.setdefault(name, []).append(value)
    return axes


def name_value_pairs(flag: str, words: Sequence[str]) -> list[tuple[str, str]]:
    """Split each NAME=VALUE that was given to a flag, or raise UsageError."""
    for word in words:
        if "=" not in word[1:]:
            raise UsageError(f"{flag} {word}: a name or a value is missing. Write NAME=VALUE.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words)]
