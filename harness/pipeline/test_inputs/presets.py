"""Gives a built cell the test preset that has the same name as its configure preset."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from harness.cmake import read_test_preset
from harness.pipeline.built_cell import BuiltCell
from harness.pipeline.cell_run import CellRun
from harness.system.files import digest
from harness.testing import CTestPreset, names_left_out
from harness.toolchains import BuildConfig

_SELECTING = {
    ("include", "name"): "-R",
    ("include", "label"): "-L",
    ("exclude", "name"): "-E",
    ("exclude", "label"): "-LE",
}
_FIXTURES = {"any": "-FA", "setup": "-FS", "cleanup": "-FC"}
# The others are honoured, or cannot change a verdict.
_NOT_HONOURED = ("scheduleRandom", "showOnly", "testPassthroughArguments")


def with_test_preset(built: BuiltCell, source: Path, config: BuildConfig) -> BuiltCell:
    """Return the cell with its test preset's environment, filters and limits, if it has one.

    The matrix's own variables win.
    """
    tree, settings, inherited = built.tree, config.settings, {**os.environ, **built.tree.variables}
    found = settings.preset and read_test_preset(
        source, settings.preset, copy=tree.source, build=tree.build, env=inherited
    )
    if not found:
        return built
    env = {name: value for name, value in found.environment.items() if name not in settings.env}
    execution = found.settings.get("execution", {})
    repeat = execution.get("repeat", {})
    mode, count = repeat.get("mode"), max(int(repeat.get("count", 1)), 1)
    resources = execution.get("resourceSpecFile")
    preset = CTestPreset(
        name=found.name,
        selection=tuple(_selection(found.settings.get("filter", {}), tree.source)),
        timeout=float(execution.get("timeout", 0)),
        retries=count - 1 if mode == "until-pass" else 0,
        repeat=count if mode == "until-fail" else 1,
        resource_file=str(tree.source / resources) if resources else "",
        not_honoured=tuple(_not_honoured(found.settings)),
    )
    # Another host puts its own search paths in the place of these.
    paths = ((name, os.getenv(name)) for name in env if name.endswith("PATH"))
    searched = {name: value for name, value in paths if value and value in env[name]}
    plain = config.without_preset_variables(found.withheld)
    own = {**plain.env, **plain.variables_for_tests}
    variables = {n: value for n, value in tree.variables.items() if n not in found.withheld}
    variables |= {name: own[name] for name in found.withheld & own.keys()} | env
    return structs.replace(
        built,
        tree=replace(tree, variables=variables),
        inherited={n: v for n, v in (searched | built.inherited).items() if n in variables},
        test_preset=preset,
        sources=digest([built.sources, found.settings, env, sorted(found.withheld)]),
    )


def tests_outside_preset(run: CellRun) -> set[str]:
    """Return the names of a configured cell's tests that its test preset does not select."""
    tree, name = run.configurator.tree, run.settings.settings.preset
    source = run.workspace.matrix.project.source
    found = name and read_test_preset(
        source, name, copy=tree.source, build=tree.build, env=tree.env
    )
    if not (
        found and (selection := tuple(_selection(found.settings.get("filter", {}), tree.source)))
    ):
        return set()
    preset = CTestPreset(name=found.name, selection=selection)
    return names_left_out(tree, run.model, preset, run.context.stop)


def _selection(filters: Mapping[str, Any], source: Path) -> Iterator[str]:
    """Yield the flags with which CTest selects what the preset's filter does."""
    for (side, key), flag in _SELECTING.items():
        if pattern := filters.get(side, {}).get(key):
            yield from (flag, pattern)
    for key, flag in _FIXTURES.items():
        if pattern := filters.get("exclude", {}).get("fixtures", {}).get(key):
            yield from (flag, pattern)
    include = filters.get("include", {})
    if isinstance(index := include.get("index"), str):
        yield from ("-I", str(source / index))
    elif index:
        numbers = [index.get(key, "") for key in ("start", "end", "stride")]
        yield from ("-I", ",".join(map(str, [*numbers, *index.get("specificTests", ())])))
    if include.get("useUnion"):
        yield from ("-U", "ON")


def _not_honoured(settings: Mapping[str, Any]) -> Iterator[str]:
    execution = settings.get("execution", {})
    yield from (f"execution.{key}" for key in _NOT_HONOURED if execution.get(key))
    if execution.get("repeat", {}).get("mode") == "after-timeout":
        yield "execution.repeat"
    if settings.get("overwriteConfigurationFile"):
        yield "overwriteConfigurationFile"
