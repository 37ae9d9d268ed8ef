"""Finds out why a run's cells are red, by running experiments on them."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.triage.bisect.commit_search import narrow_commits
    from harness.triage.bisect.releases import releases_between
    from harness.triage.bisect.search import BisectVerdict, narrow
    from harness.triage.experiments.clone import commit_of
    from harness.triage.experiments.original_run import locate_original_run
    from harness.triage.experiments.project_sources import clone_dir, matrix_at, read_project
    from harness.triage.options import TriageOptions
    from harness.triage.run import triage_run
else:
    __getattr__ = lazy_exports(__file__)
