"""Says what starts an exported workflow, in the terms of each CI service."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.model.errors import UsageError

_NIGHTLY = "17 3 * * *"
_CRON_FIELD = r"[\dA-Za-z*][\dA-Za-z*,/-]*"
_CRON = re.compile(rf"{_CRON_FIELD}( {_CRON_FIELD}){{4}}")
_ON_DEFAULT_BRANCH = "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"


@dataclass(frozen=True, kw_only=True)
class CiTriggers:
    """The events that start a workflow. The user can always start it by hand too."""

    pull_request: bool
    push: bool
    schedule: str | None
    """This is a cron expression, if the workflow runs on a schedule."""
    branches: tuple[str, ...]
    """A push counts only on a branch that matches one of these globs. Without any, all count."""
    are_chosen: bool
    """If false, these are the default triggers."""

    @classmethod
    def from_flags(
        cls, on: Sequence[str], branches: Sequence[str], schedule: str | None
    ) -> "CiTriggers":
        """Check the values of `--on`, `--branch` and `--schedule`, and return their triggers."""
        is_scheduled = not on or "schedule" in on
        if schedule is not None and not _CRON.fullmatch(schedule):
            raise UsageError(
                f"--schedule '{schedule}' is not a cron expression. Write its five fields, "
                f"such as '{_NIGHTLY}'."
            )
        if schedule and not is_scheduled:
            raise UsageError("--schedule has no effect with these triggers. Add --on schedule.")
        if branches and "push" not in on:
            raise UsageError("--branch chooses among pushes, but none starts a run. Add --on push.")
        for branch in branches:
            if not re.fullmatch(r"[\w*]([\w./*-]*[\w*-])?", branch):
                raise UsageError(
                    f"--branch '{branch}' is not a branch. Give a name such as main, or a glob "
                    "such as 'release/*'."
                )
        return cls(
            pull_request="pull-request" in on,
            push="push" in on,
            schedule=(schedule or _NIGHTLY) if is_scheduled else None,
            branches=tuple(re.sub(r"\*+", "*", branch) for branch in branches),
            are_chosen=bool(on),
        )

    @property
    def follow_commits(self) -> bool:
        """Return whether a new commit starts a run, and so may make an older run useless."""
        return self.pull_request or self.push

    @property
    def github_branches(self) -> list[str]:
        """Return GitHub's filter for pushes. It matches no tag, and `*` may cover a slash."""
        return [branch.replace("*", "**") for branch in self.branches or ["*"]]

    @property
    def gitlab_rules(self) -> list[dict[str, object]]:
        """Return the rules of a GitLab job, of which the first that matches applies.

        Only those for the default branch let the job write its caches.
        """
        sources = [*["schedule"] * bool(self.schedule), "web"]
        started = " || ".join(f'$CI_PIPELINE_SOURCE == "{source}"' for source in sources)
        writes = {"variables": {"HARNESS_CACHE_POLICY": "pull-push"}}
        if self.are_chosen:
            writes["variables"] |= {"HARNESS_COPY_POLICY": "push", "HARNESS_CACHE_SCOPE": ""}
        rules: list[dict[str, object]] = [
            {"if": f"({started}) && {_ON_DEFAULT_BRANCH}", **writes},
            {"if": started},
        ]
        if self.pull_request:
            rules += [{"if": '$CI_PIPELINE_SOURCE == "merge_request_event"', "interruptible": True}]
        if self.push:
            globs = (re.escape(b).replace(r"\*", ".*").replace("/", r"\/") for b in self.branches)
            pushed = '$CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH'
            pushed += f" =~ /^({'|'.join(globs)})$/" * bool(self.branches)
            # A branch that has a merge request is tested by that request's pipeline.
            alone = " && $CI_OPEN_MERGE_REQUESTS == null" * self.pull_request
            rules += [
                {"if": f"{pushed} && {_ON_DEFAULT_BRANCH}", "interruptible": True, **writes},
                {"if": pushed + alone, "interruptible": True},
            ]
        return rules
