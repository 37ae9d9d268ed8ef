"""Provides a program from conda-forge whose need no plan could know, as on an archive's host."""

from harness.cache import eviction
from harness.pipeline.cell_run import CellRun
from harness.toolchains import CondaEnv, install_conda_env


def provide_tools(run: CellRun, conda_env: CondaEnv) -> bool:
    """Keep an environment for as long as the cell runs, and install it if that is allowed.

    Return whether it is installed. Raise HostError if the install fails.
    """
    eviction.use(conda_env.prefix, run.held, run.context.stop)
    if run.may_install and not conda_env.installed:
        install_conda_env(conda_env, lambda _: None, run.context.stop)
    return conda_env.installed
