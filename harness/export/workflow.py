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

from harness.export.ci_jobs import CiJob, final_runner
from harness.export.ci_services import CiService
from harness.export.job_matrix import github_job_groups
from harness.export.triggers import CiTriggers
from harness.model.errors import UsageError
from harness.model.matrix import Matrix
from harness.results import SecretRedactor
from harness.system.files import digest, relative
from harness.toolchains import lock_file_of

_OBJECT_LIMIT = "2G"
# A tag can be moved to other code, so each of GitHub's actions is named by its commit.
_ACTIONS = {
    "cache": ("27d5ce7f107fe9357f9df03efb73ab90386fccae", "v5.0.5"),
    "checkout": ("de0fac2e4500dabe0009e67214ff5f5447ce83dd", "v6.0.2"),
    "download-artifact": ("37930b1c2abaa49bbe596cd826c3c89aef350131", "v7.0.0"),
    "setup-python": ("a309ff8b426b58ec0e2a45f0f869d46889d02405", "v6.2.0"),
    "upload-artifact": ("b7c566a772e6b6bfb58ed0dc250532a479d7789f", "v6.0.0"),
}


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
    triggers: CiTriggers

    @property
    def name(self) -> str:
        """Return the matrix's name, in a form that is safe for a file and a workflow."""
        stem = self.matrix.path.stem if self.matrix.path else "matrix"
        return re.sub(r"[^A-Za-z0-9_-]+", "-", stem).strip("-")[:40] or "matrix"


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
    general = final_runner(matrix, service)
    has_windows = "windows" in [
        general.system,
        *(j.runner.system for j in jobs if j.runner.test_on),
    ]
    if service.name == "gitlab" and has_windows and any(job.runner.test_on for job in jobs):
        raise UsageError(
            "test_on needs a POSIX shell for its jobs and for the final job, but on Windows GitLab "
            "has PowerShell. Give those cells `labels` in its place."
        )
    # A workflow for some of the cells may have no history yet, while one for all of them has.
    histories = (merge, merge[: len(merge) - len(chosen)])
    template = _environment(service).get_template(f"{service.name}.yml.jinja")
    return template.render(
        request=options,
        triggers=options.triggers,
        jobs=jobs,
        groups=github_job_groups(jobs),
        general=general,
        run=[*file, *flags, *["--offline"] * options.offline],
        merge=[*merge, *["--fail-on-new"] * options.fail_on_new],
        histories=[*dict.fromkeys(f"harness-history-{digest(words)}" for words in histories)],
        objects=f"harness-objects-{digest([*file, *flags])}",
        object_limit=_OBJECT_LIMIT,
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
    """Refuse any option that would put a secret in the workflow."""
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
        "action": _pinned_action,
        "literal": lambda text: "'" + text.replace("'", "''") + "'",
    }
    return environment


def _pinned_action(name: str) -> str:
    commit, version = _ACTIONS[name.partition("/")[0]]
    return f"actions/{name}@{commit} # {version}"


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
