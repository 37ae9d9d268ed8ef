"""Resolves cells on this host, each into a recipe or the reason that it has none."""

import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import structs

from harness.matrix.rules import Rulebook
from harness.matrix.selectors import Fact, written_facts
from harness.model.matrix import BuildOptions, Cell, CompilerRequest, Matrix, Override
from harness.model.results import PlannedCell, Status, Toolchain
from harness.toolchains import ccache, dependencies, googletest, layers, python, variants
from harness.toolchains.backends import BACKENDS
from harness.toolchains.backends.base import Demands
from harness.toolchains.choice import Choice, choose, foreseen, is_as_requested
from harness.toolchains.families import FAMILIES
from harness.toolchains.host import Host
from harness.toolchains.narrowing import narrowed
from harness.toolchains.parts import Excluded, Part, Refusal, Unavailable
from harness.toolchains.recipe import Recipe

_T = TypeVar("_T")


@dataclass(frozen=True)
class Resolution:
    planned: PlannedCell
    recipe: Recipe | None = None


def resolve(matrix: Matrix, cell: Cell, host: Host) -> Resolution:
    return _Resolver(_Steps(matrix, host), cell).resolve()


def plan_cells(matrix: Matrix, cells: Sequence[Cell], host: Host) -> tuple[PlannedCell, ...]:
    steps = _Steps(matrix, host)
    return tuple(_Resolver(steps, cell).resolve().planned for cell in cells)


@dataclass(frozen=True, eq=False)
class _Chosen:
    """A compiler. Cells that have the same one share this very object, a cheap key."""

    choice: Choice
    toolchain: Toolchain
    fact: Fact


class _Equipped(NamedTuple):
    backend: str
    toolchain: Toolchain
    parts: tuple[Part, ...]


class _Steps:
    """What cells share. It holds only while nothing is installed or removed."""

    def __init__(self, matrix: Matrix, host: Host) -> None:
        self.matrix = matrix
        self.host = host
        self.rules = Rulebook(matrix)
        self._answers: dict[Hashable, object] = {}

    def once(self, step: Callable[[], _T], *depends_on: Hashable) -> _T:
        """The step's answer, or its refusal, for the first cell that had these in common."""
        key = (step.__code__, depends_on)
        if (answer := self._answers.get(key, self)) is self:
            try:
                answer = step()
            except Refusal as refusal:
                answer = refusal
            self._answers[key] = answer
        if isinstance(answer, Refusal):
            raise answer.with_traceback(None)
        return answer  # type: ignore[return-value]


class _Resolver:
    """Learns about a cell step by step, and tries the rules again after each."""

    def __init__(self, steps: _Steps, cell: Cell) -> None:
        self._matrix, self._host, self._rules = steps.matrix, steps.host, steps.rules
        self._once = steps.once
        self._cell = cell
        self._facts = written_facts(cell)
        self._toolchain: Toolchain | None = None
        self._parts: list[Part] = []

    def resolve(self) -> Resolution:
        try:
            recipe = self._recipe()
        except Refusal as refusal:
            self._parts.clear()  # Their notes are about a build that will not be.
            return Resolution(self._planned(refusal.status, str(refusal)))
        if installs := recipe.installs:
            assert self._toolchain
            names = tuple(dict.fromkeys(install.name for install in installs))
            self._toolchain = structs.replace(self._toolchain, installs=names)
        return Resolution(self._planned(Status.READY), recipe)

    def _planned(self, status: Status, reason: str | None = None) -> PlannedCell:
        return PlannedCell(
            id=self._cell.id,
            axes=dict(self._cell.axes),
            toolchain=self._toolchain,
            status=status,
            reason=reason,
            notes=tuple([note for part in self._parts if part.notes for note in part.notes]),
        )

    def _recipe(self) -> Recipe:
        self._apply_rules()
        try:
            chosen = self._add_compiler()
        except Unavailable:
            self._foresee()
            raise
        std = self._add_standard(chosen)
        self._add_variant(chosen)
        cell = self._add_backend(chosen, std)
        settings = self._rules.settings(self._facts)
        preset = self._matrix.needs.presets.get(settings.preset or "", _NO_PRESET)
        self._add_options(chosen, settings.options)
        self._add_libraries(chosen, std, preset, settings)
        return Recipe(
            cell=cell,
            compiler=chosen.choice.compiler,
            std=std,
            facts=self._facts,
            settings=settings,
            parts=tuple(self._parts),
            preset=preset,
        )

    def _foresee(self) -> None:
        """A cell that could be built nowhere is excluded, though its compiler is not here."""
        request = self._cell.compiler
        if not (request.family and request.version) or self._toolchain:
            return

        def imagine() -> _Chosen:
            assert request.family and request.version
            return _described(
                Choice(foreseen(FAMILIES[request.family], request.version, self._host))
            )

        with suppress(Unavailable):
            chosen = self._once(imagine, request)
            std = self._add_standard(chosen)
            self._add_variant(chosen)
            self._add_backend(chosen, std)
        self._toolchain = None

    def _apply_rules(self) -> None:
        if reason := self._rules.exclusion(self._cell, self._facts):
            raise Excluded(reason)

    def _learn(self, axis: str, fact: Fact) -> None:
        if fact != self._facts[axis]:
            self._facts[axis] = fact
            self._apply_rules()

    def _add_compiler(self) -> _Chosen:
        request, host = self._cell.compiler, self._host
        libcxx = self._cell.value("stdlib") == "libc++"

        def find() -> _Chosen:
            choice = choose(request, self._matrix.minimum, host, libcxx=libcxx)
            cc = host.compilers.c_compiler(choice.compiler) if choice.compiler.cxx else None
            return _described(choice, cc, request)

        def part() -> Part:
            compiler, cc = chosen.choice.compiler, chosen.toolchain.cc
            if not is_as_requested(compiler, request):
                raise Unavailable(
                    f"{compiler.cxx} says that it is {compiler}, not {request.name}. "
                    "Correct the path, or give it a name of its own under [compilers]."
                )
            return chosen.choice.part(Path(cc) if cc else None, host) + ccache.part(compiler, host)

        chosen = self._once(find, request.name, request.program, libcxx)
        self._toolchain = chosen.toolchain
        self._learn("compiler", chosen.fact)
        self._parts.append(self._once(part, chosen))
        return chosen

    def _add_standard(self, chosen: _Chosen) -> int | None:
        asked, compiler = self._cell.value("std"), chosen.choice.compiler
        if asked == "default":
            return None
        if is_max := asked == "max":
            std = self._once(lambda: max(variants.standards(compiler), default=11), chosen)
            self._learn("std", Fact(asked, version=str(std)))
        else:
            std = int(asked)
        self._parts.append(
            self._once(lambda: variants.standard(compiler, std, is_max=is_max), chosen, asked)
        )
        return std

    def _add_variant(self, chosen: _Chosen) -> None:
        stdlib, sanitizer, config = map(self._cell.value, ("stdlib", "sanitizer", "config"))

        def variant() -> Part:
            compiler = chosen.choice.compiler
            part = variants.sanitizers(compiler, sanitizer)
            part += variants.library(chosen.choice, stdlib, self._host)
            if sanitizer != "none":
                self._check(chosen, part, f"the {sanitizer} sanitizer")
            return part

        self._parts += (
            self._once(variant, chosen, stdlib, sanitizer),
            self._once(lambda: Part(defines={"CMAKE_BUILD_TYPE": config}), config),
        )

    def _add_options(self, chosen: _Chosen, options: BuildOptions) -> None:
        def spelt() -> Part:
            part = variants.options(chosen.choice.compiler, options, self._host)
            if options.openmp or options.vector_isa:
                self._check(chosen, part, " ".join(part.flags.get("CXX", ())))
            return part

        self._parts.append(self._once(spelt, chosen, options))

    def _check(self, chosen: _Chosen, part: Part, what: str) -> None:
        if chosen.choice.compiler.cxx:
            whole = self._parts[0] + part
            env = layers.environment(_NO_PRESET, [whole], _NO_PRESET)
            variants.check(
                chosen.choice.compiler, replace(whole, installs=part.installs), env, what
            )

    def _add_backend(self, chosen: _Chosen, std: int | None) -> Cell:
        """Gives the cell as it is built, with only the architectures that the project supports."""
        cell, matrix = self._cell, self._matrix
        settings, needed = self._rules.settings(self._facts), self._rules.needed(self._facts)

        def equip() -> _Equipped:
            backend, notes = narrowed(
                cell.value("backend"), matrix.project.architectures, self._host
            )
            if cell.backend_kind not in BACKENDS:
                raise Unavailable(
                    f"the harness has no toolchain for {backend}. Use {' or '.join(BACKENDS)}."
                )
            torch = self._torch()
            demands = Demands(
                components=frozenset(matrix.project.cuda_components or ()),
                torch_cuda=torch.cuda if torch else None,
                fast_math=bool(settings.options.fast_math),
                any_host_compiler=_allows_any_host_compiler(settings),
                cmake_text=matrix.needs.cmake_text,
            )
            equipment = BACKENDS[cell.backend_kind].equip(
                _on(backend, cell), chosen.choice.compiler, std, demands, self._host
            )
            program = _text(equipment.program)
            fields = {"sdk": equipment.version}
            if cell.backend_kind == "cuda":
                is_nvcc = cell.value("cuda_compiler") == "nvcc"
                fields = {"cuda": equipment.version, "nvcc": program if is_nvcc else None}
            toolchain = structs.replace(chosen.toolchain, device_compiler=program, **fields)
            whole = sum(equipment.parts, notes)
            return _Equipped(backend, toolchain, (replace(whole, of_backend=True),))

        axes = map(cell.value, ("backend", "stdlib", "cuda", "cuda_compiler"))
        equipped = self._once(equip, chosen, std, id(settings), id(needed), *axes)
        self._toolchain = equipped.toolchain
        self._parts += equipped.parts
        if version := equipped.toolchain.cuda:
            self._learn("cuda", Fact(self._facts["cuda"].name, version=version))
        return _on(equipped.backend, cell)

    def _torch(self) -> python.Torch | None:
        program, needed = self._matrix.project.python, self._rules.needed(self._facts)
        packages = [each.python for each in needed if not os.getenv(each.prefix_env or "")]
        if not program or "torch" not in packages:
            return None
        return self._once(lambda: python.torch(program, self._host))

    def _add_libraries(
        self, chosen: _Chosen, std: int | None, preset: Override, settings: Override
    ) -> None:
        matrix, host, cell = self._matrix, self._host, self._cell
        assert self._toolchain
        needed, cuda = self._rules.needed(self._facts), self._toolchain.cuda

        def common() -> Part:
            torch = self._torch()
            notes = (*map(str, matrix.needs.inferred), *self._rules.idle_axes(cell))
            part = python.interpreter(matrix.project.python) + Part(notes=notes)
            return part + torch.part if torch else part

        def fits() -> tuple[bool, bool]:
            on_host = [part for part in self._parts if not part.of_backend]
            defines = layers.defines(preset, on_host, settings)
            compiler = chosen.choice.compiler
            return googletest.needs_building(compiler, defines), not chosen.choice.has_own_sysroot(
                host
            )

        def libraries() -> tuple[Part, ...]:
            declared = list(dependencies.parts(needed, matrix.project.python, cuda, host))
            use, names = matrix.needs.googletest, {each.name.lower() for each in needed}
            if names & {"gtest", "googletest"} or (from_source and not use):
                return tuple(declared)
            framework = googletest.part(
                std,
                {**preset.defines, **preset.env, **settings.defines, **settings.env},
                [prefix for part in declared for prefix in part.prefixes],
                host,
                sees_system=sees_system,
                from_source=from_source,
                by_name=use == "name",
            )
            # First, since a dependency that is built from source may need it.
            return (framework, *declared)

        given = (id(settings), id(needed))
        self._parts.append(self._once(common, id(needed), *cell.axes))
        from_source, sees_system = self._once(fits, chosen, given, cell.value("stdlib"))
        self._parts += self._once(libraries, std, given, cuda, from_source, sees_system)


_NO_PRESET = Override()


def _described(
    choice: Choice, cc: Path | None = None, request: CompilerRequest | None = None
) -> _Chosen:
    compiler = choice.compiler
    family, version = compiler.family.name, compiler.version
    toolchain = Toolchain(compiler=family, version=version, cxx=_text(compiler.cxx), cc=_text(cc))
    return _Chosen(
        choice, toolchain, Fact(request.name.lower() if request else "", family, version)
    )


def _on(backend: str, cell: Cell) -> Cell:
    is_same = backend == cell.value("backend")
    return cell if is_same else replace(cell, axes={**cell.axes, "backend": backend})


def _allows_any_host_compiler(settings: Override) -> bool:
    env = {**os.environ, **settings.env}
    given = [env.get(name, "") for name in ("CUDAFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")]
    given += [settings.defines.get("CMAKE_CUDA_FLAGS", "")]
    return "-allow-unsupported-compiler" in " ".join(given)


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
