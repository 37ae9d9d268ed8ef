"""Loads a Matrix from a matrix file, and from the flags that amend or replace that file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from harness.matrix.axes import AxisValueReader, read_cells
from harness.matrix.config import normalize, sections
from harness.matrix.config.dependencies import dependency
from harness.matrix.config.document import TomlNode, read_document
from harness.matrix.config.schema import FORMAT, MATRIX
from harness.matrix.selectors import SelectorReader
from harness.model.errors import UsageError
from harness.model.matrix import LEADING_AXES, Matrix, OverrideRule

_DEFAULT_MINIMUM = {"gcc": "11.4"}


def load_matrix(
    path: str | PathLike[str] | None = None,
    *,
    source: str | PathLike[str] | None = None,
    axes: Mapping[str, Sequence[str | int]] | None = None,
    defines: Mapping[str, str | int | bool] | None = None,
) -> Matrix:
    """Read a matrix file, or make a matrix from the arguments if only `source` is given.

    `source` replaces the project's source directory, and `defines` win over every rule. Each of
    `axes` replaces that axis, and drops the includes that have other values on it. Raise
    HarnessError for a bad matrix.
    """
    if path is None and source is None:
        raise UsageError("nothing to build. Give a matrix file, or --source DIR.")
    file = None if path is None else Path(path)
    document = _checked(read_document(file) if file else TomlNode({}, ""), has_source=bool(source))
    base = file.parent if file else Path()
    aliases = sections.aliases(document["compilers"], base)

    flagged = {axis: TomlNode(choices, _flag(axis)) for axis, choices in (axes or {}).items()}
    values = AxisValueReader(aliases)
    cells = read_cells(document, flagged, values, base)
    selectors = SelectorReader(aliases, values.user_axes)

    declared, suites = document["dependencies"].entries().items(), document["pytest"]
    dependencies = tuple(dependency(name, node, base, selectors) for name, node in declared)
    needs_python = bool(suites.items()) or any(each.python for each in dependencies)
    python = sections.python(document["project"]["python"], base, needed=needs_python)
    if source:
        directory = sections.source_dir(TomlNode(normalize.utf8_name(source), "--source"), Path())
    else:
        directory = sections.source_dir(document["project"]["source"], base)
    project = sections.project(document["project"], base, directory, python)
    given = sections.defines(TomlNode(defines, "-D"))
    minimum = sections.minimum(document["minimum"])
    return Matrix(
        path=file,
        project=project,
        cells=cells,
        minimum=_DEFAULT_MINIMUM | minimum,
        default_minimums=frozenset(_DEFAULT_MINIMUM.keys() - minimum.keys()),
        excludes=tuple(sections.exclude(node, selectors) for node in document["exclude"].items()),
        overrides=_overrides(document, given, selectors, base, directory),
        tests=tuple(sections.test_rule(node, selectors) for node in document["tests"].items()),
        pytest=sections.pytest_suites(suites, project.source, selectors) if suites else None,
        dependencies=dependencies,
        flags=(*(["--source", str(source)] if source else []), *_flags(flagged, given)),
        runners=tuple(sections.ci_runner(node, selectors) for node in document["runner"].items()),
        content=_content(document, given),
    )


def _overrides(
    document: TomlNode, given: Mapping[str, str], reader: SelectorReader, base: Path, source: Path
) -> tuple[OverrideRule, ...]:
    """Return the overrides in order: [project], each [[override]], and the defines from -D."""
    nodes = [document["project"], *document["override"].items()]
    written = (_anchor_toolchain(sections.override(node, reader), [base, source]) for node in nodes)
    return *written, _anchor_toolchain(OverrideRule(defines=given), [Path(), source])


def _content(document: TomlNode, defines: Mapping[str, str]) -> str:
    """Return the file and the defines as JSON, without the paths of the source and compilers."""
    project = {key: value for key, value in document["project"].table().items() if key != "source"}
    content = {key: value for key, value in document.table().items() if key != "compilers"}
    return json.dumps([content | {"project": project}, defines], sort_keys=True, default=str)


def _anchor_toolchain(rule: OverrideRule, directories: Sequence[Path]) -> OverrideRule:
    """Make a rule's toolchain file absolute, using the first of these directories that has it.

    CMake would look for a relative file beside each build, including a dependency's.
    """
    name = "CMAKE_TOOLCHAIN_FILE"
    files = (directory / rule.defines[name] for directory in directories if rule.defines.get(name))
    file = next((file.absolute() for file in files if file.is_file()), None)
    return replace(rule, defines={**rule.defines, name: str(file)}) if file else rule


def _checked(document: TomlNode, *, has_source: bool) -> TomlNode:
    """Check the document's format number and schema, and return the document."""
    written = document["format"]
    if written and written.text() != str(FORMAT):
        written.fail(
            f"this harness reads format {FORMAT}, not {written.text()}. "
            "Upgrade matrix-harness, or correct the number."
        )
    # With --source, the file need not name a source directory.
    project = {**document["project"].table(), **({"source": "."} if has_source else {})}
    MATRIX.check(replace(document, value={**document.table(), "project": project}))
    return document


def _flag(axis: str) -> str:
    return f"--{axis}" if axis in LEADING_AXES else f"--axis {axis}"


def _flags(axes: Mapping[str, TomlNode], defines: Mapping[str, str]) -> list[str]:
    """Return the command-line flags that give these axes and defines."""
    flags: list[str] = []
    for axis, node in axes.items():
        for text in node.texts():
            flags += [f"--{axis}", text] if axis in LEADING_AXES else ["--axis", f"{axis}={text}"]
    for name, value in defines.items():
        flags += ["-D", f"{name}={value}"]
    return flags
