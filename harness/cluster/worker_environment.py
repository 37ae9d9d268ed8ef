"""Corrects the variables that describe a worker, and that would mislead the tests it starts."""

import os

import dask

_NANNY_HASH_SEED = 6640
_SLURM_TASKS = "SLURM_TASKS_PER_NODE"


def hide_nanny_variables() -> dict[str, str]:
    """Remove the variables that Dask's nanny has set from the environment, and return them.

    They are meant for NumPy in the worker, and would limit every OpenMP test to one thread.
    """
    given = dask.config.get("distributed.nanny.pre-spawn-environ", {})
    given = {**given, "PYTHONHASHSEED": _NANNY_HASH_SEED}
    return {name: os.environ.pop(name) for name, v in given.items() if os.getenv(name) == str(v)}


def give_mpi_a_slot_per_cpu() -> dict[str, str]:
    """Let `mpirun` use all CPUs of a Slurm job that has one task. Return the variable as it was.

    A worker is one task with many CPUs, and Open MPI would start only as many ranks as there are
    tasks. Asking Slurm for more tasks would multiply a request such as `--gpus-per-task`.
    """
    cpus = os.getenv("SLURM_CPUS_ON_NODE", "")
    if os.getenv(_SLURM_TASKS) != "1" or not cpus.isdecimal():
        return {}
    os.environ[_SLURM_TASKS] = cpus
    return {_SLURM_TASKS: "1"}
