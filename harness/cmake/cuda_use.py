"""Whether a project always uses CUDA or has a switch for it, and what to tell its user."""

import re

from harness.cmake.fileapi import Configured
from harness.cmake.survey import Survey
from harness.model.matrix import Cell
from harness.toolchains.backends import BACKENDS
from harness.toolchains.backends.base import Backend


def needs_cuda(survey: Survey) -> bool:
    """Whatever its options say."""
    enabling = (call for call in survey.own if call.name in ("project", "enable_language"))
    return any("CUDA" in c.arguments and not c.conditions and not c.in_function for c in enabling)


def cuda_switch(survey: Survey) -> str | None:
    enabling = (c for c in survey.own if c.name == "enable_language" and "CUDA" in c.arguments)
    sole = (each[0] for call in enabling for each in call.conditions if len(each) == 1)
    return next((name for name in sole if name in survey.declared), None)


def needs_a_gpu_backend(error: str, cell: Cell, survey: Survey) -> str | None:
    """A cpu cell has no toolkit, and may fail to configure before it can be audited."""
    pattern = "(?i)cuda|nvcc|nvrtc" if needs_cuda(survey) else "CMAKE_CUDA_COMPILER|find nvcc"
    if cell.backend_kind == "cpu" and re.search(pattern, error):
        way = way_off(survey, cell, BACKENDS["cuda"])
        return f"the project enables CUDA, which a cpu cell does not have. {way}"
    return None


def uses_toolkit(project: Configured, backend: Backend) -> bool:
    """A project may use the toolkit's libraries alone, and compile its kernels as it runs."""
    return backend.kind == "cuda" and any(name.startswith("CUDA_") for name in project.cache)


def way_off(survey: Survey, cell: Cell, compiled: Backend) -> str:
    backend = 'Use a CUDA backend, such as backend = "cuda-sm90" under [axes]'
    switch = cuda_switch(survey)
    return f"{backend}, or add {_rule('cpu', switch, 'false')}." if switch else f"{backend}."


def way_on(survey: Survey, backend: Backend) -> str:
    if switch := cuda_switch(survey):
        return f"Add {_rule('cuda-*', switch, 'true')}."
    return f"If an option turns its CUDA on, add {_rule('cuda-*', 'THAT_OPTION', 'true')}."


def _rule(backend: str, name: str, value: str) -> str:
    when = f'when = {{ backend = "{backend}" }}'
    return f"an [[override]] with {when} and defines = {{ {name} = {value} }}"
