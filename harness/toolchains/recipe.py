"""Resolves a cell on this host into everything that its build needs."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from harness.matrix import rules
from harness.matrix.selectors import Facts, written_facts
from harness.matrix.values import STANDARDS
from harness.model.matrix import Cell, Matrix, Override
from harness.model.results import PlannedCell, Status, Toolchain
from harness.model.versions import satisfies
from harness.toolchains import extras
from harness.toolchains.backends import BACKENDS
from harness.toolchains.choice import Choice, choose, is_as_requested
from harness.toolchains.compilers import Compiler
from harness.toolchains.conda import Bundle
from harness.toolchains.host import Host
from harness.toolchains.parts import Excluded, Lack, Part, Refusal, Unavailable
from harness.toolchains.tables import TABLES

_FLAG_VARIABLES = {"C": "CFLAGS", "CXX": "CXXFLAGS", "CUDA": "CUDAFLAGS"}
_SYSTEM_LIBRARIES = Lack(
    pattern=r"Could NOT find|Could not find a package|file not found|: No such file|cannot find -l",
    reason=(
        "a compiler that the harness installed cannot use the libraries under /usr. If one is "
        "missing for that reason, install it in a prefix of its own and add that to "
        "CMAKE_PREFIX_PATH, or install this compiler from your distribution."
    ),
    certain=False,
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Complete once `installs` is empty. Until then, resolve the cell again after installing."""

    cell: Cell
    compiler: Compiler
    std: int | None
    facts: Facts
    settings: Override
    """What the matrix itself adds. It is part of `defines` and `env`."""
    defines: Mapping[str, str]
    env: Mapping[str, str]
    installs: tuple[Bundle, ...]
    lacks: tuple[Lack, ...]


@dataclass(frozen=True)
class Resolution:
    planned: PlannedCell
    recipe: Recipe | None = None


def resolve(matrix: Matrix, cell: Cell, host: Host) -> Resolution:
    resolver = _Resolver(matrix, cell, host)
    try:
        recipe = resolver.recipe()
    except Refusal as refusal:
        return Resolution(resolver.planned(refusal.status, str(refusal)))
    return Resolution(resolver.planned(Status.READY), recipe)


class _Resolver:
    """Learns about a cell step by step, and tries the rules again after each."""

    def __init__(self, matrix: Matrix, cell: Cell, host: Host) -> None:
        self._matrix = matrix
        self._cell = cell
        self._host = host
        self._facts = written_facts(cell)
        self._toolchain: Toolchain | None = None
        self._parts: list[Part] = []

    def planned(self, status: Status, reason: str | None = None) -> PlannedCell:
        return PlannedCell(
            id=self._cell.id,
            axes=dict(self._cell.axes),
            toolchain=self._toolchain,
            status=status,
            reason=reason,
            notes=tuple(note for part in self._parts for note in part.notes),
        )

    def recipe(self) -> Recipe:
        self._apply_rules()
        choice = self._add_compiler()
        std = self._add_standard(choice.compiler)
        self._add_backend(choice.compiler, std)
        settings = rules.build_settings(self._matrix, self._facts)
        hints = {**settings.defines, **settings.env}
        self._parts += [
            _variant_part(self._cell, choice.compiler),
            extras.googletest(std, hints, self._host, own_sysroot=bool(choice.bundle)),
            extras.ccache(self._host),
            extras.python(self._matrix.project.python),
            Part(notes=rules.idle_axes(self._matrix, self._cell)),
        ]
        installs = tuple(bundle for part in self._parts for bundle in part.installs)
        self._record(installs=tuple(bundle.name for bundle in installs))
        return Recipe(
            cell=self._cell,
            compiler=choice.compiler,
            std=std,
            facts=self._facts,
            settings=settings,
            defines=_defines(self._parts, settings),
            env=_environment(self._parts, settings),
            installs=installs,
            lacks=tuple(lack for part in self._parts for lack in part.lacks),
        )

    def _apply_rules(self) -> None:
        if reason := rules.exclusion(self._matrix, self._cell, self._facts):
            raise Excluded(reason)

    def _learn(self, axis: str, version: str, family: str | None = None) -> None:
        self._facts[axis] = replace(self._facts[axis], version=version, family=family)
        self._apply_rules()

    def _record(self, **fields: object) -> None:
        assert self._toolchain
        self._toolchain = structs.replace(self._toolchain, **fields)

    def _add_compiler(self) -> Choice:
        request = self._cell.compiler
        choice = choose(request, self._matrix.minimum, self._host)
        compiler = choice.compiler
        cc = self._host.compilers.c_compiler(compiler) if compiler.cxx else None
        self._toolchain = Toolchain(
            compiler=compiler.family.name,
            version=compiler.version,
            cxx=_text(compiler.cxx),
            cc=_text(cc),
        )
        self._learn("compiler", compiler.version, compiler.family.name)
        if not is_as_requested(compiler, request):
            raise Unavailable(
                f"{compiler.cxx} says that it is {compiler}, not {request.name}. "
                "Correct the path, or give it a name of its own under [compilers]."
            )
        self._parts += _compiler_parts(choice, cc)
        return choice

    def _add_standard(self, compiler: Compiler) -> int | None:
        asked = self._cell.value("std")
        if asked == "default":
            return None
        family = compiler.family.name
        since = TABLES["standards"][family]
        known = [s for s in STANDARDS if satisfies(compiler.version, f">={since.get(str(s), 0)}")]
        std = max(known) if asked == "max" else int(asked)
        self._learn("std", str(std))
        if std not in known:
            raise Excluded(f"{compiler} has no C++{std}, which needs {family} {since[asked]}")
        variables = ["CMAKE_CXX_STANDARD", self._matrix.project.std_variable]
        defines = {name: str(std) for name in variables if name}
        notes = (f"the highest standard of {compiler} is C++{std}",) if asked == "max" else ()
        self._parts += [Part(defines=defines | {"CMAKE_CXX_STANDARD_REQUIRED": "ON"}, notes=notes)]
        return std

    def _add_backend(self, compiler: Compiler, std: int | None) -> None:
        kind = self._cell.backend_kind
        if kind not in BACKENDS:
            raise Unavailable(
                f"the harness has no toolchain for {kind}. Use {' or '.join(BACKENDS)}."
            )
        equipment = BACKENDS[kind](self._cell, compiler, std, self._host)
        self._parts += equipment.parts
        if equipment.version:
            self._record(cuda=equipment.version, nvcc=_text(equipment.program))
            self._learn("cuda", equipment.version)


def _text(path: Path | None) -> str | None:
    return str(path) if path else None


def _compiler_parts(choice: Choice, cc: Path | None) -> list[Part]:
    cxx = choice.compiler.cxx
    if not cxx:
        assert choice.bundle
        return [Part(installs=(choice.bundle,))]
    # The variables are for nested builds, which do not see the defines.
    parts = [
        Part(defines={"CMAKE_CXX_COMPILER": str(cxx)}, env={"CXX": str(cxx)}),
        Part(defines={"CMAKE_C_COMPILER": str(cc)}, env={"CC": str(cc)})
        if cc
        else Part(notes=(f"no C compiler matches {cxx}; set CC to one if the project has C",)),
        choice.compiler.family.quirks(cxx),
    ]
    if choice.bundle:
        prefix = choice.bundle.prefix
        # Older clangs do not lead their programs to their own runtime libraries, and CMake does
        # not look for librt and its like in a sysroot that it was not told of.
        parts += [Part(link_flags=(f"-Wl,-rpath,{prefix / 'lib'}",))]
        parts += [Part(search={"CMAKE_LIBRARY_PATH": p}) for p in prefix.glob("*/sysroot/usr/lib")]
        parts += [Part(lacks=(_SYSTEM_LIBRARIES,))]
    return parts


def _variant_part(cell: Cell, compiler: Compiler) -> Part:
    if cell.value("stdlib") == "libc++":
        raise Unavailable("the harness builds with libstdc++ only. Remove stdlib = libc++.")
    defines = {"CMAKE_BUILD_TYPE": cell.value("config")}
    if cell.value("sanitizer") == "none":
        return Part(defines=defines)
    sanitizers = cell.value("sanitizer").split("+")
    if "thread" in sanitizers and (other := {"address", "leak"}.intersection(sanitizers)):
        raise Excluded(f"the thread and {min(other)} sanitizers cannot be in one program")
    flags = compiler.family.sanitizer_flags(sanitizers)
    return Part(defines=defines, flags={"C": flags, "CXX": flags}, link_flags=flags)


def _defines(parts: Sequence[Part], settings: Override) -> dict[str, str]:
    """The user's defines win, but flags from every source add up."""
    defines = {name: value for part in parts for name, value in part.defines.items()}
    defines |= settings.defines
    env = {**os.environ, **settings.env}

    def add_up(define: str, variable: str, flags: Sequence[str]) -> None:
        pieces = [env.get(variable), shlex.join(flags), settings.defines.get(define)]
        if any(pieces):
            defines[define] = " ".join(filter(None, pieces))

    for language, variable in _FLAG_VARIABLES.items():
        flags = [flag for part in parts for flag in part.flags.get(language, ())]
        flags += settings.flags if language == "CXX" else ()
        add_up(f"CMAKE_{language}_FLAGS", variable, flags)
    link_flags = [flag for part in parts for flag in part.link_flags]
    for kind in ("EXE", "SHARED", "MODULE"):
        add_up(f"CMAKE_{kind}_LINKER_FLAGS", "LDFLAGS", link_flags)
    return defines


def _environment(parts: Sequence[Part], settings: Override) -> dict[str, str]:
    env = {name: value for part in parts for name, value in part.env.items()} | dict(settings.env)
    for part in parts:
        for name, folder in part.search.items():
            before = env.get(name, os.getenv(name))
            env[name] = os.pathsep.join(filter(None, [before, str(folder)]))
    return env
