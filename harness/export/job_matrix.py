"""Describes jobs as the entries of a CI service's job matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.export.ci_jobs import CiJob
from harness.matrix import CiRunner
from harness.model.ci_runner import CheckoutOptions

_Entry = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class GithubJobGroup:
    """The jobs that have the same steps, and so are one job with a matrix in a GitHub workflow."""

    id: str
    role: str
    """`cells` builds and tests, `builds` builds and packs an archive, and `tests` tests one."""
    runners: Sequence[CiRunner]
    entries: Sequence[_Entry]

    @property
    def rows(self) -> list[_Entry]:
        """Return the entries, with only the keys that the workflow reads."""
        used = {key for entry in self.entries for key, value in entry.items() if value}
        # A checkout option that all the jobs share is written in the step itself.
        used -= {key for key in CheckoutOptions._fields if all(e[key] for e in self.entries)}
        used -= {"system", "test_on"}
        return [{key: entry[key] for key in entry if key in used} for entry in self.entries]


def _runner_entry(runner: CiRunner) -> _Entry:
    """Return the part of an entry that says where the job runs, and how it is prepared."""
    return {
        "system": runner.system,
        "runner": runner.labels,
        "image": runner.image or "",
        "container_options": " ".join(runner.container_options) if runner.image else "",
        "setup": "\n".join(runner.setup),
        **{name: bool(value) for name, value in runner.checkout._asdict().items()},
    }


def job_entry(job: CiJob) -> _Entry:
    """Return a job's entry."""
    return {
        "job": job.number,
        "name": job.name,
        **_runner_entry(job.runner),
        "cells": job.ids,
        "build_only": job.runner.build_only,
        "toolchains": job.toolchains,
        "objects": job.objects,
        "test_on": job.runner.test_on and _runner_entry(job.runner.test_on),
    }


def github_job_groups(jobs: Sequence[CiJob]) -> list[GithubJobGroup]:
    """Group the jobs by their role, and by whether they run in a container."""
    whole = [(job.runner, job_entry(job)) for job in jobs if not job.runner.test_on]
    builds = [(job.runner, job_entry(job)) for job in jobs if job.runner.test_on]
    tests = [
        (tester, {"job": job.number, "name": job.test_name, **_runner_entry(tester)})
        for job in jobs
        if (tester := job.runner.test_on)
    ]
    groups = []
    for role, members in {"cells": whole, "builds": builds, "tests": tests}.items():
        parts = ([m for m in members if bool(m[0].image) == inside] for inside in (False, True))
        for id, part in zip((role, f"{role}-in-containers"), filter(None, parts), strict=False):
            runners, entries = zip(*part, strict=True)
            groups.append(GithubJobGroup(id=id, role=role, runners=runners, entries=entries))
    return groups
