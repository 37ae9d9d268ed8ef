"""Describes a configured cell as CMake's configure, build and test presets."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from harness.cmake import (
    defines_for_cmake,
    read_test_preset,
    visual_studio_targets,
    with_generator_defines,
)
from harness.export.configured_cells import ExportedCell
from harness.matrix import selector_matches
from harness.model.matrix import Matrix
from harness.results import SecretRedactor
from harness.toolchains import VISUAL_STUDIO, BuildConfig

Preset = dict[str, Any]

# A cell inherits these variables, but an IDE may be started without them.
_INHERITED = ("CMAKE_PREFIX_PATH", "CMAKE_TOOLCHAIN_FILE", "PKG_CONFIG_PATH")


class PresetValueEncoder:
    """Encodes values for a preset: it escapes macros, and replaces secrets with variables."""

    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        variables = list(variables)
        self._redactor = SecretRedactor(variables)
        # Reversed, so that the environment's name for a secret wins over the matrix's.
        named = ((name.partition(":")[0], value) for name, value in reversed(variables))
        # A secret that is a whole flag has no name, so no variable could replace it.
        self._secrets = {v: n for n, v in named if n and SecretRedactor([(n, v)]).text(v) != v}
        self.wanted: set[str] = set()
        """These variables replace secrets, so whoever uses the presets must set them."""

    def of(self, name: str, value: str) -> str:
        """Return the preset's text for the value of the variable `name`."""
        known = {v: n for v, n in self._secrets.items() if v in value}
        inherited = {os.environ[name]: name} if name == "PATH" and os.getenv(name) else {}
        names = inherited | known
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pieces = re.split(f"({pattern})", value) if names else [value]
        if any(self._redactor.text(piece) != piece for piece in pieces[::2]):
            self.wanted.add(name)
            return f"$penv{{{name}}}"
        self.wanted.update(known.values())
        pieces[::2] = map(_escaped, pieces[::2])
        pieces[1::2] = (f"$penv{{{names[piece]}}}" for piece in pieces[1::2])
        return "".join(pieces)

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Encode environment variables, omitting any that would only be set to itself."""
        encoded = {name: self.of(name, value) for name, value in variables.items()}
        return {name: text for name, text in encoded.items() if text != f"$penv{{{name}}}"}

    def cache(self, defines: Mapping[str, str]) -> dict[str, object]:
        """Encode defines as cache variables. A define's name may include its type, as after -D."""
        variables: dict[str, object] = {}
        for written, value in defines.items():
            name, _, type = written.partition(":")
            text = self.of(name, value)
            variables[name] = {"type": type, "value": text} if type else text
        return variables


def _escaped(text: str) -> str:
    return text.replace("$", "${dollar}")


def presets_of(
    cell: ExportedCell, name: str, matrix: Matrix, encoder: PresetValueEncoder
) -> dict[str, Preset]:
    """Return a cell's three presets, each under the key of the list that it belongs in."""
    assert cell.build_config
    build_config, common = cell.build_config, {"name": name, "configurePreset": name}
    own = _own_test_preset(matrix, build_config, name)
    inherited = {variable: os.environ[variable] for variable in _INHERITED if os.getenv(variable)}
    generator, cmake, targets = build_config.generator, build_config.cmake, cell.targets
    defines = with_generator_defines(generator, defines_for_cmake(build_config))
    if generator.kind == VISUAL_STUDIO:
        common["configuration"] = defines["CMAKE_CONFIGURATION_TYPES"]
        targets = visual_studio_targets(targets)
    test_environment = _test_environment(matrix, build_config)
    presets: dict[str, Preset] = {
        "configurePresets": {
            "name": name,
            "description": str(build_config.compiler),
            "generator": generator.name,
            "architecture": generator.platform,
            "toolset": generator.toolset,
            "cmakeExecutable": cmake.program and cmake.program.as_posix(),
            "binaryDir": f"${{sourceDir}}/build/{_escaped(name)}",
            "cacheVariables": encoder.cache(defines),
            "environment": encoder.environment({**inherited, **build_config.env}),
        },
        "buildPresets": {**common, "targets": [*map(_escaped, targets)]},
        "testPresets": {
            **common,
            "environment": {
                **dict.fromkeys(own["unset"]),
                **encoder.environment(own["environment"] | test_environment),
            },
            "filter": own["filter"],
            "output": {"outputOnFailure": True},
            "execution": {"noTestsAction": "error", **own["execution"]},
        },
    }
    return {kind: {k: v for k, v in preset.items() if v} for kind, preset in presets.items()}


def _own_test_preset(matrix: Matrix, build_config: BuildConfig, name: str) -> Preset:
    """Return what the cell's test preset sets and unsets, with its filter and its execution."""
    source, settings = matrix.project.source, build_config.settings
    build, env = source / "build" / name, {**os.environ, **build_config.env}
    found = settings.preset and read_test_preset(
        source, settings.preset, copy=source, build=build, env=env
    )
    if not found:
        return {"environment": {}, "unset": [], "filter": {}, "execution": {}}
    fields = {key: found.settings.get(key, {}) for key in ("filter", "execution")}
    escaped: Preset = json.loads(_escaped(json.dumps(fields)))
    variables = {n: value for n, value in found.environment.items() if n not in settings.env}
    plain = build_config.without_preset_variables(found.withheld).env
    variables |= {n: plain[n] for n in sorted(found.withheld & plain.keys())}
    return escaped | {"environment": variables, "unset": sorted(found.withheld)}


def _test_environment(matrix: Matrix, build_config: BuildConfig) -> dict[str, str]:
    """Return the environment that the matrix's rules give to every test of a cell.

    A rule that selects a binary or a case does not match a cell's facts, and so is left out.
    """
    rules = (rule for rule in matrix.tests if selector_matches(rule.when, build_config.facts))
    return {name: value for rule in rules for name, value in rule.env.items()}
