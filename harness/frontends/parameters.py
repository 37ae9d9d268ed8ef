"""The parameters that commands share, and the matrix that they stand for."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from click import argument, option

from harness.model.errors import UsageError
from harness.model.matrix import LEADING_AXES, Matrix

DEFAULT_MATRIX = Path("matrices/default.toml")

_F = TypeVar("_F", bound=Callable[..., None])
PATH = click.Path(path_type=Path)
json_flag = option("--json", is_flag=True, help="Print JSON.")


def repeatable(*names: str, metavar: str, help: str) -> Callable[[_F], _F]:
    return option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def choosing_cells(command: _F) -> _F:
    """Adds what `run`, `plan` and the exports have in common."""
    select = repeatable(
        "-k", "select", metavar="CELL_GLOB", help="Only cells whose whole id matches."
    )
    pairwise = option(
        "--pairwise", is_flag=True, help="Only enough cells to have every valid pair of values."
    )
    file = argument("file", metavar="[MATRIX]", type=PATH, required=False)
    chooser: _F = file(as_a_matrix(select(pairwise(command))))
    return chooser


def as_a_matrix(command: _F) -> _F:
    parameters: list[Callable[[_F], _F]] = [
        option("--source", metavar="DIR", type=PATH, help="The CMake project to build."),
        repeatable("--compiler", metavar="C", help="gcc, gcc13, clang19 or a path."),
        repeatable("--std", metavar="N", help="17, 20, max..."),
        repeatable("--backend", metavar="B", help="cpu, cuda-sm90..."),
        repeatable("--axis", metavar="NAME=VALUE", help="A value of any other axis."),
        repeatable("-D", "define", metavar="NAME=VALUE", help="A CMake define for every cell."),
        option("--offline", is_flag=True, help="Download nothing."),
    ]
    for add in reversed(parameters):
        command = add(command)
    return command


def load(given: dict[str, Any]) -> Matrix:
    """Takes the parameters that make the matrix out of `given`."""
    from harness.matrix.load import load_matrix

    file, source = given.pop("file"), given.pop("source")
    if file is None and source is None and DEFAULT_MATRIX.is_file():
        file = DEFAULT_MATRIX
    defines = dict(pairs("-D", given.pop("define")))
    return load_matrix(file, source=source, axes=axes_of(given), defines=defines)


def axes_of(given: dict[str, Any]) -> dict[str, list[str]]:
    axes = {name: list(values) for name in LEADING_AXES if (values := given.pop(name))}
    for name, value in pairs("--axis", given.pop("axis")):
        axes.setdefault(name, []).append(value)
    return axes


def pairs(flag: str, words: Sequence[str]) -> list[tuple[str, str]]:
    for word in words:
        if "=" not in word[1:]:
            raise UsageError(f"{flag} {word}: a name or a value is missing. Write NAME=VALUE.")
    return [(name, value) for name, _, value in (word.partition("=") for word in words)]
