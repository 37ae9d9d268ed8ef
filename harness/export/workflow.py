"""Renders the text of an exported CI workflow."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.export.ci_jobs import CiJob, CiService
from harness.matrix import general_ci_runner
from harness.model.errors import UsageError
from harness.model.matrix import Matrix
from harness.results import SecretRedactor
from harness.system.files import digest, relative
from harness.toolchains import lock_file_of

_CRON_FIELD = r"[\dA-Za-z*][\dA-Za-z*,/-]*"
_CRON = re.compile(rf"{_CRON_FIELD}( {_CRON_FIELD}){{4}}")


@dataclass(frozen=True, kw_only=True)
class WorkflowOptions:
    """The options of `harness export github` and `harness export gitlab`."""

    service: CiService
    matrix: Matrix
    select: Sequence[str]
    pairwise: bool
    offline: bool
    install: str | None
    max_jobs: int | None
    fail_on_new: bool
    schedule: str | None = None

    @property
    def name(self) -> str:
        """Return the matrix's name, in a form that is safe for a file and a workflow."""
        stem = self.matrix.path.stem if self.matrix.path else "matrix"
        return re.sub(r"[^A-Za-z0-9_-]+", "-", stem).strip("-")[:40] or "matrix"


def job_matrix(jobs: Sequence[CiJob]) -> list[dict[str, object]]:
    """Return the jobs as the entries of a CI service's job matrix."""
    return [
        {
            "job": job.number,
            "name": job.name,
            "system": job.runner.system,
            "runner": job.runner.labels,
            "image": job.runner.image or "",
            "cells": job.ids,
            "build_only": job.runner.build_only,
            "toolchains": job.toolchains,
        }
        for job in jobs
    ]


def workflow_text(options: WorkflowOptions, jobs: Sequence[CiJob]) -> str:
    """Render the service's template for these jobs."""
    matrix, service = options.matrix, options.service
    _check(options)
    file = [portable_path(matrix.path)] if matrix.path else []
    flags = [*matrix.flags]
    if flags[:1] == ["--source"]:
        flags[1] = portable_path(Path(flags[1]))
    chosen = [word for glob in options.select for word in ("-k", glob)]
    chosen += ["--pairwise"] * options.pairwise
    merge = [*(["--matrix", *file] if file else []), *flags, *chosen]
    template = _environment(service).get_template(f"{service.name}.yml.jinja")
    return template.render(
        request=options,
        jobs=jobs,
        job_matrix=job_matrix(jobs),
        general=service.with_defaults(general_ci_runner(matrix.runners)),
        run=[*file, *flags, *["--offline"] * options.offline],
        merge=[*merge, *["--fail-on-new"] * options.fail_on_new],
        history=f"harness-history-{digest(merge)}",
        lock=portable_path(lock_file_of(matrix.path)) if matrix.path else None,
    )


def portable_path(path: Path) -> str:
    """Return a path relative to the current directory, where the workflow's commands start.

    A path outside that directory is returned as it is.
    """
    inside = relative(path.absolute(), Path.cwd())
    if inside.split("/")[0] == "..":
        return path.as_posix()
    return f"./{inside}" if inside.startswith("-") else inside


def _check(options: WorkflowOptions) -> None:
    """Refuse a bad schedule, and any option that would put a secret in the workflow."""
    if options.schedule is not None and not _CRON.fullmatch(options.schedule):
        raise UsageError(
            f"--schedule '{options.schedule}' is not a cron expression. Write its five fields, "
            "such as '17 3 * * *'."
        )
    redactor = SecretRedactor([*os.environ.items(), *options.matrix.command_line_defines.items()])
    for word in options.matrix.flags:
        if redactor.text(word) != word:
            raise UsageError(
                f"{redactor.text(word)} would put a secret in the workflow. Have the project "
                "read it from the environment, and set it in the service's variables."
            )
    if re.search(r"://[^/\s@]*:[^/\s@]*@|https?://[^/\s@]+@", options.install or ""):
        raise UsageError(
            "--install would put credentials in the workflow. Drop it, and set "
            "HARNESS_REQUIREMENT as a secret of the service."
        )


def _environment(service: CiService) -> Environment:
    """Return a Jinja environment whose delimiters do not clash with GitHub's.

    Text enters a template only through the filters that are added here.
    """
    environment = Environment(
        loader=PackageLoader(__package__),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=partial(_checked_literal, service),
    )
    environment.filters |= {
        "yaml": partial(json.dumps, ensure_ascii=False),
        "sh": shlex.join,
        "powershell": lambda words: " ".join(map(_for_powershell, words)),
        "literal": lambda text: "'" + text.replace("'", "''") + "'",
    }
    return environment


def _checked_literal(service: CiService, value: object) -> object:
    """Return the value, unless it has control characters or the service would evaluate it."""
    text = str(value)
    if not text.isprintable():
        raise UsageError(
            f"{text[:200]!r} cannot be written to a workflow. Remove its control characters."
        )
    if service.expands and service.expands in text:
        raise UsageError(
            f"the CI service would evaluate the {service.expands} in {text[:200]}. Remove it."
        )
    return value


def _for_powershell(word: str) -> str:
    # PowerShell treats typographic single quotes as quotes too.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
