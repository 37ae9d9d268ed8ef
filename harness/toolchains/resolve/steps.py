"""The steps that resolve a cell into a build configuration.

The result of each step depends only on its arguments, so cells share it through `host.once`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.backends import BACKEND_AXES, BACKENDS, read_architectures
from harness.matrix import AxisValue, CellSettings, unused_axis_notes
from harness.model.matrix import BuildOptions, Cell, CompilerRequest, Matrix, OverrideRule
from harness.model.results import Toolchain
from harness.toolchains import precedence
from harness.toolchains.backends import backend_toolchain
from harness.toolchains.backends.base import SdkRequest, SdkRequirements
from harness.toolchains.build_tools import MAKEFILES, NINJA, CMakeRelease
from harness.toolchains.compilers import gcov, llvm
from harness.toolchains.compilers.base import Compiler
from harness.toolchains.compilers.detect import host_compilers
from harness.toolchains.compilers.registry import FAMILIES
from harness.toolchains.deps import ccache, cmake, googletest, make, python
from harness.toolchains.deps.declared import dependency_settings
from harness.toolchains.deps.googletest import CellAbi
from harness.toolchains.host import CellExcluded, CellUnavailable, PlanningHost
from harness.toolchains.resolve import compile_options
from harness.toolchains.resolve.choose_compiler import (
    CompilerCandidate,
    CompilerExtras,
    choose_compiler,
    older_host_compilers,
)
from harness.toolchains.resolve.visual_studio_generator import visual_studio_generator
from harness.toolchains.settings import BuildSettings

SDK_AXES = ("backend", "stdlib", *BACKEND_AXES)
"""A cell's SDK depends on these axes, besides its compiler and its standard."""
_ENABLES_FORTRAN = re.compile(r"^(project|enable_language)\(.*\bFortran\b", re.MULTILINE)
_SdkValues = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ResolvedCompiler:
    """The compiler that a request resolved to.

    Cells with the same request share one instance, which is hashed by identity and so makes a cheap
    cache key.
    """

    request: CompilerRequest
    candidate: CompilerCandidate
    compiler: Compiler
    toolchain: Toolchain
    fact: AxisValue


class ResolvedBackend(NamedTuple):
    """The SDK that a cell's backend resolved to, and the settings for building with it."""

    value: str
    """This is the value of the backend axis, with only the architectures that are really built."""
    toolchain: Toolchain
    settings: BuildSettings
    sdk_version: str | None


@dataclass(frozen=True)
class CellResolutionSteps:
    """The steps of resolving the cells of one matrix on one host."""

    matrix: Matrix
    host: PlanningHost

    def cmake(self, value: str) -> BuildSettings:
        """Return the settings for a value of the cmake axis."""
        return cmake.cmake_settings(value, self.matrix.needs.cmake_text, self.host)

    def check_cmake(self, release: CMakeRelease, layers: Sequence[BuildSettings]) -> None:
        """Reject a cell whose CMake is too old for what these layers ask of it."""
        defines = {name: value for layer in layers for name, value in layer.defines.items()}
        cmake.check_cmake_can_build(release, defines, self.matrix.needs.cmake_text)

    def generator(
        self,
        asked: str,
        chosen: ResolvedCompiler,
        release: CMakeRelease,
        layers: Sequence[BuildSettings],
    ) -> BuildSettings:
        """Return the settings for the generator that the matrix names, after these layers."""
        if asked == NINJA:
            return BuildSettings()
        if asked == MAKEFILES:
            return self.host.once(make.makefiles_settings, self.host)
        given = dict(os.environ)
        for layer in layers:
            given |= {**layer.env, **layer.defines}
        generator = visual_studio_generator(asked, chosen.compiler, release, given)
        note = "MSBuild runs no compiler launcher, so the cell is built without the compiler cache"
        return BuildSettings(generator=generator, notes=(note,))

    def compiler(self, request: CompilerRequest, libcxx: bool) -> ResolvedCompiler:
        """Choose the C++ compiler for a request, and the C compiler that goes with it."""
        enables_fortran = bool(_ENABLES_FORTRAN.search(self.matrix.needs.cmake_text))
        fortran = enables_fortran and not os.getenv("FC")
        extras = CompilerExtras(libcxx=libcxx, fortran=fortran)
        found = choose_compiler(request, self.matrix.minimum, self.host, extras)
        cc = host_compilers(self.host).c_compiler(found.compiler) if found.compiler.cxx else None
        return _resolved(request, found, cc)

    def older_compilers(self, request: CompilerRequest, than: Toolchain) -> list[ResolvedCompiler]:
        """Return the host's older compilers that the request allows as well, the newest first."""
        finder = host_compilers(self.host)
        found = older_host_compilers(request, FAMILIES[than.compiler], than.version, self.host)
        return [_resolved(request, CompilerCandidate(c), finder.c_compiler(c)) for c in found]

    def absent_compiler(self, request: CompilerRequest) -> ResolvedCompiler:
        """Describe a requested compiler that this host cannot get, to check its limits."""
        assert request.family and request.version
        compiler = FAMILIES[request.family].uninstalled(request.version, self.host)
        return _resolved(request, CompilerCandidate(compiler), None)

    def compiler_settings(self, chosen: ResolvedCompiler) -> BuildSettings:
        """Return the settings that select the compiler and ccache."""
        compiler, cc = chosen.compiler, chosen.toolchain.cc
        if not compiler.satisfies(chosen.request):
            raise CellUnavailable(
                f"{compiler.cxx} says that it is {compiler}, not {chosen.request.name}. "
                "Correct the path, or give the compiler its own name under [compilers]."
            )
        layer = chosen.candidate.settings(Path(cc) if cc else None, self.host)
        if re.search(r"\bCXX_MODULES\b|CXX_MODULE_STD", self.matrix.needs.cmake_text):
            layer += compiler.family.modules(compiler, self.host)
        return layer + ccache.ccache_settings(self.host)

    def standard_number(self, chosen: ResolvedCompiler, std: str) -> int:
        """Return the number for a value of the std axis, which may be `max`."""
        if std == "max":
            return [11, *compile_options.supported_standards(chosen.compiler)][-1]
        return int(std)

    def standard(self, chosen: ResolvedCompiler, std: str) -> BuildSettings:
        """Return the settings for a value of the std axis."""
        number = self.standard_number(chosen, std)
        return compile_options.standard(chosen.compiler, number, is_max=std == "max")

    def variant(self, chosen: ResolvedCompiler, stdlib: str, sanitizer: str) -> BuildSettings:
        """Return the settings for the standard library and the sanitizers."""
        layer = compile_options.sanitizers(chosen.compiler, sanitizer)
        layer += compile_options.library(chosen.candidate, stdlib, self.host)
        # On Linux, conda-forge's compilers come with every sanitizer. Others may not.
        if sanitizer != "none" and not (chosen.candidate.conda_env and self.host.system == "Linux"):
            self._try(chosen, layer, f"the {sanitizer} sanitizer")
        return layer

    def options(self, chosen: ResolvedCompiler, wanted: BuildOptions, config: str) -> BuildSettings:
        """Return the settings for the build options and the build type."""
        layer = self.host.once(self._options, chosen, wanted)
        return layer + BuildSettings(defines={"CMAKE_BUILD_TYPE": config})

    def _options(self, chosen: ResolvedCompiler, options: BuildOptions) -> BuildSettings:
        """Return the options' settings, with LLVM's OpenMP runtime if the compiler needs it."""
        layer = compile_options.options(chosen.compiler, options, self.host)
        if not (options.openmp or options.vector_isa):
            return layer
        what = " ".join(layer.host_code)
        try:
            self._try(chosen, layer, what)
        except CellUnavailable:
            if not (options.openmp and chosen.compiler.family.takes_libomp):
                raise
            layer += llvm.libomp(self.host)
            self._try(chosen, layer, what)
        return layer

    def coverage(self, chosen: ResolvedCompiler, kind: str, values: _SdkValues) -> BuildSettings:
        """Return the settings for coverage, as one layer that dependencies are built without."""
        layer = self.host.once(self._coverage, chosen)
        forwarded = self.forward_host_flags(kind, values, layer.host_code)
        return layer + BuildSettings(flags=forwarded.flags)

    def _coverage(self, chosen: ResolvedCompiler) -> BuildSettings:
        layer = gcov.coverage_settings(chosen.compiler, self.host)
        self._try(chosen, layer, "--coverage")  # Distributions package clang's runtime apart.
        return layer

    def _try(self, chosen: ResolvedCompiler, layer: BuildSettings, what: str) -> None:
        """Check the settings with a trial build, unless something has yet to be installed."""
        if chosen.compiler.cxx and not layer.installs:
            base = self.host.once(self.compiler_settings, chosen)
            compile_options.check(chosen.compiler, base + layer, what)

    def sdk_requirements(self, given: CellSettings, kind: str) -> SdkRequirements:
        """Collect what the project and the matrix require of this backend's SDK."""
        settings, torch = given.settings, self.host.once(self._torch, given)
        common = SdkRequirements(
            torch_cuda=torch.cuda if torch else None,
            fast_math=bool(settings.options.fast_math),
            lto=bool(settings.options.lto),
            cmake_text=self.matrix.needs.cmake_text,
        )
        return backend_toolchain(kind).add_requirements(common, self.matrix.project, settings)

    def backend(
        self, chosen: ResolvedCompiler, std: int | None, needs: SdkRequirements, values: _SdkValues
    ) -> ResolvedBackend:
        """Resolve the SDK of a cell that has these `values` on the SDK_AXES."""
        value, notes = self._narrow_architectures(values[0])
        axes = dict(zip(SDK_AXES, values, strict=True)) | {"backend": value}
        cell = Cell(id=value, axes=axes, compiler=chosen.request)
        backend = backend_toolchain(cell.backend_kind)
        sdk = backend.resolve_sdk(SdkRequest(cell, chosen.compiler, self.host, std, needs))
        fields = backend.record_fields(cell, sdk)
        toolchain = structs.replace(chosen.toolchain, device_compiler=_text(sdk.program), **fields)
        settings = BuildSettings(notes=notes, of_backend=True) + sdk.settings
        return ResolvedBackend(value, toolchain, settings, sdk.version)

    def _narrow_architectures(self, asked: str) -> tuple[str, tuple[str, ...]]:
        """Return the value of the backend axis that is really built, with notes if it differs.

        A project that names no architecture of a backend supports them all.
        """
        kind = asked.partition("-")[0]
        value = backend_toolchain(kind).for_this_host(asked, self.host)
        notes = [f"{asked} means {value} on this host"] if value != asked else []
        supported = self.matrix.project.architectures
        names = [name for name in supported if read_architectures(name)[kind]]
        built = BACKENDS[kind].narrow(value, names) if names else value
        supports = f"the project supports {', '.join(names)}"
        if not built:
            raise CellExcluded(f"{supports}, and none of those can be used for {value}")
        if built != value:
            notes.append(f"the cell is built as {built}, since {supports}")
        return built, tuple(notes)

    def forward_host_flags(
        self, kind: str, values: _SdkValues, flags: tuple[str, ...]
    ) -> BuildSettings:
        """Return the settings that apply host flags to the host code in device sources."""
        axes = dict(zip(SDK_AXES, values, strict=True))
        return replace(backend_toolchain(kind).forward_host_flags(flags, axes), of_backend=True)

    def preset(self, given: CellSettings) -> OverrideRule:
        """Return the settings of the cell's CMake preset, which are empty if it has none."""
        return self.matrix.needs.presets.get(given.settings.preset or "", OverrideRule())

    def project(self, given: CellSettings, axes: tuple[str, ...]) -> BuildSettings:
        """Return the settings for the project's Python and torch, with the notes on the matrix."""
        matrix, torch = self.matrix, self.host.once(self._torch, given)
        notes = (*map(str, matrix.needs.inferred), *unused_axis_notes(matrix, axes), *matrix.notes)
        layer = python.interpreter(matrix.project.python) + BuildSettings(notes=notes)
        return layer + torch.settings if torch else layer

    def _torch(self, given: CellSettings) -> python.TorchBuildInfo | None:
        """Describe the interpreter's torch, if the cell depends on it."""
        program = self.matrix.project.python
        packages = [each.python for each in given.needed if not os.getenv(each.prefix_env or "")]
        return python.torch(program, self.host) if program and "torch" in packages else None

    def abi(self, chosen: ResolvedCompiler, given: CellSettings, stdlib: str) -> CellAbi:
        """Work out which prebuilt libraries the cell can link."""
        layers = [
            self.host.once(self.compiler_settings, chosen),
            self.host.once(self.variant, chosen, stdlib, "none"),
            self.host.once(self.project, given, ()),
        ]
        defines = precedence.defines(self.preset(given), layers, given.settings)
        return CellAbi(
            from_source=googletest.needs_building(chosen.compiler, defines),
            sees_system=not chosen.candidate.has_own_sysroot(self.host),
            default_std=chosen.compiler.default_std,
        )

    def libraries(
        self, std: int | None, given: CellSettings, cuda: str | None, abi: CellAbi
    ) -> tuple[BuildSettings, ...]:
        """Return the settings for GoogleTest and for the dependencies that the matrix declares."""
        matrix, settings, preset = self.matrix, given.settings, self.preset(given)
        declared = tuple(dependency_settings(given.needed, matrix.project.python, cuda, self.host))
        use, names = matrix.needs.googletest, {each.name.lower() for each in given.needed}
        if names & {"gtest", "googletest"} or (abi.from_source and not use):
            return declared
        variables = {**preset.defines, **preset.env, **settings.defines, **settings.env}
        std = std or abi.default_std
        if googletest.is_provided(variables, declared, abi, std):
            return declared
        # GoogleTest comes first, since a dependency that is built from source may need it.
        if abi.from_source:
            return (googletest.from_source(std, self.host, by_name=use == "name"), *declared)
        return (googletest.from_conda(std, self.host, by_name=use == "name"), *declared)


def _resolved(
    request: CompilerRequest, found: CompilerCandidate, cc: Path | None
) -> ResolvedCompiler:
    compiler = found.compiler
    family, version = compiler.family.name, compiler.version
    toolchain = Toolchain(compiler=family, version=version, cxx=_text(compiler.cxx), cc=_text(cc))
    fact = AxisValue(request.name.lower(), family, version)
    return ResolvedCompiler(request, found, compiler, toolchain, fact)


def _text(path: Path | None) -> str | None:
    return str(path) if path else None
