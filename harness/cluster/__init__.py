"""Runs a plan on the workers of a Dask cluster, which share no file system."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.cluster.run import execute_on_cluster
    from harness.cluster.settings import read_cluster_settings
else:
    __getattr__ = lazy_exports(__file__)
