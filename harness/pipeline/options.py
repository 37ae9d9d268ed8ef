"""Holds what a run was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from harness.model.errors import UsageError
from harness.model.matrix import DEFAULT_HISTORY_DAYS
from harness.testing import CasesByBinary, CaseSelection, TestRunPolicy


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    directory: Path | None = None
    history: Path | None = None
    history_days: int = DEFAULT_HISTORY_DAYS
    fail_on_new: bool = False
    split_junit: bool = False

    def __post_init__(self) -> None:
        if self.history_days < 1:
            raise UsageError(f"--history-days: {self.history_days} keeps nothing. Give 1 or more.")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    reporting: ReportOptions = field(default_factory=ReportOptions)
    work: Path | None = None
    jobs: int | None = None
    policy: TestRunPolicy = field(default_factory=TestRunPolicy)
    selection: CaseSelection = field(default_factory=CaseSelection)
    named: Mapping[str, CasesByBinary] | None = None
    """The only cases to run, by cell. A cell that is not here runs all of its own."""
    strict: bool = False
    build_only: bool = False
    list_only: bool = False
    configure_only: bool = False
    resume: bool = False

    @property
    def narrowed(self) -> bool:
        return self.selection.is_narrow or self.named is not None

    @property
    def flags(self) -> list[str]:
        """Those that a command needs to reproduce a failure."""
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
    """From the flags of `harness run`."""

    def several(globs: Sequence[str]) -> Sequence[str]:
        return [globs] if isinstance(globs, str) else globs

    return RunOptions(
        reporting=reporting,
        work=None if work is None else Path(work),
        jobs=jobs,
        policy=TestRunPolicy(**policy),
        selection=CaseSelection(
            globs=several(filter), labels=several(label), without_labels=several(exclude_label)
        ),
        strict=strict,
        build_only=build_only,
        resume=resume,
    )
