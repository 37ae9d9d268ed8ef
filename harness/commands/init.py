"""Writes a first matrix and a noxfile for `harness init`, from what a project shows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.backends import BACKENDS
from harness.cmake import (
    LEAVE_STD_OUT,
    CMakeProjectScan,
    always_uses_backend,
    backend_switch,
    infer_for_project,
    scan_cmake_project,
)
from harness.matrix import load_matrix
from harness.model import events
from harness.model.errors import HostError, UsageError
from harness.model.matrix import InferredSetting, Matrix
from harness.model.results import CellResult, CellStatus
from harness.pipeline import ReportOptions, RunOptions, execute_plan, plan_on
from harness.system.files import relative
from harness.system.tempdirs import scratch_dir
from harness.toolchains import PlanningHost

MATRIX = Path("matrices/default.toml")
_NOXFILE = 'import harness.nox\n\nharness.nox.sessions("matrices")\n'
_BACKENDS = [backend for backend in BACKENDS.values() if backend.is_set_up_by_init]
_USUAL_AXES = {"compiler": ["gcc", "clang"], "std": ["17", "20"]}


def write_starter_files(
    directory: Path,
    source: Path,
    axes: Mapping[str, Sequence[str]],
    defines: Mapping[str, str],
    *,
    offline: bool,
) -> Iterator[str]:
    """Write a matrix and a noxfile into a directory, and yield the lines to show the user."""
    file = directory / MATRIX
    if file.exists():
        raise UsageError(f"{file} exists already. Edit it, or move it away to begin again.")
    scan = scan_cmake_project(load_matrix(source=source).project.source)
    required = [each.examples[0] for each in _BACKENDS if always_uses_backend(scan, each)]
    chosen = {**_USUAL_AXES, "backend": required[:1] or ["cpu"], **axes}
    matrix = load_matrix(source=source, axes=chosen, defines=defines)
    yield f"Configuring {scan.source} once, to see what it needs."
    inferred, trial = _configure_trial_cell(matrix, scan, offline=offline)
    if LEAVE_STD_OUT in (trial.reason or "") and "std" not in axes:
        yield "The project has targets for several standards, so the matrix names none."
        matrix = load_matrix(source=source, axes=chosen | {"std": ["default"]}, defines=defines)
        inferred, trial = _configure_trial_cell(matrix, scan, offline=offline)
    yield from map(str, inferred)
    if trial.status is not CellStatus.BUILT:
        yield f"{trial.id} is {trial.status}: {trial.reason}"
    command = f"nox -s build-{matrix.cells[0].value('backend')}"
    lines = [
        f"# `{command}` and `harness run` build and test this matrix.",
        "format = 1",
        *_project(relative(scan.source, file.resolve().parent), inferred, trial),
        *_defines(matrix, inferred),
        *_axes(matrix, inferred),
        *_rules(scan, inferred),
    ]
    yield _write(file, lines, directory / "noxfile.py")
    yield "Runs are written to reports/, which git should ignore."
    if "force_std" in (trial.reason or ""):
        yield f"The project's cells will be mismatches until you uncomment force_std in {file}."
    yield f"Next: {command}"


def _write(file: Path, lines: Sequence[str], noxfile: Path) -> str:
    """Write the matrix, and the noxfile unless there is one. Return a line that says so."""
    has_noxfile = noxfile.exists()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        if not has_noxfile:
            noxfile.write_text(_NOXFILE)
    except OSError as error:
        problem = f"cannot write {error.filename} ({error.strerror}). Give another DIR."
        raise HostError(problem) from None
    if has_noxfile:
        return f"Wrote {file}. Add this to {noxfile}, which was left as it is:\n\n{_NOXFILE}"
    return f"Wrote {file} and {noxfile}."


def _configure_trial_cell(
    matrix: Matrix, scan: CMakeProjectScan, *, offline: bool
) -> tuple[list[InferredSetting], CellResult]:
    """Configure one cell, and return the settings that were inferred, with the cell's result.

    The cell has the last standard, which is seldom the project's own, so a project that overwrites
    the standard shows up.
    """
    first = matrix.cells[0]
    cell = [c for c in matrix.cells if c.compiler == first.compiler][-1]
    seen: list[events.Event] = []
    host = PlanningHost(offline=offline)
    plan = plan_on(host, replace(matrix, cells=(cell,)), ())
    with scratch_dir() as scratch:
        reporting, work = ReportOptions(directory=scratch / "run"), scratch / "work"
        options = RunOptions(reporting=reporting, work=work, build_only=True, configure_only=True)
        result = execute_plan(plan, options, host=host, listeners=[seen.append])
    if result.signalled:
        raise KeyboardInterrupt
    given = matrix.command_line_defines
    inferred = [event.inference for event in seen if isinstance(event, events.SettingInferred)]
    inferred = inferred or [each for each in infer_for_project(scan) if each.name not in given]
    return [*plan.matrix.needs.inferred, *inferred], result.cells[0]


def _project(source: str, inferred: Sequence[InferredSetting], trial: CellResult) -> Iterator[str]:
    yield from ("", "[project]", f"source = {_toml(source)}")
    for each in _with_keys(inferred, "targets"):
        yield f"{_comment(each)} While this is commented out, it is inferred at each run."
        yield f"# targets = {_toml(each.value)}"
    for each in _with_keys(inferred, "generator", "std_variable", "cuda_components"):
        yield from (_comment(each), f"{each.key} = {_toml(each.value)}")
    for each in _with_keys(inferred, "python"):
        yield from (_comment(each), 'python = "python3"')
    if "force_std" in (trial.reason or ""):
        yield "# The project overwrites the C++ standard, so its cells are mismatches without this."
        yield "# force_std = true"


def _defines(matrix: Matrix, inferred: Sequence[InferredSetting]) -> Iterator[str]:
    yield from ("", "[project.defines]")
    for each in _with_keys(inferred, "defines"):
        yield from (_comment(each), f"{_key(each.name)} = {_toml(each.value)}")
    for name, value in matrix.command_line_defines.items():
        yield f"{_key(name)} = {_toml(value)}"


def _axes(matrix: Matrix, inferred: Sequence[InferredSetting]) -> Iterator[str]:
    axes: dict[str, dict[str | int, None]] = {}
    for cell in matrix.cells:
        program = cell.compiler.program
        for axis, value in cell.axes.items():
            axes.setdefault(axis, {})[program if axis == "compiler" and program else value] = None
    yield from ("", "[axes]")
    yield from (f"{axis} = {_toml(list(values))}" for axis, values in axes.items())
    yield from ('# config = ["Release", "Debug"]', '# sanitizer = ["none", "address+undefined"]')
    for each in _with_keys(inferred, "axis"):
        yield f"# {each.name} is set for each cell automatically: {each.reason}."


def _rules(scan: CMakeProjectScan, inferred: Sequence[InferredSetting]) -> Iterator[str]:
    for backend in _BACKENDS:
        if switch := backend_switch(scan, backend):
            for glob, value in (("cpu", "false"), (backend.glob, "true")):
                yield from ("", "[[override]]", f'when = {{ backend = "{glob}" }}')
                yield f"defines = {{ {_key(switch)} = {value} }}"
    for each in _with_keys(inferred, "dependencies"):
        yield from ("", _comment(each), f"[dependencies.{each.value}]")
        yield f"python = {_toml(each.value)}"
    for each in _with_keys(inferred, "pytest"):
        yield from ("", _comment(each), "[[pytest]]", f"path = {_toml(each.value)}")


def _with_keys(inferred: Sequence[InferredSetting], *keys: str) -> Iterator[InferredSetting]:
    """Return the inferred settings that belong under these keys of a matrix file."""
    return (each for each in inferred if each.key.partition(".")[0] in keys)


def _comment(each: InferredSetting) -> str:
    return f"# Inferred: {each.reason}."


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _toml(name)


def _toml(value: object) -> str:
    """Write a string, a number or a list as TOML, which spells them as JSON does."""
    return json.dumps(value, ensure_ascii=False)
