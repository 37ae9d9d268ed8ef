"""Checks that a configured build is what the cell's id says."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.cmake.fileapi import Configured, Unit
from harness.cmake.tree import Tree
from harness.model.architectures import cuda_architectures
from harness.toolchains.recipe import Recipe

_VENDORED = re.compile(r"third[-_]?party|3rd[-_]?party|vendor|extern(al)?|googletest", re.I)
_KEEP_FLAGS = "Have the project add to CMAKE_CXX_FLAGS, not replace it."
_DRAFT_NAMES = {"0x": "11", "1y": "14", "1z": "17", "2a": "20", "2b": "23", "2c": "26"}


@dataclass(frozen=True)
class Deviation:
    text: str
    fatal: bool = True


def audit(tree: Tree, project: Configured, recipe: Recipe) -> list[Deviation]:
    units = [unit for target in project.targets.values() for unit in target.units]
    cxx, cuda = (
        _own([unit for unit in units if unit.language == language], tree)
        for language in ("CXX", "CUDA")
    )
    return [
        *_compiler(project, recipe),
        *_standard(cxx, project, recipe),
        *_sanitizers(cxx, recipe),
        *_device_code(cuda, project, recipe),
        *_config(project, recipe),
        *_flags(cxx, recipe),
    ]


def _own(units: list[Unit], tree: Tree) -> list[Unit]:
    """The project's own sources, where they can be told from vendored and generated ones."""
    own = [
        unit
        for unit in units
        if not unit.generated
        and unit.path.is_relative_to(tree.source)
        and not unit.path.is_relative_to(tree.build)
        and not any(map(_VENDORED.fullmatch, unit.path.relative_to(tree.source).parts))
    ]
    return own or units


def _compiler(project: Configured, recipe: Recipe) -> Iterator[Deviation]:
    for language, variable in (("CXX", "CXX"), ("CUDA", "CUDACXX")):
        used, ours = project.compilers.get(language), recipe.env.get(variable)
        if used and ours and not (used.exists() and used.samefile(ours)):
            yield Deviation(
                f"the project compiles with {used}, not the cell's {ours}. "
                f"Keep it, and the matrix's defines, from setting CMAKE_{language}_COMPILER."
            )


def _share(
    units: Sequence[Unit], found: Callable[[Unit], str], wanted: str, remedy: str
) -> Iterator[Deviation]:
    """Fatal if fewer than half of the units are as wanted; a note if only some are not."""
    if others := [unit for unit in units if found(unit) != wanted]:
        commonest = Counter(map(found, others)).most_common(1)[0][0]
        targets = list(dict.fromkeys(unit.target for unit in others))
        text = (
            f"{len(others)} of {len(units)} sources are compiled with {commonest}, not {wanted} "
            f"(in {', '.join(targets[:5])}{', ...' if targets[5:] else ''})"
        )
        fatal = 2 * len(others) > len(units)
        yield Deviation(f"{text}. {remedy}" if fatal else text, fatal)


def _standard(units: Sequence[Unit], project: Configured, recipe: Recipe) -> Iterator[Deviation]:
    def standard(unit: Unit) -> str:
        # The last flag wins. CMake gives none where the compiler's default will do.
        flags = re.findall(r"(?:^|\s)--?std=(?:c|gnu)\+\+(\w+)", unit.flags)
        return f"C++{_DRAFT_NAMES.get(flags[-1], flags[-1]) if flags else default}"

    if recipe.std is None:
        return
    default = recipe.compiler.default_std
    own = [n for n in project.cache if re.fullmatch(r"(?!CMAKE_).*(CXX|CPP)_(STANDARD|STD)", n)]
    remedy = (
        f'Add std_variable = "{own[0]}" under [project].'
        if own
        else "If the project has a variable for its standard, name it as std_variable under "
        "[project]; else have it set CMAKE_CXX_STANDARD only when that is not defined."
    )
    if "CMAKE_CXX_STANDARD" in recipe.settings.defines:
        remedy = "Remove CMAKE_CXX_STANDARD from the defines, and use the std axis."
    yield from _share(units, standard, f"C++{recipe.std}", remedy)


def _sanitizers(units: Sequence[Unit], recipe: Recipe) -> Iterator[Deviation]:
    wanted = set(recipe.cell.value("sanitizer").split("+")) - {"none"}

    def sanitizers(unit: Unit) -> str:
        active: set[str] = set()
        for off, names in re.findall(r"-f(no-)?sanitize=(\S+)", unit.flags):
            named = wanted if names == "all" else set(names.split(","))
            active = active - named if off else active | named
        return _named("sanitizer", active & wanted)

    yield from _share(units, sanitizers, _named("sanitizer", wanted), _KEEP_FLAGS)


def _named(noun: str, names: set[str]) -> str:
    return f"{noun} {'+'.join(sorted(names))}" if names else f"no {noun}"


def _device_code(units: Sequence[Unit], project: Configured, recipe: Recipe) -> Iterator[Deviation]:
    wanted = {f"sm{a.name}" for a in cuda_architectures(recipe.cell.value("backend"))}

    def architectures(unit: Unit) -> str:
        built = {f"sm{name}" for name in re.findall(r"\bsm_(\d+[af]?)\b", unit.flags)}
        return _named("architecture", wanted if wanted <= built else built)

    if units and not wanted:
        yield Deviation(
            f"a cpu cell compiles device code ({units[0].path.name} in {units[0].target}). "
            "Use a CUDA backend such as cuda-sm90, or turn the project's CUDA off with a define."
        )
    elif wanted and not units:
        # A project may use the toolkit's libraries alone, and compile its kernels as it runs.
        uses_toolkit = any(name.startswith("CUDA_") for name in project.cache)
        yield Deviation(
            "the project compiles no CUDA source in this cell. If an option turns its CUDA on, "
            'set it in an [[override]] with when = { backend = "cuda-*" }.',
            fatal=not uses_toolkit,
        )
    else:
        remedy = "Have the project set CMAKE_CUDA_ARCHITECTURES only when that is not defined."
        yield from _share(units, architectures, _named("architecture", wanted), remedy)


def _config(project: Configured, recipe: Recipe) -> Iterator[Deviation]:
    wanted = recipe.cell.value("config")
    if project.config.lower() != wanted.lower():
        yield Deviation(f"built as {project.config or 'no config'}, not {wanted}", fatal=False)


def _flags(units: Sequence[Unit], recipe: Recipe) -> Iterator[Deviation]:
    wanted = shlex.join(recipe.settings.flags)
    if lacking := [unit for unit in units if wanted not in unit.flags]:
        text = f"{len(lacking)} of {len(units)} sources are compiled without the matrix's {wanted}"
        yield Deviation(f"{text}. {_KEEP_FLAGS}", fatal=False)
