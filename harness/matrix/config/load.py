"""From a matrix file, and the flags that amend or stand in for it, to a Matrix."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from harness.matrix.axes import MOST_AXES, Axes, AxisValue, AxisValueReader, check_name, expand
from harness.matrix.ci_runners import runner_rule
from harness.matrix.config import sections
from harness.matrix.config.dependencies import dependency
from harness.matrix.config.document import TomlNode, read_document
from harness.matrix.config.normalize import utf8_name
from harness.matrix.config.schema import FORMAT, MATRIX
from harness.matrix.selectors import SelectorReader
from harness.model.errors import UsageError
from harness.model.matrix import (
    DEFAULTS,
    LEADING_AXES,
    Cell,
    CompilerRequest,
    Matrix,
    OverrideRule,
    ProjectSettings,
)

_RULES = ("exclude", "override", "tests", "pytest", "runner")


def load_matrix(
    path: str | PathLike[str] | None = None,
    *,
    source: str | PathLike[str] | None = None,
    axes: Mapping[str, Sequence[str | int]] | None = None,
    defines: Mapping[str, str | int | bool] | None = None,
) -> Matrix:
    """Reads a matrix file. With only `source`, the arguments are the matrix.

    `source` replaces the project's, `defines` win over every rule, and each of `axes` replaces
    that axis and drops the includes outside it. Raises HarnessError for a bad matrix.
    """
    if path is None and source is None:
        raise UsageError("nothing to build. Give a matrix file, or --source DIR.")
    file = None if path is None else Path(path)
    document = _checked(read_document(file) if file else TomlNode({}, ""), has_source=bool(source))
    base = file.parent if file else Path()
    aliases = sections.aliases(document["compilers"], base)

    flagged = {axis: TomlNode(choices, _flag(axis)) for axis, choices in (axes or {}).items()}
    spellings = AxisValueReader(aliases)
    cells = _cells(document, flagged, spellings, base)
    vocabulary = SelectorReader(aliases, spellings.own)

    declared, suites = document["dependencies"].entries().items(), document["pytest"]
    dependencies = tuple(dependency(name, node, base, vocabulary) for name, node in declared)
    needs_python = bool(suites.items()) or any(each.python for each in dependencies)
    project = _project(document["project"], source, base, needs_python=needs_python)
    given = sections.defines(TomlNode(defines, "-D"))
    return Matrix(
        path=file,
        project=project,
        cells=cells,
        minimum=sections.minimum(document["minimum"]),
        excludes=tuple(sections.exclude(node, vocabulary) for node in document["exclude"].items()),
        overrides=_overrides(document, given, vocabulary, base, project.source),
        tests=tuple(sections.test_rule(node, vocabulary) for node in document["tests"].items()),
        pytest=sections.pytest_suites(suites, project.source, vocabulary) if suites else None,
        dependencies=dependencies,
        flags=_flags(source, flagged, given),
        runners=tuple(runner_rule(node, vocabulary) for node in document["runner"].items()),
        content=_content(document, given),
    )


def _cells(
    document: TomlNode, flagged: Mapping[str, TomlNode], spellings: AxisValueReader, base: Path
) -> tuple[Cell, ...]:
    included = [node["cell"] for node in document["include"].items()]
    _check_axis_names(
        document, [document["axes"].entries(), flagged, *map(TomlNode.entries, included)]
    )
    # The flags come last, so that the file's spellings, and with them its ids, stay.
    written = spellings.axes(document["axes"].entries(), base)
    includes = [spellings.cell(node, base) for node in included]
    replaced = spellings.axes(flagged, Path())
    try:
        return expand({**written, **replaced}, [c for c in includes if _inside(c, replaced)])
    except ValueError as error:
        document.fail(str(error))


def _project(
    table: TomlNode, source: str | PathLike[str] | None, base: Path, *, needs_python: bool
) -> ProjectSettings:
    directory = (
        (TomlNode(utf8_name(source), "--source"), Path()) if source else (table["source"], base)
    )
    python = sections.python(table["python"], base, needed=needs_python)
    return sections.project(table, base, sections.source_dir(*directory), python)


def _overrides(
    document: TomlNode,
    given: Mapping[str, str],
    vocabulary: SelectorReader,
    base: Path,
    source: Path,
) -> tuple[OverrideRule, ...]:
    """[project] is the first, with its defines and its preset. Those `given` with -D are last."""
    nodes = [document["project"], *document["override"].items()]
    written = (_anchored(sections.override(node, vocabulary), [base, source]) for node in nodes)
    return *written, _anchored(OverrideRule(defines=given), [Path(), source])


def _content(document: TomlNode, defines: Mapping[str, str]) -> str:
    said = {name: node.value for name, node in document.entries().items() if name != "compilers"}
    said["project"] = {
        k: n.value for k, n in document["project"].entries().items() if k != "source"
    }
    return json.dumps([said, defines], sort_keys=True, default=str)


def _anchored(rule: OverrideRule, directories: Sequence[Path]) -> OverrideRule:
    """CMake would look for a relative toolchain file beside each build, a dependency's too."""
    name = "CMAKE_TOOLCHAIN_FILE"
    files = (directory / rule.defines[name] for directory in directories if rule.defines.get(name))
    file = next((file.absolute() for file in files if file.is_file()), None)
    return replace(rule, defines={**rule.defines, name: str(file)}) if file else rule


def _checked(document: TomlNode, *, has_source: bool) -> TomlNode:
    written = document["format"]
    if written and written.text() != str(FORMAT):
        written.fail(
            f"this harness reads format {FORMAT}, not {written.text()}. "
            "Upgrade matrix-harness, or correct the number."
        )
    # A source that is given apart stands in for the file's, which may then be left out.
    project = {**document["project"].table(), **({"source": "."} if has_source else {})}
    MATRIX.check(replace(document, value={**document.table(), "project": project}))
    return document


def _check_axis_names(document: TomlNode, tables: Iterable[Mapping[str, TomlNode]]) -> None:
    rules = [rule for section in _RULES for rule in document[section].items()]
    rules += document["dependencies"].entries().values()
    named = {axis: node for table in tables for axis, node in table.items()}
    if len(named) > MOST_AXES:
        document.fail(f"{len(named)} axes are over the limit of {MOST_AXES}. Drop some.")
    selected = {axis for rule in rules for axis in rule["when"].entries()}
    for axis, node in named.items():
        check_name(axis, node, selected)


def _inside(cell: Mapping[str, AxisValue], axes: Axes) -> bool:
    defaults = {**DEFAULTS, "compiler": CompilerRequest(name=DEFAULTS["compiler"])}
    return all(cell.get(axis, defaults.get(axis)) in choices for axis, choices in axes.items())


def _flag(axis: str) -> str:
    return f"--{axis}" if axis in LEADING_AXES else f"--axis {axis}"


def _flags(
    source: str | PathLike[str] | None, axes: Mapping[str, TomlNode], defines: Mapping[str, str]
) -> tuple[str, ...]:
    flags = ["--source", str(source)] if source else []
    for axis, node in axes.items():
        for text in node.texts():
            flags += [f"--{axis}", text] if axis in LEADING_AXES else ["--axis", f"{axis}={text}"]
    for name, value in defines.items():
        flags += ["-D", f"{name}={value}"]
    return tuple(flags)
