"""The steps from a cell to a recipe. Each depends on its arguments alone, so cells can share it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.backends import BACKEND_AXES
from harness.matrix import AxisFact, CellSettings, unused_axis_notes
from harness.model.matrix import BuildOptions, Cell, CompilerRequest, Matrix, OverrideRule
from harness.model.results import Toolchain
from harness.toolchains import precedence
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import SdkRequirements
from harness.toolchains.compilers import llvm
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_compilers
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.deps import ccache, googletest, python
from harness.toolchains.deps.declared import parts
from harness.toolchains.host import PlanningHost
from harness.toolchains.resolve import compile_options
from harness.toolchains.resolve.choose_compiler import (
    CompilerCandidate,
    choose_compiler,
    foreseen,
    is_as_requested,
)
from harness.toolchains.resolve.gpu_architectures import narrow_architectures
from harness.toolchains.settings import BuildSettings, CellUnavailable

SDK_AXES = ("backend", "stdlib", *BACKEND_AXES)
"""The axes on which a cell's SDK depends, besides its compiler and its standard."""


@dataclass(frozen=True, eq=False)
class ResolvedCompiler:
    """A compiler. Cells that ask for the same one share this very object, which is a cheap key."""

    request: CompilerRequest
    choice: CompilerCandidate
    compiler: Compiler
    toolchain: Toolchain
    fact: AxisFact


@dataclass(frozen=True)
class ResolvedBackend:
    backend: str
    """With only the architectures that are really built."""
    toolchain: Toolchain
    part: BuildSettings
    sdk_version: str | None


class LibraryAbi(NamedTuple):
    """What decides which libraries a cell can link."""

    from_source: bool
    """They have to be built for it."""
    sees_system: bool


class CellResolutionSteps:
    def __init__(self, matrix: Matrix, host: PlanningHost) -> None:
        self._matrix = matrix
        self._host = host

    def compiler(self, request: CompilerRequest, libcxx: bool) -> ResolvedCompiler:
        choice = choose_compiler(request, self._matrix.minimum, self._host, libcxx=libcxx)
        cc = host_compilers(self._host).c_compiler(choice.compiler) if choice.compiler.cxx else None
        return _chosen(request, choice, cc)

    def absent_compiler(self, request: CompilerRequest) -> ResolvedCompiler:
        assert request.family and request.version
        compiler = foreseen(FAMILIES[request.family], request.version, self._host)
        return _chosen(request, CompilerCandidate(compiler), None)

    def compiling(self, chosen: ResolvedCompiler) -> BuildSettings:
        compiler, cc = chosen.compiler, chosen.toolchain.cc
        if not is_as_requested(compiler, chosen.request):
            raise CellUnavailable(
                f"{compiler.cxx} says that it is {compiler}, not {chosen.request.name}. "
                "Correct the path, or give it a name of its own under [compilers]."
            )
        part = chosen.choice.part(Path(cc) if cc else None, self._host)
        return part + ccache.part(self._host)

    def number(self, chosen: ResolvedCompiler, std: str) -> int:
        return (
            max(compile_options.supported_standards(chosen.compiler), default=11)
            if std == "max"
            else int(std)
        )

    def standard(self, chosen: ResolvedCompiler, std: str) -> BuildSettings:
        return compile_options.standard(
            chosen.compiler, self.number(chosen, std), is_max=std == "max"
        )

    def variant(self, chosen: ResolvedCompiler, stdlib: str, sanitizer: str) -> BuildSettings:
        part = compile_options.sanitizers(chosen.compiler, sanitizer)
        part += compile_options.library(chosen.choice, stdlib, self._host)
        # On Linux, conda-forge's compilers come with every sanitizer. Others may not.
        if sanitizer != "none" and not (chosen.choice.bundle and self._host.system == "Linux"):
            self._try(chosen, part, f"the {sanitizer} sanitizer")
        return part

    def options(
        self, chosen: ResolvedCompiler, options: BuildOptions, config: str
    ) -> BuildSettings:
        part = self._host.once(self._options, chosen, options)
        return part + BuildSettings(defines={"CMAKE_BUILD_TYPE": config})

    def _options(self, chosen: ResolvedCompiler, options: BuildOptions) -> BuildSettings:
        part = compile_options.options(chosen.compiler, options, self._host)
        if not (options.openmp or options.vector_isa):
            return part
        what = " ".join(part.host_code)
        try:
            self._try(chosen, part, what)
        except CellUnavailable:
            if not (options.openmp and chosen.compiler.family.takes_libomp):
                raise
            part += llvm.libomp(self._host)
            self._try(chosen, part, what)
        return part

    def _try(self, chosen: ResolvedCompiler, part: BuildSettings, what: str) -> None:
        if chosen.compiler.cxx and not part.installs:
            compile_options.check(
                chosen.compiler, self._host.once(self.compiling, chosen) + part, what
            )

    def demands(self, given: CellSettings, kind: str) -> SdkRequirements:
        settings, torch = given.settings, self._host.once(self._torch, given)
        common = SdkRequirements(
            torch_cuda=torch.cuda if torch else None,
            fast_math=bool(settings.options.fast_math),
            lto=bool(settings.options.lto),
            cmake_text=self._matrix.needs.cmake_text,
        )
        return backend_toolchain(kind).own_demands(common, self._matrix.project, settings)

    def backend(
        self,
        chosen: ResolvedCompiler,
        std: int | None,
        demands: SdkRequirements,
        values: tuple[str, ...],
    ) -> ResolvedBackend:
        """Resolve the SDK of a cell that has these `values` on the SDK_AXES."""
        value, notes = narrow_architectures(
            values[0], self._matrix.project.architectures, self._host
        )
        axes = dict(zip(SDK_AXES, values, strict=True)) | {"backend": value}
        cell = Cell(id=value, axes=axes, compiler=chosen.request)
        backend = backend_toolchain(cell.backend_kind)
        sdk = backend.equip(cell, chosen.compiler, std, demands, self._host)
        fields = backend.recorded(cell, sdk)
        toolchain = structs.replace(chosen.toolchain, device_compiler=_text(sdk.program), **fields)
        part = replace(sum(sdk.parts, notes), of_backend=True)
        return ResolvedBackend(value, toolchain, part, sdk.version)

    def forwarding(
        self, kind: str, values: tuple[str, ...], flags: tuple[str, ...]
    ) -> BuildSettings:
        axes = dict(zip(SDK_AXES, values, strict=True))
        return replace(backend_toolchain(kind).forwarding(flags, axes), of_backend=True)

    def preset(self, given: CellSettings) -> OverrideRule:
        return self._matrix.needs.presets.get(given.settings.preset or "", OverrideRule())

    def project(self, given: CellSettings, axes: tuple[str, ...]) -> BuildSettings:
        matrix, torch = self._matrix, self._host.once(self._torch, given)
        notes = (*map(str, matrix.needs.inferred), *unused_axis_notes(matrix, axes))
        part = python.interpreter(matrix.project.python) + BuildSettings(notes=notes)
        return part + torch.part if torch else part

    def _torch(self, given: CellSettings) -> python.TorchBuildInfo | None:
        program = self._matrix.project.python
        packages = [each.python for each in given.needed if not os.getenv(each.prefix_env or "")]
        return python.torch(program, self._host) if program and "torch" in packages else None

    def abi(self, chosen: ResolvedCompiler, given: CellSettings, stdlib: str) -> LibraryAbi:
        parts = [
            self._host.once(self.compiling, chosen),
            self._host.once(self.variant, chosen, stdlib, "none"),
            self._host.once(self.project, given, ()),
        ]
        defines = precedence.defines(self.preset(given), parts, given.settings)
        return LibraryAbi(
            from_source=googletest.needs_building(chosen.compiler, defines),
            sees_system=not chosen.choice.has_own_sysroot(self._host),
        )

    def libraries(
        self, std: int | None, given: CellSettings, cuda: str | None, abi: LibraryAbi
    ) -> tuple[BuildSettings, ...]:
        matrix, settings, preset = self._matrix, given.settings, self.preset(given)
        declared = tuple(parts(given.needed, matrix.project.python, cuda, self._host))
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


def _chosen(
    request: CompilerRequest, choice: CompilerCandidate, cc: Path | None
) -> ResolvedCompiler:
    compiler = choice.compiler
    family, version = compiler.family.name, compiler.version
    toolchain = Toolchain(compiler=family, version=version, cxx=_text(compiler.cxx), cc=_text(cc))
    return ResolvedCompiler(
        request, choice, compiler, toolchain, AxisFact(request.name.lower(), family, version)
    )


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
