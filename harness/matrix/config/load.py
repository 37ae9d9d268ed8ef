"""Loads a Matrix from a matrix file, and from the flags that amend or replace that file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from harness.matrix.axes import AxisValueReader, read_cells
from harness.matrix.config import normalize, sections, steps
from harness.matrix.config.ci_runners import ci_runner
from harness.matrix.config.dependencies import dependency
from harness.matrix.config.document import TomlNode, read_document
from harness.matrix.config.schema import FORMAT, MATRIX
from harness.matrix.selectors import SelectorReader
from harness.matrix.unused_rules import unmatched_when_notes
from harness.model.errors import UsageError
from harness.model.matrix import LEADING_AXES, CheckSettings, Matrix, OverrideRule

_DEFAULT_MINIMUM = {"gcc": "11.4"}


def load_matrix(
    path: str | PathLike[str] | None = None,
    *,
    source: str | PathLike[str] | None = None,
    axes: Mapping[str, Sequence[str | int]] | None = None,
    defines: Mapping[str, str | int | bool] | None = None,
    checks: Sequence[str] = (),
) -> Matrix:
    """Read a matrix file, or make a matrix from the arguments if only `source` is given.

    `source` replaces the project's source directory, and `defines` win over every rule. Each of
    `axes` replaces that axis, and drops the includes that have other values on it. Every cell
    gets the `checks`. Raise HarnessError for a bad matrix.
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
    given = OverrideRule(
        defines=sections.defines(TomlNode(defines, "-D")),
        checks=CheckSettings(requested=steps.check_names(TomlNode(checks, "--check"))),
    )
    minimum = sections.minimum(document["minimum"])
    overrides = _overrides(document, given, selectors, base, directory)
    own_steps = steps.steps(document["step"], selectors)
    whens = {f"override[{number}]": rule.when for number, rule in enumerate(overrides)}
    whens |= {f"the step {step.name}": step.when for step in own_steps}
    return Matrix(
        path=file,
        project=project,
        cells=cells,
        minimum=_DEFAULT_MINIMUM | minimum,
        default_minimums=frozenset(_DEFAULT_MINIMUM.keys() - minimum.keys()),
        excludes=tuple(sections.exclude(node, selectors) for node in document["exclude"].items()),
        overrides=overrides,
        tests=tuple(sections.test_rule(node, selectors) for node in document["tests"].items()),
        pytest=sections.pytest_suites(suites, project.source, selectors) if suites else None,
        dependencies=dependencies,
        flags=(*(["--source", str(source)] if source else []), *_flags(flagged, given)),
        runners=tuple(ci_runner(node, selectors) for node in document["runner"].items()),
        steps=own_steps,
        # A flag that replaces an axis leaves rules without a cell on purpose.
        notes=() if axes else tuple(unmatched_when_notes(cells, whens)),
        content=_content(document, given),
    )


def _overrides(
    document: TomlNode, given: OverrideRule, reader: SelectorReader, base: Path, source: Path
) -> tuple[OverrideRule, ...]:
    """Return the overrides in order: [project], each [[override]], and the command line's."""
    written = (
        replace(sections.override(node, reader), checks=steps.check_settings(node, base, source))
        for node in [document["project"], *document["override"].items()]
    )
    anchored = (_anchor_toolchain(rule, [base, source]) for rule in written)
    return *anchored, _anchor_toolchain(given, [Path(), source])


def _content(document: TomlNode, given: OverrideRule) -> str:
    """Return the file, -D and --check as JSON, without the paths of the source and compilers."""
    project = {key: value for key, value in document["project"].table().items() if key != "source"}
    content = {key: value for key, value in document.table().items() if key != "compilers"}
    parts = [content | {"project": project}, given.defines, *sorted(given.checks.requested)]
    return json.dumps(parts, sort_keys=True, default=str)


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


def _flags(axes: Mapping[str, TomlNode], given: OverrideRule) -> list[str]:
    """Return the command-line flags that give these axes, defines and checks."""
    flags: list[str] = []
    for axis, node in axes.items():
        for text in node.texts():
            flags += [f"--{axis}", text] if axis in LEADING_AXES else ["--axis", f"{axis}={text}"]
    for name, value in given.defines.items():
        flags += ["-D", f"{name}={value}"]
    for check in given.checks.requested:
        flags += ["--check", check]
    return flags
