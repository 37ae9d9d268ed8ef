"""The steps from a cell to a recipe. Each depends on its arguments alone, so cells can share it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.backends import BACKEND_AXES
from harness.matrix import idle
from harness.matrix.rules import Given
from harness.matrix.selectors import Fact
from harness.model.matrix import BuildOptions, Cell, CompilerRequest, Matrix, Override
from harness.model.results import Toolchain
from harness.toolchains import ccache, dependencies, googletest, layers, python, variants
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import Demands
from harness.toolchains.choice import Choice, choose, foreseen, is_as_requested
from harness.toolchains.compilers import host_compilers
from harness.toolchains.families import FAMILIES, llvm
from harness.toolchains.families.base import Compiler
from harness.toolchains.host import Host
from harness.toolchains.narrowing import narrowed
from harness.toolchains.parts import Part, Unavailable

SDK_AXES = ("backend", "stdlib", *BACKEND_AXES)
"""The axes on which a cell's SDK depends, besides its compiler and its standard."""


@dataclass(frozen=True, eq=False)
class Chosen:
    """A compiler. Cells that ask for the same one share this very object, which is a cheap key."""

    request: CompilerRequest
    choice: Choice
    compiler: Compiler
    toolchain: Toolchain
    fact: Fact


@dataclass(frozen=True)
class Equipped:
    backend: str
    """With only the architectures that are really built."""
    toolchain: Toolchain
    part: Part
    sdk_version: str | None


class Abi(NamedTuple):
    """What decides which libraries a cell can link."""

    from_source: bool
    """They have to be built for it."""
    sees_system: bool


class Steps:
    def __init__(self, matrix: Matrix, host: Host) -> None:
        self._matrix = matrix
        self._host = host

    def compiler(self, request: CompilerRequest, libcxx: bool) -> Chosen:
        choice = choose(request, self._matrix.minimum, self._host, libcxx=libcxx)
        cc = host_compilers(self._host).c_compiler(choice.compiler) if choice.compiler.cxx else None
        return _chosen(request, choice, cc)

    def absent_compiler(self, request: CompilerRequest) -> Chosen:
        assert request.family and request.version
        compiler = foreseen(FAMILIES[request.family], request.version, self._host)
        return _chosen(request, Choice(compiler), None)

    def compiling(self, chosen: Chosen) -> Part:
        compiler, cc = chosen.compiler, chosen.toolchain.cc
        if not is_as_requested(compiler, chosen.request):
            raise Unavailable(
                f"{compiler.cxx} says that it is {compiler}, not {chosen.request.name}. "
                "Correct the path, or give it a name of its own under [compilers]."
            )
        part = chosen.choice.part(Path(cc) if cc else None, self._host)
        return part + ccache.part(self._host)

    def number(self, chosen: Chosen, std: str) -> int:
        return max(variants.standards(chosen.compiler), default=11) if std == "max" else int(std)

    def standard(self, chosen: Chosen, std: str) -> Part:
        return variants.standard(chosen.compiler, self.number(chosen, std), is_max=std == "max")

    def variant(self, chosen: Chosen, stdlib: str, sanitizer: str) -> Part:
        part = variants.sanitizers(chosen.compiler, sanitizer)
        part += variants.library(chosen.choice, stdlib, self._host)
        # On Linux, conda-forge's compilers come with every sanitizer. Others may not.
        if sanitizer != "none" and not (chosen.choice.bundle and self._host.system == "Linux"):
            self._try(chosen, part, f"the {sanitizer} sanitizer")
        return part

    def options(self, chosen: Chosen, options: BuildOptions, config: str) -> Part:
        part = self._host.once(self._options, chosen, options)
        return part + Part(defines={"CMAKE_BUILD_TYPE": config})

    def _options(self, chosen: Chosen, options: BuildOptions) -> Part:
        part = variants.options(chosen.compiler, options, self._host)
        if not (options.openmp or options.vector_isa):
            return part
        what = " ".join(part.host_code)
        try:
            self._try(chosen, part, what)
        except Unavailable:
            if not (options.openmp and chosen.compiler.family.takes_libomp):
                raise
            part += llvm.libomp(self._host)
            self._try(chosen, part, what)
        return part

    def _try(self, chosen: Chosen, part: Part, what: str) -> None:
        if chosen.compiler.cxx and not part.installs:
            variants.check(chosen.compiler, self._host.once(self.compiling, chosen) + part, what)

    def demands(self, given: Given, kind: str) -> Demands:
        settings, torch = given.settings, self._host.once(self._torch, given)
        common = Demands(
            torch_cuda=torch.cuda if torch else None,
            fast_math=bool(settings.options.fast_math),
            lto=bool(settings.options.lto),
            cmake_text=self._matrix.needs.cmake_text,
        )
        return backend_toolchain(kind).own_demands(common, self._matrix.project, settings)

    def backend(
        self, chosen: Chosen, std: int | None, demands: Demands, values: tuple[str, ...]
    ) -> Equipped:
        """Resolve the SDK of a cell that has these `values` on the SDK_AXES."""
        value, notes = narrowed(values[0], self._matrix.project.architectures, self._host)
        axes = dict(zip(SDK_AXES, values, strict=True)) | {"backend": value}
        cell = Cell(id=value, axes=axes, compiler=chosen.request)
        backend = backend_toolchain(cell.backend_kind)
        sdk = backend.equip(cell, chosen.compiler, std, demands, self._host)
        fields = backend.recorded(cell, sdk)
        toolchain = structs.replace(chosen.toolchain, device_compiler=_text(sdk.program), **fields)
        part = replace(sum(sdk.parts, notes), of_backend=True)
        return Equipped(value, toolchain, part, sdk.version)

    def forwarding(self, kind: str, values: tuple[str, ...], flags: tuple[str, ...]) -> Part:
        axes = dict(zip(SDK_AXES, values, strict=True))
        return replace(backend_toolchain(kind).forwarding(flags, axes), of_backend=True)

    def preset(self, given: Given) -> Override:
        return self._matrix.needs.presets.get(given.settings.preset or "", Override())

    def project(self, given: Given, axes: tuple[str, ...]) -> Part:
        matrix, torch = self._matrix, self._host.once(self._torch, given)
        notes = (*map(str, matrix.needs.inferred), *idle.axes(matrix, axes))
        part = python.interpreter(matrix.project.python) + Part(notes=notes)
        return part + torch.part if torch else part

    def _torch(self, given: Given) -> python.Torch | None:
        program = self._matrix.project.python
        packages = [each.python for each in given.needed if not os.getenv(each.prefix_env or "")]
        return python.torch(program, self._host) if program and "torch" in packages else None

    def abi(self, chosen: Chosen, given: Given, stdlib: str) -> Abi:
        parts = [
            self._host.once(self.compiling, chosen),
            self._host.once(self.variant, chosen, stdlib, "none"),
            self._host.once(self.project, given, ()),
        ]
        defines = layers.defines(self.preset(given), parts, given.settings)
        return Abi(
            from_source=googletest.needs_building(chosen.compiler, defines),
            sees_system=not chosen.choice.has_own_sysroot(self._host),
        )

    def libraries(
        self, std: int | None, given: Given, cuda: str | None, abi: Abi
    ) -> tuple[Part, ...]:
        matrix, settings, preset = self._matrix, given.settings, self.preset(given)
        declared = tuple(dependencies.parts(given.needed, matrix.project.python, cuda, self._host))
        use, names = matrix.needs.googletest, {each.name.lower() for each in given.needed}
        if names & {"gtest", "googletest"} or (abi.from_source and not use):
            return declared
        framework = googletest.part(
            std,
            {**preset.defines, **preset.env, **settings.defines, **settings.env},
            [prefix for part in declared for prefix in part.prefixes],
            self._host,
            sees_system=abi.sees_system,
            from_source=abi.from_source,
            by_name=use == "name",
        )
        # First, since a dependency that is built from source may need it.
        return (framework, *declared)


def _chosen(request: CompilerRequest, choice: Choice, cc: Path | None) -> Chosen:
    compiler = choice.compiler
    family, version = compiler.family.name, compiler.version
    toolchain = Toolchain(compiler=family, version=version, cxx=_text(compiler.cxx), cc=_text(cc))
    return Chosen(request, choice, compiler, toolchain, Fact(request.name.lower(), family, version))


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
