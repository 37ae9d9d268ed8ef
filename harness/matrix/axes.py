"""Expands axes and includes into cells, and gives each its id."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import product
from pathlib import Path

from harness.matrix import values
from harness.matrix.document import Node
from harness.model.errors import UsageError
from harness.model.matrix import DEFAULTS, LEADING_AXES, Cell, CompilerRequest, Value

Choice = Value | CompilerRequest
Axes = Mapping[str, tuple[Choice, ...]]

_CUDA_AXES = ("cuda", "cuda_compiler")
_LEADING: Mapping[str, Value] = {axis: DEFAULTS[axis] for axis in LEADING_AXES}
_RESERVED = ("binary", "case")
_SYNONYMS = {"standard": "std", "standards": "std", "cxx": "compiler", "build_type": "config"}


def read_choice(
    axis: str, node: Node, aliases: Mapping[str, CompilerRequest], base: Path
) -> Choice:
    if axis == "compiler":
        return node.read(lambda text: values.compiler(text.strip(), aliases, base))
    return node.read(partial(values.value, axis))


def read_axes(
    nodes: Mapping[str, Node], aliases: Mapping[str, CompilerRequest], base: Path
) -> Axes:
    axes = {}
    for axis, node in nodes.items():
        choices = [read_choice(axis, item, aliases, base) for item in node.items()]
        if not choices:
            node.fail("an axis needs at least one value. Add one, or remove the axis.")
        axes[axis] = tuple(dict.fromkeys(choices))
    return axes


def check_name(axis: str, node: Node, selected: Collection[str]) -> None:
    """Refuses a slip for a built-in axis, which would otherwise pass as the user's own.

    An axis that a rule selects on is meant as it is written.
    """
    if axis in DEFAULTS:
        return
    if axis in _RESERVED or not axis.isidentifier():
        node.fail(f"'{axis}' cannot name an axis. Choose another word of letters, digits and _.")
    folded = axis.lower()
    near = get_close_matches(folded, DEFAULTS, n=1, cutoff=0.8)
    near += [name for name in DEFAULTS if sorted(name) == sorted(folded)]
    near += [_SYNONYMS[folded]] if folded in _SYNONYMS else []
    if near and axis not in selected:
        node.fail(f"unknown axis '{axis}'. Did you mean '{near[0]}'?")


def expand(axes: Axes, includes: Iterable[Mapping[str, Choice]]) -> tuple[Cell, ...]:
    rows = (dict(zip(axes, row, strict=True)) for row in product(*axes.values()))
    made = [_cell(row, included=False) for row in rows]
    made += [_cell(row, included=True) for row in includes]
    cells: dict[str, Cell] = {}
    for cell in made:
        twin = cells.get(cell.id)
        if twin and (twin.compiler, _telling(twin.axes)) != (cell.compiler, _telling(cell.axes)):
            raise UsageError(
                f"two cells have the id {cell.id}: {_spelt(twin)} and {_spelt(cell)}. Rename a "
                "value; a compiler gets a name of its own under [compilers]."
            )
        cells[cell.id] = cell
    return tuple(cells.values())


def varied(cell: Cell, changes: Mapping[str, Choice | None]) -> Cell:
    """With other values on these axes. None takes an axis away."""
    row = {**cell.axes, "compiler": cell.compiler, **changes}
    return _cell({a: value for a, value in row.items() if value is not None}, included=False)


def _cell(row: Mapping[str, Choice], *, included: bool) -> Cell:
    compiler = row.get("compiler", CompilerRequest(name=DEFAULTS["compiler"]))
    assert isinstance(compiler, CompilerRequest)
    axes = dict(_LEADING)
    on_cuda = str(row.get("backend")).startswith("cuda")
    for axis, choice in sorted(row.items()):
        if on_cuda or axis not in _CUDA_AXES:
            axes[axis] = choice.name if isinstance(choice, CompilerRequest) else choice
    words = [compiler.name, f"cxx{axes['std']}", str(axes["backend"])]
    words += [f"{a}_{v}".lower() for a, v in [*axes.items()][len(words) :] if v != DEFAULTS.get(a)]
    return Cell(id="-".join(words), axes=axes, compiler=compiler, included=included)


def _telling(axes: Mapping[str, Value]) -> dict[str, Value]:
    return {axis: value for axis, value in axes.items() if value != DEFAULTS.get(axis)}


def _spelt(cell: Cell) -> str:
    axes = {**cell.axes, "compiler": cell.compiler.program or cell.compiler.name}
    return "{" + ", ".join(f"{axis} = {value}" for axis, value in axes.items()) + "}"
