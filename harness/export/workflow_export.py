"""Writes a workflow, or prints its jobs, and tells the user what is left to do."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.cmake import scan_cmake_project
from harness.commands import print_masked
from harness.export.ci_jobs import CiJob, divide_into_jobs
from harness.export.git_use import needs_from_git
from harness.export.job_matrix import job_entry
from harness.export.runner_advice import runner_advice
from harness.export.runner_gaps import RunnerGapFinder
from harness.export.workflow import WorkflowOptions, portable_path, workflow_text
from harness.model.ci_runner import CheckoutOptions
from harness.model.errors import UsageError
from harness.model.results import CellStatus, counted
from harness.pipeline import Plan, plan_as_written
from harness.report import write_json
from harness.system.files import digest, real, replacing

_HEAD = "# Written by `harness export`, which replaces it unless it was edited. Seal: {}\n"
_MOST_BYTES = 500_000


def export_workflow(options: WorkflowOptions, output: Path | None, *, json: bool) -> None:
    """Write the workflow, or print it if `output` is `-`. With `json`, print only its jobs."""
    if json and output not in (None, Path("-")):
        raise UsageError("--json prints the jobs, and writes no file. Redirect it, or drop -o.")
    plan = plan_as_written(options.matrix, options.select, offline=True, pairwise=options.pairwise)
    too_old = {
        cell.reason: None for cell in (*plan.cells, *plan.omitted) if cell.below_default_minimum
    }
    lines = [f"note: some cells get no job: {reason}" for reason in too_old]
    lines += [f"note: {text}" for text in options.matrix.notes]
    scan = scan_cmake_project(options.matrix.project.source)
    needs = needs_from_git(options.matrix, scan)
    jobs = _jobs(options, plan, CheckoutOptions(**dict.fromkeys(needs, True)))
    lines += [
        f"note: inferred checkout.{option} = true, since {reason}"
        for option, reason in needs.items()
        if any(getattr(job.runner.checkout, option) for job in jobs)
    ]
    lines += runner_advice(options, jobs, RunnerGapFinder(options.matrix, scan, options.service))
    default = Path(options.service.file.format(options.name))
    path = None if json or output == Path("-") else output or default
    if json:
        write_json({"include": [*map(job_entry, jobs)]}, sys.stdout.buffer)
    else:
        _write_or_print(workflow_text(options, jobs), path)
        lines += [*_about_triggers(options), *_left_to_do(options)]
    if path:
        cells = counted(sum(len(job.cells) for job in jobs), "cell")
        count = counted(len(jobs) + sum(bool(job.runner.test_on) for job in jobs), "job")
        lines += [f"Wrote {path}: {cells} in {count}, and one that merges."]
        lines += [options.service.last_step if options.triggers.schedule else "Commit the file."]
    print_masked(options.matrix, lines, aside=path is None)


def _jobs(options: WorkflowOptions, plan: Plan, inferred: CheckoutOptions) -> list[CiJob]:
    matrix = options.matrix
    ready = {cell.id for cell in plan.cells if cell.status is CellStatus.READY}
    if not ready:
        too_old = (cell.reason for cell in plan.cells if cell.below_default_minimum)
        why = next(too_old, "`harness plan` says why.")
        raise UsageError(f"every cell is excluded, so there is no job. {why}")
    cells = [cell for cell in matrix.cells if cell.id in ready]
    return divide_into_jobs(matrix, cells, options.service, options.max_jobs, inferred)


def _write_or_print(body: str, path: Path | None) -> None:
    """Write the workflow under its digest, or print it. Never overwrite a file that was edited."""
    data = (_HEAD.format(digest(body)) + body).encode()
    if len(data) > _MOST_BYTES:
        raise UsageError(
            f"the workflow would have {len(data) // 1000} kB, and a CI service may refuse more "
            f"than {_MOST_BYTES // 1000}. Choose fewer cells with -k or --pairwise."
        )
    if path is None:
        sys.stdout.buffer.write(data)
        return
    if path.exists() and not (path.is_file() and _is_unedited(path)):
        raise UsageError(
            f"{path} is not an export, or has been edited since. Remove it, or give -o FILE."
        )
    with replacing(real(path)) as draft:
        draft.write_bytes(data)


def _is_unedited(path: Path) -> bool:
    """Return whether a file is empty or an unedited export.

    It is read as text, because git may have changed its line endings.
    """
    text = path.read_text("utf-8", "replace")
    body = text.partition("\n")[2]
    return text in ("", _HEAD.format(digest(body)) + body)


def _about_triggers(options: WorkflowOptions) -> Iterator[str]:
    """Yield what the chosen triggers will not do, or will do twice."""
    triggers, is_github = options.triggers, options.service.name == "github"
    if not triggers.pull_request:
        return
    if not (triggers.push or triggers.schedule):
        yield (
            "note: pull requests read the default branch's history and objects, which this "
            "workflow writes only when it is started by hand. Add --on push or --on schedule."
        )
    if is_github and triggers.push and not triggers.branches:
        yield (
            "note: a pull request from a branch of this repository runs twice, once for its "
            "push. To avoid that, name the default branch, as in --branch main."
        )
    if not options.install:
        yield (
            "warning: a pull request from a fork may get none of the repository's secrets and "
            "variables, and then cannot install the harness. Give --install."
        )


def _left_to_do(options: WorkflowOptions) -> Iterator[str]:
    """Yield warnings about paths that the jobs will not find, and the remaining setup."""
    here, matrix = Path.cwd(), options.matrix
    top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    if top != here:
        yield f"warning: the jobs start in {top}, but their paths start here. Export from there."
    for path in filter(None, [matrix.path, matrix.project.source]):
        if re.match(r"\.\./|/|.:/", portable_path(path)):
            yield f"warning: {path} is outside this directory, so a CI job will not have it."
    if options.offline:
        yield (
            "warning: with --offline the jobs install no toolchain and no ccache, so a cell is "
            "unavailable unless its runner has its toolchain. Drop the flag for hosted runners."
        )
    if not options.install:
        yield (
            f"Set HARNESS_REQUIREMENT under {options.service.variables} to what pip installs the "
            "harness from, such as git+https://HOST/matrix-harness@COMMIT. Or give --install."
        )
