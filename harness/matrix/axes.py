"""Reads a matrix's axes and includes, expands them into cells, and gives each cell its id."""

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
_Row = dict[str, AxisValue]

MOST_CELLS = 200_000
MOST_AXES = 32
LONGEST_ID = 200
"""An id, with a short suffix, names directories and files, whose names may have 255 bytes."""


_DEFAULT_COMPILER = CompilerRequest(name=DEFAULTS["compiler"])
_RULE_SECTIONS = ("exclude", "override", "tests", "pytest", "runner")
_SYNONYMS = {
    **dict.fromkeys(("standard", "standards", "cxx_standard", "cpp_standard", "cxx_std"), "std"),
    "cxx": "compiler",
    "build_type": "config",
}


class AxisValueReader:
    """A reader of axis values, which keeps the first spelling of each user-defined value."""

    def __init__(self, aliases: normalize.CompilerAliases) -> None:
        self._aliases = aliases
        self.user_axes: dict[str, dict[str, str]] = {}
        """This has the values read so far for each user-defined axis, by `normalize.value_key`."""

    def axes(self, nodes: Mapping[str, TomlNode], base: Path) -> Axes:
        """Read the values of each axis, and drop repeats. A compiler's path starts at `base`."""
        axes = {}
        for axis, node in nodes.items():
            choices = [item.read(partial(self._choice, axis, base)) for item in node.items()]
            if not choices:
                node.fail("an axis needs at least one value. Add one, or remove the axis.")
            axes[axis] = tuple(dict.fromkeys(choices))
        return axes

    def cell(self, node: TomlNode, base: Path) -> dict[str, AxisValue]:
        """Read the `cell` of an include, which has one value for each axis."""
        return {axis: only for axis, (only,) in self.axes(node.entries(), base).items()}

    def _choice(self, axis: str, base: Path, text: str) -> AxisValue:
        with normalize.single_value(text):
            if axis == "compiler":
                return normalize.parse_compiler(text.strip(), self._aliases, base)
            value = normalize.value(axis, text)
        if not normalize.is_user_value(axis, value):
            return value
        return self.user_axes.setdefault(axis, {}).setdefault(normalize.value_key(text), str(value))


def read_cells(
    document: TomlNode, flagged: Mapping[str, TomlNode], reader: AxisValueReader, base: Path
) -> tuple[Cell, ...]:
    """Return the cells of a matrix file, in which the `flagged` axes replace the file's own."""
    included = [node["cell"] for node in document["include"].items()]
    tables = [document["axes"].entries(), flagged, *map(TomlNode.entries, included)]
    named = {axis: node for table in tables for axis, node in table.items()}
    if len(named) > MOST_AXES:
        document.fail(f"{len(named)} axes are over the limit of {MOST_AXES}. Remove some.")
    rules = [rule for section in _RULE_SECTIONS for rule in document[section].items()]
    rules += document["dependencies"].entries().values()
    selected = {axis for rule in rules for axis in rule["when"].entries()}
    for axis, node in named.items():
        _check_name(axis, node, selected)
    # The flags come last, so that the file's spellings, and with them its ids, stay.
    written = reader.axes(document["axes"].entries(), base)
    includes = [reader.cell(node, base) for node in included]
    replaced = reader.axes(flagged, Path())
    if "cmake" not in selected and (words := reader.user_axes.get("cmake")):
        advice = "Write one like '3.20', or 'minimum' for the one that the project declares."
        named["cmake"].fail(f"'{min(words.values())}' is not a version of CMake. {advice}")
    kept = [cell for cell in includes if _is_within(cell, replaced)]
    return _expand(document, {**written, **replaced}, kept)


def _is_within(cell: Mapping[str, AxisValue], axes: Axes) -> bool:
    """Return whether a cell has one of the given values on each of these axes."""
    values = {**DEFAULTS, "compiler": _DEFAULT_COMPILER, **cell}
    return all(values.get(axis) in choices for axis, choices in axes.items())


def _check_name(axis: str, node: TomlNode, selected: Collection[str]) -> None:
    """Refuse a misspelt built-in axis, which would otherwise pass as a user-defined one.

    A similar name is taken to be deliberate if it is among those `selected` by a rule.
    """
    if axis in DEFAULTS:
        return
    folded = axis.lower()
    if same := [name for name in DEFAULTS if normalize.squeezed(name) == normalize.squeezed(axis)]:
        # This is wrong even if a rule selects on it: a Release build's id would say config_debug.
        node.fail(f"unknown axis '{axis}'. Did you mean '{same[0]}'?")
    if axis in CASE_KEYS or not axis.isidentifier():
        node.fail(f"'{axis}' cannot name an axis. Choose another word of letters, digits and _.")
    near = get_close_matches(folded, DEFAULTS, n=1, cutoff=0.8)
    near += [name for name in DEFAULTS if sorted(name) == sorted(folded)]
    near += [_SYNONYMS[folded]] if folded in _SYNONYMS else []
    if near and axis not in selected:
        node.fail(f"unknown axis '{axis}'. Did you mean '{near[0]}'?")


def _expand(document: TomlNode, axes: Axes, includes: list[_Row]) -> tuple[Cell, ...]:
    """Return a cell for each combination of values, and for each include."""
    if (count := prod(map(len, axes.values())) + len(includes)) > MOST_CELLS:
        sizes = " x ".join(f"{len(each)} {axis}" for axis, each in axes.items() if each[1:])
        document.fail(
            f"{sizes} make {count:,} cells, over the limit of {MOST_CELLS:,}. "
            "Drop values, or split the matrix into several files."
        )
    rows = (dict(zip(axes, row, strict=True)) for row in product(*axes.values()))
    plain = (_cell(row, included=False) for row in rows)
    cells: dict[str, Cell] = {}
    for cell in chain(plain, (_cell(row, included=True) for row in includes)):
        if len(cell.id.encode()) > LONGEST_ID:
            document.fail(
                f"the id {cell.id[:60]}... is over the limit of {LONGEST_ID} bytes. "
                "Shorten the names or the values of your axes."
            )
        if (other := cells.get(cell.id)) and _identity(other) != _identity(cell):
            document.fail(
                f"two cells have the id {cell.id}: {_described(other)} and {_described(cell)}. "
                "Rename a value, or give a compiler a name of its own under [compilers]."
            )
        cells[cell.id] = cell
    return tuple(cells.values())


def vary_cell(cell: Cell, changes: Mapping[str, AxisValue | None]) -> Cell:
    """Return the cell with other values on these axes. A value of None removes the axis."""
    row = {**cell.axes, "compiler": cell.compiler, **changes}
    return _cell({a: value for a, value in row.items() if value is not None}, included=False)


def _cell(row: Mapping[str, AxisValue], *, included: bool) -> Cell:
    """Make the cell that has these values, without the axes that belong to other backends."""
    compiler = row.get("compiler", _DEFAULT_COMPILER)
    assert isinstance(compiler, CompilerRequest)
    axes: dict[str, Value] = {axis: DEFAULTS[axis] for axis in LEADING_AXES}
    kind = str(row.get("backend")).partition("-")[0]
    for axis, choice in sorted(row.items()):
        if axis not in BACKEND_AXES or BACKEND_AXES[axis].backend_kind == kind:
            axes[axis] = choice.name if isinstance(choice, CompilerRequest) else choice
    words = [compiler.name, f"cxx{axes['std']}", str(axes["backend"])]
    words += [f"{a}_{v}".lower() for a, v in [*axes.items()][len(words) :] if v != DEFAULTS.get(a)]
    return Cell(id="-".join(words), axes=axes, compiler=compiler, included=included)


def _identity(cell: Cell) -> tuple[CompilerRequest, dict[str, Value]]:
    """Return what makes a cell differ from others: its compiler and its non-default values."""
    return cell.compiler, {axis: v for axis, v in cell.axes.items() if v != DEFAULTS.get(axis)}


def _described(cell: Cell) -> str:
    axes = {**cell.axes, "compiler": cell.compiler.program or cell.compiler.name}
    return "{" + ", ".join(f"{axis} = {value}" for axis, value in axes.items()) + "}"
