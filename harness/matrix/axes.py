"""Expands axes and includes into cells, and gives each its id."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import partial
from itertools import chain, product
from math import prod
from pathlib import Path

from harness.backends import BACKEND_AXES
from harness.matrix.config import normalize
from harness.matrix.config.document import TomlNode
from harness.matrix.selectors import CASE_KEYS
from harness.model.matrix import DEFAULTS, LEADING_AXES, Cell, CompilerRequest, Value

AxisValue = Value | CompilerRequest
Axes = Mapping[str, tuple[AxisValue, ...]]

MOST_CELLS = 200_000
MOST_AXES = 32
LONGEST_ID = 200
"""It names directories and files, with a little added, and those have 255 bytes."""

_LEADING: Mapping[str, Value] = {axis: DEFAULTS[axis] for axis in LEADING_AXES}
_SYNONYMS = {
    **dict.fromkeys(("standard", "standards", "cxx_standard", "cpp_standard", "cxx_std"), "std"),
    "cxx": "compiler",
    "build_type": "config",
}


class AxisValueReader:
    """Reads axis values. A word of the user's stays as it was first written, whoever repeats it."""

    def __init__(self, aliases: Mapping[str, CompilerRequest]) -> None:
        self._aliases = aliases
        self.own: dict[str, dict[str, str]] = {}
        """The values of each axis of the user's so far, by `values.own_key`."""

    def axes(self, nodes: Mapping[str, TomlNode], base: Path) -> Axes:
        axes = {}
        for axis, node in nodes.items():
            choices = [item.read(partial(self._choice, axis, base)) for item in node.items()]
            if not choices:
                node.fail("an axis needs at least one value. Add one, or remove the axis.")
            axes[axis] = tuple(dict.fromkeys(choices))
        return axes

    def cell(self, node: TomlNode, base: Path) -> dict[str, AxisValue]:
        return {axis: only for axis, (only,) in self.axes(node.entries(), base).items()}

    def _choice(self, axis: str, base: Path, text: str) -> AxisValue:
        with normalize.as_one(text):
            if axis == "compiler":
                return normalize.parse_compiler(text.strip(), self._aliases, base)
            value = normalize.value(axis, text)
        if axis in DEFAULTS:
            return value
        return self.own.setdefault(axis, {}).setdefault(normalize.own_key(text), str(value))


def check_name(axis: str, node: TomlNode, selected: Collection[str]) -> None:
    """Refuses a slip for a built-in axis, which would otherwise pass as the user's own.

    An axis that a rule selects on is meant as it is written.
    """
    if axis in DEFAULTS:
        return
    folded = axis.lower()
    if same := [name for name in DEFAULTS if normalize.squeezed(name) == normalize.squeezed(axis)]:
        # Even if a rule selects on it: the id would say config_debug of a Release build.
        node.fail(f"unknown axis '{axis}'. Did you mean '{same[0]}'?")
    if axis in CASE_KEYS or not axis.isidentifier():
        node.fail(f"'{axis}' cannot name an axis. Choose another word of letters, digits and _.")
    near = get_close_matches(folded, DEFAULTS, n=1, cutoff=0.8)
    near += [name for name in DEFAULTS if sorted(name) == sorted(folded)]
    near += [_SYNONYMS[folded]] if folded in _SYNONYMS else []
    if near and axis not in selected:
        node.fail(f"unknown axis '{axis}'. Did you mean '{near[0]}'?")


def expand(axes: Axes, includes: Collection[Mapping[str, AxisValue]]) -> tuple[Cell, ...]:
    """Raises ValueError."""
    if (count := prod(map(len, axes.values())) + len(includes)) > MOST_CELLS:
        sizes = " x ".join(f"{len(each)} {axis}" for axis, each in axes.items() if each[1:])
        raise ValueError(
            f"{sizes} make {count:,} cells, over the limit of {MOST_CELLS:,}. "
            "Drop values, or split the matrix into several files."
        )
    rows = (dict(zip(axes, row, strict=True)) for row in product(*axes.values()))
    plain = (_cell(row, included=False) for row in rows)
    cells: dict[str, Cell] = {}
    for cell in chain(plain, (_cell(row, included=True) for row in includes)):
        if len(cell.id.encode()) > LONGEST_ID:
            raise ValueError(
                f"the id {cell.id[:60]}... is over the limit of {LONGEST_ID} bytes. "
                "Shorten the names or the values of your axes."
            )
        twin = cells.get(cell.id)
        if twin and (twin.compiler, _telling(twin.axes)) != (cell.compiler, _telling(cell.axes)):
            raise ValueError(
                f"two cells have the id {cell.id}: {_spelt(twin)} and {_spelt(cell)}. Rename a "
                "value; a compiler gets a name of its own under [compilers]."
            )
        cells[cell.id] = cell
    return tuple(cells.values())


def vary_cell(cell: Cell, changes: Mapping[str, AxisValue | None]) -> Cell:
    """With other values on these axes. None takes an axis away."""
    row = {**cell.axes, "compiler": cell.compiler, **changes}
    return _cell({a: value for a, value in row.items() if value is not None}, included=False)


def _cell(row: Mapping[str, AxisValue], *, included: bool) -> Cell:
    compiler = row.get("compiler", CompilerRequest(name=DEFAULTS["compiler"]))
    assert isinstance(compiler, CompilerRequest)
    axes = dict(_LEADING)
    kind = str(row.get("backend")).partition("-")[0]
    for axis, choice in sorted(row.items()):
        if axis not in BACKEND_AXES or BACKEND_AXES[axis].backend_kind == kind:
            axes[axis] = choice.name if isinstance(choice, CompilerRequest) else choice
    words = [compiler.name, f"cxx{axes['std']}", str(axes["backend"])]
    words += [f"{a}_{v}".lower() for a, v in [*axes.items()][len(words) :] if v != DEFAULTS.get(a)]
    return Cell(id="-".join(words), axes=axes, compiler=compiler, included=included)


def _telling(axes: Mapping[str, Value]) -> dict[str, Value]:
    return {axis: value for axis, value in axes.items() if value != DEFAULTS.get(axis)}


def _spelt(cell: Cell) -> str:
    axes = {**cell.axes, "compiler": cell.compiler.program or cell.compiler.name}
    return "{" + ", ".join(f"{axis} = {value}" for axis, value in axes.items()) + "}"
