"""Resolves each cell on this host into a build configuration, or the reason that it has none."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import structs

from harness.backends import SDK_VERSION_AXES
from harness.matrix import AxisValue, CellRules, written_facts
from harness.model.device_faults import device_sanitizer_in, host_sanitizers_in
from harness.model.matrix import DEFAULTS, Cell, Matrix
from harness.model.results import CellStatus, PlannedCell, Toolchain
from harness.system.limits import HostLimits
from harness.toolchains.backends.base import HostCompilerRefused
from harness.toolchains.backends.cuda.sanitizer import compute_sanitizer_settings
from harness.toolchains.build_config import BuildConfig
from harness.toolchains.build_tools import CMakeRelease, own_cmake
from harness.toolchains.deps.step_tools import step_tool_settings
from harness.toolchains.host import CellExcluded, CellRejected, CellUnavailable, PlanningHost
from harness.toolchains.resolve.steps import SDK_AXES, CellResolutionSteps, ResolvedCompiler
from harness.toolchains.settings import BuildSettings

_TOOLCHAIN_AXES = ("compiler", "std", "sanitizer", "cmake", *SDK_AXES)


class _BelowDefaultMinimum(CellExcluded):
    """The rejection of a cell for nothing but a minimum version that the user did not choose."""


class ResolvedCell(NamedTuple):
    """A cell's entry in the plan, with its build configuration unless it was rejected."""

    planned: PlannedCell
    build_config: BuildConfig | None = None


def resolve_cell(matrix: Matrix, cell: Cell, host: PlanningHost) -> ResolvedCell:
    """Resolve one cell against what is installed now."""
    steps = CellResolutionSteps(matrix, host.for_one_pass())
    return _CellResolver(steps, CellRules(matrix), cell).resolve()


def plan_cells(
    matrix: Matrix,
    cells: Sequence[Cell],
    host: PlanningHost,
    notes: Callable[[ResolvedCell], Sequence[str]],
) -> tuple[PlannedCell, ...]:
    """Resolve all the cells, and return their entries in the plan.

    `notes` returns additional notes for a resolved cell.
    """
    steps, rules = CellResolutionSteps(matrix, host.for_one_pass()), CellRules(matrix)

    def plan(cell: Cell) -> PlannedCell:
        resolved = _CellResolver(steps, rules, cell).resolve()
        planned, further = resolved.planned, notes(resolved)
        return structs.replace(planned, notes=(*planned.notes, *further)) if further else planned

    # Cells share a plan if they differ only in ways that affect no toolchain and no rule.
    kinds = [(*map(c.axes.get, _TOOLCHAIN_AXES), rules.outline(c, _TOOLCHAIN_AXES)) for c in cells]
    examples = dict(zip(kinds, cells, strict=True))
    # Queries to conda-forge and trial builds are slow, so one cell for each goes first, in threads.
    first_cells = {_slow_query_key(cell): cell for cell in reversed(examples.values())}
    with ThreadPoolExecutor(HostLimits().cores()) as pool:
        try:
            list(pool.map(plan, first_cells.values()))
        except KeyboardInterrupt:
            host.interrupted.set()
            raise
    plans = {kind: plan(cell) for kind, cell in examples.items()}
    return tuple(
        structs.replace(plans[kind], id=cell.id, axes=dict(cell.axes))
        for kind, cell in zip(kinds, cells, strict=True)
    )


def _slow_query_key(cell: Cell) -> tuple[object, ...]:
    """Return the values that decide which slow queries a cell needs."""
    axes = cell.axes
    versions = map(axes.get, ("cmake", *SDK_VERSION_AXES))
    return axes["compiler"], axes["std"], cell.backend_kind, *versions


class _CellResolver:
    """The resolver of one cell, which checks the exclude rules again after each new fact."""

    def __init__(
        self,
        steps: CellResolutionSteps,
        rules: CellRules,
        cell: Cell,
        compiler: ResolvedCompiler | None = None,
    ) -> None:
        """Prepare to resolve the cell, with `compiler` in place of the one that it would get."""
        self._instead = compiler
        self._steps = steps
        self._rules = rules
        self._once = steps.host.once
        self._cell = cell
        self._values = {**DEFAULTS, **cell.axes, "std": str(cell.axes["std"])}
        self._sdk_axes = tuple([str(self._values[axis]) for axis in SDK_AXES])
        self._facts = written_facts(cell)
        self._toolchain: Toolchain | None = None
        self._layers: list[BuildSettings] = []

    def resolve(self) -> ResolvedCell:
        """Run every step, and turn a rejection into the cell's status and reason."""
        planned = partial(PlannedCell, id=self._cell.id, axes=dict(self._cell.axes))
        try:
            config = self._build_config()
        except CellRejected as error:
            if isinstance(error, HostCompilerRefused) and (other := self._with_older_compiler()):
                return other
            rejected = planned(toolchain=self._toolchain, status=error.status, reason=str(error))
            rejected = structs.replace(rejected, wants_coverage=self._wants_coverage)
            is_too_old = isinstance(error, _BelowDefaultMinimum)
            return ResolvedCell(structs.replace(rejected, below_default_minimum=is_too_old))
        toolchain = self._toolchain
        if toolchain and (installs := config.installs):
            names = tuple(dict.fromkeys([install.name for install in installs]))
            toolchain = structs.replace(toolchain, installs=names)
        notes = tuple([note for layer in self._layers for note in layer.notes])
        ready = planned(toolchain=toolchain, status=CellStatus.READY, notes=notes)
        return ResolvedCell(structs.replace(ready, wants_coverage=self._wants_coverage), config)

    @property
    def _wants_coverage(self) -> bool:
        return bool(self._rules.given(self._facts).settings.options.coverage)

    def _with_older_compiler(self) -> ResolvedCell | None:
        """Resolve the cell with the newest of the host's other compilers that its SDK accepts."""
        refused, request = self._toolchain, self._cell.compiler
        if self._instead or not refused:
            return None
        for older in self._once(self._steps.older_compilers, request, refused):
            found = _CellResolver(self._steps, self._rules, self._cell, older).resolve()
            if found.build_config:
                sdk, newest = self._cell.backend.title, f"{refused.compiler} {refused.version}"
                note = f"this {sdk} does not work with {newest}, so the cell uses {older.compiler}"
                planned = structs.replace(found.planned, notes=(note, *found.planned.notes))
                return found._replace(planned=planned)
        return None

    def _build_config(self) -> BuildConfig:
        steps, once, values = self._steps, self._once, self._values
        self._apply_rules()
        cmake = self._add_cmake()
        chosen = self._add_compiler()
        std, cell = self._add_target(chosen)
        assert self._toolchain
        given, config = self._rules.given(self._facts), str(values["config"])
        self._layers.append(once(steps.options, chosen, given.settings.options, config))
        self._layers.append(once(steps.project, given, tuple(cell.axes)))
        flags = tuple([flag for layer in self._layers for flag in layer.host_code])
        if cell.backend.has_device_code and flags:
            forwarded = once(steps.forward_host_flags, cell.backend_kind, self._sdk_axes, flags)
            self._layers.append(forwarded)
        if self._wants_coverage:
            self._layers.append(once(steps.coverage, chosen, cell.backend_kind, self._sdk_axes))
        if cmake is not own_cmake():
            steps.check_cmake(cmake, self._layers)
        if asked := given.settings.generator:
            self._layers.append(steps.generator(asked, chosen, cmake, self._layers))
        abi = once(steps.abi, chosen, given, str(values["stdlib"]))
        self._layers += once(steps.libraries, std, given, self._toolchain.cuda, abi)
        if given.steps:
            self._layers += step_tool_settings(given.steps, steps.host)
        return BuildConfig(
            cell=cell,
            compiler=chosen.compiler,
            std=std,
            facts=self._facts,
            settings=given.settings,
            layers=tuple(self._layers),
            preset=once(steps.preset, given),
            steps=given.steps,
        )

    def _apply_rules(self) -> None:
        if reason := self._rules.exclusion(self._cell, self._facts):
            raise CellExcluded(reason)

    def _learn(self, axis: str, fact: AxisValue) -> None:
        """Record a fact about an axis, and reject the cell if a rule now excludes it."""
        self._facts[axis] = fact
        self._apply_rules()

    def _add_cmake(self) -> CMakeRelease:
        """Choose the CMake, and add its settings."""
        settings = self._once(self._steps.cmake, str(self._values["cmake"]))
        assert settings.cmake
        self._learn("cmake", AxisValue(self._facts["cmake"].name, version=settings.cmake.version))
        self._layers.append(settings)
        return settings.cmake

    def _add_compiler(self) -> ResolvedCompiler:
        """Choose the compiler, and add its settings."""
        request, libcxx = self._cell.compiler, self._values["stdlib"] == "libc++"
        try:
            if reason := self._rules.exclusion_by_default(self._facts):
                raise _BelowDefaultMinimum(reason)
            chosen = self._instead or self._once(self._steps.compiler, request, libcxx)
        except (CellUnavailable, _BelowDefaultMinimum):
            if request.family and request.version:
                self._exclude_if_impossible(self._once(self._steps.absent_compiler, request))
            self._toolchain = None
            raise
        self._toolchain = chosen.toolchain
        self._learn("compiler", chosen.fact)
        if reason := self._rules.exclusion_by_default(self._facts):
            self._exclude_if_impossible(chosen)
            raise _BelowDefaultMinimum(reason)
        self._layers.append(self._once(self._steps.compiler_settings, chosen))
        return chosen

    def _exclude_if_impossible(self, chosen: ResolvedCompiler) -> None:
        """Exclude a cell that could not be built even if it had the use of its compiler."""
        with suppress(CellUnavailable):
            self._add_target(chosen)

    def _add_target(self, chosen: ResolvedCompiler) -> tuple[int | None, Cell]:
        """Add the settings for the standard, the standard library, the sanitizers and the SDK.

        Return the number of the standard, and the cell with the architectures that are really
        built.
        """
        steps, once, values, cell = self._steps, self._once, self._values, self._cell
        std, asked = None, str(values["std"])
        if asked != "default":
            std = once(steps.standard_number, chosen, asked)
            if asked == "max":
                self._learn("std", AxisValue(asked, version=str(std)))
            self._layers.append(once(steps.standard, chosen, asked))
        on_host = host_sanitizers_in(str(values["sanitizer"]))
        if (tool := device_sanitizer_in(str(values["sanitizer"]))) and cell.backend_kind != "cuda":
            raise CellExcluded(f"{tool} checks CUDA code, and this is not a CUDA cell")
        if tool and (other := {"leak", "thread"}.intersection(on_host.split("+"))):
            raise CellExcluded(f"the {min(other)} sanitizer cannot be joined with {tool}")
        variant = once(steps.variant, chosen, str(values["stdlib"]), on_host)
        needs = once(steps.sdk_requirements, self._rules.given(self._facts), cell.backend_kind)
        backend = once(steps.backend, chosen, std, needs, self._sdk_axes)
        self._toolchain = backend.toolchain
        self._layers += (variant, backend.settings)
        if tool and backend.sdk_version:
            self._layers.append(once(compute_sanitizer_settings, backend.sdk_version, steps.host))
        for axis in cell.backend.axes:
            if axis.is_sdk_version and (version := backend.sdk_version):
                self._learn(axis.name, AxisValue(self._facts[axis.name].name, version=version))
        if backend.value != values["backend"]:
            cell = replace(cell, axes={**cell.axes, "backend": backend.value})
        return std, cell
