"""Tells the user what would keep an exported workflow's jobs from working, and what to add."""

import json
import re
from collections.abc import Iterator, Sequence

from harness.export.ci_jobs import CiJob
from harness.export.containers import GPU_OPTIONS
from harness.export.runner_gaps import RunnerGap, RunnerGapFinder
from harness.export.workflow import WorkflowOptions, portable_path
from harness.matrix import CiRunner
from harness.model.matrix import Cell
from harness.model.results import counted, first_few

# These lines go under [runners.docker] in the settings of a GitLab runner.
_GITLAB_GPU_SETTINGS = {
    "cuda": 'gpus = "all"',
    "hip": 'devices = ["/dev/kfd", "/dev/dri"]',
    "sycl": 'devices = ["/dev/dri"]',
}


def runner_advice(
    options: WorkflowOptions, jobs: Sequence[CiJob], finder: RunnerGapFinder
) -> Iterator[str]:
    """Yield the lines that say which cells their runners cannot build or test."""
    cells = [cell for job in jobs for cell in job.cells]
    gaps: dict[RunnerGap, list[Cell]] = {}
    for job in jobs:
        for cell in job.cells:
            for gap in dict.fromkeys(finder.gaps_of(cell, job.runner)):
                gaps.setdefault(gap, []).append(cell)
    file = portable_path(options.matrix.path) if options.matrix.path else "a matrix file"
    for gap, own in gaps.items():
        yield _sentence(gap, own, file)
        yield from _rule(gap.table, own, cells, gap.settings)
    if idle := [cell for job in jobs if job.runner.lacks_gpu for cell in job.cells]:
        yield (
            f"note: the service's own runners have no GPU, so they build but do not test "
            f"{_named(idle)}. To test them, give the labels of a runner that has one, as in:"
        )
        alike = [cell for cell in idle if cell.backend_kind == idle[0].backend_kind]
        yield from _rule("runner", alike, cells, [("test_on.labels", ("self-hosted", "gpu"))])
    lines = (line for job in jobs for line in _about_job(options, job))
    yield from dict.fromkeys(lines)


def _sentence(gap: RunnerGap, cells: Sequence[Cell], file: str) -> str:
    if not gap.is_certain:
        return (
            f"note: {gap.runner} needs {gap.because} to {gap.verb} {_named(cells)}. "
            f"If it has none, add this to {file}:"
        )
    is_software = any(key.endswith("setup") for key, _ in gap.settings)
    because = f"it lacks {gap.because}" if is_software else gap.because
    return (
        f"warning: {gap.runner} cannot {gap.verb} {_named(cells)}, because {because}. "
        f"Add this to {file}:"
    )


def _named(cells: Sequence[Cell]) -> str:
    return f"{counted(len(cells), 'cell')} ({first_few([cell.id for cell in cells])})"


def _rule(
    table: str, own: Sequence[Cell], cells: Sequence[Cell], settings: Sequence[tuple[str, object]]
) -> Iterator[str]:
    """Yield the lines of a rule that selects some of the cells."""
    yield f"[[{table}]]"
    pairs = (f"{_key(axis)} = {_toml(values)}" for axis, values in _selector(own, cells).items())
    yield f"when = {{ {', '.join(pairs)} }}"
    yield from (f"{key} = {_toml(value)}" for key, value in settings)


def _selector(own: Sequence[Cell], cells: Sequence[Cell]) -> dict[str, list[object]]:
    """Return the values of as few axes as tell some cells from the others."""
    ids = {cell.id for cell in own}
    axes = [axis for axis in own[0].axes if all(axis in cell.axes for cell in own)]
    values = {axis: dict.fromkeys(cell.axes[axis] for cell in own) for axis in axes}
    others = [cell for cell in cells if cell.id not in ids]
    chosen: dict[str, list[object]] = {}

    def still_selected(axis: str) -> list[Cell]:
        return [cell for cell in others if cell.axes.get(axis) in values[axis]]

    # Even a rule for all the cells gets a `when`, or it would set up the final job too.
    axes.sort(
        key=lambda axis: axis != ("backend" if own[0].backend.has_device_code else "compiler")
    )
    while True:
        best = min(axes, key=lambda axis: len(still_selected(axis)))
        if chosen and len(still_selected(best)) == len(others):
            return chosen
        others = still_selected(best)
        chosen[best] = [*values[best]]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: object) -> str:
    single = isinstance(value, list) and len(value) == 1
    return json.dumps(value[0] if single and isinstance(value, list) else value, ensure_ascii=False)


def _about_job(options: WorkflowOptions, job: CiJob) -> Iterator[str]:
    """Yield what is wrong with the way in which the rules describe a job's runners."""
    builder, tester = job.runner, job.runner.test_on
    for runner in filter(None, [builder, tester]):
        yield from _about_setup(runner)
        name = ", ".join(runner.labels or ()) or "the hosted runner"
        if runner.container_options and not runner.image:
            yield f"warning: the container_options for {name} have no effect. Give it an `image`."
        elif runner.image and options.service.name == "gitlab":
            yield from _about_gitlab_container(options, runner, job, name)
        if runner.image and re.search(r"\balpine\b", runner.image):
            yield (
                f"warning: the image {runner.image} has no glibc, which the toolchains that the "
                "harness installs need. Use an image that has, such as python:3.12."
            )
        if options.triggers.pull_request and not runner.is_hosted:
            yield (
                f"note: pull requests run their own code on {name}. In a public repository, have "
                "the service wait for approval before it runs one from a fork."
            )
    if tester and tester.system != builder.system:
        yield (
            f"warning: a {tester.system} runner cannot test what was built on {builder.system}. "
            "Give test_on the labels of a runner with the same system."
        )
    elif (
        tester and builder.system == "linux" and (not tester.image or tester.image != builder.image)
    ):
        yield (
            f"note: {', '.join(tester.labels or ())} needs a C library at least as new as that of "
            f"{builder.image or ', '.join(builder.labels or ())}, which builds for it. With an "
            "`image` in the rule and none in test_on, both jobs use that image."
        )


def _about_setup(runner: CiRunner) -> Iterator[str]:
    text = "\n".join(runner.setup)
    if not re.search(r"\bapt(-get)?\s", text):
        return
    if runner.system != "linux":
        yield (
            f"warning: the setup of a {runner.system} runner uses apt-get, which only Linux has. "
            "Give that rule a `when` that selects only the cells for Linux."
        )
        return
    if runner.is_hosted and not runner.image and re.search(r"(?m)(^|&&|;)\s*apt(-get)?\s", text):
        yield "warning: a hosted runner is not root, so apt-get fails there. Write `sudo apt-get`."
    if runner.image and re.search(r"\binstall\b", text) and not re.search(r"\bupdate\b", text):
        yield (
            f"warning: the image {runner.image} may have no lists of packages. "
            'Put "sudo apt-get update" first in its setup.'
        )


def _about_gitlab_container(
    options: WorkflowOptions, runner: CiRunner, job: CiJob, name: str
) -> Iterator[str]:
    """Yield the settings that a GitLab runner needs, since a pipeline cannot give them."""
    place = f"under [runners.docker] in the config.toml of {name}"
    for kind in dict.fromkeys(cell.backend_kind for cell in job.cells):
        if GPU_OPTIONS.get(kind) in runner.container_options:
            setting = _GITLAB_GPU_SETTINGS[kind]
            yield f"note: on GitLab only the runner gives a container GPUs. Put {setting} {place}."
    rules = options.matrix.runners
    machines = [each for rule in rules for each in (rule.machine, rule.test_on) if each]
    written = {option for each in machines for option in each.container_options or ()}
    if given := " ".join(option for option in runner.container_options if option in written):
        yield f"warning: a GitLab pipeline cannot give a container {given}. Set the same {place}."
