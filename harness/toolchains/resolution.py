"""Resolves a cell on this host into everything that its build needs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from harness.matrix import rules
from harness.matrix.selectors import matches, written_facts
from harness.matrix.values import STANDARDS
from harness.model.matrix import Cell, Dependency, Matrix, Override
from harness.model.results import PlannedCell, Status, Toolchain
from harness.model.versions import satisfies
from harness.toolchains import ccache, dependencies, googletest, layers, python
from harness.toolchains.backends import BACKENDS
from harness.toolchains.backends.base import Demands
from harness.toolchains.choice import Choice, choose, has_libcxx, is_as_requested
from harness.toolchains.compilers import Compiler
from harness.toolchains.host import Host
from harness.toolchains.hosting import own_sysroots
from harness.toolchains.parts import Excluded, Lack, Part, Refusal, Unavailable
from harness.toolchains.recipe import Recipe
from harness.toolchains.tables import TABLES

_SYSTEM_LIBRARIES = Lack(
    pattern=r"Could NOT find|Could not find a package|file not found|: No such file|cannot find -l",
    reason=(
        "this compiler has its own sysroot, and cannot use the libraries under /usr. If one is "
        "missing for that reason, install it in a prefix of its own and add that to "
        "CMAKE_PREFIX_PATH, or install this compiler from your distribution."
    ),
    certain=False,
)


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


def plan_cells(matrix: Matrix, cells: Sequence[Cell], host: Host) -> tuple[PlannedCell, ...]:
    return tuple(resolve(matrix, cell, host).planned for cell in cells)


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
        project, host = self._matrix.project, self._host
        torch = self._torch()
        self._add_backend(choice.compiler, std, torch)
        settings = rules.build_settings(self._matrix, self._facts)
        preset = self._matrix.needs.presets.get(settings.preset or "", Override())
        cuda = self._toolchain.cuda if self._toolchain else None
        self._parts += [
            _variant_part(self._cell, choice.compiler),
            _stdlib_part(self._cell, choice, host),
            ccache.part(choice.compiler, host),
            python.interpreter(project.python),
            torch.part if torch else Part(),
            Part(
                notes=(
                    *map(str, self._matrix.needs.inferred),
                    *rules.idle_axes(self._matrix, self._cell),
                )
            ),
        ]
        declared = list(dependencies.parts(self._dependencies(), project.python, cuda, host))
        # First, since a dependency that is built from source may need it.
        self._parts += [self._googletest(choice, std, preset, settings, declared), *declared]
        recipe = Recipe(
            cell=self._cell,
            compiler=choice.compiler,
            std=std,
            facts=self._facts,
            settings=settings,
            parts=tuple(self._parts),
            preset=preset,
        )
        self._record(installs=tuple(install.name for install in recipe.installs))
        return recipe

    def _dependencies(self) -> list[Dependency]:
        return [each for each in self._matrix.dependencies if matches(each.when, self._facts)]

    def _torch(self) -> python.Torch | None:
        program = self._matrix.project.python
        packages = [d.python for d in self._dependencies() if not os.getenv(d.prefix_env or "")]
        return python.torch(program, self._host) if program and "torch" in packages else None

    def _googletest(
        self,
        choice: Choice,
        std: int | None,
        preset: Override,
        settings: Override,
        declared: Sequence[Part],
    ) -> Part:
        use = self._matrix.needs.googletest
        names = {each.name.lower() for each in self._dependencies()}
        defines = layers.defines(preset, self._parts, settings)
        from_source = googletest.needs_building(choice.compiler, defines)
        if names & {"gtest", "googletest"} or (from_source and not use):
            return Part()
        return googletest.part(
            std,
            {**preset.defines, **preset.env, **settings.defines, **settings.env},
            [prefix for part in declared for prefix in part.prefixes],
            self._host,
            sees_system=not choice.has_own_sysroot(self._host),
            from_source=from_source,
            by_name=use == "name",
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
        choice = choose(
            request, self._matrix.minimum, self._host, libcxx=self._cell.value("stdlib") == "libc++"
        )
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
        defines = {"CMAKE_CXX_STANDARD": str(std), "CMAKE_CXX_STANDARD_REQUIRED": "ON"}
        notes = (f"the highest standard of {compiler} is C++{std}",) if asked == "max" else ()
        self._parts += [Part(defines=defines, notes=notes)]
        return std

    def _add_backend(self, compiler: Compiler, std: int | None, torch: python.Torch | None) -> None:
        kind = self._cell.backend_kind
        if kind not in BACKENDS:
            raise Unavailable(
                f"the harness has no toolchain for {kind}. Use {' or '.join(BACKENDS)}."
            )
        components = frozenset(self._matrix.project.cuda_components or ())
        demands = Demands(
            components=components,
            torch_cuda=torch.cuda if torch else None,
            cmake_text=self._matrix.needs.cmake_text,
        )
        equipment = BACKENDS[kind].equip(self._cell, compiler, std, demands, self._host)
        self._parts += [replace(part, of_backend=True) for part in equipment.parts]
        self._record(device_compiler=_text(equipment.program))
        if kind != "cuda":
            self._record(sdk=equipment.version)
        elif equipment.version:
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
        parts += [Part(link_flags=(f"-Wl,-rpath,{prefix / 'lib'}",), uses=(prefix,))]
        for sysroot in own_sysroots(prefix):
            parts += [
                Part(search={"CMAKE_LIBRARY_PATH": sysroot / "usr/lib"}, lacks=(_SYSTEM_LIBRARIES,))
            ]
    return parts


def _stdlib_part(cell: Cell, choice: Choice, host: Host) -> Part:
    compiler = choice.compiler
    if cell.value("stdlib") != "libc++":
        return Part()
    if not compiler.family.libcxx_packages(compiler.version):
        raise Excluded(f"{compiler.family.name} cannot use libc++")
    if cell.backend_kind == "cuda":
        raise Excluded("CUDA's headers refuse libc++")
    if not choice.bundle and not has_libcxx(compiler, host):
        raise Unavailable(
            f"{compiler.cxx} has no libc++. Install that, or name the compiler by version."
        )
    flags = ("-stdlib=libc++",)
    libraries = (f"-L{choice.bundle.prefix / 'lib'}",) if choice.bundle else ()
    return Part(flags={"CXX": flags}, link_flags=libraries)


def _variant_part(cell: Cell, compiler: Compiler) -> Part:
    defines = {"CMAKE_BUILD_TYPE": cell.value("config")}
    if cell.value("sanitizer") == "none":
        return Part(defines=defines)
    sanitizers = cell.value("sanitizer").split("+")
    if "thread" in sanitizers and (other := {"address", "leak"}.intersection(sanitizers)):
        raise Excluded(f"the thread and {min(other)} sanitizers cannot be in one program")
    flags = compiler.family.sanitizer_flags(sanitizers)
    return Part(defines=defines, flags={"C": flags, "CXX": flags}, link_flags=flags)
