"""Resolves cells on this host, each into a recipe or the reason that it has none."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from harness.backends import SDK_VERSION_AXES
from harness.matrix import AxisFact, CellRules, written_facts
from harness.model.matrix import DEFAULTS, Cell, Matrix
from harness.model.results import CellStatus, PlannedCell, Toolchain
from harness.system.limits import HostLimits
from harness.toolchains.build_config import BuildConfig
from harness.toolchains.host import PlanningHost
from harness.toolchains.resolve.steps import SDK_AXES, CellResolutionSteps, ResolvedCompiler
from harness.toolchains.settings import BuildSettings, CellExcluded, CellRejected, CellUnavailable

_TOOLCHAIN_AXES = ("compiler", "std", "sanitizer", *SDK_AXES)


class ResolvedCell(NamedTuple):
    planned: PlannedCell
    build_config: BuildConfig | None = None


def resolve_cell(matrix: Matrix, cell: Cell, host: PlanningHost) -> ResolvedCell:
    host = host.for_one_pass()
    return _Resolver(CellResolutionSteps(matrix, host), CellRules(matrix), host, cell).resolve()


def plan_cells(
    matrix: Matrix,
    cells: Sequence[Cell],
    host: PlanningHost,
    notes: Callable[[ResolvedCell], Sequence[str]],
) -> tuple[PlannedCell, ...]:
    """`notes` gives further ones for a cell."""
    host = host.for_one_pass()
    steps, rules = CellResolutionSteps(matrix, host), CellRules(matrix)

    def plan(cell: Cell) -> PlannedCell:
        resolved = _Resolver(steps, rules, host, cell).resolve()
        planned, further = resolved.planned, notes(resolved)
        return structs.replace(planned, notes=(*planned.notes, *further)) if further else planned

    # Cells that differ only where no toolchain and no rule can tell have one plan.
    kinds = [(*map(c.axes.get, _TOOLCHAIN_AXES), rules.outline(c, _TOOLCHAIN_AXES)) for c in cells]
    examples = dict(zip(kinds, cells, strict=True))
    # These meet the slow questions first, to conda-forge and in trial builds, and side by side.
    scouts = {_slow_questions(cell): cell for cell in reversed(examples.values())}
    with ThreadPoolExecutor(HostLimits().cores()) as pool:
        try:
            list(pool.map(plan, scouts.values()))
        except KeyboardInterrupt:
            host.interrupted.set()
            raise
    plans = {kind: plan(cell) for kind, cell in examples.items()}
    return tuple(
        structs.replace(plans[kind], id=cell.id, axes=dict(cell.axes))
        for kind, cell in zip(kinds, cells, strict=True)
    )


def _slow_questions(cell: Cell) -> tuple[object, ...]:
    axes = cell.axes
    return axes["compiler"], axes["std"], cell.backend_kind, *map(axes.get, SDK_VERSION_AXES)


class _Resolver:
    """Learns about a cell step by step, and tries the rules again after each."""

    def __init__(
        self, steps: CellResolutionSteps, rules: CellRules, host: PlanningHost, cell: Cell
    ) -> None:
        self._steps = steps
        self._rules = rules
        self._once = host.once
        self._cell = cell
        self._values = {**DEFAULTS, **cell.axes, "std": str(cell.axes["std"])}
        self._sdk_axes = tuple([str(self._values[axis]) for axis in SDK_AXES])
        self._facts = written_facts(cell)
        self._toolchain: Toolchain | None = None
        self._parts: list[BuildSettings] = []

    def resolve(self) -> ResolvedCell:
        try:
            build_config = self._build_config()
        except CellRejected as refusal:
            return ResolvedCell(self._planned(refusal.status, str(refusal), ()))
        if installs := build_config.installs:
            assert self._toolchain
            names = tuple(dict.fromkeys([install.name for install in installs]))
            self._toolchain = structs.replace(self._toolchain, installs=names)
        notes = tuple([note for part in self._parts for note in part.notes])
        return ResolvedCell(self._planned(CellStatus.READY, None, notes), build_config)

    def _planned(
        self, status: CellStatus, reason: str | None, notes: tuple[str, ...]
    ) -> PlannedCell:
        return PlannedCell(
            id=self._cell.id,
            axes=dict(self._cell.axes),
            toolchain=self._toolchain,
            status=status,
            reason=reason,
            notes=notes,
        )

    def _build_config(self) -> BuildConfig:
        steps, once, values = self._steps, self._once, self._values
        self._apply_rules()
        chosen = self._add_compiler()
        std, cell = self._add_target(chosen)
        assert self._toolchain
        given = self._rules.given(self._facts)
        self._parts += (
            once(steps.options, chosen, given.settings.options, str(values["config"])),
            once(steps.project, given, tuple(cell.axes)),
        )
        if cell.backend.has_device_code and (
            flags := [f for p in self._parts for f in p.host_code]
        ):
            kind, axes = cell.backend_kind, self._sdk_axes
            self._parts.append(once(steps.forwarding, kind, axes, tuple(flags)))
        abi = once(steps.abi, chosen, given, str(values["stdlib"]))
        self._parts += once(steps.libraries, std, given, self._toolchain.cuda, abi)
        return BuildConfig(
            cell=cell,
            compiler=chosen.compiler,
            std=std,
            facts=self._facts,
            settings=given.settings,
            parts=tuple(self._parts),
            preset=once(steps.preset, given),
        )

    def _apply_rules(self) -> None:
        if reason := self._rules.exclusion(self._cell, self._facts):
            raise CellExcluded(reason)

    def _learn(self, axis: str, fact: AxisFact) -> None:
        self._facts[axis] = fact
        self._apply_rules()

    def _add_compiler(self) -> ResolvedCompiler:
        request, libcxx = self._cell.compiler, self._values["stdlib"] == "libc++"
        try:
            chosen = self._once(self._steps.compiler, request, libcxx)
        except CellUnavailable:
            # A cell that could be built nowhere is excluded, though its compiler is not here.
            if request.family and request.version:
                with suppress(CellUnavailable):
                    self._add_target(self._once(self._steps.absent_compiler, request))
            self._toolchain = None
            raise
        self._toolchain = chosen.toolchain
        self._learn("compiler", chosen.fact)
        self._parts.append(self._once(self._steps.compiling, chosen))
        return chosen

    def _add_target(self, chosen: ResolvedCompiler) -> tuple[int | None, Cell]:
        """The standard's number, and the cell as it is built."""
        steps, once, values, cell = self._steps, self._once, self._values, self._cell
        std, asked = None, str(values["std"])
        if asked != "default":
            std = once(steps.number, chosen, asked)
            if asked == "max":
                self._learn("std", AxisFact(asked, version=str(std)))
            self._parts.append(once(steps.standard, chosen, asked))
        variant = once(steps.variant, chosen, str(values["stdlib"]), str(values["sanitizer"]))
        demands = once(steps.demands, self._rules.given(self._facts), cell.backend_kind)
        equipped = once(steps.backend, chosen, std, demands, self._sdk_axes)
        self._toolchain = equipped.toolchain
        self._parts += (variant, equipped.part)
        for axis in cell.backend.axes:
            if axis.is_sdk_version and (version := equipped.sdk_version):
                self._learn(axis.name, AxisFact(self._facts[axis.name].name, version=version))
        if equipped.backend != values["backend"]:
            cell = replace(cell, axes={**cell.axes, "backend": equipped.backend})
        return std, cell
