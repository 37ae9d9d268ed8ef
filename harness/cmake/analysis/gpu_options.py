"""Finds out how a project turns a GPU backend on, and advises the user whose cell differs."""

import re
from collections.abc import Mapping

from harness.backends import BACKENDS
from harness.backends.base import Backend
from harness.cmake.analysis.parser import is_cmake_true
from harness.cmake.analysis.scan import CMakeCommandCall, CMakeProjectScan
from harness.cmake.introspect.fileapi import CMakeCodeModel
from harness.model.matrix import Cell


def always_uses_backend(scan: CMakeProjectScan, backend: Backend) -> bool:
    """Return whether the project turns the backend on whatever its options say."""
    return any(not call.conditions and not call.in_function for call in _uses(scan, backend))


def compiles_for_by_default(
    scan: CMakeProjectScan, backend: Backend, defines: Mapping[str, str]
) -> bool:
    """Return whether the project has device code, and its options as given turn the backend on."""
    values = {name: each.default for name, each in scan.declared.items() if not each.needs}
    values |= {name.partition(":")[0]: value for name, value in defines.items()}

    def holds(condition: tuple[str, ...]) -> bool:
        match condition:
            case [name]:
                return is_cmake_true(values.get(name, ""))
            case [name, "STREQUAL", value]:
                return values.get(name) == value
        return False

    suffixes = "|".join(backend.source_suffixes)
    device_code = re.compile(rf"\.({suffixes})\b|\bLANGUAGE {backend.language}\b")
    is_on = any(not c.in_function and all(map(holds, c.conditions)) for c in _uses(scan, backend))
    return is_on and any(device_code.search(call.text) for call in scan.own)


def mentions_backend(scan: CMakeProjectScan, backend: Backend) -> bool:
    """Return whether the CMake files, vendored ones included, show any sign of the backend."""
    signs = [sign for sign in (backend.mention, backend.enabling_command) if sign]
    return any(re.search(sign, scan.text, re.MULTILINE) for sign in signs)


def backend_switch(scan: CMakeProjectScan, backend: Backend) -> str | None:
    """Return the project's option that guards a command which turns the backend on."""
    conditions = (each for call in _uses(scan, backend) for each in call.conditions)
    names = [each[0] for each in conditions if len(each) == 1 and each[0] in scan.declared]
    return next((n for n in names if _is_named_for(backend, n)), names[0] if names else None)


def needs_a_gpu_backend(error: str, cell: Cell, scan: CMakeProjectScan) -> str | None:
    """Return advice if CMake's error shows that the project needs another backend's SDK.

    A cell has only its own backend's SDK, so it may fail to configure before it can be audited.
    """
    for backend in BACKENDS.values():
        is_sure = not cell.backend.has_device_code and always_uses_backend(scan, backend)
        pattern = backend.related_error if is_sure else backend.missing_tools_error
        if backend is not cell.backend and pattern and re.search(pattern, error):
            return (
                f"the project enables {backend.title}, which a {cell.backend_kind} cell does not "
                f"have. {advice_to_turn_off(scan, cell, backend)}"
            )
    return None


def uses_toolkit(project: CMakeCodeModel, backend: Backend) -> bool:
    """Return whether the project uses the backend's SDK, perhaps to compile kernels at run time."""
    entry, library = backend.sdk_cache_entries, backend.sdk_libraries
    links = (link for target in project.targets.values() for link in target.links)
    is_in_cache = any(entry and re.match(entry, name) for name in project.cache)
    return is_in_cache or any(library and re.search(library, link) for link in links)


def advice_to_turn_off(scan: CMakeProjectScan, cell: Cell, compiled: Backend) -> str:
    """Return advice for a cell in which the project compiles another backend's device code."""
    example = compiled.examples[0]
    backend = f'Use a {compiled.title} backend, such as backend = "{example}" under [axes]'
    backend += f" or --backend {example}"
    switch = backend_switch(scan, compiled)
    rule = switch and _rule(cell.backend, switch, "false")
    return f"{backend}, or add {rule}." if rule else f"{backend}."


def advice_to_turn_on(scan: CMakeProjectScan, backend: Backend) -> str:
    """Return advice for a cell in which the project compiles none of the backend's device code."""
    declared = scan.declared.items()
    named = (name for name, each in declared if each.is_switch and _is_named_for(backend, name))
    if switch := backend_switch(scan, backend) or min(named, key=len, default=None):
        return f"Add {_rule(backend, switch, 'true')}."
    rule = _rule(backend, "THAT_OPTION", "true")
    return f"If the project has an option that turns {backend.title} on, add {rule}."


def _uses(scan: CMakeProjectScan, backend: Backend) -> list[CMakeCommandCall]:
    """Return the project's own commands that turn the backend on."""
    pattern = backend.enabling_command
    return [c for c in scan.own if pattern and re.search(pattern, f"{c.name}({c.text})")]


def _is_named_for(backend: Backend, name: str) -> bool:
    """Return whether an option's name says that it turns the backend on, as USE_CUDA does."""
    words = list(filter(None, name.upper().split("_")))
    is_negative = not {"NO", "DISABLE", "WITHOUT"}.isdisjoint(words)
    return not is_negative and any(re.fullmatch(backend.switch_words, word) for word in words)


def _rule(backend: Backend, name: str, value: str) -> str:
    """Describe the matrix rule that gives a define this value in the backend's cells."""
    when = f'when = {{ backend = "{backend.glob}" }}'
    return f"an [[override]] with {when} and defines = {{ {name} = {value} }}"
