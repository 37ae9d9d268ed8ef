"""`harness init`: writes down what can be inferred of a project, as a matrix with a noxfile."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from harness.backends import BACKENDS
from harness.cmake import (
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
    """Yields what it has to say as it goes."""
    file = directory / MATRIX
    if file.exists():
        raise UsageError(f"{file} exists already. Edit it, or move it away to begin again.")
    found = scan_cmake_project(load_matrix(source=source).project.source)
    backend = next(
        (each.examples[0] for each in _BACKENDS if always_uses_backend(found, each)), "cpu"
    )
    axes = {**_USUAL_AXES, "backend": [backend], **axes}
    matrix = load_matrix(source=source, axes=axes, defines=defines)
    yield f"Configuring {found.source} once, to see what it needs."
    inferred, trial = _try(matrix, found, offline=offline)
    yield from map(str, inferred)
    if trial.status is not CellStatus.BUILT:
        yield f"{trial.id} is {trial.status}: {trial.reason}"
    lines = [
        f"# What `{_command(matrix)}` and `harness run` build.",
        "format = 1",
        *_project(relative(found.source, file.resolve().parent), inferred, trial),
        *_defines(matrix, inferred),
        *_axes(matrix, inferred),
        *_rules(found, inferred),
    ]
    yield _write(file, lines, directory / "noxfile.py")
    yield "Runs land in reports/, which git should ignore."
    if "force_std" in (trial.reason or ""):
        yield f"Its cells will be mismatches until you uncomment force_std in {file}."
    yield f"Next: {_command(matrix)}"


def _command(matrix: Matrix) -> str:
    return f"nox -s build-{matrix.cells[0].value('backend')}"


def _write(file: Path, lines: Sequence[str], noxfile: Path) -> str:
    """Says what it wrote."""
    has_noxfile = noxfile.exists()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        if not has_noxfile:
            noxfile.write_text(_NOXFILE)
    except OSError as error:
        raise HostError(
            f"cannot write {error.filename} ({error.strerror}). Give another DIR."
        ) from None
    if has_noxfile:
        return f"Wrote {file}. Add this to {noxfile}, which was left as it is:\n\n{_NOXFILE}"
    return f"Wrote {file} and {noxfile}."


def _try(
    matrix: Matrix, found: CMakeProjectScan, *, offline: bool
) -> tuple[list[InferredSetting], CellResult]:
    """Configures one cell; the last standard's, as a project's own choice is seldom the newest."""
    first = matrix.cells[0]
    cell = [c for c in matrix.cells if c.compiler == first.compiler][-1]
    inferred: list[InferredSetting] = []

    def listen(event: events.Event) -> None:
        if isinstance(event, events.SettingInferred):
            inferred.append(event.inference)

    host = PlanningHost(offline=offline)
    plan = plan_on(host, replace(matrix, cells=(cell,)), ())
    with scratch_dir() as scratch:
        report, work = scratch / "run", scratch / "work"
        options = RunOptions(
            reporting=ReportOptions(directory=report),
            work=work,
            build_only=True,
            configure_only=True,
        )
        result = execute_plan(plan, options, host=host, listeners=[listen])
    if result.signalled:
        raise KeyboardInterrupt
    given = matrix.command_line_defines
    inferred = inferred or [each for each in infer_for_project(found) if each.name not in given]
    return [*plan.matrix.needs.inferred, *inferred], result.cells[0]


def _project(source: str, inferred: Sequence[InferredSetting], trial: CellResult) -> Iterator[str]:
    yield from ("", "[project]", f"source = {_toml(source)}")
    for each in _under(inferred, "targets"):
        yield f"{_comment(each)} Left as a comment, this follows the project."
        yield f"# targets = {_toml(each.value)}"
    for each in _under(inferred, "std_variable", "cuda_components"):
        yield from (_comment(each), f"{each.key} = {_toml(each.value)}")
    for each in _under(inferred, "python"):
        yield from (_comment(each), 'python = "python3"')
    if "force_std" in (trial.reason or ""):
        yield "# The project overwrites the C++ standard, so its cells are mismatches without this."
        yield "# force_std = true"


def _defines(matrix: Matrix, inferred: Sequence[InferredSetting]) -> Iterator[str]:
    yield from ("", "[project.defines]")
    for each in _under(inferred, "defines"):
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
    for each in _under(inferred, "axis"):
        yield f"# {each.name} follows the cell by itself: {each.reason}."


def _rules(found: CMakeProjectScan, inferred: Sequence[InferredSetting]) -> Iterator[str]:
    for backend in _BACKENDS:
        if switch := backend_switch(found, backend):
            for glob, value in (("cpu", "false"), (backend.glob, "true")):
                yield from ("", "[[override]]", f'when = {{ backend = "{glob}" }}')
                yield f"defines = {{ {_key(switch)} = {value} }}"
    for each in _under(inferred, "dependencies"):
        yield from ("", _comment(each), f"[dependencies.{each.value}]")
        yield f"python = {_toml(each.value)}"
    for each in _under(inferred, "pytest"):
        yield from ("", _comment(each), "[[pytest]]", f"path = {_toml(each.value)}")


def _under(inferred: Sequence[InferredSetting], *keys: str) -> Iterator[InferredSetting]:
    return (each for each in inferred if each.key.partition(".")[0] in keys)


def _comment(each: InferredSetting) -> str:
    return f"# Inferred: {each.reason}."


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _toml(name)


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
