"""Holds the options of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from harness.model.errors import UsageError
from harness.model.matrix import DEFAULT_HISTORY_DAYS
from harness.scheduler.jobserver import job_count
from harness.system.limits import HostLimits
from harness.testing import CasesByBinary, CaseSelection, TestRunPolicy


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options that say where a run's reports and history go."""

    directory: Path | None = None
    history: Path | None = None
    history_days: int = DEFAULT_HISTORY_DAYS
    fail_on_new: bool = False
    split_junit: bool = False
    has_default_history: bool = True
    """If true, a run with neither `directory` nor `history` uses the history in the cache."""

    def __post_init__(self) -> None:
        if self.history_days < 1:
            raise UsageError(f"--history-days: {self.history_days} keeps no runs. Give 1 or more.")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that say how a run builds, tests and reports."""

    reporting: ReportOptions = field(default_factory=ReportOptions)
    work: Path | None = None
    jobs: int | None = None
    policy: TestRunPolicy = field(default_factory=TestRunPolicy)
    selection: CaseSelection = field(default_factory=CaseSelection)
    named: Mapping[str, CasesByBinary] | None = None
    """These are the only cases to run, by cell. A cell that is not listed runs all of its cases."""
    strict: bool = False
    build_only: bool = False
    list_only: bool = False
    configure_only: bool = False
    resume: bool = False

    def checked_job_count(self) -> int:
        """Return the number of jobs to run on this host. Refuse a bad `-j` or `--work` first."""
        jobs = job_count(self.jobs, HostLimits())
        if self.work and self.work.is_file():
            raise UsageError(f"--work: {self.work} is a file. Give a directory.")
        return jobs

    @property
    def narrowed(self) -> bool:
        """Return whether only some of the cases will run."""
        return self.selection.is_narrow or self.named is not None

    @property
    def flags(self) -> list[str]:
        """Return the flags that a command needs to reproduce a failure."""
        flags = ["--work", str(self.work)] if self.work else []
        for name in ("timeout", "repeat"):
            if (value := getattr(self.policy, name)) != getattr(TestRunPolicy(), name):
                flags += [f"--{name}", f"{value:.15g}"]
        return flags + ["--split"] * self.policy.split


def options_from_flags(
    *,
    reporting: ReportOptions,
    work: str | PathLike[str] | None = None,
    jobs: int | None,
    filter: Sequence[str],
    label: Sequence[str],
    exclude_label: Sequence[str],
    strict: bool,
    build_only: bool = False,
    resume: bool = False,
    **policy: Any,
) -> RunOptions:
    """Return the options that the flags of `harness run` or `harness test` stand for."""

    globs, labels, excluded = (
        [each] if isinstance(each, str) else each for each in (filter, label, exclude_label)
    )
    return RunOptions(
        reporting=reporting,
        work=None if work is None else Path(work),
        jobs=jobs,
        policy=TestRunPolicy(**policy),
        selection=CaseSelection(globs=globs, labels=labels, without_labels=excluded),
        strict=strict,
        build_only=build_only,
        resume=resume,
    )
