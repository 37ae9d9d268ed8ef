"""Whether a project always uses a backend or has a switch for it, and what to tell its user."""

import re
from dataclasses import dataclass

from harness.cmake.fileapi import Configured
from harness.cmake.survey import Call, Survey
from harness.model.matrix import Cell
from harness.toolchains.backends import BACKENDS, sycl
from harness.toolchains.backends.base import Backend


@dataclass(frozen=True, kw_only=True)
class _Signs:
    example: str
    """A value of the backend axis."""
    commands: str
    """Matches a command that turns it on."""
    words: str
    """What the name of a switch for it has."""
    missing: str | None = None
    """Matches an error that shows its tools to be missing."""
    mentions: str | None = None
    """Matches one that does so in a project that cannot do without them."""


def _enabling(language: str) -> str:
    return rf"^(project|enable_language)\((.* )?{language}[ )]"


_SIGNS = {
    "cuda": _Signs(
        example="cuda-sm90",
        commands=_enabling("CUDA"),
        words="CUDA",
        missing="CMAKE_CUDA_COMPILER|find nvcc",
        mentions="(?i)cuda|nvcc|nvrtc",
    ),
    "hip": _Signs(
        example="hip-gfx942",
        commands=_enabling("HIP"),
        words="HIP|ROCM",
        missing=r"CMAKE_HIP_COMPILER|CMake\w+HIP|\bHIP (root|architecture)|ROCm root|hip-lang",
        mentions=r"(?i)\bhip|_hip|rocm|amd_comgr",
    ),
    "sycl": _Signs(example="sycl", commands=sycl.ASKS_FOR_IT, words="SYCL|DPCPP"),
    "metal": _Signs(
        example="metal", commands=r"\.metal\b|-framework Metal|^find_library.* Metal", words="METAL"
    ),
}


def always_uses(survey: Survey, kind: str) -> bool:
    """Whatever its options say."""
    return any(not call.conditions and not call.in_function for call in _uses(survey, kind))


def switch_for(survey: Survey, kind: str) -> str | None:
    """The option that guards a command which turns it on."""
    conditions = (each for call in _uses(survey, kind) for each in call.conditions)
    names = [each[0] for each in conditions if len(each) == 1 and each[0] in survey.declared]
    return next((name for name in names if _is_named_for(kind, name)), names[0] if names else None)


def needs_a_gpu_backend(error: str, cell: Cell, survey: Survey) -> str | None:
    """A cell has no other backend's toolkit, and may fail to configure before it can be audited."""
    for kind, signs in _SIGNS.items():
        is_sure = cell.backend_kind == "cpu" and always_uses(survey, kind)
        pattern = signs.mentions if is_sure else signs.missing
        if kind != cell.backend_kind and pattern and re.search(pattern, error):
            backend = BACKENDS[kind]
            return (
                f"the project enables {backend.title}, which a {cell.backend_kind} cell does not "
                f"have. {way_off(survey, cell, backend)}"
            )
    return None


def uses_toolkit(project: Configured, backend: Backend) -> bool:
    """A project may use the toolkit's libraries alone, and compile its kernels as it runs."""
    if backend.kind == "cuda":
        return any(name.startswith("CUDA_") for name in project.cache)
    library = {"hip": r"amdhip64|hiprtc", "metal": r"\bMetal\b"}.get(backend.kind)
    links = (link for target in project.targets.values() for link in target.links)
    return any(library and re.search(library, link) for link in links)


def way_off(survey: Survey, cell: Cell, compiled: Backend) -> str:
    example = _SIGNS[compiled.kind].example
    backend = f'Use a {compiled.title} backend, such as backend = "{example}" under [axes]'
    switch = switch_for(survey, compiled.kind)
    rule = switch and _rule(cell.backend_kind, switch, "false")
    return f"{backend}, or add {rule}." if rule else f"{backend}."


def way_on(survey: Survey, backend: Backend) -> str:
    kind = backend.kind
    named = (n for n, each in survey.declared.items() if each.is_switch and _is_named_for(kind, n))
    if switch := switch_for(survey, kind) or min(named, key=len, default=None):
        return f"Add {_rule(kind, switch, 'true')}."
    return f"If an option turns its {backend.title} on, add {_rule(kind, 'THAT_OPTION', 'true')}."


def _uses(survey: Survey, kind: str) -> list[Call]:
    return [c for c in survey.own if re.search(_SIGNS[kind].commands, f"{c.name}({c.text})")]


def _is_named_for(kind: str, name: str) -> bool:
    words = name.upper().split("_")
    is_negative = not {"NO", "DISABLE", "WITHOUT"}.isdisjoint(words)
    return not is_negative and any(re.fullmatch(_SIGNS[kind].words, word) for word in words)


def _rule(kind: str, name: str, value: str) -> str:
    backend = f"{kind}-*" if kind in ("cuda", "hip") else kind
    when = f'when = {{ backend = "{backend}" }}'
    return f"an [[override]] with {when} and defines = {{ {name} = {value} }}"
