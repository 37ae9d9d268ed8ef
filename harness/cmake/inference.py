"""Works out the defines that a project needs to be built as a cell, with its tests."""

import re
from collections.abc import Iterator, Sequence

from harness.cmake import variables
from harness.cmake.survey import Survey
from harness.cmake.switches import switches_for_tests
from harness.model.architectures import Architecture, cuda_architectures
from harness.model.matrix import Cell, Inference, Project
from harness.model.versions import satisfies
from harness.toolchains.parts import Part
from harness.toolchains.recipe import Recipe

TURNS_TESTS_ON = "it turns the tests on"
OLD_MINIMUM = Inference(
    key="defines",
    name="CMAKE_POLICY_VERSION_MINIMUM",
    value="3.5",
    reason="the project asks for policies older than CMake 4 accepts",
)
_TORCH_VARIABLES = {"cuda": "TORCH_CUDA_ARCH_LIST", "hip": "PYTORCH_ROCM_ARCH"}
_ARCHITECTURES = {"cuda": variables.CUDA_ARCHITECTURES, "hip": variables.HIP_ARCHITECTURES}
# Nested builds and Python's build scripts read these from the environment.
_EXPORTED = (OLD_MINIMUM.name, *_TORCH_VARIABLES.values())


def of_project(survey: Survey) -> Iterator[Inference]:
    """What holds in every cell."""
    for name, value in switches_for_tests(survey).items():
        yield Inference(key="defines", name=name, value=value, reason=TURNS_TESTS_ON)
    if any(satisfies(version, "<3.5") for version in survey.minimums):
        yield OLD_MINIMUM
    if variable := variables.likeliest(survey, variables.CXX_STANDARD):
        reason = "the project takes its C++ standard from it"
        yield Inference(key="std_variable", value=variable, reason=reason)


def of_backend(survey: Survey, cell: Cell) -> Iterator[Inference]:
    kind = cell.backend_kind
    if kind not in _ARCHITECTURES:
        return
    own = {}
    if variable := variables.likeliest(survey, _ARCHITECTURES[kind]):
        own[variable] = variables.default_of(variable, survey)
    if "Torch" in survey.packages or _TORCH_VARIABLES[kind] in survey.text:
        own[_TORCH_VARIABLES[kind]] = "0.0"
    for name, example in own.items():
        value = spelt_architectures(cell, like=example)
        reason = "the project takes its GPU architectures from it"
        yield Inference(key="axis", name=name, value=value, reason=reason)


def infer(survey: Survey, project: Project, recipe: Recipe) -> list[Inference]:
    """All but what the matrix, or its preset, says itself."""
    chosen = recipe.settings.defines
    found = [
        *(each for each in of_project(survey) if each.name not in recipe.preset.defines),
        *of_backend(survey, recipe.cell),
        *_cuda_standard(survey, recipe),
        *_hip_standard(survey, recipe),
        *_module_scanning(survey, recipe),
    ]

    def is_needed(each: Inference) -> bool:
        if each.key == "std_variable":
            return bool(recipe.std) and not project.std_variable and each.value not in chosen
        return each.name not in chosen

    return [each for each in found if is_needed(each)]


def as_part(found: Sequence[Inference], survey: Survey, project: Project, recipe: Recipe) -> Part:
    defines = {each.name: str(each.value) for each in found if each.name}
    inferred = next((str(each.value) for each in found if each.key == "std_variable"), None)
    if recipe.std and (name := project.std_variable or inferred):
        prefix = re.match(r"(c|gnu)\+\+|cxx_std_|", variables.default_of(name, survey))
        defines[name] = f"{prefix[0] if prefix else ''}{recipe.std}"
    # Code that a project fetches may use torch too.
    if name := _TORCH_VARIABLES.get(recipe.cell.backend_kind):
        defines.setdefault(name, spelt_architectures(recipe.cell, like="0.0"))
    given = {**defines, **recipe.settings.defines}
    return Part(
        defines=defines,
        env={name: given[name] for name in _EXPORTED if name in given},
        withdrawn=("CMAKE_CUDA_STANDARD",) if _sets_cuda_standard(survey) else (),
    )


def spelt_architectures(cell: Cell, *, like: str) -> str:
    """The cell's architectures, written as the example is: `80`, `8.0` or `sm_80`."""
    backend = cell.value("backend")
    separator = next((mark for mark in ";, " if mark in like), ";")

    def spelt(each: Architecture) -> str:
        if "." in like:
            return each.for_torch
        return f"{'sm_' if 'sm_' in like else ''}{each.name}"

    names = re.findall(r"gfx\w+", backend) or map(spelt, cuda_architectures(backend))
    return separator.join(names)


def _sets_cuda_standard(survey: Survey) -> bool:
    return any(call.name == "set" and call.first == "CMAKE_CUDA_STANDARD" for call in survey.own)


def _cuda_standard(survey: Survey, recipe: Recipe) -> Iterator[Inference]:
    """The project's own choice stands. A variable that it leaves empty gets the cell's."""
    ours = recipe.defines.get("CMAKE_CUDA_STANDARD")
    if not ours or not (name := variables.likeliest(survey, variables.CUDA_STANDARD)):
        return
    if default := variables.default_of(name, survey):
        reason = f"{name} is the project's own, and stays at its default"
        yield Inference(key="CUDA standard", value=default, reason=reason)
    else:
        yield from _following("CUDA", name, ours, survey)


def _hip_standard(survey: Survey, recipe: Recipe) -> Iterator[Inference]:
    """Unlike nvcc, a HIP compiler does not lag, so its standard is always the cell's."""
    ours = recipe.defines.get("CMAKE_HIP_STANDARD")
    if ours and (name := variables.likeliest(survey, variables.HIP_STANDARD)):
        yield from _following("HIP", name, ours, survey)


def _following(language: str, name: str, standard: str, survey: Survey) -> Iterator[Inference]:
    """Nothing for a variable that holds the C++ standard too, and so is set already."""
    if name not in variables.own_variables(survey, variables.CXX_STANDARD):
        reason = f"the project takes its {language} standard from it"
        yield Inference(key="axis", name=name, value=standard, reason=reason)


def _module_scanning(survey: Survey, recipe: Recipe) -> Iterator[Inference]:
    scans = (recipe.std or 0) >= 20 and any(satisfies(v, ">=3.28") for v in survey.minimums)
    name = "CMAKE_CXX_SCAN_FOR_MODULES"
    if scans and name not in recipe.defines and not re.search(r"CXX_\w*MODULE", survey.text):
        reason = "the project declares no module, and scanning for them defeats the compiler cache"
        yield Inference(key="defines", name=name, value="OFF", reason=reason)
